//! `jvmscope instrument`: a jar with dormant hooks runs as it did, and is traced with no class redefined.

use std::fs;
use std::process::Command;

use super::METHODS;
use super::rewriting::{SHAPES, counts};
use crate::harness::{
    Finished, Jdk, Launch, Scratch, attach_to, fixture_classes, run_attached, seeded, trace_until_done,
    wait_until,
};

/// Runs a shell script in the folder, with the JDK's tools. `$CLASSPATH` has the fixtures.
fn shell(scratch: &Scratch, script: &str) -> Finished {
    Jdk::jdk17().command("sh", "-ec").arg(script).current_dir(scratch.path()).run().succeeded()
}

fn instrument(scratch: &Scratch, arguments: &str) -> Finished {
    Jdk::jdk17().jvmscope(&format!("instrument {arguments}")).current_dir(scratch.path()).run()
}

fn inside(scratch: &Scratch, mut command: Command) -> Command {
    command.current_dir(scratch.path()).env_remove("CLASSPATH");
    command
}

/// Makes `app.jar` of the fixtures whose names begin with `main`.
fn with_jar(main: &str) -> Scratch {
    let scratch = Scratch::new();
    shell(
        &scratch,
        &format!("to=$PWD; cd $CLASSPATH; jar cfe $to/app.jar {main} {main}*.class Handshake.class org"),
    );
    scratch
}

on_jdks!(dormant_hooks_count_as_live_ones_do_and_redefine_nothing: jdk8, jdk11, jdk17, jdk21, jdk25);
fn dormant_hooks_count_as_live_ones_do_and_redefine_nothing(jdk: Jdk) {
    let scratch = with_jar("Shapes");
    let original = fs::read(scratch.join("app.jar")).unwrap();
    instrument(&scratch, &format!("app.jar {SHAPES} -o traced.jar")).succeeded();
    assert!(fs::read(scratch.join("app.jar")).unwrap() == original);
    let (flags, options) = ("-Xverify:all -XX:-OmitStackTraceInFastThrow", format!("{METHODS} {SHAPES}"));
    let log = if jdk.version > 8 { "-Xlog:redefine+class+load" } else { "-XX:TraceRedefineClasses=1" };
    let jvm = inside(&scratch, jdk.java(&format!("{flags} {log} -jar traced.jar"))).start_ready();
    let tracer = attach_to(&jvm, &options).start_tracing();
    let (jvm, tracer) = (jvm.finish().succeeded(), tracer.finish().succeeded());
    let (plain, live) = run_attached(jdk, &format!("{flags} Shapes"), &options);
    assert_eq!(jvm.stdout, plain.stdout);
    assert_eq!(counts(&tracer.trace()), counts(&live.trace()));
    assert_eq!(tracer.messages_with(&["stopped pid"]), [""; 0]);
}

on_jdks!(a_compiled_loop_is_seen_in_each_run: jdk8, jdk17, jdk25);
fn a_compiled_loop_is_seen_in_each_run(jdk: Jdk) {
    let scratch = with_jar("Endless");
    instrument(&scratch, "app.jar --include Endless -o traced.jar").succeeded();
    let jvm = inside(&scratch, jdk.java("-Xbatch -jar traced.jar")).start_ready();
    for _ in 0..2 {
        let script = r#"probe hotspot.method_entry { println(method); exit() }"#;
        let run = attach_to(&jvm, "--instrument --include Endless::step -e").arg(script).run().succeeded();
        assert_eq!(run.stdout, "step\n");
        run.assert_says_once(&["no class", "was changed"]);
        let rounds = jvm.stdout().lines().count();
        wait_until("the loop is compiled again", || jvm.stdout().lines().count() > rounds + 2);
    }
}

#[test]
fn values_and_methods_without_dormant_hooks_come_from_the_agent() {
    let scratch = with_jar("Specimens");
    instrument(&scratch, "app.jar --include Specimens$Subject --exclude *::nothing -o traced.jar")
        .succeeded();
    let jvm = inside(&scratch, Jdk::jdk17().java("-jar traced.jar")).start_ready();
    let options =
        format!("{METHODS} --include Specimens$Subject --values Specimens$Subject::order=this.name");
    let trace = trace_until_done(jvm, &options).1.trace();
    trace.assert_nested();
    assert_eq!(
        ["order", "nothing", "primitives", "fail"]
            .map(|name| trace.calls(&format!("Specimens$Subject.{name}")).len()),
        [1, 1, 1, 2]
    );
    assert_eq!(trace.calls("Specimens$Subject.order")[0].0["values"]["this.name"], "shop");
}

