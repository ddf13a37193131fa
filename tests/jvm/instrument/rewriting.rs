//! Rewritten classes verify, compute what they did, and balance.

use std::collections::BTreeMap;
use std::process::Command;

use super::{METHODS, changed};
use crate::harness::{Finished, Jdk, Launch, Scratch, Trace, attach_to, fixture_classes, run_attached};

pub const H2: &str = "/usr/share/java/h2.jar";
pub const RHINO: &str = "/usr/share/java/js.jar";
pub const SHAPES: &str = "--include Shapes$* --exclude *$$Lambda*";
const COUNT: &str = r#"global e, r; probe hotspot.method_entry { e++ } probe hotspot.method_return { r++ }
    probe end { printf("ENTRIES %d\nRETURNS %d\n", e, r) }"#;

fn with_libraries(mut command: Command) -> Command {
    command.env("CLASSPATH", format!("{}:{H2}:{RHINO}", fixture_classes().display()));
    command
}

#[track_caller]
fn assert_only_natives_and_exempt_are_left(run: &Finished) {
    let mut left = run.messages_with(&["left alone"]);
    left.retain(|line| !line.contains("native methods have") && !line.contains("the JVM depends on them"));
    // One method of H2's parser is just short of the limit.
    left.retain(|line| {
        !(line.contains("8,000 bytes") && line.contains(": org/h2/command/Parser.") && !line.contains(";, "))
    });
    assert_eq!(left, [""; 0]);
}

on_jdks!(every_class_of_java_base_h2_and_rhino_verifies: jdk17, jdk25);
fn every_class_of_java_base_h2_and_rhino_verifies(jdk: Jdk) {
    let java = format!("-Xverify:all Links {H2} {RHINO}");
    let plain = with_libraries(jdk.java(&java)).run().succeeded();
    let options = "--instrument --events method --include * --thread none";
    let run = with_libraries(jdk.jvmscope(&format!("{options} -- java {java}"))).run().succeeded();
    assert_eq!(Vec::from_iter(run.facts("FAILED")), [""; 0]);
    assert_eq!(run.number("LINKED"), plain.number("LINKED"));
    assert!(run.number("WITH_CODE") > 7000 && changed(&run).1 >= run.number("WITH_CODE"));
    assert_only_natives_and_exempt_are_left(&run);
}

/// Runs the program plain, under the agent, and from a jar with dormant hooks, which are first off and then on.
fn assert_same_answers(jdk: Jdk, jar: &str, classes: &str, java: &[&str], answer: &str) {
    let plain = with_libraries(jdk.java("")).args(java).run().succeeded();
    let mut jvmscope = with_libraries(jdk.jvmscope(&format!("--instrument --include {classes}")));
    let run = jvmscope.args(["-e", COUNT, "--", "java"]).args(java).run().succeeded();
    // H2 adds how long each statement took.
    let answers = |run: &Finished| {
        let lines =
            run.stdout.lines().filter(|line| !line.ends_with(" ms)") && !line.starts_with(['E', 'R']));
        Vec::from_iter(lines).join("\n")
    };
    assert!(answers(&plain).contains(answer), "{}", plain.stdout);
    assert_eq!(answers(&run), answers(&plain));
    let entries = run.number("ENTRIES");
    assert!(entries > 1_000_000 && entries == run.number("RETURNS"));
    // None was supplied by jvmscope, or left out.
    assert_eq!(run.summary(), (2 * entries as usize, 0));
    assert_only_natives_and_exempt_are_left(&run);

    let scratch = Scratch::new();
    let copy = scratch.join("copy.jar");
    jdk.jvmscope(&format!("instrument {jar} --include {classes} -o")).arg(&copy).run().succeeded();
    let dormant = jdk.java("").env("CLASSPATH", &copy).args(java).run().succeeded();
    assert_eq!((answers(&dormant), &dormant.stderr), (answers(&plain), &plain.stderr));
    let mut jvmscope = jdk.jvmscope(&format!("--instrument --include {classes}"));
    let switched =
        jvmscope.env("CLASSPATH", &copy).args(["-e", COUNT, "--", "java"]).args(java).run().succeeded();
    assert_eq!(answers(&switched), answers(&plain));
    switched.assert_says_once(&["switched on the hooks of"]);
    assert_eq!(switched.number("ENTRIES"), switched.number("RETURNS"));
    // The number of calls varies a little from run to run, in H2 and in Rhino's compiler.
    assert!(
        switched.number("ENTRIES").abs_diff(entries) <= entries as u64 / 100,
        "{} of {entries}",
        switched.stdout
    );
}

