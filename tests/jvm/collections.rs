//! Each pause's collector, kind and cause agree with the JVM's own log, under every collector.

use std::collections::BTreeMap;

use crate::harness::{Jdk, Launch, Scratch, attach_to};

/// Kind and cause.
type Pause = (String, String);

/// As the logs spell them, in lower case. The first that a line holds is its kind.
const KINDS: [(&str, &str); 18] = [
    ("(mixed)", "mixed"),
    ("cms initial mark", "initial mark"),
    ("cms final remark", "final remark"),
    ("pause initial mark", "initial mark"),
    ("remark", "remark"),
    ("cleanup", "cleanup"),
    ("full", "full"),
    ("degenerated", "degenerated"),
    ("init mark", "init mark"),
    ("final mark", "final mark"),
    ("final evac", "final evac"),
    ("final roots", "final roots"),
    ("init update refs", "init update refs"),
    ("final update refs", "final update refs"),
    ("mark start", "mark start"),
    ("mark end", "mark end"),
    ("relocate start", "relocate start"),
    ("", "young"),
];

/// Every bracketed phrase, such as `System.gc()`.
fn phrases(line: &str) -> Vec<&str> {
    let starts = line.match_indices(" (").map(|(at, _)| &line[at + 2..]);
    starts
        .filter_map(|rest| {
            if rest.starts_with("System.gc()") { Some("System.gc()") } else { rest.split(')').next() }
        })
        .collect()
}

/// JDK 8's marking thread writes its lines whenever it likes, also into the middle of a pause's.
fn without_concurrent_lines(log: &str) -> String {
    let mut parts = log.split("[GC concurrent-");
    let first = parts.next();
    first.into_iter().chain(parts.map(|part| part.split_once('\n').unwrap().1)).collect()
}

/// The lines that record pauses, grouped by safepoint.
fn pause_lines(log: &str) -> Vec<Vec<&str>> {
    let mut groups = vec![Vec::new()];
    for line in log.lines() {
        let is_old_style = line.contains(" secs]") && !line.contains("concurrent");
        if is_old_style || line.contains(" Pause ") && line.ends_with("ms") && !line.contains("  ") {
            groups.last_mut().unwrap().push(line);
        } else if line.contains("Total") {
            groups.push(Vec::new());
        }
    }
    groups
}

fn kind(line: &str) -> &'static str {
    KINDS.iter().find(|(spelling, _)| line.to_lowercase().contains(spelling)).unwrap().1
}

fn logging(jdk: Jdk, collector: &str) -> String {
    let log = match (jdk.version, collector) {
        (8, _) => "-Xloggc:log -XX:+PrintGCApplicationStoppedTime",
        (_, "Z") => "-Xlog:gc,gc+start,gc+phases,safepoint:file=log:none",
        _ => "-Xlog:gc,safepoint:file=log:none",
    };
    format!("-XX:+UnlockExperimentalVMOptions -XX:+Use{collector}GC -Xmx64m {log}")
}

fn pauses(trace: &crate::harness::Trace, probe: &str, collector: &str) -> Vec<Pause> {
    let events = trace.of(probe);
    assert!(events.iter().all(|event| event.text("collector") == collector));
    events.iter().map(|event| (event.text("kind").into(), event.text("cause").into())).collect()
}

/// Checks every kind, and that each cause is among the phrases of its line. Returns the pauses and the log.
fn agree(jdk: Jdk, collector: &str, name: &str, options: &str) -> (Vec<Pause>, String) {
    let scratch = Scratch::new();
    let mut command =
        jdk.jvmscope(&format!("--json --events gc -- java {} {options} Churn", logging(jdk, collector)));
    let trace = command.current_dir(scratch.path()).run().succeeded().trace();
    let traced = pauses(&trace, "gc_begin", name);
    let log = without_concurrent_lines(&scratch.read("log"));
    assert_eq!(pauses(&trace, "gc_end", name), traced);

    // These fire once for a whole VM operation, which is then its last full collection.
    let merges = jdk.version < 25 && matches!(name, "Serial" | "Parallel" | "CMS");
    let mut lines = Vec::new();
    for group in pause_lines(&log) {
        let full = group.iter().rfind(|line| kind(line) == "full");
        lines.extend(if merges { Vec::from_iter(full.or(group.first()).copied()) } else { group });
    }
    // JDK 8 fires nothing for G1's cleanup.
    lines.retain(|line| jdk.version > 8 || kind(line) != "cleanup");
    let named =
        |line: &&str| if name == "CMS" && kind(line) == "remark" { "final remark" } else { kind(line) };
    assert_eq!(
        Vec::from_iter(traced.iter().map(|(kind, _)| kind.as_str())),
        Vec::from_iter(lines.iter().map(named))
    );
    for ((kind, cause), line) in traced.iter().zip(lines).filter(|_| !matches!(name, "ZGC" | "Shenandoah")) {
        let has_cause = matches!(kind.as_str(), "young" | "mixed" | "full");
        assert!(
            if has_cause { phrases(line).contains(&cause.as_str()) } else { cause.is_empty() },
            "{cause:?} for {line}"
        );
    }
    (traced, log)
}