on_jdks!(a_first_call_at_the_end_of_the_stack_or_during_start_up_breaks_no_lambda: jdk8, jdk17, jdk21, jdk25);
fn a_first_call_at_the_end_of_the_stack_or_during_start_up_breaks_no_lambda(jdk: Jdk) {
    let scratch = with_jar("Brink");
    instrument(&scratch, "app.jar --include Brink$* -o traced.jar").succeeded();
    let manager = if jdk.version < 24 { "-Djava.security.manager=Brink$Manager" } else { "" };
    for flag in ["", manager, "-Djava.system.class.loader=Brink$Loader"] {
        let run = inside(&scratch, jdk.java(&format!("{flag} -jar traced.jar"))).run().succeeded();
        assert_eq!(run.fact("LAMBDA"), "ran");
    }
}

on_jdks!(a_class_that_is_defined_again_on_its_own_runs_and_is_traced: jdk8, jdk17, jdk25);
fn a_class_that_is_defined_again_on_its_own_runs_and_is_traced(jdk: Jdk) {
    let scratch = with_jar("Copied");
    instrument(&scratch, "app.jar --include Copied$Part --include Copied$Tag -o traced.jar").succeeded();
    let hidden = if jdk.version >= 15 { "hidden" } else { "" };
    let untraced =
        inside(&scratch, jdk.java(&format!("-Xverify:all -jar traced.jar {hidden}"))).run().succeeded();
    assert_eq!(Vec::from_iter(untraced.facts("ANSWER")), ["42"; 4]);
    assert_eq!(untraced.fact("EQUAL"), "true");
    let jvm = inside(&scratch, jdk.java("-jar traced.jar")).start_ready();
    let (jvm, tracer) = trace_until_done(jvm, &format!("{METHODS} --include Copied$Part::getAsInt"));
    assert_eq!(Vec::from_iter(jvm.facts("ANSWER")), ["42"; 4]);
    assert_eq!(tracer.trace().calls("Copied$Part.getAsInt").len(), 3);
}

#[test]
fn an_interface_leads_to_its_lambdas_in_a_jar() {
    let scratch = with_jar("Lambdas");
    let run = instrument(&scratch, "app.jar --include Lambdas$Job+ -o traced.jar").succeeded();
    run.assert_says_once(&["dormant hooks in 8 methods of 8 classes"]);
    run.assert_says_once(&["method references", "Lambdas$Referrer.shared"]);
    let jvm = inside(&scratch, Jdk::jdk17().java("-jar traced.jar")).start_ready();
    let (jvm, tracer) = trace_until_done(jvm, &format!("{METHODS} --include Lambdas$Job+"));
    assert_eq!(tracer.trace().of("method_entry").len(), jvm.facts("CALL").count());
}

#[test]
fn files_that_only_look_like_a_signature_are_kept() {
    let scratch = with_jar("Hello");
    shell(
        &scratch,
        "mkdir META-INF; touch META-INF/license.rsa META-INF/sig-names.txt; jar uf app.jar META-INF/*",
    );
    instrument(&scratch, "app.jar --include Hello -o traced.jar").succeeded();
    assert_eq!(
        shell(&scratch, "jar tf traced.jar | grep -v Jvmscope").stdout,
        shell(&scratch, "jar tf app.jar").stdout
    );
}

fn launched_calls(scratch: &Scratch, include: &str, java: &str) -> Vec<String> {
    let jvmscope = Jdk::jdk17().jvmscope(&format!("{METHODS} --include {include} -- java {java}"));
    let run = inside(scratch, jvmscope).run().succeeded();
    run.assert_says_once(&["switched on the hooks of"]);
    run.trace().of("method_entry").iter().map(|entry| entry.callee()).collect()
}

