//! Depths, durations and stacks belong to the virtual thread, whichever carrier it is on.

use crate::harness::{
    Event, Finished, Jdk, Launch, Testimony, Tree, is_consistent, run_until_done, trace_until_done_with,
};

const OPTIONS: &str = "--json --events method --stack --include Carriers::work --include Carriers::nap --include Carriers::awake";
const NAP_NS: i64 = 50_000_000;
const CALLS: &str = "0>work 1>awake 1<awake 1>nap 2>awake 2<awake 1<nap 1>nap 2>awake 2<awake 1<nap 0<work";

fn step(event: &&Event) -> String {
    let arrow = if event.probe() == "method_entry" { '>' } else { '<' };
    format!("{}{arrow}{}", event.int("depth"), event.text("method"))
}

fn assert_followed(jvm: &Finished, tracer: &Finished) {
    let (trace, truths) = (tracer.trace(), Testimony::of(jvm).all());
    let ids: Vec<i64> = jvm.facts("VIRTUAL").map(|id| id.parse().unwrap()).collect();
    assert_eq!(ids.len(), 12);
    assert_eq!(trace.events.len(), ids.len() * CALLS.split(' ').count());
    for id in ids {
        let events: Vec<_> = trace.events.iter().filter(|event| event.0["virtual_thread_id"] == id).collect();
        assert_eq!(Vec::from_iter(events.iter().map(step)).join(" "), CALLS, "of thread {id}");
        for event in &events {
            assert!(!event.is("unwound"), "{}", event.0);
            let end = event.text("stack_end");
            assert!(["continuation", "frozen"].contains(&end), "{}", event.0);
            match &step(event)[1..] {
                "<nap" => assert!(event.int("duration_ns") >= NAP_NS, "{}", event.0),
                "<work" => assert!(event.int("duration_ns") >= 2 * NAP_NS, "{}", event.0),
                ">awake" => {
                    let (frames, whole) = (event.frames(), end == "continuation");
                    let is_true = truths.iter().any(|truth| is_consistent(&frames, truth, whole));
                    assert!(!frames.is_empty() && is_true, "{} is none of {truths:?}", event.0);
                }
                _ => {}
            }
        }
        assert_eq!(events[0].text("stack_end"), "continuation", "nothing is frozen before the first nap");
    }
}

fn launched_with(jdk: Jdk, flags: &str) {
    let run = jdk.jvmscope(&format!("{OPTIONS} -- java {flags} Carriers")).run().succeeded();
    assert_followed(&run, &run);
}

on_jdks!(on_one_carrier: jdk21, jdk25);
fn on_one_carrier(jdk: Jdk) {
    launched_with(jdk, "-Djdk.virtualThreadScheduler.parallelism=1");
}

on_jdks!(attached_on_three_carriers: jdk21, jdk25);
fn attached_on_three_carriers(jdk: Jdk) {
    let java = "-XX:+DTraceMethodProbes -XX:-Inline -Djdk.virtualThreadScheduler.parallelism=3 Carriers";
    let (jvm, tracer) = run_until_done(jdk, java, OPTIONS);
    assert_followed(&jvm, &tracer);
}

on_jdks!(under_zgc: jdk21, jdk25);
fn under_zgc(jdk: Jdk) {
    launched_with(jdk, "-XX:+UseZGC");
}

#[test]
fn under_generational_zgc_on_21() {
    launched_with(Jdk::jdk21(), "-XX:+UseZGC -XX:+ZGenerational");
}

on_jdks!(instrumented_on_three_carriers: jdk21, jdk25, without_probes);
fn instrumented_on_three_carriers(jdk: Jdk) {
    let java = "-Djdk.virtualThreadScheduler.parallelism=3 Carriers";
    let (jvm, tracer) = run_until_done(jdk, java, &format!("--instrument {OPTIONS}"));
    assert_followed(&jvm, &tracer);
}

on_jdks!(with_all_of_the_jdk_instrumented: jdk21, jdk25);
fn with_all_of_the_jdk_instrumented(jdk: Jdk) {
    let run = jdk
        .jvmscope("calls --instrument --json --include * --root Carriers::work -- java Carriers")
        .run()
        .succeeded();
    let trees = Tree::all(&run);
    assert!(trees.len() == 12 && trees.iter().all(|tree| tree.child("nap").number("count") == 2));
}

/// The median allows for a call or two from which the hypervisor took time.
fn assert_cpu_time_survives_unmounting(jdk: Jdk, flags: &str, options: &str) {
    let one_carrier = "-Djdk.virtualThreadScheduler.parallelism=1 -Djdk.virtualThreadScheduler.maxPoolSize=1";
    let jvm = jdk.java(&format!("{flags} {one_carrier} Remounts")).start_ready();
    let mut calls = jdk
        .jvmscope(&format!("calls {options} --json --include Remounts$App --cpu-over 50ms -p {}", jvm.pid()));
    let (jvm, calls) = trace_until_done_with(jvm, &mut calls);
    let (trees, truths) = (Tree::all(&calls), jvm.facts("CPU_NS").map(|ns| ns.parse::<f64>().unwrap()));
    let mut ratios =
        Vec::from_iter(trees.iter().zip(truths).map(|(tree, truth)| tree.number("cpu_ns") as f64 / truth));
    ratios.sort_by(f64::total_cmp);
    assert!(trees.len() == 7 && ratios[0] > 0.97 && ratios[3] < 1.12, "{ratios:?}");
}

on_jdks!(cpu_time_through_the_agent: jdk21, jdk24, jdk25, jdk27);
fn cpu_time_through_the_agent(jdk: Jdk) {
    assert_cpu_time_survives_unmounting(jdk, "", "--instrument");
}

on_jdks!(cpu_time_through_method_probes: jdk21, jdk25);
fn cpu_time_through_method_probes(jdk: Jdk) {
    assert_cpu_time_survives_unmounting(jdk, "-XX:+DTraceMethodProbes", "");
}
