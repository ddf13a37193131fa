//! Each group of `--events`: its probes, their variables, their durations, and values that a JDK gets wrong.

use std::collections::BTreeSet;

use crate::harness::{Event, Jdk, Launch, Trace};

/// Each group, and those of its probes that `EveryGroup` fires on every JDK.
const GROUPS: &[(&str, &str)] = &[
    ("method", "method_entry method_return"),
    ("gc", "gc_begin gc_end"),
    ("heap", "mem_pool_gc_begin mem_pool_gc_end"),
    (
        "monitor",
        "monitor_wait monitor_waited monitor_notify monitor_notifyAll monitor_contended_enter \
         monitor_contended_entered monitor_contended_exit",
    ),
    ("thread", "thread_start thread_stop"),
    (
        "wait",
        "thread_sleep_begin thread_sleep_end thread_park_begin thread_park_end thread_unpark thread_yield",
    ),
    ("class", "class_loaded class_unloaded"),
    (
        "init",
        "class_initialization_required class_initialization_clinit class_initialization_end \
         class_initialization_error class_initialization_erroneous class_initialization_recursive",
    ),
    ("jit", "method_compile_begin method_compile_end compiled_method_load"),
    ("safepoint", "safepoint_begin safepoint_end vmops_request vmops_begin vmops_end"),
    ("vm", "vm_init_begin vm_init_end vm_shutdown"),
    ("alloc", "object_alloc"),
];

/// Probes that depend on a race, or on the JDK.
const OCCASIONAL: &[&str] = &["class_initialization_concurrent", "compiled_method_unload", "deoptimize"];

fn probes_of(groups: &[&str]) -> BTreeSet<&'static str> {
    let chosen = GROUPS.iter().filter(|(group, _)| groups.contains(group));
    chosen.flat_map(|(_, probes)| probes.split_whitespace()).collect()
}

fn regular_probes(trace: &Trace) -> BTreeSet<&str> {
    trace.probes().into_iter().filter(|probe| !OCCASIONAL.contains(probe)).collect()
}

/// Returns the trace, and the nanoseconds that the fixture's work took.
fn trace_every_group(jdk: Jdk, options: &str) -> (Trace, i64) {
    let filter = "--include EveryGroup* --include Dropped --include [LEveryGroup;";
    // With -Xbatch the hot method is compiled before the JVM can end.
    let java = "java -XX:+UseG1GC -Xmx256m -Xbatch -XX:TieredStopAtLevel=1 EveryGroup";
    let run = jdk.jvmscope(&format!("--json {options} {filter} -- {java}")).run().succeeded();
    (run.trace(), run.number("ELAPSED_NS"))
}

/// The first `probe` on the same thread after `begin`.
fn ending<'a>(trace: &'a Trace, begin: &Event, probe: &str) -> &'a Event {
    let mut later = trace.events.iter().skip_while(|event| !std::ptr::eq(*event, begin));
    let end = later.find(|event| event.probe() == probe && event.int("tid") == begin.int("tid"));
    end.unwrap_or_else(|| panic!("no {probe} after {}", begin.0))
}

#[test]
fn each_group_alone_gives_its_own_probes() {
    for (group, _) in GROUPS {
        let (trace, _) = trace_every_group(Jdk::jdk17(), &format!("--events {group}"));
        assert_eq!(regular_probes(&trace), probes_of(&[group]), "in the group {group}");
    }
}

#[test]
fn the_default_groups() {
    let (trace, _) = trace_every_group(Jdk::jdk17(), "");
    assert_eq!(trace.probes(), probes_of(&["method", "gc", "monitor", "thread"]));
}

on_jdks!(all_groups_together);
fn all_groups_together(jdk: Jdk) {
    let groups: Vec<&str> = GROUPS.iter().map(|(group, _)| *group).collect();
    let (trace, elapsed_ns) = trace_every_group(jdk, &format!("--events {}", groups.join(",")));
    assert_eq!(regular_probes(&trace), probes_of(&groups));
    trace.assert_nested();
    assert_variables(&trace);
    assert_durations(&trace, elapsed_ns);
}

