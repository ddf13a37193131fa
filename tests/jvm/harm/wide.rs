//! `--instrument` with a pattern of hundreds of classes, and in a JVM with little room.

use rustix::process::Signal;

use super::Asked;
use crate::harness::{
    Cgroup, Finished, Jdk, Launch, Scratch, Tree, fixture_classes, hooked_class, print_figure, wait_until,
};

const H2: &str = "/usr/share/java/h2.jar";

fn calls(options: &str, target: &Asked) -> std::process::Command {
    Jdk::jdk17().jvmscope(&format!("calls --instrument {options} -p {}", target.jvm.pid()))
}

/// The numbers in the one message that has these words.
fn numbers_in(run: &Finished, words: &[&str]) -> Vec<u64> {
    run.assert_says_once(words);
    run.messages_with(words)[0].split([' ', ',']).filter_map(|word| word.parse().ok()).collect()
}

#[test]
fn a_busy_database_loses_nothing_and_each_slow_request_is_printed() {
    let log = Scratch::new();
    let arguments = format!(
        "-Xlog:safepoint:{} -cp {}:{H2} Ledger",
        log.join("log").display(),
        fixture_classes().display()
    );
    let mut ledger = Asked::start(Jdk::jdk17(), &arguments, "TOTALS");
    let tracer =
        calls("--include org.h2.* --root Ledger.request --slower-than 20ms --json", &ledger).start_tracing();
    assert!(hooked_class(ledger.jvm.pid()).unwrap().is_some());
    let slow_before = ledger.numbers()[2];
    wait_until("it has served slow requests", || ledger.numbers()[2] >= slow_before + 21);
    tracer.signal(Signal::INT);
    let run = tracer.wait().succeeded();

    assert_eq!(run.summary().1, 0);
    let is_scan =
        |tree: &&Tree| tree.shape().contains("Select.queryGroup") || !tree.shape().contains("executeUpdate");
    assert!(Tree::all(&run).iter().filter(is_scan).count() >= 20);
    assert!(numbers_in(&run, &["patterns match", "sample of the stacks"])[0] > 300);
    assert!(!run.messages_with(&["unhooked", "org/h2/"]).is_empty());

    let log = log.read("log");
    let logged = log.lines().filter(|line| line.contains("RedefineClasses"));
    let logged_ns =
        Vec::from_iter(logged.map(|line| line.rsplit(' ').nth(1).unwrap().parse::<u64>().unwrap()));
    let [_, times, total_ms, _] = numbers_in(&run, &["changing classes stopped"])[..] else { panic!() };
    assert_eq!(times as usize, logged_ns.len());
    assert!(total_ms + 1 >= logged_ns.iter().sum::<u64>() / 1_000_000);
}

on_jdks!(only_the_classes_on_stacks_are_hooked);
fn only_the_classes_on_stacks_are_hooked(jdk: Jdk) {
    let sprawl = Asked::start(jdk, "Sprawl", "METASPACE");
    let tracer = calls("--include java.* --thread poller --slower-than 50ms", &sprawl).start_tracing();
    tracer.await_output("LinkedBlockingQueue.poll");
    tracer.signal(Signal::INT);
    let run = tracer.wait().succeeded();
    assert!(numbers_in(&run, &["patterns match"])[0] > 300);
    let [_, _, classes] = numbers_in(&run, &["restored the original code"])[..] else { panic!() };
    assert!(classes < 50, "{classes}");
}

#[test]
fn the_agents_stops_are_labelled_in_trees() {
    let tiny = Asked::start(Jdk::jdk17(), "Overload tiny", "TOTALS");
    // Unhooking the tiny method stops the JVM. That is mostly inside the root, unless the thread is waiting for a CPU.
    wait_until("a tree has the stop", || {
        let options = "--include Overload$Tiny --root Overload$Batch.run --slower-than 300us --duration 2s";
        let run = calls(options, &tiny).run().succeeded();
        run.assert_says_once(&["unhooked"]);
        run.stdout.contains("jvmscope rewriting classes")
    });
}

