//! `profile --alloc`, `--lock` and `--exceptions`, against what a fixture measures of itself.

use super::attached::profile;
use super::{Profiled, Stacks, row, rows};
use crate::harness::{Finished, Jdk, Launch, print_figure};

/// Small TLABs give enough samples in a short run.
const EVERYTHING: &str = "-XX:+UseG1GC -Xmx256m -XX:TLABSize=128k -XX:-ResizeTLAB Costs alloc lock throw";
const ALL_MEASURES: &str = "--alloc --lock --exceptions --max-overhead off --ring-size 128M";

#[track_caller]
pub fn assert_within(percent: u64, seen: u64, jvm: &Finished, fact: &str) {
    let truth = jvm.number(fact) as u64;
    print_figure(format_args!("{fact}: {seen} for {truth}, {:.3}", seen as f64 / truth as f64));
    assert!(seen.abs_diff(truth) < truth * percent / 100, "{fact}: {seen} is far from {truth}");
}

pub fn ending_in(stacks: &Stacks, frame: &str, class: &str) -> u64 {
    stacks.time_where(|stack| stack.contains(&format!(";{frame};")) && stack.ends_with(&format!(";{class}")))
}

fn check_measures(jvm: &Finished, profiled: &Profiled) {
    let alloc = profiled.folded("--by alloc");
    for (fact, frame, class) in [
        ("SMALL", "Costs.small", "Costs$Node"),
        ("MEDIUM", "Costs.medium", "byte[]"),
        ("HUGE", "Costs.huge", "long[]"),
    ] {
        let end = format!(";Costs.allocate;{frame};{class}");
        assert_within(5, alloc.time_where(|stack| stack.ends_with(&end)), jvm, fact);
    }
    assert_within(5, profiled.folded("--by alloc --thread brief").time_where(|_| true), jvm, "BRIEF");

    let (lock, reentrant) = (profiled.folded("--by lock"), "java.util.concurrent.locks.ReentrantLock");
    assert_within(5, ending_in(&lock, "Costs.enter", "Costs$Ledger"), jvm, "MONITOR_NS");
    assert_within(5, ending_in(&lock, "Costs.acquire", reentrant), jvm, "LOCK_NS");
    assert_eq!(lock.time_in("Costs.nap"), 0, "{lock:?}");
    // A join lasts seconds. Only its end is a lock wait, while the exiting thread still holds its own monitor.
    assert!(lock.time_in("java.lang.Thread.join") < lock.time_in("Costs.enter") / 5, "{lock:?}");

    // The holder is seen only in what it does with the lock held. That is sampled, and so less exact.
    let holder = profiled.folded("--by holder");
    assert_within(30, ending_in(&holder, "Costs.napHolding", "Costs$Ledger"), jvm, "MONITOR_NS");
    let crunching = ending_in(&holder, "Costs.crunchHolding", reentrant);
    assert!(crunching * 10 > holder.time_in("Costs.acquire") * 7, "{holder:?}");

    assert_eq!(ending_in(&profiled.folded("--by exceptions"), "Costs.refuse", "Costs$Refusal"), 150);
}

on_jdks!(one_run_has_every_measure: jdk8, jdk11, jdk17, jdk21, jdk23, jdk25, jdk27, without_probes);
fn one_run_has_every_measure(jdk: Jdk) {
    let (jvm, profiled) = profile(jdk, EVERYTHING, ALL_MEASURES);
    check_measures(&jvm, &profiled);
}

