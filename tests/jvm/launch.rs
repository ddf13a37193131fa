//! Finding every JVM of a launched command before its first event, and setting its flags.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::BufRead;
use std::process::Command;

use crate::harness::{Finished, Jdk, Launch, Line, Scratch, wait_until};

const FIRST_EVENT_AND_MAIN: &str = "--json --events vm,method --include *::main";

/// Asserts that `jvms` JVMs were each traced from their first event, and through `main_class`.
#[track_caller]
fn assert_traced_from_the_start(command: &mut Command, main_class: &str, jvms: usize) {
    let trace = command.run().succeeded().trace();
    assert_eq!(trace.pids().len(), jvms);
    for pid in trace.pids() {
        let first = trace.events.iter().find(|event| event.int("pid") == pid).unwrap();
        assert_eq!(first.probe(), "vm_init_begin");
        assert!(trace.calls(&format!("{main_class}.main")).iter().any(|call| call.int("pid") == pid));
    }
    trace.assert_nested();
}

fn assert_hello_is_found_behind(script: &str) {
    assert_traced_from_the_start(&mut Jdk::jdk17().jvmscope_sh(FIRST_EVENT_AND_MAIN, script), "Hello", 1);
}

on_jdks!(from_the_first_event);
fn from_the_first_event(jdk: Jdk) {
    assert_traced_from_the_start(
        jdk.jvmscope(FIRST_EVENT_AND_MAIN).args(["--", "java", "Hello"]),
        "Hello",
        1,
    );
}

#[test]
fn behind_a_shell_that_forks() {
    assert_hello_is_found_behind("java Hello; true");
}

#[test]
fn behind_a_shell_that_execs() {
    assert_hello_is_found_behind("exec java Hello");
}

#[test]
fn behind_setsid() {
    assert_hello_is_found_behind("setsid --fork --wait java Hello");
}

#[test]
fn behind_an_emptied_environment() {
    assert_hello_is_found_behind(r#"env -i "$JAVA_HOME/bin/java" -cp "$CLASSPATH" Hello"#);
}

/// su stops itself whenever its child stops.
#[test]
fn behind_su() {
    let scratch = Scratch::for_nobody();
    let (java, classes) = (Jdk::jdk17().java_path(), scratch.join("classes"));
    let (java, classes) = (java.display(), classes.display());
    assert_hello_is_found_behind(&format!("su -s /bin/sh -c '{java} -cp {classes} Hello' nobody"));
}

#[test]
fn behind_maven() {
    let mut command = Jdk::jdk17().jvmscope(FIRST_EVENT_AND_MAIN);
    command.args(["-c", "mvn --offline --batch-mode --version"]);
    assert_traced_from_the_start(&mut command, "org/apache/maven/cli/MavenCli", 1);
}

#[test]
fn several_jvms_of_different_jdks() {
    let jdks = [Jdk::jdk8(), Jdk::jdk11(), Jdk::jdk17(), Jdk::jdk17(), Jdk::jdk21(), Jdk::jdk25()];
    let together: String =
        jdks.iter().map(|jdk| format!("'{}' Hello & ", jdk.java_path().display())).collect();
    let mut command = Jdk::jdk17().jvmscope_sh(FIRST_EVENT_AND_MAIN, &format!("{together} wait; java Hello"));
    assert_traced_from_the_start(&mut command, "Hello", jdks.len() + 1);
}

#[test]
fn text_tells_several_jvms_apart() {
    let script = "java Identity >&2 & java Identity >&2; wait";
    let mut tracer = Jdk::jdk17().jvmscope_sh("--events method --include Identity::marker", script).start();
    // The first JVM has no input and runs straight through. The second must call after both are known.
    wait_until("both JVMs are ready", || tracer.stderr().matches("READY").count() == 2);
    tracer.send_line("");
    let run = tracer.finish().succeeded();

    let reported = |name: &'static str| run.stderr.lines().filter_map(move |line| line.strip_prefix(name));
    let lines = run.lines();
    let (pid, tid) = lines.last().unwrap().ids.split_once('/').expect("no pid beside the tid");
    assert!(
        reported("PID ").any(|reported| reported == pid) && reported("TID ").any(|reported| reported == tid)
    );
    assert_eq!(lines.len(), 4);
}

#[test]
fn a_jvm_outside_the_command_is_left_alone() {
    let jdk = Jdk::jdk17();
    let older = jdk.java("-XX:+DTraceMethodProbes Ticker").start_ready();
    let tracer = jdk
        .jvmscope("--json --events method,vm --include Ticker --include Identity -- java Identity")
        .start();
    tracer.await_output("READY");
    let newer = jdk.java("Flags").run().succeeded();
    let run = tracer.finish().succeeded();

    assert_eq!(run.trace().pids(), BTreeSet::from([run.number("PID")]));
    assert_eq!(changed_flags(&newer), [""; 0]);
    older.finish().succeeded();
}

/// The flags that the `Flags` fixture found away from their defaults.
fn changed_flags(run: &Finished) -> Vec<&'static str> {
    let defaults = [
        ("DTraceMethodProbes", false),
        ("DTraceMonitorProbes", false),
        ("DTraceAllocProbes", false),
        ("Inline", true),
    ];
    let changed = defaults.into_iter().filter(|(flag, default)| run.fact(flag) != default.to_string());
    changed.map(|(flag, _)| flag).collect()
}