#[test]
fn nested_jars_wars_and_launch_scripts_keep_their_layout() {
    let scratch = with_jar("Hello");
    for (folder, name) in [("BOOT-INF", "boot.jar"), ("WEB-INF", "shop.war")] {
        shell(&scratch, &format!(
            "mkdir -p {folder}/lib {folder}/classes; cp app.jar {folder}/lib; cp $CLASSPATH/Hello.class {folder}/classes
            jar c0f plain.zip {folder}; printf '#!/bin/sh\\nexit\\n' | cat - plain.zip > {name}; rm -r {folder}"
        ));
        instrument(&scratch, &format!("{name} --include Hello::main -o out.zip")).succeeded();
        let copy = fs::read(scratch.join("out.zip")).unwrap();
        assert!(copy.starts_with(b"#!/bin/sh\nexit\nPK"));
        fs::write(scratch.join("cut.jar"), &copy[..copy.len() - 30]).unwrap();
        instrument(&scratch, "cut.jar --include * -o none.jar").assert_refused(1, &["damaged"]);
        shell(&scratch, "jar xf out.zip");
        let nested = fs::read(scratch.join(&format!("{folder}/lib/app.jar"))).unwrap();
        assert!(memchr::memmem::find(&copy, &nested).is_some(), "Spring Boot needs the nested jar stored");
        for path in ["classes", "lib/app.jar"] {
            assert_eq!(
                launched_calls(&scratch, "Hello::main", &format!("-cp {folder}/{path} Hello")),
                ["Hello.main"]
            );
        }
    }
}

#[test]
fn a_modular_multi_release_jar_runs_from_the_module_path() {
    let scratch = Scratch::new();
    shell(
        &scratch,
        r#"
        echo 'module shop {}' > module-info.java
        main() { echo "package shop; public class Main { public static void main(String[] a) { $1(); } static void $1() {} }" > Main.java; }
        main old; javac -d base module-info.java Main.java
        main recent; javac -d v11 --release 11 Main.java; main old; javac -d base --release 9 module-info.java Main.java
        jar --create --file app.jar --main-class shop.Main -C base . --release 11 -C v11 ."#,
    );
    instrument(&scratch, "app.jar --include shop.* -o traced.jar").succeeded();
    for java in ["-p traced.jar -m shop", "-jar traced.jar"] {
        assert_eq!(launched_calls(&scratch, "shop.*", java), ["shop/Main.main", "shop/Main.recent"]);
    }
}

#[test]
fn a_signed_jar_is_refused_unless_its_signature_is_dropped() {
    let scratch = with_jar("Hello");
    shell(
        &scratch,
        "store='-keystore keys -storepass secret'
        keytool -genkeypair $store -alias key -keyalg EC -dname CN=test; jarsigner $store app.jar key",
    );
    instrument(&scratch, "app.jar --include Hello -o traced.jar")
        .assert_refused(1, &["is signed", "--drop-signature"]);
    assert!(!scratch.join("traced.jar").exists());
    let run = instrument(&scratch, "app.jar --include Hello --drop-signature -o traced.jar").succeeded();
    run.assert_says_once(&["dropped the signature META-INF/KEY.SF"]);
    assert_eq!(shell(&scratch, "java -jar traced.jar").stdout, "Hello, world\n");
}

#[test]
fn mistakes_and_damage_get_an_error_and_leave_no_file() {
    let scratch = with_jar("Hello");
    instrument(&scratch, "app.jar --include Hello -o ./app.jar").assert_refused(2, &["never changed"]);
    let run = instrument(&scratch, "app.jar --include Helo -o out.jar").exited(1);
    run.assert_says_once(&["selects no method", "did you mean Hello"]);
    shell(&scratch, "head -c 70000000 /dev/zero > Big.class; jar cf big.jar Big.class; rm Big.class");
    instrument(&scratch, "big.jar --include * -o out.jar")
        .assert_refused(1, &["Big.class", "over the limit"]);
    fs::copy(fixture_classes().join("Hello.class"), scratch.join("class.jar")).unwrap();
    instrument(&scratch, "class.jar --include * -o out.jar").assert_refused(1, &["not a jar"]);
    assert!(!scratch.join("out.jar").exists());

    let (mut random, whole) = (seeded(), fs::read(scratch.join("app.jar")).unwrap());
    for _ in 0..100 {
        let mut bytes = whole.clone();
        bytes[random.usize(..whole.len())] = random.u8(..);
        fs::write(scratch.join("damaged.jar"), bytes).unwrap();
        let run = instrument(&scratch, "damaged.jar --include * -o out.jar");
        let status = if fs::remove_file(scratch.join("out.jar")).is_ok() { 0 } else { 1 };
        run.exited(status);
    }
}