#[test]
fn a_launched_jvm_has_every_measure_in_every_view_and_mode() {
    let profiled = Profiled::new();
    let mut command =
        profiled.jvmscope(Jdk::jdk17(), &format!("profile -o run.jvms {ALL_MEASURES} -- java {EVERYTHING}"));
    check_measures(&command.run().succeeded(), &profiled);
    let measures = profiled.json("")["measures"].clone();
    for (measure, field, function) in [
        ("alloc", "bytes", "Costs.huge"),
        ("lock", "elapsed_ns", "Costs.enter"),
        ("holder", "elapsed_ns", "Costs.napHolding"),
        ("exceptions", "exceptions", "Costs.refuse"),
    ] {
        let folded = profiled.folded(&format!("--by {measure}"));
        let (total, in_function) = (folded.time_where(|_| true), folded.time_in(function));
        assert_eq!(row(&measures, "measure", measure)["total"], total);
        let sum = |list: &serde_json::Value| rows(list).map(|row| row[field].as_u64().unwrap()).sum::<u64>();
        for mode in ["user", "expert", "machine"] {
            let view = |view: &str| profiled.json(&format!("--by {measure} --mode {mode} --view {view}"));
            assert_eq!([&view("overview")[field], &view("tree")[field]], [total; 2], "{measure} {mode}");
            assert_eq!(sum(&view("threads")["threads"]), total);
            assert_eq!(
                rows(&view("timeline")["threads"]).map(|lane| sum(&lane["samples"])).sum::<u64>(),
                total
            );
        }
        let subject = |view: &str| {
            profiled.json(&format!("--by {measure} --view {view} --function {function}"))["functions"][0]
                .clone()
        };
        assert_eq!(subject("functions")[field], in_function);
        let lines = subject("source")["lines"].clone();
        assert!(sum(&lines) == in_function && rows(&lines).all(|line| line["line"].is_u64()), "{lines}");
        if measure != "exceptions" {
            assert_eq!(sum(&subject("disassembly")["listings"][0]["instructions"]), in_function);
        }
    }
    let parts = ["--to 2s", "--from 2s"]
        .map(|range| profiled.folded(&format!("--by lock {range}")).time_where(|_| true));
    assert_eq!(row(&measures, "measure", "lock")["total"], parts[0] + parts[1]);
    profiled.report("--by live").assert_refused(1, &["no measure live", "--live"]);
}

#[test]
fn the_findings_come_in_the_order_of_their_effect() {
    let profiled = profile(Jdk::jdk21(), "Costs lock throw", "--lock --exceptions").1;
    let findings = profiled.json("")["findings"].clone();
    let position = |words: &[&str]| {
        let has_all =
            |finding: &serde_json::Value| words.iter().all(|word| finding.as_str().unwrap().contains(word));
        rows(&findings).position(has_all).unwrap_or_else(|| panic!("no {words:?} in {findings}"))
    };
    assert_eq!(position(&["waited", "Costs$Ledger in Costs.enter", "holder was mostly in Costs.nap"]), 0);
    assert!(position(&["the busiest function"]) < position(&["exceptions", "Costs$Refusal in Costs.refuse"]));
}

#[test]
fn the_only_added_measure_is_the_default() {
    let (jvm, profiled) = profile(Jdk::jdk25(), "-XX:+UseZGC Costs lock", "--lock");
    assert_within(5, profiled.folded("").time_in("Costs.enter"), &jvm, "MONITOR_NS");
    assert!(profiled.folded("--by cpu").time_in("Costs.crunch") > 0);
}

/// Each wait is longer than a window of the probes, so the windows alone would see none.
#[test]
fn long_waits_are_measured_beside_a_storm_of_parks() {
    let (jvm, profiled) = profile(Jdk::jdk17(), "Costs storm", "--lock --max-overhead 0.5");
    assert_within(15, profiled.folded("").time_in("Costs.acquireAndNap"), &jvm, "LOCK_NS");
    let overview = profiled.json("");
    assert_eq!(
        (&row(&overview["measures"], "measure", "lock")["estimated"], &overview["lost"]),
        (&true.into(), &0.into())
    );
}

/// C2 turns such a throw into a jump.
#[test]
fn an_exception_that_is_caught_in_the_compiled_method_that_throws_it_is_counted() {
    let options = "--exceptions --max-overhead off --ring-size 128M";
    let profiled = profile(Jdk::jdk21(), "-Xbatch -XX:-TieredCompilation Costs throw_often", options).1;
    assert_eq!(ending_in(&profiled.folded(""), "Costs.refuse", "Costs$Refusal"), 40_000);
}

on_jdks!(the_wait_to_enter_a_monitor_again_after_a_notify_is_lock_time: jdk8, jdk25);
fn the_wait_to_enter_a_monitor_again_after_a_notify_is_lock_time(jdk: Jdk) {
    let (jvm, profiled) = profile(jdk, "Costs notify", "--lock");
    assert_within(
        15,
        ending_in(&profiled.folded(""), "Costs.awaitNotice", "Costs$Ledger"),
        &jvm,
        "MONITOR_NS",
    );
    assert_within(30, profiled.folded("--by holder").time_in("Costs.notifyAndNap"), &jvm, "MONITOR_NS");
}

#[test]
fn findings_claim_no_more_than_the_samples_show() {
    let profiled = profile(Jdk::jdk17(), "Costs brief", "--alloc").1;
    let findings = profiled.json("")["findings"].to_string();
    assert!(findings.contains("may have allocated more than it shows"), "{findings}");
    let selected = profiled.json("--thread main")["findings"].to_string();
    assert!(selected.contains("only of what --thread 'main' selected") && !findings.contains("only of what"));
}