const ALL_OF_THE_JDK: &str = "--include java.* --max-overhead off --duration 0.2s -o /dev/null";

on_jdks!(a_tight_metaspace_stops_the_hooking_and_not_the_jvm);
fn a_tight_metaspace_stops_the_hooking_and_not_the_jvm(jdk: Jdk) {
    let mut sprawl = Asked::start(jdk, "-Xmx64m -XX:MaxMetaspaceSize=16m Sprawl", "METASPACE");
    for _ in 0..3 {
        let run = calls(ALL_OF_THE_JDK, &sprawl).run().succeeded();
        run.assert_says_once(&["no more classes", "metaspace has only", "MaxMetaspaceSize"]);
        run.assert_says_once(&["restored the original code"]);
    }
    sprawl.numbers();
    assert!(!sprawl.jvm.finish().succeeded().stderr.contains("OutOfMemoryError"));
}

#[test]
fn so_does_a_tight_cgroup() {
    let cgroup = Cgroup::with_memory(60 << 20);
    let jvm = cgroup.java(Jdk::jdk17(), "-Xmx16m -XX:+UseSerialGC Sprawl").start_ready();
    let mut sprawl = Asked { jvm, name: "METASPACE", lines: 0 };
    calls(ALL_OF_THE_JDK, &sprawl)
        .run()
        .succeeded()
        .assert_says_once(&["no more classes", "cgroup has only"]);
    sprawl.numbers();
    sprawl.jvm.finish().succeeded();
}

#[test]
fn a_collection_frees_the_versions_that_runs_leave() {
    let mut sprawl = Asked::start(Jdk::jdk17(), "Sprawl", "METASPACE");
    let used = [(); 4].map(|()| {
        calls("--include java.util.concurrent.* --duration 0.1s -o /dev/null", &sprawl).run().succeeded();
        // The first finds the old versions unused, and the second frees them.
        sprawl.numbers();
        sprawl.numbers()[0]
    });
    print_figure(format_args!("metaspace after each run: {used:?}"));
    assert!(used[3] < used[1] + 100_000, "{used:?}");
}

#[test]
fn a_jvm_that_dies_during_a_run_fails_the_run() {
    let sprawl = Asked::start(Jdk::jdk17(), "Sprawl", "METASPACE");
    let tracer = calls("--include Sprawl", &sprawl).start_tracing();
    sprawl.jvm.signal(Signal::KILL);
    tracer.wait().exited(1).assert_says_once(&["error", "died of SIGKILL"]);
}

#[test]
fn classes_keep_their_hooks_if_the_program_has_used_up_the_room_to_restore_them() {
    let options = "-XX:MaxMetaspaceSize=16m -XX:+ExitOnOutOfMemoryError -Dgrows=true Sprawl";
    let mut sprawl = Asked::start(Jdk::jdk17(), options, "METASPACE");
    let tracer = calls("--include java.util.concurrent.* -o /dev/null", &sprawl).start_tracing();
    sprawl.numbers();
    tracer.signal(Signal::INT);
    tracer.wait().succeeded().assert_says_once(&[
        "has too little memory",
        "metaspace has only",
        "hooks stay",
    ]);
    sprawl.jvm.finish().succeeded();
}

on_jdks!(slow_calls_that_wait_on_virtual_threads_are_found: jdk21, jdk25);
fn slow_calls_that_wait_on_virtual_threads_are_found(jdk: Jdk) {
    let service = Asked::start(jdk, "VirtualService", "");
    let tracer = calls("--include java.* --include jdk.* --include sun.* --exclude java.lang.*Thread* --exclude jdk.internal.vm.* --exclude java.util.concurrent.ForkJoin* --slower-than 150ms", &service).start_tracing();
    tracer.await_output("Semaphore.tryAcquire");
    tracer.signal(Signal::INT);
    tracer.wait().succeeded().assert_says_once(&["sample of the stacks"]);
}