fn assert_variables(trace: &Trace) {
    assert_eq!(trace.only("monitor_wait", "timeout", 17).text("class"), "EveryGroup$Signal");
    assert_eq!(trace.only("monitor_notify", "class", "EveryGroup$Signal").text("thread"), "main");
    assert_eq!(trace.only("thread_park_begin", "time", 29_000_000).int("is_absolute"), 0);
    assert_eq!(trace.matching("object_alloc", "class", "EveryGroup$Item").len(), 7);
    trace.only("class_initialization_error", "class", "EveryGroup$Broken");
    trace.only("class_unloaded", "class", "Dropped");
    assert_eq!(trace.only("class_loaded", "class", "Dropped").int("is_shared"), 0);

    let compiled = trace.only("compiled_method_load", "method", "hot");
    assert_eq!((compiled.text("class"), compiled.text("sig")), ("EveryGroup", "(I)I"));
    assert!(compiled.int("code") > 0 && (1..100_000).contains(&compiled.int("size")));
    assert_eq!(trace.only("method_compile_begin", "method", "hot").text("compiler"), "C1");

    let old_generation = *trace.matching("mem_pool_gc_end", "pool", "G1 Old Gen").last().unwrap();
    assert_eq!(old_generation.text("manager"), "G1 Old Generation");
    assert_eq!(old_generation.int("max"), 256 << 20);
    assert!((1..=old_generation.int("committed")).contains(&old_generation.int("used")));
    trace.only("vmops_begin", "opname", "G1CollectFull");
}

/// A wait cannot be shorter than was asked for, and nothing can be longer than the work around it.
fn assert_durations(trace: &Trace, elapsed_ns: i64) {
    let spans = [
        (trace.only("thread_sleep_begin", "sleep_millis", 23), "thread_sleep_end", 23_000_000),
        (trace.only("monitor_wait", "timeout", 17), "monitor_waited", 17_000_000),
        (trace.only("thread_park_begin", "time", 29_000_000), "thread_park_end", 1),
        (trace.only("monitor_contended_enter", "class", "Contention$Lock"), "monitor_contended_entered", 1),
        (trace.only("gc_begin", "is_full", 1), "gc_end", 1),
        (trace.only("method_compile_begin", "method", "hot"), "method_compile_end", 1),
        (trace.only("vmops_begin", "opname", "G1CollectFull"), "vmops_end", 1),
    ];
    for (begin, probe, at_least_ns) in spans {
        let end = ending(trace, begin, probe);
        let duration_ns = end.int("duration_ns");
        assert!((at_least_ns..=elapsed_ns).contains(&duration_ns), "{}", end.0);
        assert!(duration_ns <= end.int("time_ns") - begin.int("time_ns"), "{}", end.0);
    }
}

on_jdks!(collectors_that_misreport_are_warned_of);
fn collectors_that_misreport_are_warned_of(jdk: Jdk) {
    for (collector, misreports) in
        [("Serial", jdk.version < 25), ("Parallel", jdk.version < 25), ("G1", false)]
    {
        let run = jdk
            .jvmscope(&format!("--events gc -- java -XX:+Use{collector}GC com.acme.Shop"))
            .run()
            .succeeded();
        let warnings = run.messages_with(&["warning"]);
        assert_eq!(warnings.len(), usize::from(misreports), "under {collector}");
        assert!(warnings.iter().all(|warning| warning.contains(collector)));
    }
}

#[test]
fn list_shows_every_probe_with_its_variables() {
    let all = Jdk::jdk17().jvmscope("list").run().succeeded();
    for probe in GROUPS.iter().flat_map(|(_, probes)| probes.split_whitespace()) {
        assert!(all.stdout.contains(&format!("hotspot.{probe}")), "{probe} is not listed");
    }
    let some = Jdk::jdk17().jvmscope("list hotspot.gc_*").run().succeeded();
    assert!(some.stdout.contains("hotspot.gc_begin") && some.stdout.contains("is_full"));
    assert!(!some.stdout.contains("hotspot.method_entry"));
}
