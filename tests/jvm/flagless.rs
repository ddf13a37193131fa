//! Locks and allocations on a JVM that was started with no probe flags.

use std::collections::BTreeSet;

use rustix::process::Signal;

use crate::harness::{Event, Finished, Jdk, Launch, Trace, attach_to, print_figure, run_until_done};

const CONTENDERS: usize = 12;

fn on_the_queues<'a>(trace: &'a Trace, probe: &str) -> Vec<&'a Event> {
    trace
        .of(probe)
        .into_iter()
        .filter(|event| event.0["class"].as_str().is_some_and(|class| class.starts_with("Queues$")))
        .collect()
}

/// Asserts an enter, an exit and an entered for each wait that the fixture reports. Returns jvmscope.
fn assert_every_wait_is_seen(jdk: Jdk, flags: &str) -> Finished {
    let java = format!("{flags} Queues {CONTENDERS}");
    let (jvm, tracer) = run_until_done(jdk, &java, "--json --events monitor --stack");
    let (trace, waits) = (tracer.trace(), Vec::from_iter(jvm.facts("WAITED")));
    let [enters, exits, entereds] =
        ["enter", "exit", "entered"].map(|step| on_the_queues(&trace, &format!("monitor_contended_{step}")));
    assert_eq!([waits.len(), enters.len(), exits.len(), entereds.len()], [CONTENDERS; 4], "with {flags:?}");
    for (position, wait) in waits.into_iter().enumerate() {
        let (enter, exit, entered) = (enters[position], exits[position], entereds[position]);
        for event in [enter, entered] {
            assert_eq!(
                format!("{} {} {}", event.text("thread"), event.int("thread_id"), event.text("class")),
                wait
            );
            assert_eq!(event.frames()[0].method(), "Queues.enter", "{}", event.0);
        }
        assert_eq!((exit.text("thread"), exit.text("class")), ("main", enter.text("class")));
        assert!(enter.int("id") != 0 && entered.int("duration_ns") > 0);
        assert_eq!([exit.int("id"), entered.int("id")], [enter.int("id"); 2]);
    }
    tracer
}

on_jdks!(contention_is_the_same_without_the_flag);
fn contention_is_the_same_without_the_flag(jdk: Jdk) {
    for flags in ["-XX:+DTraceMonitorProbes", ""] {
        assert_eq!(assert_every_wait_is_seen(jdk, flags).messages_with(&["warning"]), [""; 0]);
    }
}

on_jdks!(contention_under_zgc: jdk17, jdk21, jdk25, jdk25_without_probes);
fn contention_under_zgc(jdk: Jdk) {
    assert_every_wait_is_seen(jdk, "-XX:+UseZGC");
}

on_jdks!(a_freed_monitor_does_not_get_the_class_of_its_next_object: jdk11, jdk17, jdk25);
fn a_freed_monitor_does_not_get_the_class_of_its_next_object(jdk: Jdk) {
    let flags = "-XX:+UnlockExperimentalVMOptions -XX:+UnlockDiagnosticVMOptions -XX:+IgnoreUnrecognizedVMOptions \
                 -XX:+UseZGC -XX:GuaranteedAsyncDeflationInterval=500 -XX:AsyncDeflationInterval=500";
    let mut jvm = jdk.java(&format!("{flags} ReusedMonitors")).start_ready();
    let tracer = attach_to(&jvm, "--json --events monitor").start_tracing();
    tracer.stop();
    jvm.send_line("");
    jvm.await_output("DONE\n");
    [Signal::INT, Signal::CONT].into_iter().for_each(|signal| tracer.signal(signal));
    let trace = tracer.wait().succeeded().trace();
    let classes = |millis: u64| {
        let waits = trace.matching("monitor_wait", "timeout", millis);
        assert_eq!(waits.len(), 200);
        BTreeSet::from_iter(waits.iter().filter_map(|wait| wait.0["class"].as_str()))
    };
    assert!(classes(1).is_subset(&["ReusedMonitors$First"].into()), "{:?}", classes(1));
    assert_eq!(classes(2), ["ReusedMonitors$Second"].into());
}

#[test]
fn contention_with_other_object_headers() {
    assert_every_wait_is_seen(Jdk::jdk25(), "-XX:+UseCompactObjectHeaders");
    assert_every_wait_is_seen(Jdk::jdk17(), "-XX:-UseCompressedClassPointers");
}

on_jdks!(sampled_bytes_are_within_five_percent);
fn sampled_bytes_are_within_five_percent(jdk: Jdk) {
    let options = "--json --events alloc --stack --thread main";
    let (jvm, tracer) = run_until_done(jdk, "-XX:+UseG1GC -Xmx128m Allocator", options);
    tracer.assert_says_once(&["sampled", "estimates"]);
    let trace = tracer.trace();
    assert_eq!(trace.probes(), ["object_alloc_sample"].into());
    let sampled: i64 = trace.events.iter().map(|sample| sample.int("weight")).sum();
    let allocated = jvm.number("ALLOCATED");
    let error = 100.0 * (sampled - allocated) as f64 / allocated as f64;
    print_figure(format_args!("JDK {}: sampled bytes are off by {error:+.2}%", jdk.version));
    assert!(error.abs() <= 5.0, "{sampled} bytes were sampled of {allocated}");

    for (class, size, method) in [("[J", 1024, "Allocator.small"), ("[I", 16 + (4 << 20), "Allocator.large")]
    {
        let describe = |sample: &Event| (sample.int("size"), sample.frames()[0].method().to_owned());
        let seen: BTreeSet<_> =
            trace.matching("object_alloc_sample", "class", class).into_iter().map(describe).collect();
        assert_eq!(seen, [(size, method.to_owned())].into());
    }
}
