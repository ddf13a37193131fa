//! Attaching to running JVMs.

use std::collections::BTreeSet;

use rustix::process::Signal;

use crate::harness::{Jdk, Launch, Process, attach_to, run_attached};

const CALLS: &str = "-XX:+DTraceMethodProbes Calls 100 2 wait";
const STEPS: &str = "--json --events method --include Calls$Work";

fn run_a_round(mut calls: Process) {
    calls.send_line("");
    calls.finish().succeeded();
}

fn assert_runs_on(mut ticker: Process) {
    ticker.send_line("");
    ticker.await_output("ALIVE");
    ticker.finish().succeeded();
}

on_jdks!(covers_old_and_new_threads_of_that_jvm_alone);
fn covers_old_and_new_threads_of_that_jvm_alone(jdk: Jdk) {
    let (target, bystander) = (jdk.java(CALLS).start_ready(), jdk.java(CALLS).start_ready());
    let pid = target.pid();
    let tracer = attach_to(&target, &format!("{STEPS} --include Calls::round")).start_tracing();
    run_a_round(bystander);
    run_a_round(target);

    let run = tracer.wait().succeeded();
    run.assert_says_once(&[&format!("tracing pid {pid}")]);
    let trace = run.trace();
    assert_eq!(trace.pids(), BTreeSet::from([pid.into()]));
    assert_eq!(trace.only("method_entry", "method", "round").text("thread"), "main");
    for thread in ["calls-0", "calls-1"] {
        assert_eq!(trace.matching("method_entry", "thread", thread).len(), 100);
    }
}

#[test]
fn two_jvms_are_traced_until_both_have_ended() {
    let (first, second) = (Jdk::jdk8().java(CALLS).start_ready(), Jdk::jdk25().java(CALLS).start_ready());
    let pids = [first.pid(), second.pid()];
    let tracer = attach_to(&first, &format!("{STEPS} -x {}", second.pid())).start();
    for pid in pids {
        tracer.await_output(&format!("tracing pid {pid}"));
    }
    run_a_round(first);
    run_a_round(second);
    let trace = tracer.wait().succeeded().trace();
    assert_eq!(pids.map(|pid| trace.matching("method_entry", "pid", pid).len()), [200, 200]);
}

#[test]
fn of_two_jvms_the_one_that_cannot_serve_is_named_and_skipped() {
    let (able, unable) =
        (Jdk::jdk17().java(CALLS).start_ready(), Jdk::without_probes().java("Ticker").start_ready());
    let tracer = attach_to(&unable, &format!("{STEPS} -p {}", able.pid())).start_tracing();
    run_a_round(able);
    let run = tracer.wait().succeeded();
    run.assert_says_once(&[&unable.pid().to_string(), "USDT"]);
    assert_eq!(run.trace().of("method_entry").len(), 200);
}

on_jdks!(flags_are_read_from_the_jvm_and_not_its_command_line);
fn flags_are_read_from_the_jvm_and_not_its_command_line(jdk: Jdk) {
    let on = jdk.java("Identity").env("JAVA_TOOL_OPTIONS", "-XX:+DTraceMethodProbes").start_ready();
    let tracer = attach_to(&on, "--json --events method --include Identity").start_tracing();
    on.finish().succeeded();
    assert_eq!(tracer.wait().succeeded().trace().calls("Identity.marker").len(), 1);

    // This variable overrides the command line.
    let off = jdk
        .java("-XX:+DTraceMethodProbes Ticker")
        .env("_JAVA_OPTIONS", "-XX:-DTraceMethodProbes")
        .start_ready();
    attach_to(&off, "--events method --duration 5s").run().assert_refused(1, &["-XX:+DTraceMethodProbes"]);
}

#[test]
fn default_groups_that_cannot_fire_are_named_and_the_rest_are_traced() {
    let (_, tracer) = run_attached(Jdk::jdk17(), "Workers 1", "--json");
    tracer.assert_says_once(&["-XX:+DTraceMethodProbes"]);
    assert_eq!(tracer.messages_with(&["warning"]).len(), 1);
    tracer.trace().only("thread_start", "thread_name", "a-worker-with-a-long-name-0");
}

#[test]
fn the_jvm_outlives_every_end_of_tracing() {
    let jvm = Jdk::jdk17().java("-XX:+DTraceMethodProbes Ticker").start_ready();
    attach_to(&jvm, "--events method --duration 300ms").run().succeeded().summary();
    for (signal, status) in [(Signal::INT, Some(0)), (Signal::TERM, Some(0)), (Signal::KILL, None)] {
        let tracer = attach_to(&jvm, "--events method").start_tracing();
        tracer.await_output("=> Ticker.tick()V");
        tracer.signal(signal);
        let run = tracer.wait();
        assert_eq!(run.status, status, "after {signal:?}");
        assert_eq!(run.messages_with(&["has ended"]), [""; 0]);
    }
    assert_runs_on(jvm);
}

#[test]
fn tracing_ends_when_the_jvm_is_killed() {
    let jvm = Jdk::jdk17().java("-XX:+DTraceMethodProbes Ticker").start_ready();
    let tracer = attach_to(&jvm, "--json --events method").start_tracing();
    tracer.await_output("\"tick\"");
    jvm.signal(Signal::KILL);
    let run = tracer.wait().succeeded();
    run.assert_says_once(&[&format!("pid {} has ended", jvm.pid())]);
    run.trace().assert_nested();
}

#[test]
fn each_command_says_that_its_jvm_is_stopped_and_then_that_it_has_ended() {
    let jvm = Jdk::jdk17().java("Ticker").start_ready();
    jvm.stop();
    let tracers = ["profile", "tool gc", "record --events gc -o /dev/null"]
        .map(|command| Jdk::jdk17().jvmscope(&format!("{command} -p {}", jvm.pid())).start_tracing());
    jvm.signal(Signal::KILL);
    for tracer in tracers {
        let run = tracer.wait().succeeded();
        run.assert_says_once(&[&format!("pid {} is stopped", jvm.pid())]);
        run.assert_says_once(&[&format!("pid {} has ended", jvm.pid())]);
    }
}
