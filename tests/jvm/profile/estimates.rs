//! What a profile makes of more allocations or exceptions than its default budget can follow.

use super::attached::profile;
use super::measures::assert_within;
use super::row;
use crate::harness::Jdk;

/// The fixture fills about 2,000 TLABs a second, which is more than is kept, and needs no gap.
#[test]
fn a_part_of_the_allocation_samples_stands_for_all() {
    let (jvm, profiled) =
        profile(Jdk::jdk21(), "-Xmx256m -XX:TLABSize=512k -XX:-ResizeTLAB Pace steady", "--alloc");
    let stacks = profiled.folded("");
    assert_within(5, stacks.time_in("Pace.bytes"), &jvm, "MOST");
    assert_within(10, stacks.time_in("Pace.longs"), &jvm, "REST");
}

on_jdks!(allocation_in_the_gaps_of_the_budget_is_estimated: jdk17, jdk25);
fn allocation_in_the_gaps_of_the_budget_is_estimated(jdk: Jdk) {
    let (jvm, profiled) = profile(jdk, "-Xmx256m -XX:TLABSize=4k -XX:-ResizeTLAB Pace alloc", "--alloc");
    let (seen, truth) =
        (profiled.folded("").time_where(|_| true), (jvm.number("MOST") + jvm.number("REST")) as u64);
    assert!(seen.abs_diff(truth) < truth / 20, "{seen} is far from {truth}");
    profiled.report("--view functions").assert_says_once(&["alloc", "includes estimates"]);
}

on_jdks!(a_storm_of_exceptions_is_estimated_beside_a_thread_that_no_probe_slows: jdk8, jdk25);
fn a_storm_of_exceptions_is_estimated_beside_a_thread_that_no_probe_slows(jdk: Jdk) {
    let (jvm, profiled) = profile(jdk, "-Xmx256m Pace throw", "--exceptions");
    let stacks = profiled.folded("");
    assert_within(20, stacks.time_in("Pace.fail"), &jvm, "MOST");
    assert_within(20, stacks.time_in("Pace.refuse"), &jvm, "REST");
    assert_eq!(row(&profiled.json("")["measures"], "measure", "exceptions")["estimated"], true);
}
