//! `--all`: every JVM, present and future, each event once and under the right pid.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::{Host, Jdk, Launch, Process, Scratch, Trace, fixture_classes, wait_until};

pub const TALLY_EVENTS: &str = "--all --json --events gc,thread";

/// The threads and collections of `Tally` under one pid.
pub fn tally(trace: &Trace, pid: u32) -> (usize, usize) {
    let count = |probe, field, value: &str| {
        trace.matching(probe, field, value).iter().filter(|event| event.int("pid") == i64::from(pid)).count()
    };
    (count("thread_start", "thread_name", "tally"), count("gc_end", "cause", "System.gc()"))
}

fn start_tally(host: &Host, jdk: Jdk, count: usize) -> Process {
    host.enter(&jdk.java(&format!("-XX:+UseG1GC Tally {count}"))).start_ready()
}

#[test]
fn present_and_future_jvms_of_every_jdk_are_traced_once() {
    let (host, jdks) = (Host::new(), [Jdk::jdk8(), Jdk::jdk11(), Jdk::jdk17(), Jdk::jdk21(), Jdk::jdk25()]);
    let mut jvms: Vec<_> = (1..).zip(jdks).map(|(count, jdk)| start_tally(&host, jdk, count)).collect();
    let tracer = host.start_jvmscope(TALLY_EVENTS);
    jvms.extend((6..).zip(jdks).map(|(count, jdk)| start_tally(&host, jdk, count)));
    let pids: Vec<_> = jvms.iter().map(|jvm| tracer.await_tracing(jvm)).collect();
    jvms.into_iter().for_each(|jvm| drop(jvm.finish().succeeded()));

    let run = tracer.interrupt_inside();
    run.assert_says_once(&["in this pid namespace: 5 now"]);
    assert_eq!(run.messages_with(&["tracing pid"]).len(), 10);
    assert_eq!(run.messages_with(&["warning"]), [""; 0]);
    let trace = run.trace();
    assert_eq!(trace.pids().len(), 10);
    for (count, pid) in (1..).zip(pids) {
        assert_eq!(tally(&trace, pid), (count, count));
    }
}

#[test]
fn a_launcher_that_creates_its_jvm_long_after_loading_libjvm_is_found() {
    let (host, jdk, scratch) = (Host::new(), Jdk::jdk17(), Scratch::new());
    let include = jdk.java_path().with_file_name("../include");
    let mut gcc = Command::new("gcc");
    gcc.args(["-Wall", "-Werror", "-pthread", "-I"]).arg(&include).arg("-I").arg(include.join("linux"));
    gcc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/jni/embed.c"))
        .arg("-o")
        .arg(scratch.join("embed"));
    gcc.arg("-ldl").run().succeeded();

    let tracer = host.start_jvmscope(TALLY_EVENTS);
    let arguments =
        format!("{} -Djava.class.path={} 4", jdk.libjvm_path().display(), fixture_classes().display());
    let mut jvm = host.enter(&jdk.command(scratch.join("embed"), &arguments)).start();
    jvm.await_output("LOADED\n");
    // Longer than jvmscope keeps looking at a process that has only loaded the library.
    std::thread::sleep(Duration::from_secs(2));
    jvm.send_line("");
    let pid = tracer.await_tracing(&jvm);
    jvm.finish().succeeded();
    assert_eq!(tally(&tracer.interrupt_inside().trace(), pid), (4, 4));
}

#[test]
fn a_reused_pid_is_a_new_jvm_and_nothing_of_the_old_remains() {
    let host = Host::new();
    let tracer = host.start_jvmscope(TALLY_EVENTS);
    let descriptors = tracer.descriptors_inside();
    let runs = [(Jdk::jdk17(), 1), (Jdk::jdk8(), 2), (Jdk::jdk25(), 4)];
    for (earlier, (jdk, count)) in runs.into_iter().enumerate() {
        let script =
            format!("echo 4999 > /proc/sys/kernel/ns_last_pid; java -XX:+UseG1GC Tally {count}; exit");
        let jvm = host.enter(jdk.command("sh", "-c").arg(script)).start_ready();
        assert_eq!(jvm.host_pid(), 5000);
        wait_until("it is traced", || tracer.stderr().matches("tracing pid 5000 ").count() > earlier);
        jvm.finish().succeeded();
        // Also so that no thread of jvmscope's takes the pid.
        wait_until("its descriptors are closed", || tracer.descriptors_inside() == descriptors);
    }
    assert_eq!(tally(&tracer.interrupt_inside().trace(), 5000), (7, 7));
}

