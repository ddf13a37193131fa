//! `profile --lock`: the waits that no probe follows, and whose holder belongs to which wait.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use super::Profiled;
use super::attached::profile;
use super::measures::{assert_within, ending_in};
use crate::harness::{Jdk, Launch, trace_until_done_with, wait_until};

const REENTRANT: &str = "java.util.concurrent.locks.ReentrantLock";

fn check_signals(jdk: Jdk, fixture: &str) {
    let (jvm, profiled) = profile(jdk, fixture, "--lock");
    assert_within(15, ending_in(&profiled.folded(""), "LockWaits.awaitSignal", REENTRANT), &jvm, "LOCK_NS");
    if !fixture.contains("virtual") {
        assert_within(30, profiled.folded("--by holder").time_in("LockWaits.signalAndNap"), &jvm, "LOCK_NS");
    }
}

on_jdks!(the_wait_for_a_lock_after_a_signal_is_lock_time: jdk8, jdk25);
fn the_wait_for_a_lock_after_a_signal_is_lock_time(jdk: Jdk) {
    check_signals(jdk, if jdk.version == 8 { "LockWaits signal" } else { "-XX:+UseZGC LockWaits signal" });
}

#[test]
fn a_pools_thread_that_is_signalled_for_its_next_task_is_idle() {
    let waits = profile(Jdk::jdk17(), "LockWaits pool", "--lock").1.folded("");
    assert!(waits.time_in("LockWaits$Tasks.take") * 10 < waits.time_in("LockWaits.awaitSignal"), "{waits:?}");
}

#[test]
fn an_unmounted_virtual_threads_wait_after_a_signal_is_lock_time() {
    check_signals(Jdk::jdk21(), "LockWaits virtual_signal");
}

on_jdks!(virtual_threads_have_their_lock_time_and_no_warning: jdk21, jdk27);
fn virtual_threads_have_their_lock_time_and_no_warning(jdk: Jdk) {
    // On JDK 21, each thread that waits for the monitor keeps a carrier.
    let jvm = jdk.java("-Djdk.virtualThreadScheduler.parallelism=8 LockWaits virtual").start_ready();
    let profiled = Profiled::new();
    let mut tracer = profiled.jvmscope(jdk, &format!("profile --lock -o run.jvms -p {}", jvm.pid()));
    let (jvm, tracer) = trace_until_done_with(jvm, &mut tracer);
    let waits = profiled.folded("");
    assert_within(10, ending_in(&waits, "LockWaits.acquire", REENTRANT), &jvm, "LOCK_NS");
    assert_within(10, ending_in(&waits, "LockWaits.enter", "LockWaits$Ledger"), &jvm, "MONITOR_NS");
    let report = profiled.report("").succeeded();
    for run in [&tracer, &report] {
        assert_eq!(run.messages_with(&["virtual thread"]), [""; 0]);
    }
    assert!(!report.stdout.contains("leave out"), "{}", report.stdout);
}

#[test]
fn each_wait_is_paired_with_the_holder_of_its_own_lock() {
    let profiled = profile(Jdk::jdk17(), "LockWaits two_locks", "--lock").1;
    let holders = profiled.folded("--by holder");
    let paired = |waiter: &str, holder: &str| {
        holders
            .time_where(|stack| stack.contains(&format!("_in_LockWaits.{waiter}:")) && stack.contains(holder))
    };
    for (waiter, own, other) in [
        ("wantFirst", ".napWithFirst;", "WithSecond"),
        ("wantSecond", ".crunchWithSecond;", "WithFirst"),
        ("wantSecondToo", ".crunchWithSecond;", "WithFirst"),
    ] {
        let waited_ns = profiled.folded("").time_in(&format!("LockWaits.{waiter}"));
        assert!(paired(waiter, own) > waited_ns / 2 && paired(waiter, other) == 0, "{waiter}: {holders:?}");
    }
    let findings = profiled.json("")["findings"].to_string();
    assert!(
        findings.contains("in LockWaits.wantFirst") && findings.contains("mostly in LockWaits.napWithFirst"),
        "{findings}"
    );
}

/// A slower machine can only make the reader wake less often.
#[test]
fn the_reader_rests_while_nothing_waits_and_then_finds_the_waits() {
    let (jdk, profiled) = (Jdk::jdk17(), Profiled::new());
    let mut jvm = jdk.java("LockWaits signal").start_ready();
    let tracer =
        profiled.jvmscope(jdk, &format!("profile --lock -o run.jvms -p {}", jvm.pid())).start_tracing();
    let sleeps = || -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", tracer.pid())).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    };
    wait_until("it rests", || {
        let before = sleeps();
        std::thread::sleep(Duration::from_millis(500));
        sleeps() - before < 15
    });
    jvm.send_line("");
    jvm.await_output("DONE\n");
    tracer.signal(Signal::INT);
    tracer.wait().succeeded();
    assert_within(
        15,
        profiled.folded("").time_in("LockWaits.awaitSignal"),
        &jvm.finish().succeeded(),
        "LOCK_NS",
    );
}
