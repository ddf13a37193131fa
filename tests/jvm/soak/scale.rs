//! More threads, classes and frames than most JVMs have, and more JVMs than most hosts.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::Value;

use super::sized;
use crate::harness::{Jdk, Launch, NativeAgent, Scratch, attach_to, run_attached};

#[test]
fn two_thousand_threads() {
    let (jdk, scratch) = (Jdk::jdk25(), Scratch::new());
    let launched = jdk
        .jvmscope("--json --events method,thread --include Crowd$App -- java Crowd 2000")
        .run()
        .succeeded();

    let mut jvm = jdk.java("Crowd 2000").start_ready();
    let attached =
        attach_to(&jvm, "--json --instrument --events method,thread --include Crowd$App").start_tracing();
    jvm.send_line("");
    jvm.await_output("DONE\n");
    let profiler = jdk
        .jvmscope(&format!("profile --wall --json --view threads -o threads -p {}", jvm.pid()))
        .current_dir(scratch.path())
        .start_tracing();
    // No output shows when each has been looked at, so it goes on until a second profile, begun later, is over.
    jdk.jvmscope(&format!("profile --wall --duration 2s -p {}", jvm.pid())).run().succeeded();
    profiler.signal(Signal::INT);
    profiler.wait().succeeded();
    jvm.finish().succeeded();

    let all = BTreeSet::from_iter((0..2000).map(|number| format!("one-of-the-crowd-{number}")));
    for trace in [launched.trace(), attached.wait().succeeded().trace()] {
        trace.assert_nested();
        assert_eq!(
            BTreeSet::from_iter(
                trace.calls("Crowd$App.meet").iter().map(|call| call.text("thread").to_owned())
            ),
            all
        );
    }
    let threads: Value = serde_json::from_str(&scratch.read("threads")).unwrap();
    let sampled = BTreeSet::from_iter(
        threads["threads"].as_array().unwrap().iter().map(|row| row["thread"].as_str().unwrap().to_owned()),
    );
    assert_eq!(all.difference(&sampled).count(), 0);
}

/// A thread's first event needs memory from the kernel, which is refused most when several CPUs are asking.
#[test]
fn no_thread_of_a_burst_loses_its_first_event() {
    let bursts = || {
        for _ in 0..sized(2, 25) {
            let trace = run_attached(Jdk::jdk25(), "Crowd 2000", "--json --events thread").1.trace();
            let starts = trace.of("thread_start");
            assert_eq!(starts.iter().filter(|start| start.text("thread").contains("crowd")).count(), 2000);
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(bursts))));
}

#[test]
fn classes_that_are_loaded_and_unloaded() {
    let count = sized(5_000, 100_000);
    let options =
        format!("--json --instrument --events method,class --include Reused* -- java NameReuse {count}");
    let run = Jdk::jdk17().jvmscope(&options).run().succeeded();
    let trace = run.trace();
    let calls = trace.matching("method_entry", "depth", 1);
    assert_eq!((calls.len(), trace.of("class_loaded").len()), (count, count));
    for (number, call) in (10_000..).zip(calls) {
        assert_eq!(call.callee(), format!("Reused{number}.call{number}"));
    }
    assert_eq!(trace.of("class_unloaded").len() as i64, run.number("UNLOADED"));
    assert!(run.number("UNLOADED") > count as i64 / 2);
}

#[test]
fn a_stack_ten_thousand_deep() {
    let (jdk, scratch, java) =
        (Jdk::jdk17(), Scratch::new(), "--include Deep::descend -- java -Xss16m Deep 10004");
    let run = |options: &str| jdk.jvmscope(options).current_dir(scratch.path()).run().succeeded();
    for source in ["", "--instrument"] {
        run(&format!("record {source} -o run.jvms {java}"));
        let trace = run("--json --replay run.jvms").trace();
        trace.assert_nested();
        assert_eq!(trace.of("method_entry").iter().map(|entry| entry.int("depth")).max(), Some(9_999));
        let cycle = run("calls --replay run.jvms --fold-cycles");
        assert!(
            cycle.stdout.contains("2048 calls of itself")
                && cycle.stdout.contains(" 7952    -- pruned calls")
        );
        for options in [
            "--view tree",
            "--view tree --json",
            "--format folded",
            "-o page.html",
            "--format pprof -o out",
            "--format perfetto -o out",
        ] {
            run(&format!("report run.jvms {options}"));
        }
    }
    let stacks = run("--json --events wait --stack-depth 2048 -- java -Xss16m Deep 10004").trace();
    assert!(
        stacks.of("thread_park_begin").iter().any(|park| park.0["stack"].as_array().unwrap().len() == 2048)
    );
}

#[test]
fn more_jvms_than_can_be_traced() {
    const LIMIT: usize = 1024;
    let (jdk, library, count) = (Jdk::jdk17(), NativeAgent::offspring(), sized(8, LIMIT + 1));
    let jvm = jdk.java(&format!("-Xmx8m Offspring {} {count} copies", library.path.display())).start_ready();
    let pids = jvm.stdout().replace("CHILD", "-p").replace("READY", "");
    let run = jdk.jvmscope(&format!("--events thread --duration 100ms {pids}")).run().succeeded();
    assert_eq!(run.messages_with(&["tracing pid", "JDK 17"]).len(), count.min(LIMIT));
    assert_eq!(run.messages_with(&["not tracing pid", "at most 1024 JVMs"]).len(), count - count.min(LIMIT));
}