#[test]
fn a_jvm_that_starts_while_the_ring_is_full_is_not_held_and_is_found_later() {
    let (host, jdk) = (Host::new(), Jdk::jdk17());
    let mut storm = host.enter(&jdk.java("-XX:+DTraceMethodProbes Storm")).start_ready();
    let tracer = host.start_jvmscope("--all --events method --ring-size 256K -o /dev/null");
    tracer.signal_inside(Signal::STOP);
    storm.send_line("");
    storm.await_output("CALM\n");
    let jvm = host.enter(&jdk.java("-XX:+DTraceMethodProbes Tally 1")).start_ready();
    tracer.signal_group(Signal::CONT);
    tracer.await_tracing(&jvm);
    assert!(tracer.interrupt_inside().summary().1 > 0);
}

#[test]
fn a_jvm_that_cannot_serve_is_named_once_and_skipped() {
    let host = Host::new();
    let tracer = host.start_jvmscope(TALLY_EVENTS);
    let (without, with) = (start_tally(&host, Jdk::stripped(), 3), start_tally(&host, Jdk::jdk17(), 2));
    let refusal = format!("not tracing pid {}: ", without.host_pid());
    tracer.await_output(&refusal);
    let pid = tracer.await_tracing(&with);
    without.finish().succeeded();
    with.finish().succeeded();
    let run = tracer.interrupt_inside();
    run.assert_says_once(&[&refusal, "stripped"]);
    assert_eq!(tally(&run.trace(), pid), (2, 2));
}

#[test]
fn text_shows_the_pid_once_there_are_several() {
    let host = Host::new();
    let jvms = [1, 1].map(|count| start_tally(&host, Jdk::jdk17(), count));
    let tracer = host.start_jvmscope("--all --events thread --thread tally");
    let pids = jvms.each_ref().map(Process::host_pid);
    jvms.into_iter().for_each(|jvm| drop(jvm.finish().succeeded()));
    let text = tracer.interrupt_inside().stdout;
    assert_eq!(pids.map(|pid| text.matches(&format!(" tally({pid}/")).count()), [2, 2], "{text}");
}

#[test]
fn a_script_with_no_target_traces_every_jvm() {
    let (host, jdk) = (Host::new(), Jdk::jdk17());
    let script = "global n probe hotspot.gc_begin { n[pid()]++ } probe end { foreach (p in n) println(p, \" \", n[p]) }";
    let tracer = host.enter(jdk.jvmscope("-e").arg(script)).start();
    tracer.await_output("tracing every JVM");
    let jvm = start_tally(&host, jdk, 3);
    let pid = tracer.await_tracing(&jvm);
    jvm.finish().succeeded();
    assert_eq!(tracer.interrupt_inside().stdout, format!("{pid} 3\n"));
}

#[test]
fn an_empty_host_is_explained_and_jvms_beside_the_namespace_are_left_alone() {
    let (host, other) = (Host::new(), Host::new());
    let _beside = start_tally(&other, Jdk::jdk17(), 1);
    // With the outer /proc, which lists that JVM.
    let mut unshare = Jdk::jdk17().command("unshare", "--pid --fork");
    let run = unshare.arg(crate::harness::binary()).args(["--all", "--duration", "50ms"]).run().succeeded();
    run.assert_says_once(&["0 events", "no JVM could be traced"]);
    host.enter(&Jdk::jdk17().jvmscope("--all -p 1")).run().assert_refused(2, &["--all"]);
}