on_jdks!(h2_gives_the_same_answers: jdk17, jdk25);
fn h2_gives_the_same_answers(jdk: Jdk) {
    let sql = "create table t(id int primary key, name varchar) as select x, 'n' || mod(x, 7) from system_range(1, 5000);
        select name, sum(id) total from t group by name order by name; select sum(id) total from t; select cast('x' as int)";
    assert_same_answers(
        jdk,
        H2,
        "org.h2.*",
        &["org.h2.tools.Shell", "-url", "jdbc:h2:mem:", "-sql", sql],
        "12502500",
    );
}

on_jdks!(rhino_gives_the_same_answers: jdk8, jdk17, jdk25);
fn rhino_gives_the_same_answers(jdk: Jdk) {
    let script = r#"function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) }
        function* upTo(n) { for (var i = 0; i < n; i++) yield i }
        try { null.x } catch (e) { print(e.name) } finally { print('a'.repeat(3).length) }
        for (var i of upTo(3)) print(JSON.stringify({ i: i, fib: fib(21 + i), text: 'a-b'.replace(/-/g, '+') }))"#;
    for optimisation in ["-1", "9"] {
        let java = [
            "org.mozilla.javascript.tools.shell.Main",
            "-version",
            "200",
            "-opt",
            optimisation,
            "-e",
            script,
        ];
        assert_same_answers(jdk, RHINO, "org.mozilla.*", &java, r#""fib":28657"#);
    }
}

/// Of each method at each depth.
pub fn counts(trace: &Trace) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for event in &trace.events {
        let key = format!("{} {} {}{}", event.probe(), event.int("depth"), event.callee(), event.text("sig"));
        *counts.entry(key).or_default() += 1;
    }
    counts
}

on_jdks!(counts_are_exact_and_equal_usdts: jdk8, jdk11, jdk17, jdk21, jdk25, without_probes);
fn counts_are_exact_and_equal_usdts(jdk: Jdk) {
    let java = "-XX:-OmitStackTraceInFastThrow Shapes";
    let (jvm, tracer) = run_attached(jdk, java, &format!("{METHODS} {SHAPES}"));
    assert_eq!(jvm.fact("RESULT"), jdk.java(java).run().succeeded().fact("RESULT"));
    let trace = tracer.trace();
    trace.assert_nested();
    for (callee, count) in
        [("App.round", 300), ("App.landed", 1800), ("App.recurse", 1200), ("Late.<clinit>", 1)]
    {
        assert_eq!(trace.calls(&format!("Shapes${callee}")).len(), count, "of {callee}");
    }
    // Only a constructor whose unselected parent threw has no return of its own.
    assert!(
        trace
            .of("method_return")
            .iter()
            .all(|event| event.is("unwound") == (event.text("class") == "Shapes$Missing"))
    );

    let flagged = "-XX:+DTraceMethodProbes -XX:-Inline Shapes";
    let (_, usdt) = run_attached(Jdk::jdk17(), flagged, &format!("--json --events method {SHAPES}"));
    assert_eq!(counts(&trace), counts(&usdt.trace()));
}

on_jdks!(old_wide_and_huge_methods_in_narrow_loaders: jdk8, jdk17, jdk25);
fn old_wide_and_huge_methods_in_narrow_loaders(jdk: Jdk) {
    let options = format!("{METHODS} --include odd.*");
    let launched = jdk.jvmscope(&format!("{options} -- java Oddities")).run().succeeded();
    let (jvm, attached) = run_attached(jdk, "Oddities", &options);
    for (jvm, tracer) in [(&launched, &launched), (&jvm, &attached)] {
        assert_eq!(jvm.fact("RESULT"), "5,12;0,2;1000,1007;0,7;0,7;0,7;");
        let trace = tracer.trace();
        trace.assert_nested();
        let called = Vec::from_iter(trace.of("method_entry").iter().map(|entry| &entry.text("class")[4..]));
        assert_eq!(called, ["Subroutine", "Subroutine", "FarJump", "FarJump", "ManyLocals", "ManyLocals"]);
        tracer.assert_says_once(&["too long", "odd/Huge.run(I)I", "odd/Stretched.run(I)I"]);
        tracer.assert_says_once(&["class loaders", "odd/Confined"]);
    }
}