on_jdks!(only_the_flags_that_are_needed_are_set);
fn only_the_flags_that_are_needed_are_set(jdk: Jdk) {
    let needs: [(&str, &[&str]); 4] = [
        ("gc,class", &[]),
        ("method", &["DTraceMethodProbes", "Inline"]),
        ("monitor", &["DTraceMonitorProbes"]),
        ("alloc", &["DTraceAllocProbes"]),
    ];
    for (events, flags) in needs {
        let run = jdk
            .jvmscope(&format!("--json --events {events} --include Flags -- java Flags"))
            .run()
            .succeeded();
        assert_eq!(changed_flags(&run), flags, "for {events}");
        run.assert_says_once(&[&["tracing pid", "/bin/java"], flags].concat());
        assert!(!run.stderr.contains("Picked up"), "flags went through the environment");
    }
}

on_jdks!(the_extended_flag_is_translated_wherever_it_is_given: jdk21, jdk25);
fn the_extended_flag_is_translated_wherever_it_is_given(jdk: Jdk) {
    let scratch = Scratch::new();
    scratch.write("options", "-XX:+ExtendedDTraceProbes\n");
    for script in ["java -XX:+ExtendedDTraceProbes Hello; true", "java @options Hello"] {
        let mut command = jdk.jvmscope_sh(FIRST_EVENT_AND_MAIN, script);
        assert_traced_from_the_start(command.current_dir(scratch.path()), "Hello", 1);
    }
}

#[test]
fn a_jvm_without_probes_among_others_is_named_and_skipped() {
    let java = Jdk::without_probes().java_path();
    let script = format!("'{}' Hello && java Hello", java.display());
    let run = Jdk::jdk17().jvmscope_sh(FIRST_EVENT_AND_MAIN, &script).run().succeeded();
    run.assert_says_once(&["USDT"]);
    assert_eq!(run.stderr.matches("Hello, world").count(), 2);
    assert_eq!(run.trace().calls("Hello.main").len(), 1);
}

#[test]
fn javac_is_traced_whole_and_writes_the_same_class_file() {
    let (jdk, scratch) = (Jdk::jdk17(), Scratch::new());
    scratch.write("Shop.java", include_str!("../fixtures/com/acme/Shop.java"));
    jdk.command("javac", "-d plain Shop.java").current_dir(scratch.path()).run().succeeded();

    let mut command = jdk.jvmscope("--events method -- javac -d traced Shop.java");
    let (tracer, pipe) = command.current_dir(scratch.path()).start_piped();
    let (mut open_frames, mut lines, mut main_lines) = (HashMap::<String, usize>::new(), 0, 0);
    for text in pipe.lines().map(Result::unwrap) {
        let line = Line::parse(&text).unwrap_or_else(|| panic!("not a trace line: {text:?}"));
        let open = open_frames.entry(line.ids.to_owned()).or_default();
        *open -= usize::from(line.event.starts_with("<="));
        assert_eq!(line.indent, *open, "wrong depth in {text:?}");
        *open += usize::from(line.event.starts_with("=>"));
        main_lines += usize::from(line.event[3..].starts_with("com/sun/tools/javac/Main.main("));
        lines += 1;
    }
    assert_eq!(tracer.finish().succeeded().summary().1, 0);
    assert!(lines > 1_000_000, "only {lines} lines");
    assert_eq!(main_lines, 2);
    assert!(open_frames.values().all(|&open| open == 0));
    for class in ["Shop", "Shop$1", "Cart", "Db"] {
        let read = |folder| fs::read(scratch.join(&format!("{folder}/com/acme/{class}.class"))).unwrap();
        assert_eq!(read("traced"), read("plain"), "{class} differs");
    }
}
