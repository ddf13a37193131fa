//! The three commands that the README promises, on every JDK.

use crate::harness::{Jdk, Launch, Line, run_attached};

const HELLO: &str = "java -XX:+ExtendedDTraceProbes Hello";
const INDENTING_SCRIPT: &str = r#"
    probe hotspot.method_entry {log(thread_indent(1) . "=> " . class . "." . method . sig)}
    probe hotspot.method_return {log(thread_indent(-1) . "<= " . class . "." . method . sig)}"#;

fn assert_main_is_nested_around_println(stdout: &str) {
    // The JVM may write the greeting and its newline apart, with trace lines between them.
    let trace = stdout.replacen("Hello, world", "", 1);
    assert_ne!(trace.len(), stdout.len(), "Hello did not print");
    let lines = trace.lines().filter(|line| !line.is_empty());
    let lines = lines.map(|line| Line::parse(line).unwrap_or_else(|| panic!("not a trace line: {line:?}")));
    let calls: Vec<Line> = lines
        .filter(|line| line.event.contains(" Hello.main(") || line.event.contains("Stream.println("))
        .collect();

    let shape: Vec<_> = calls.iter().map(|line| (line.indent, line.event)).collect();
    let expected = [
        (0, "=> Hello.main([Ljava/lang/String;)V"),
        (1, "=> java/io/PrintStream.println(Ljava/lang/String;)V"),
        (1, "<= java/io/PrintStream.println(Ljava/lang/String;)V"),
        (0, "<= Hello.main([Ljava/lang/String;)V"),
    ];
    assert_eq!(shape, expected);
    assert!(calls.iter().all(|line| line.ids == calls[0].ids));
    assert_eq!(calls[0].micros, 0, "the clock starts at the outermost call");
    assert!(calls.is_sorted_by_key(|line| line.micros));
}

on_jdks!(launched);
fn launched(jdk: Jdk) {
    let run = jdk.jvmscope("-c").arg(HELLO).run().succeeded();
    assert_main_is_nested_around_println(&run.stdout);
    assert!(run.lines().iter().any(|line| line.thread == "main" && line.event.starts_with("=> Hello.main")));
    assert_eq!(run.summary().1, 0);
}

on_jdks!(attached);
fn attached(jdk: Jdk) {
    let (jvm, tracer) =
        run_attached(jdk, "-XX:+UseG1GC -Xmx256m -Xmn16m Garbage", "--events gc,thread,class --json");
    let trace = tracer.trace();
    assert_eq!(trace.of("gc_end").len() as i64, jvm.number("COLLECTIONS"));
    trace.only("thread_start", "thread_name", "a-worker-with-a-long-name-0");
    assert_eq!(trace.only("class_loaded", "class", "Workers").text("thread"), "main");
}

on_jdks!(scripted);
fn scripted(jdk: Jdk) {
    let run = jdk.jvmscope("-c").args([HELLO, "-e", INDENTING_SCRIPT]).run().succeeded();
    assert_main_is_nested_around_println(&run.stdout);
    assert_eq!(run.summary().1, 0);
}

on_jdks!(whole_trace_is_nested);
fn whole_trace_is_nested(jdk: Jdk) {
    let trace = jdk.jvmscope("--json -c").arg(HELLO).run().succeeded().trace();
    assert_eq!(trace.calls("Hello.main").len(), 1);
    trace.assert_nested();
}
