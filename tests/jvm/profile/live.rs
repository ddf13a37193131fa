//! `profile --live`, against a fixture that knows what it has kept.

use std::fs;

use rustix::process::Signal;

use super::attached::assert_near;
use super::{Profiled, Stacks, rows};
use crate::harness::{
    Finished, Host, Jdk, Launch, Process, Scratch, assert_left_alone, contained, repository,
};

/// What one step of the fixture leaks, which is 0.8% of what it allocates.
const LEAKED_BYTES: u64 = 16_000 * 1024;
/// With the shortest interval, the leak has a thousand samples.
const EXACT: &str = "--max-overhead off";
const HEAP: &str = "-Xms256m -Xmx256m -Xmn32m";

#[track_caller]
fn assert_only_the_leak(live: &Stacks) {
    assert_near(live.time_in("HeapLeak.leak"), LEAKED_BYTES);
    assert!(live.time_in("HeapLeak.garbage") < LEAKED_BYTES / 20, "{live:?}");
}

fn launch(jdk: Jdk, options: &str, java_arguments: &str) -> (Profiled, Finished) {
    let profiled = Profiled::new();
    let command = format!("profile --live {options} -o run.jvms -- java {HEAP} {java_arguments}");
    let run = profiled.jvmscope(jdk, &command).run().succeeded();
    (profiled, run)
}

/// A JVM that runs the fixture's steps when it is told to.
struct Leaking {
    jvm: Process,
    pid: u32,
    lines: u32,
}

impl Leaking {
    fn start(jdk: Jdk, flags: &str) -> Self {
        let jvm = jdk.java(&format!("{HEAP} {flags} HeapLeak")).start_ready();
        Self { pid: jvm.pid(), jvm, lines: 0 }
    }

    fn run(&mut self, steps: &str) {
        self.jvm.send_line(steps);
        self.lines += 1;
        self.jvm.await_output(&format!("DONE {}\n", self.lines));
    }

    fn attach(&self, options: &str) -> (Profiled, Process) {
        let profiled = Profiled::new();
        let command = format!("profile --live {options} -o run.jvms -p {}", self.pid);
        let tracer = profiled.jvmscope(Jdk::jdk17(), &command).start();
        tracer.await_output("it changes no class");
        (profiled, tracer)
    }

    fn profile(&mut self, options: &str, steps: &str) -> (Profiled, Finished) {
        let (profiled, tracer) = self.attach(options);
        self.run(steps);
        tracer.signal(Signal::INT);
        (profiled, tracer.wait().succeeded())
    }

    fn jcmd(&self, command: &str) -> String {
        Jdk::jdk17().command("jcmd", &format!("{} {command}", self.pid)).run().succeeded().stdout
    }

    /// The JVM's own count, from the end of a thread dump.
    fn weak_references(&self) -> u32 {
        let dump = self.jcmd("Thread.print");
        dump.rsplit_once("weak refs: ").unwrap().1.trim().parse().unwrap()
    }
}

#[test]
fn a_leak_under_one_percent_of_all_allocation_is_first_within_the_budget() {
    let (profiled, run) = Leaking::start(Jdk::jdk21(), "-XX:+UseG1GC").profile("", "slowly young");
    run.assert_says_once(&["loaded the agent", "changes no class"]);
    let live = profiled.folded("");
    let (heaviest, _) = live.0.iter().max_by_key(|(_, bytes)| bytes).unwrap();
    assert!(heaviest.ends_with(";HeapLeak.leak;byte[]"), "{live:?}");
}

fn large_arrays_and_small_ones_have_their_sizes_within_the_budget(jdk: Jdk) {
    let (profiled, run) = Leaking::start(jdk, "-Xmx1g -XX:+UseSerialGC").profile("", "arrays gc");
    assert!(run.messages_with(&["could not correct"]).is_empty(), "{}", run.stderr);
    let live = profiled.folded("");
    for site in ["HeapLeak.leakArray;byte[]", "HeapLeak.leak;byte[]"] {
        assert_near(live.time_where(|stack| stack.ends_with(site)), 2000 * 100 * 1024);
    }
}
on_jdks!(large_arrays_and_small_ones_have_their_sizes_within_the_budget: jdk11, jdk17, jdk24);

