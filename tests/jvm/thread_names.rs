//! Threads go by their whole Java names. The kernel's 15 bytes are only a labelled fallback.

use std::time::Duration;

use rustix::process::Signal;

use crate::harness::{Jdk, Launch, Trace, attach_to, run_attached, seeded, wait_until};

const OLD_THREADS: [&str; 5] = [
    "a-thread-from-before-the-attach-number-0",
    "a-thread-from-before-the-attach-number-1",
    "a-thread-from-before-the-attach-with-é-2",
    "a-thread-from-before-the-attach-with-線-3",
    "main",
];

fn assert_sleepers_are_named(trace: &Trace) {
    let sleeps = trace.of("thread_sleep_begin");
    let names: Vec<&str> = sleeps.iter().map(|sleep| sleep.text("thread")).collect();
    assert_eq!(names, OLD_THREADS);
    assert!(!sleeps.iter().any(|sleep| sleep.is("thread_fallback")));
}

/// The `wait` group alone has no event that carries a name, so each must be read from the heap.
fn assert_old_threads_are_named(jdk: Jdk, flags: &str) {
    let mut jvm = jdk.java(&format!("-Xmx128m {flags} OldThreads")).start_ready();
    let tracer = attach_to(&jvm, "--json --events wait").start_tracing();
    jvm.send_line("");
    wait_until("every thread has slept", || {
        tracer.has_ended() || tracer.stdout().matches("thread_sleep_end").count() >= OLD_THREADS.len()
    });
    jvm.finish().succeeded();
    assert_sleepers_are_named(&tracer.wait().succeeded().trace());
}

on_jdks!(old_threads_under_g1);
fn old_threads_under_g1(jdk: Jdk) {
    assert_old_threads_are_named(jdk, "-XX:+UseG1GC");
}

on_jdks!(old_threads_under_zgc: jdk17, jdk21, jdk25);
fn old_threads_under_zgc(jdk: Jdk) {
    assert_old_threads_are_named(jdk, "-XX:+UseZGC");
}

on_jdks!(old_threads_under_generational_zgc: jdk21);
fn old_threads_under_generational_zgc(jdk: Jdk) {
    assert_old_threads_are_named(jdk, "-XX:+UseZGC -XX:+ZGenerational");
}

on_jdks!(old_threads_under_shenandoah: jdk11, jdk17, jdk21, jdk25);
fn old_threads_under_shenandoah(jdk: Jdk) {
    assert_old_threads_are_named(jdk, "-XX:+UseShenandoahGC");
}

on_jdks!(old_threads_under_serial_and_parallel: jdk8, jdk25);
fn old_threads_under_serial_and_parallel(jdk: Jdk) {
    assert_old_threads_are_named(jdk, "-XX:+UseSerialGC");
    assert_old_threads_are_named(jdk, "-XX:+UseParallelGC");
}

on_jdks!(old_threads_with_compact_headers: jdk25);
fn old_threads_with_compact_headers(jdk: Jdk) {
    assert_old_threads_are_named(jdk, "-XX:+UseG1GC -XX:+UseCompactObjectHeaders");
    assert_old_threads_are_named(jdk, "-XX:+UseZGC -XX:+UseCompactObjectHeaders");
}

on_jdks!(old_threads_with_uncompressed_oops);
fn old_threads_with_uncompressed_oops(jdk: Jdk) {
    assert_old_threads_are_named(jdk, "-XX:+UseG1GC -XX:-UseCompressedOops");
}

on_jdks!(old_threads_with_a_heap_base_and_a_shift: jdk8, jdk17, jdk25);
fn old_threads_with_a_heap_base_and_a_shift(jdk: Jdk) {
    assert_old_threads_are_named(jdk, "-XX:+UseG1GC -XX:HeapBaseMinAddress=40g");
}

