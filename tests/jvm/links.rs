//! Both ways of attaching uprobes.

use std::collections::BTreeSet;
use std::fs;

use crate::harness::{Jdk, Launch, Process, attach_to};

/// The kinds of BPF link that the kernel says a process holds.
fn link_kinds(tracer: &Process) -> BTreeSet<String> {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", tracer.pid())).unwrap().flatten();
    let details: String = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect();
    details.lines().filter_map(|line| line.strip_prefix("link_type:\t")).map(str::to_owned).collect()
}

fn kernel_version() -> (u32, u32) {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

/// Traces one of two like JVMs, checks what arrives, and returns the kinds of link that did it.
fn trace_one_of_two(environment: &[(&str, &str)]) -> BTreeSet<String> {
    let start = || Jdk::jdk17().java("-XX:+DTraceMethodProbes Calls 100 3 wait").start_ready();
    let (target, bystander) = (start(), start());
    let mut command = attach_to(&target, "--json --events method --include Calls$*");
    let tracer = command.envs(environment.iter().copied()).start_tracing();
    let kinds = link_kinds(&tracer);
    for mut jvm in [bystander, target] {
        jvm.send_line("");
        jvm.finish().succeeded();
    }
    let trace = tracer.wait().succeeded().trace();
    assert_eq!(trace.calls("Calls$Util.mix").len(), 3 * 100 * 9);
    trace.assert_nested();
    kinds
}

#[test]
fn uprobe_multi_is_used_where_it_filters_by_process() {
    let kinds = trace_one_of_two(&[]);
    match kernel_version() {
        version if version >= (6, 10) => assert!(kinds.contains("uprobe_multi") && !kinds.contains("perf")),
        version if version < (6, 6) => assert!(kinds.contains("perf")),
        // The filter's fix was backported to some of these.
        _ => assert!(kinds.contains("uprobe_multi") != kinds.contains("perf")),
    }
}

#[test]
fn perf_links_trace_an_attached_jvm() {
    let kinds = trace_one_of_two(&[("JVMSCOPE_LINKS", "perf")]);
    assert!(kinds.contains("perf") && !kinds.contains("uprobe_multi"), "{kinds:?}");
}

on_jdks!(perf_links_trace_a_launched_jvm: jdk8, jdk25);
fn perf_links_trace_a_launched_jvm(jdk: Jdk) {
    let mut command = jdk
        .jvmscope("--json --events method --include Calls$* -- java -XX:+ExtendedDTraceProbes Calls 100 3");
    let trace = command.env("JVMSCOPE_LINKS", "perf").run().succeeded().trace();
    assert_eq!(trace.calls("Calls$Util.mix").len(), 3 * 100 * 9);
    trace.assert_nested();
}
