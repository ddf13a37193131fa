//! A running JVM with no flags: its CPU time, its blocked threads, its virtual threads, and `timer.profile`.

use super::{Profiled, Stacks, row, rows};
use crate::harness::{Finished, Jdk, Launch, attach_to, trace_until_done_with};

pub fn profile(jdk: Jdk, fixture: &str, options: &str) -> (Finished, Profiled) {
    let (profiled, jvm) = (Profiled::new(), jdk.java(fixture).start_ready());
    let mut tracer = profiled.jvmscope(jdk, &format!("profile -o run.jvms -p {} {options}", jvm.pid()));
    (trace_until_done_with(jvm, &mut tracer).0, profiled)
}

#[track_caller]
pub fn assert_near(seen: u64, truth: u64) {
    assert!(seen.abs_diff(truth) < truth / 5, "{seen} is far from {truth}");
}

on_jdks!(wall_time_has_each_blocked_thread: jdk8, jdk11, jdk17, jdk21, jdk23, jdk25, jdk26);
fn wall_time_has_each_blocked_thread(jdk: Jdk) {
    let (jvm, profiled) = profile(jdk, "Idlers", "--wall --frequency 499");
    let (elapsed, length_ns) =
        (profiled.folded("").in_ns(499), profiled.json("")["duration_ns"].as_u64().unwrap());
    for (waiter, wait) in [("sleep", ";java.lang.Thread.sleep"), ("park", ".Unsafe.park"), ("lock", "")] {
        let calls = format!(";Idlers.{waiter}");
        let is_it = |stack: &str| {
            stack.starts_with("java.lang.Thread.run;")
                && stack.split_once(&calls).is_some_and(|(_, below)| below.contains(wait))
        };
        assert_near(elapsed.time_where(is_it), length_ns);
    }
    let cpu = profiled.folded("--by cpu").in_ns(499);
    assert_near(cpu.time_in("Idlers.compute"), jvm.number("CPU_NS") as u64);
    assert_eq!(cpu.time_in("Idlers.sleep"), 0);
    let threads = profiled.json("--view threads");
    assert_eq!(row(&threads["threads"], "thread", "parker")["cpu_ns"], 0);
}

#[test]
fn only_running_threads_are_sampled_without_wall() {
    let (jvm, profiled) = profile(Jdk::jdk17(), "Idlers", "");
    let stacks = profiled.folded("").in_ns(99);
    assert_near(stacks.time_in("Idlers.compute"), jvm.number("CPU_NS") as u64);
    assert_eq!(stacks.time_in("Idlers.park"), 0);
    assert_eq!(profiled.folded("--thread worker").time_in("Idlers.main"), 0);
    assert!(profiled.report("").succeeded().stdout.contains("lines and inlined methods are approximate"));
}

/// Timers in step with the tasks would give each task all of its samples or none, for a sum of about 400.
#[test]
fn work_that_repeats_each_second_is_sampled_fairly() {
    const SAMPLE_NS: f64 = 1e9 / 99.0;
    /// Chance takes the sum of 48 such terms above this less than once in a million runs.
    const BOUND: f64 = 115.0;
    let (jvm, profiled) = profile(Jdk::jdk17(), "Periodic", "");
    let threads = profiled.json("--view threads");
    let term = |task: &str| {
        let (name, cpu_ns) = task.split_once(' ').unwrap();
        let row = rows(&threads["threads"]).find(|row| row["thread"] == name);
        let (seen, expected) =
            (row.map_or(0.0, |row| row["cpu_ns"].as_f64().unwrap()), cpu_ns.parse::<f64>().unwrap());
        (seen - expected).powi(2) / expected / SAMPLE_NS
    };
    let chi_squared: f64 = jvm.facts("TASK").map(term).sum();
    assert!(jvm.facts("TASK").count() == 48 && chi_squared < BOUND, "{chi_squared}");
}

on_jdks!(a_virtual_thread_has_its_own_frames: jdk21, jdk24, jdk25, jdk27);
fn a_virtual_thread_has_its_own_frames(jdk: Jdk) {
    let stacks = profile(jdk, "Idlers virtual", "--frequency 499").1.folded("");
    let is_whole =
        |stack: &str| stack.starts_with("<virtual_thread") && stack.contains(";Idlers.stirOften;Idlers.stir");
    assert!(stacks.time_where(is_whole) * 10 > stacks.time_in("Idlers.stir") * 9, "{stacks:?}");
}

#[test]
fn a_script_gets_timer_profile_live_and_replayed() {
    let script = r#"global n; probe timer.profile { n[java_thread_name(), isinstr(jstack(), "compute")]++ }
        probe end { printf("SAMPLES %d\nOTHERS %d\n", n["worker", 1], n["sleeper", 0]) }"#;
    let check = |jvm: &Finished, run: Finished| {
        assert_near(run.number("SAMPLES") as u64 * 1_000_000_000 / 99, jvm.number("CPU_NS") as u64);
        assert_eq!(run.number("OTHERS"), 0);
    };
    let jvm = Jdk::without_probes().java("Idlers").start_ready();
    let mut tracer = attach_to(&jvm, "-e");
    let (jvm, run) = trace_until_done_with(jvm, tracer.arg(script));
    check(&jvm, run);

    let (jvm, profiled) = profile(Jdk::jdk17(), "Idlers", "--wall");
    check(&jvm, profiled.jvmscope(Jdk::jdk17(), "--replay run.jvms -e").arg(script).run().succeeded());
}

#[test]
fn a_view_can_be_had_at_once() {
    let jvm = Jdk::jdk25().java("Spinner").start_ready();
    let run = Jdk::jdk25()
        .jvmscope(&format!("profile --format folded --duration 1s -p {}", jvm.pid()))
        .run()
        .succeeded();
    let stacks = Stacks::parse(&run.stdout);
    assert!(
        stacks.time_where(|stack| stack.starts_with("Spinner.main;Spinner.spin"))
            > stacks.time_where(|_| true) / 2
    );
}

#[test]
fn an_empty_profile_says_so_and_a_pipe_is_no_source_path() {
    let profiled = profile(Jdk::jdk17(), "Idlers", "--thread nobody").1;
    let made = std::process::Command::new("mkfifo").arg(profiled.0.path().join("pipe")).status();
    assert!(made.unwrap().success());
    let run = profiled.report("--source-path pipe").succeeded();
    assert!(run.stderr.contains("pipe is no folder or jar"), "{}", run.stderr);
    assert!(
        run.stdout.contains("None of the chosen") && !run.stdout.contains("reach their"),
        "{}",
        run.stdout
    );
}

#[test]
fn wrong_calls_are_refused() {
    for (options, word) in [
        ("--frequency 0", "--frequency"),
        ("--frequency 10001", "10000"),
        ("--instrument --include A", "no agent"),
        ("-o a.jvms --view tree", "report"),
        ("--view tree --function f", "--function"),
    ] {
        Jdk::jdk17().jvmscope(&format!("profile {options} -- java Hello")).run().assert_refused(2, &[word]);
    }
}