fn a_launched_programs_leak_has_its_size_thread_line_and_names(jdk: Jdk) {
    let (profiled, _) = launch(jdk, &format!("{EXACT} --frequency 1000"), "-XX:+UseG1GC HeapLeak leak young");
    let live = profiled.folded("--thread a*leaking*thread");
    assert_only_the_leak(&live);
    // The frames of the lambdas' classes are hidden in both.
    let (stack, _) = live.0.iter().find(|(stack, _)| stack.contains("HeapLeak.leak")).unwrap();
    let (callers, callees) = stack.split_once(";HeapLeak.request;").unwrap();
    assert_eq!(callees.replace(char::is_numeric, ""), "HeapLeak.lambda$request$;HeapLeak.leak;byte[]");
    assert!(
        profiled
            .folded("--by cpu")
            .time_where(|stack| stack.contains(&format!("{callers};HeapLeak.request")))
            > 0,
        "{stack}"
    );

    let folder = repository("tests/fixtures");
    let source = fs::read_to_string(folder.join("HeapLeak.java")).unwrap();
    let line = source.lines().position(|line| line.ends_with("// The leak.")).unwrap() + 1;
    let view =
        profiled.json(&format!("--view source --function HeapLeak.leak --source-path {}", folder.display()));
    let sampled = rows(&view["functions"][0]["lines"]).filter(|row| row["samples"].as_u64() > Some(0));
    assert_eq!(Vec::from_iter(sampled.map(|row| &row["line"])), [line], "{view}");
}
on_jdks!(a_launched_programs_leak_has_its_size_thread_line_and_names: jdk11, without_probes, jdk25, jdk27);

#[test]
fn every_collector_gives_the_leak_and_no_garbage() {
    let collectors = [
        (Jdk::jdk17(), "Serial"),
        (Jdk::jdk26(), "Parallel"),
        (Jdk::jdk17(), "Shenandoah"),
        (Jdk::jdk17(), "Z"),
        (Jdk::jdk25(), "Z"),
    ];
    for (jdk, collector) in collectors {
        // Generational ZGC clears weak references only in its major collections.
        let steps = if collector == "Z" { "leak gc" } else { "leak" };
        let (profiled, _) = Leaking::start(jdk, &format!("-XX:+Use{collector}GC")).profile(EXACT, steps);
        assert_only_the_leak(&profiled.folded(""));
    }
}

fn virtual_threads_have_their_own_stacks(jdk: Jdk) {
    let (profiled, _) = Leaking::start(jdk, "").profile(EXACT, "virtual");
    let live = profiled.folded("--thread ForkJoinPool*");
    assert_only_the_leak(&live);
    let is_carriers = |stack: &str| !stack.starts_with("<virtual") || stack.contains("ForkJoinPool");
    assert_eq!(live.time_where(|stack| stack.contains("HeapLeak.leak") && is_carriers(stack)), 0, "{live:?}");
}
on_jdks!(virtual_threads_have_their_own_stacks: jdk21, jdk25);

#[test]
fn what_no_collection_has_examined_is_left_out_and_explained() {
    let mut jvm = Leaking::start(Jdk::jdk17(), "-XX:+UseSerialGC -Xmn200m");
    let (_, run) = jvm.profile(EXACT, "cache");
    run.assert_says_once(&["nothing to show", "no collection"]);
    let (profiled, _) = jvm.profile(EXACT, "leak gc cache");
    let live = profiled.folded("");
    assert_only_the_leak(&live);
    assert_eq!(live.time_in("HeapLeak.fillCache"), 0);
}

#[test]
fn objects_that_die_after_promotion_are_discounted_or_else_warned_of() {
    let mut jvm = Leaking::start(Jdk::jdk17(), "-XX:+UseSerialGC -XX:MaxTenuringThreshold=1");
    let (profiled, run) = jvm.profile(EXACT, "cache young young evict young");
    run.assert_says_once(&["old generation", "was not collected", "GC.run"]);
    assert_near(profiled.folded("").time_in("HeapLeak.fillCache"), 3 * LEAKED_BYTES);

    let (profiled, run) = jvm.profile(EXACT, "cache young rest evict gc rest cache leak evict young");
    run.assert_says_once(&["old generation", "an estimate"]);
    let live = profiled.folded("");
    assert_only_the_leak(&live);
    assert!(live.time_in("HeapLeak.fillCache") < LEAKED_BYTES / 10, "{live:?}");
}

fn g1_still_frees_humongous_garbage_in_young_collections(jdk: Jdk) {
    let flags = "-XX:+UseG1GC -XX:G1HeapRegionSize=1m -Xlog:gc";
    let (profiled, run) = launch(jdk, EXACT, &format!("{flags} HeapLeak large"));
    assert!(run.stdout.contains("Pause Young") && !run.stdout.contains("Concurrent Start"), "{}", run.stdout);
    let live = profiled.folded("");
    assert_near(live.time_in("HeapLeak.keepLarge"), 16 << 20);
    assert_eq!(live.time_in("HeapLeak.dropLarge"), 0);
}
on_jdks!(g1_still_frees_humongous_garbage_in_young_collections: jdk11, jdk23, jdk24, jdk27);

