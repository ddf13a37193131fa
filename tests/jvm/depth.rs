//! Depth stays right although HotSpot loses returns and sends extra ones.

use crate::harness::{Jdk, Launch, Trace, run_attached};

const UNWINDING: &str = "--json --events method --include Unwinding";
/// Compiles at once, with C1 alone, whose inlining and overflows lose returns.
const C1: &str = "-Xbatch -XX:TieredStopAtLevel=1";

#[track_caller]
fn assert_called_at(trace: &Trace, method: &str, times: usize, depth: i64) {
    let depths: Vec<i64> =
        trace.matching("method_entry", "method", method).iter().map(|call| call.int("depth")).collect();
    assert_eq!(depths.len(), times, "calls of {method}");
    assert_eq!(depths.iter().find(|&&seen| seen != depth), None, "{method} is at depth {depth}");
}

fn unwound(trace: &Trace) -> Vec<&str> {
    trace.matching("method_return", "unwound", true).iter().map(|event| event.text("method")).collect()
}

on_jdks!(exceptions_in_a_launched_jvm_lose_no_returns);
fn exceptions_in_a_launched_jvm_lose_no_returns(jdk: Jdk) {
    let trace =
        jdk.jvmscope(&format!("{UNWINDING} -- java {C1} Unwinding exceptions")).run().succeeded().trace();
    trace.assert_nested();
    assert_called_at(&trace, "thrower", 5000, 5);
    assert_called_at(&trace, "landed", 5000, 3);
    assert_eq!(unwound(&trace), [""; 0]);
}

on_jdks!(exceptions_through_inlined_frames);
fn exceptions_through_inlined_frames(jdk: Jdk) {
    let (_, tracer) =
        run_attached(jdk, &format!("-XX:+DTraceMethodProbes {C1} Unwinding exceptions"), UNWINDING);
    let trace = tracer.trace();
    trace.assert_nested();
    assert_called_at(&trace, "catcher", 5000, 1);
    assert_called_at(&trace, "thrower", 5000, 4);
    assert!(unwound(&trace).contains(&"thrower"), "the fixture lost no returns");
}

fn assert_depth_survives_overflows(jdk: Jdk, mode: &str) {
    let run =
        jdk.jvmscope(&format!("{UNWINDING} -- java -Xss256k {mode} Unwinding overflow")).run().succeeded();
    let trace = run.trace();
    trace.assert_nested();
    assert!(trace.calls("Unwinding.recurse").len() > 1000);
    assert_called_at(&trace, "descend", 5, 2);
    assert_called_at(&trace, "landed", 5, 3);
}

on_jdks!(stack_overflow_in_the_interpreter);
fn stack_overflow_in_the_interpreter(jdk: Jdk) {
    assert_depth_survives_overflows(jdk, "-Xint");
}

on_jdks!(stack_overflow_in_compiled_code);
fn stack_overflow_in_compiled_code(jdk: Jdk) {
    assert_depth_survives_overflows(jdk, C1);
}

on_jdks!(system_exit_closes_the_open_frames);
fn system_exit_closes_the_open_frames(jdk: Jdk) {
    let trace = jdk.jvmscope(&format!("{UNWINDING} -- java Unwinding exit")).run().exited(3).trace();
    trace.assert_nested();
    assert_eq!(unwound(&trace), ["quit", "run", "main"]);
}

#[test]
fn text_marks_a_supplied_return() {
    let run = Jdk::jdk17()
        .jvmscope("--events method --include Unwinding::quit -- java Unwinding exit")
        .run()
        .exited(3);
    let events: Vec<&str> = run.lines().iter().map(|line| line.event).collect();
    assert_eq!(events, ["=> Unwinding.quit()V", "<= Unwinding.quit()V (unwound)"]);
}

on_jdks!(attaching_mid_stack_leaves_out_returns_that_had_no_entry);
fn attaching_mid_stack_leaves_out_returns_that_had_no_entry(jdk: Jdk) {
    let (_, tracer) =
        run_attached(jdk, "-XX:+DTraceMethodProbes MidStack", "--json --events method --include MidStack");
    let trace = tracer.trace();
    trace.assert_nested();
    let calls: Vec<_> =
        trace.of("method_entry").iter().map(|call| (call.text("method"), call.int("depth"))).collect();
    assert_eq!(calls[..4], [("descend", 0), ("descend", 1), ("leaf", 2), ("leaf", 1)]);
    assert_eq!(calls[4..], [("leaf", 0); 4]);
    assert_eq!(unwound(&trace), [""; 0]);
}

#[test]
fn a_deep_stack_has_its_depth_in_json_and_a_bounded_indent_in_text() {
    let trace =
        Jdk::jdk17().jvmscope(&format!("{UNWINDING} -- java Unwinding deep")).run().succeeded().trace();
    trace.assert_nested();
    assert_eq!(trace.calls("Unwinding.recurse").last().unwrap().int("depth"), 3 + 2999);

    let run =
        Jdk::jdk17().jvmscope("--events method --include Unwinding -- java Unwinding deep").run().succeeded();
    assert_eq!(run.lines().iter().map(|line| line.indent).max(), Some(2048));
}