on_jdks!(old_threads_that_end_straight_after_their_first_events: jdk8, jdk17, jdk25);
fn old_threads_that_end_straight_after_their_first_events(jdk: Jdk) {
    let (_, tracer) = run_attached(jdk, "-Xmx128m -XX:+UseG1GC OldThreads brief", "--json --events wait");
    assert_sleepers_are_named(&tracer.trace());
}

on_jdks!(no_thread_gets_the_name_that_a_collection_is_moving_into_its_place);
fn no_thread_gets_the_name_that_a_collection_is_moving_into_its_place(jdk: Jdk) {
    let mut jvm = jdk.java("-Xmx256m -XX:+UseSerialGC -XX:MarkSweepDeadRatio=0 SlidingNames").start_ready();
    let (tracer, mut random) = (attach_to(&jvm, "--json --events wait").start_tracing(), seeded());
    for number in 0..12 {
        // So that the name is read at any stage of a collection, and not always just as one begins.
        tracer.stop();
        jvm.send_line("");
        jvm.await_output(&format!("SLEPT {number};"));
        std::thread::sleep(Duration::from_millis(random.u64(..100)));
        tracer.signal(Signal::CONT);
        wait_until("the sleep is shown", || tracer.stdout().matches("thread_sleep_end").count() > number);
    }
    jvm.finish().succeeded();
    let trace = tracer.wait().succeeded().trace();
    let sleeps = trace.of("thread_sleep_begin");
    let named = Vec::from_iter(sleeps.iter().enumerate().filter(|(_, sleep)| !sleep.is("thread_fallback")));
    assert!(!named.is_empty());
    for (number, sleep) in named {
        assert_eq!(sleep.text("thread"), format!("a-name-that-slides-{number:05}"));
    }
}

on_jdks!(renames_are_followed);
fn renames_are_followed(jdk: Jdk) {
    let tracer = jdk.jvmscope("--json --events method --include Renames -- java Renames").start_ready();
    // A rename by another thread fires nothing, and is promised only after a delay.
    tracer.await_output("the-renamed-thread-by-main");
    let trace = tracer.finish().succeeded().trace();
    let names = ["first", "second"].map(|method| trace.only("method_entry", "method", method).text("thread"));
    assert_eq!(names, ["the-renamed-thread-at-first", "the-renamed-thread-by-itself"]);
    assert_eq!(trace.calls("Renames.third").last().unwrap().text("thread"), "the-renamed-thread-by-main");
}

/// By the time that its event is read, the thread is already called DestroyJavaVM.
#[test]
fn an_attached_main_is_named_although_it_returns_at_once() {
    for _ in 0..20 {
        let options = "--json --events method --include Identity::marker";
        let (_, tracer) = run_attached(Jdk::jdk17(), "-XX:+DTraceMethodProbes Identity", options);
        assert_eq!(tracer.trace().only("method_entry", "method", "marker").text("thread"), "main");
    }
}

on_jdks!(the_thread_of_main_is_renamed_once_main_returns);
fn the_thread_of_main_is_renamed_once_main_returns(jdk: Jdk) {
    let options = "--json --events method --include Hello --include java.lang.Shutdown::shutdown";
    let trace = jdk.jvmscope(&format!("{options} -- java Hello")).run().succeeded().trace();
    let [main, shutdown] = ["main", "shutdown"].map(|method| trace.only("method_return", "method", method));
    assert_eq!(main.int("tid"), shutdown.int("tid"));
    assert_eq!((main.text("thread"), shutdown.text("thread")), ("main", "DestroyJavaVM"));
}

/// The collector's threads have no `Thread` object, and named themselves before the attach.
#[test]
fn a_thread_with_only_a_kernel_name_is_labelled() {
    let attach = |options| run_attached(Jdk::jdk17(), "-XX:+UseZGC -Xmx256m Garbage", options).1;
    let trace = attach("--events heap --json").trace();
    assert!(trace.matching("mem_pool_gc_begin", "thread", "ZDriver")[0].is("thread_fallback"));
    assert!(attach("--events heap").lines().iter().any(|line| line.thread == "[ZDriver]"));
}