fn assert_has(pauses: &[Pause], kinds: &[&str]) {
    for kind in kinds {
        assert!(pauses.iter().any(|pause| pause.0 == *kind), "the fixture caused no {kind} pause");
    }
}

on_jdks!(serial);
fn serial(jdk: Jdk) {
    assert_has(&agree(jdk, "Serial", "Serial", "").0, &["young", "full"]);
}

on_jdks!(parallel);
fn parallel(jdk: Jdk) {
    assert_has(&agree(jdk, "Parallel", "Parallel", "").0, &["young", "full"]);
}

on_jdks!(g1);
fn g1(jdk: Jdk) {
    assert_has(&agree(jdk, "G1", "G1", "").0, &["young", "mixed", "remark", "full"]);
}

on_jdks!(cms: jdk8, jdk11);
fn cms(jdk: Jdk) {
    assert_has(&agree(jdk, "ConcMarkSweep", "CMS", "").0, &["young", "initial mark", "full"]);
}

on_jdks!(shenandoah: jdk11, jdk17, jdk21, jdk25);
fn shenandoah(jdk: Jdk) {
    let (pauses, log) = agree(jdk, "Shenandoah", "Shenandoah", "");
    assert_has(&pauses, &["init mark", "final mark", "init update refs"]);
    // Its log gives no causes, only what triggered each cycle.
    let (_, from_request) = log.split_once("(System.gc())").unwrap();
    let (requested, later) = from_request.split_once("Trigger").unwrap_or((from_request, ""));
    let [requested, later] = [requested, later].map(|part| pause_lines(part).concat().len());
    let from_the_end = pauses.iter().rev().enumerate().filter(|(_, pause)| pause.1 == "System.gc()");
    assert_eq!(Vec::from_iter(from_the_end.map(|(at, _)| at)), Vec::from_iter(later..later + requested));
    assert!(requested > 0);
    assert!(pauses[0].1 == "Concurrent GC" && pauses.iter().all(|pause| pause.1 != "unknown"));
}

on_jdks!(zgc: jdk11, jdk17, jdk21, jdk25);
fn zgc(jdk: Jdk) {
    assert_zgc_agrees(jdk, "");
}

#[test]
fn generational_zgc_on_21() {
    assert_zgc_agrees(Jdk::jdk21(), "-XX:+ZGenerational");
}

/// Its log gives the cause once for each cycle, and the cycle's number on each line.
fn assert_zgc_agrees(jdk: Jdk, options: &str) {
    let (pauses, log) = agree(jdk, "Z", "ZGC", options);
    let cycle = |line: &str| line.split(' ').next().unwrap().to_owned();
    let starts = log.lines().filter(|line| line.contains(" Collection ("));
    let causes: BTreeMap<_, _> = starts.map(|line| (cycle(line), phrases(line)[0])).collect();
    let logged: Vec<_> = pause_lines(&log).concat().into_iter().map(|line| causes[&cycle(line)]).collect();
    assert_eq!(Vec::from_iter(pauses.iter().map(|pause| pause.1.as_str())), logged);
    assert_has(&pauses, &["mark start", "mark end", "relocate start"]);
}

on_jdks!(an_attached_jvm_is_explained_too);
fn an_attached_jvm_is_explained_too(jdk: Jdk) {
    let jvm = jdk.java("-XX:+UseG1GC -Xmx64m Churn").start_ready();
    let tracer = attach_to(&jvm, "--json --events gc").start_tracing();
    jvm.finish().succeeded();
    let pauses = pauses(&tracer.finish().succeeded().trace(), "gc_begin", "G1");
    assert_eq!(pauses[0], ("young".into(), "G1 Evacuation Pause".into()));
    assert!(pauses.contains(&("full".into(), "System.gc()".into())));
}