on_jdks!(overflows_and_compiled_exceptions_keep_their_depth);
fn overflows_and_compiled_exceptions_keep_their_depth(jdk: Jdk) {
    for way in ["overflow", "exceptions"] {
        let (_, tracer) = run_attached(
            jdk,
            &format!("-Xss300k Unwinding {way}"),
            &format!("{METHODS} --include Unwinding"),
        );
        let trace = tracer.trace();
        trace.assert_nested();
        let landings = trace.calls("Unwinding.landed");
        assert!(
            trace.of("method_return").iter().all(|event| !event.is("unwound")),
            "an end was not recorded"
        );
        assert!(landings.len() >= 5 && landings.iter().all(|landing| landing.int("depth") == 2));
    }
}

on_jdks!(the_jdks_own_classes_are_covered_from_the_start);
fn the_jdks_own_classes_are_covered_from_the_start(jdk: Jdk) {
    let run = jdk.jvmscope(&format!("{METHODS} --include * -- java -Xcheck:jni Hello")).run().succeeded();
    let trace = run.trace();
    trace.assert_nested();
    assert_eq!(trace.calls("Hello.main").len(), 1);
    // JDK 8 offers no class until it is up.
    assert_eq!(trace.events[0].callee() == "java/lang/String.<clinit>", jdk.version > 8);
    assert_eq!(
        Vec::from_iter(run.stderr.lines().filter(|line| !line.starts_with("jvmscope: "))),
        ["Hello, world"]
    );
    assert_eq!(run.messages_with(&["adding"]), [""; 0]);
}

on_jdks!(the_jdks_own_classes_are_changed_and_restored_in_a_running_jvm);
fn the_jdks_own_classes_are_changed_and_restored_in_a_running_jvm(jdk: Jdk) {
    // Its lambdas leave anonymous classes in `java.lang.invoke`, which JDK 8 cannot retransform.
    let jvm = jdk.java("-Xcheck:jni Busy").start_ready();
    let options = "--instrument --events method --include * --max-overhead off --duration 50ms -o /dev/null";
    let run = attach_to(&jvm, options).run().succeeded();
    run.assert_says_once(&["restored the original code"]);
    assert!(changed(&run).1 > 300);
    assert_only_natives_and_exempt_are_left(&run);
    let jvm = jvm.finish().succeeded();
    assert!(!jvm.stdout.contains("JNI local refs"), "{}", jvm.stdout);
}

#[test]
fn classes_that_are_loading_as_the_agent_arrives_are_changed() {
    let (jvm, tracer) =
        run_attached(Jdk::jdk17(), "Arrivals", &format!("{METHODS} --include Arrivals$Child"));
    assert_eq!(tracer.trace().calls("Arrivals$Child.call").len() as i64, jvm.number("COPIES"));
}

on_jdks!(modules_still_work_when_another_is_changed_before_java_base: jdk17, jdk21, jdk25);
fn modules_still_work_when_another_is_changed_before_java_base(jdk: Jdk) {
    let options = format!("{METHODS} --include java.util.logging.Level --include java.lang.Module$*");
    let launched = jdk.jvmscope(&format!("{options} -- java Proxies")).run().succeeded();
    let (jvm, attached) = run_attached(jdk, "Proxies", &options);
    for (jvm, tracer) in [(&launched, &launched), (&jvm, &attached)] {
        assert_eq!(jvm.fact("RESULT"), "INFO");
        assert_eq!(tracer.trace().calls("java/util/logging/Level.toString").len(), 1);
    }
}

#[test]
fn the_events_of_a_running_jfr_are_left_alone() {
    let jvm = Jdk::jdk25().java("-XX:StartFlightRecording -Xlog:jfr+startup=off Busy").start_ready();
    let options = format!("{METHODS} --include jdk.internal.event.Socket* --duration 1ms");
    let run = attach_to(&jvm, &options).run().succeeded();
    run.assert_says_once(&["left alone", "jdk/internal/event/SocketWriteEvent"]);
    assert_eq!(jvm.finish().succeeded().stdout, "READY\n");
}
