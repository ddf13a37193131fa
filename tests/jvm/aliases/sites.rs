//! Every site at once, with few descriptors to spare.

use std::process::Command;

use rustix::process::Signal;

use super::{EVERY_GROUP, jni};
use crate::harness::{Jdk, Launch, binary};

/// jvmscope on every group, unable to open more than 256 files or to raise that limit.
fn confined(jdk: Jdk, options: &str) -> Command {
    let mut command = jdk.command("prlimit", "--nofile=256:256");
    command.arg(binary()).args(["--json", "--events", EVERY_GROUP]).args(options.split(' '));
    command
}

on_jdks!(all_attach_within_256_descriptors: jdk8, jdk25);
fn all_attach_within_256_descriptors(jdk: Jdk) {
    let mut command = confined(jdk, "--include JniSubject");
    jni::launch(&mut command, jdk, "destroy");
    let run = command.run().succeeded();
    assert_eq!(run.messages_with(&["disabled"]), [""; 0]);
    let trace = run.trace();
    jni::assert_calls_traced(&run, &trace);
    assert_eq!(trace.calls("JniSubject.staticLong").len(), 3);
}

#[test]
fn ctrl_c_ends_a_run_on_all_of_them_and_the_jvm_goes_on() {
    let flags = "-XX:+DTraceMethodProbes -XX:+DTraceMonitorProbes -XX:+DTraceAllocProbes";
    let mut jvm = Jdk::jdk21().java(&format!("{flags} Ticker")).start_ready();
    let tracer = confined(Jdk::jdk21(), &format!("-p {}", jvm.pid())).start_tracing();
    jvm.send_line("");
    for probe in ["method_entry", "thread_sleep_end", "jni.GetArrayLength.return"] {
        tracer.await_output(&format!("\"hotspot.{probe}\""));
    }
    tracer.signal_group(Signal::INT);
    let run = tracer.wait().succeeded();
    assert_eq!(run.messages_with(&["disabled"]), [""; 0]);
    assert_eq!(run.summary().0, run.stdout.lines().count());
    jvm.send_line("");
    assert_eq!(jvm.finish().succeeded().stderr.matches("ALIVE\n").count(), 2);
}
