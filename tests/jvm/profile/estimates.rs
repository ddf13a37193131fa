//! What a profile makes of more allocations or exceptions than its default budget can follow, and of unfair samples.

use super::attached::profile;
use super::measures::{assert_within, ending_in};
use super::row;
use crate::harness::{Jdk, Launch, trace_until_done_with};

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
    assert_within(10, stacks.time_in("Pace.fail"), &jvm, "MOST");
    assert_within(10, stacks.time_in("Pace.refuse"), &jvm, "REST");
    assert_eq!(row(&profiled.json("")["measures"], "measure", "exceptions")["estimated"], true);
}

const LOOPS: &str = "-Xmx256m -XX:TLABSize=16k -XX:-ResizeTLAB Loops";
const EVERY_SAMPLE: &str = "--alloc --max-overhead off --ring-size 256M";

/// Each place is a fact, a method and a class. Bytes of a place with no sample yet have only their class.
fn assert_shares(jdk: Jdk, java: &str, places: &[[&str; 3]]) {
    let (jvm, profiled) = profile(jdk, java, EVERY_SAMPLE);
    let stacks = profiled.folded("");
    for [fact, method, class] in places {
        let bytes = ending_in(&stacks, method, class)
            + stacks.time_where(|stack| stack == format!("<unsampled>;{class}"));
        assert_within(5, bytes, &jvm, fact);
    }
}

fn assert_loop_has_its_shares(jdk: Jdk, flags: &str) {
    let places = [["FIRST", "Loops.point", "Loops$Point"], ["SECOND", "Loops.row", "long[]"]];
    assert_shares(jdk, &format!("{flags} {LOOPS} small"), &places);
}

on_jdks!(a_loop_of_large_arrays_has_its_true_shares: jdk17, jdk25);
fn a_loop_of_large_arrays_has_its_true_shares(jdk: Jdk) {
    let places = [["FIRST", "Loops.page", "long[]"], ["SECOND", "Loops.book", "int[]"]];
    assert_shares(jdk, "-Xmx256m -XX:+UseG1GC Loops large", &places);
}

on_jdks!(no_place_in_a_loop_gets_the_bytes_of_another_that_makes_the_same_class: jdk17, jdk25);
fn no_place_in_a_loop_gets_the_bytes_of_another_that_makes_the_same_class(jdk: Jdk) {
    let (jvm, profiled) = profile(jdk, &format!("-XX:+UseG1GC {LOOPS} twins"), EVERY_SAMPLE);
    let stacks = profiled.folded("");
    let [point, twin] = ["Loops.point", "Loops.twin"].map(|method| ending_in(&stacks, method, "Loops$Point"));
    assert_within(5, point.max(twin), &jvm, "FIRST");
    assert_within(5, point.min(twin) + stacks.time_in("<unsampled>"), &jvm, "FIRST");
}

on_jdks!(a_loop_in_step_with_its_tlabs_has_its_true_shares: jdk8, jdk11, jdk17, jdk27);
fn a_loop_in_step_with_its_tlabs_has_its_true_shares(jdk: Jdk) {
    assert_loop_has_its_shares(jdk, "-XX:+UseG1GC");
}

#[test]
fn so_it_has_with_other_object_headers_and_collectors() {
    assert_loop_has_its_shares(Jdk::jdk25(), "-XX:+UseCompactObjectHeaders -XX:+UseSerialGC");
    assert_loop_has_its_shares(Jdk::jdk21(), "-XX:-UseCompressedClassPointers -XX:+UseZGC");
}

#[test]
fn so_it_has_in_the_tool() {
    let jdk = Jdk::jdk17();
    let jvm = jdk.java(&format!("{LOOPS} small")).start_ready();
    let mut tool = jdk.jvmscope(&format!("tool allocs --max-overhead off -p {}", jvm.pid()));
    let (jvm, tool) = trace_until_done_with(jvm, &mut tool);
    for (fact, class) in [("FIRST", " Loops$Point"), ("SECOND", " [J")] {
        let row = tool.stdout.lines().find(|line| line.ends_with(class)).unwrap();
        assert_within(5, row.split_whitespace().nth(1).unwrap().parse().unwrap(), &jvm, fact);
    }
}