#[test]
fn a_killed_jvmscope_leaves_nothing_and_later_runs_of_both_kinds_work() {
    let mut jvm = Leaking::start(Jdk::jdk17(), "-Xcheck:jni");
    jvm.run("young");
    let before = jvm.weak_references();
    let (_profiled, tracer) = jvm.attach(EXACT);
    jvm.run("cache young");
    assert!(jvm.weak_references() > before + 100);
    let second = Jdk::jdk17().jvmscope(&format!("profile --live --duration 1s -p {}", jvm.pid)).run();
    assert!(second.exited(1).stderr.contains("another jvmscope is profiling"));
    tracer.signal(Signal::KILL);
    tracer.wait();
    assert_left_alone(jvm.pid);
    jvm.run("young");
    assert_eq!(jvm.weak_references(), before);
    assert!(!jvm.jcmd("VM.class_hierarchy").to_lowercase().contains("jvmscope"));

    let instrument = format!("calls --instrument --include HeapLeak::leak --duration 0.1s -p {}", jvm.pid);
    Jdk::jdk17().jvmscope(&instrument).run().succeeded();
    let (profiled, _) = jvm.profile(&format!("{EXACT} --wall --alloc --lock"), "leak");
    assert_only_the_leak(&profiled.folded("--by live"));
    // The JVM's sampler shortens allocation buffers, which must not change what the probes count.
    assert_near(profiled.folded("--by alloc").time_in("HeapLeak.request"), 129 * LEAKED_BYTES);

    // The capability has been given back.
    let (_scratch, other) = other_agent();
    assert!(jvm.jcmd(&format!("JVMTI.agent_load {other}")).contains("return code: 0"));
    assert!(!jvm.jvm.finish().succeeded().stdout.contains("WARNING"));
}

#[test]
fn a_jvm_in_a_container_that_is_killed_still_has_its_leak_shown() {
    let jvm = contained(Jdk::jdk21(), "", &format!("java {HEAP} HeapLeak"));
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", jvm.pid())).unwrap();
    let mut jvm = Leaking { pid: children.trim().parse().unwrap(), jvm, lines: 0 };
    let (profiled, tracer) = jvm.attach(EXACT);
    jvm.run("leak young rest rest");
    jvm.jvm.signal_group(Signal::KILL);
    tracer.wait().succeeded().assert_says_once(&["no last report"]);
    assert_only_the_leak(&profiled.folded("--thread a*leaking*thread"));
}

#[test]
fn an_agent_on_standby_samples_too() {
    let scratch = Scratch::new();
    let library = scratch.join("libjvmscope.so").display().to_string();
    Jdk::jdk17().jvmscope(&format!("instrument --write-agent {library}")).run().succeeded();
    let mut jvm = Leaking::start(Jdk::jdk21(), &format!("-XX:+DisableAttachMechanism -agentpath:{library}"));
    assert_only_the_leak(&jvm.profile(EXACT, "leak").0.folded(""));
}

fn other_agent() -> (Scratch, String) {
    let scratch = Scratch::new();
    let library = scratch.join("libsampling.so").display().to_string();
    let mut gcc = Jdk::jdk17().command("gcc", &format!("-shared -fPIC -o {library}"));
    gcc.arg(repository("tests/fixtures/sampling_agent.c")).run().succeeded();
    (scratch, library)
}

#[test]
fn refusals_say_why() {
    let refused = |jdk: Jdk, target: &str, why: &str| {
        let run = jdk.jvmscope(&format!("profile --live {target}")).run();
        assert!(run.stderr.contains(why) && run.status != Some(0), "{}", run.stderr);
    };
    let host = Host::new();
    let all = host.enter(&Jdk::jdk17().jvmscope("profile --live --all --duration 1s")).run();
    all.assert_refused(2, &["--live", "named"]);
    let old = Leaking::start(Jdk::jdk8(), "");
    refused(Jdk::jdk8(), &format!("-p {}", old.pid), "needs JDK 11");
    assert!(!fs::read_to_string(format!("/proc/{}/maps", old.pid)).unwrap().contains("libjvmscope"));
    refused(Jdk::jdk8(), "-- java HeapLeak rest rest", "needs JDK 11");

    let (_scratch, other) = other_agent();
    for jdk in [Jdk::jdk11(), Jdk::jdk27()] {
        let jvm = Leaking::start(jdk, &format!("-agentpath:{other}"));
        refused(jdk, &format!("-p {}", jvm.pid), "another agent is sampling");
        refused(jdk, &format!("-- java -agentpath:{other} HeapLeak rest rest"), "another agent is sampling");
    }
}
