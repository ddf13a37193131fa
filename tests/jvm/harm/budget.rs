//! `--max-overhead`: what jvmscope chose is cut and labelled, and what the user named is not.

use std::process::Command;

use rustix::process::Signal;

use super::Asked;
use crate::harness::{Finished, Jdk, Launch, Scratch, Tree, attach_to, print_figure, trace_until_done_with};

/// Positions in `Overload`'s totals.
const CPU_NS: usize = 1;
const WAITS: usize = 2;
const WAITED_MS: usize = 3;
const ALLOCATED: usize = 5;

fn overload(arguments: &str) -> Asked {
    Asked::start(Jdk::jdk17(), arguments, "TOTALS")
}

fn command(words: &str, target: &Asked) -> Command {
    Jdk::jdk17().jvmscope(&format!("{words} -p {}", target.jvm.pid()))
}

/// Runs it for some seconds, and gives what the fixture counted meanwhile.
fn measured(words: &str, target: &mut Asked) -> (Finished, Vec<u64>) {
    let tracer = command(words, target).start_tracing();
    let before = target.numbers();
    std::thread::sleep(std::time::Duration::from_secs(8));
    let after = target.numbers();
    tracer.signal(Signal::INT);
    (tracer.wait().succeeded(), after.iter().zip(before).map(|(after, before)| after - before).collect())
}

fn row(run: &Finished, ending: &str) -> Vec<f64> {
    let line =
        run.stdout.lines().find(|line| line.ends_with(ending)).unwrap_or_else(|| panic!("{}", run.stdout));
    line.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

#[track_caller]
fn assert_near(what: &str, estimate: f64, truth: u64) {
    let ratio = estimate / truth as f64;
    print_figure(format_args!("{what}: {ratio:.3} of the program's own {truth}"));
    assert!((0.85..=1.15).contains(&ratio), "{what}: {estimate} against {truth}");
}

on_jdks!(a_tools_totals_of_a_lock_storm_are_estimates_near_the_programs_own: jdk17, jdk25);
fn a_tools_totals_of_a_lock_storm_are_estimates_near_the_programs_own(jdk: Jdk) {
    let (run, own) =
        measured("tool locks --max-overhead 3", &mut Asked::start(jdk, "Overload handoff", "TOTALS"));
    assert!(run.stdout.starts_with("Estimates, since"), "{}", run.stdout);
    run.assert_says_once(&["probes for locks", "estimates"]);
    let figures = row(&run, "  Overload$Gate");
    assert_near("tool locks, waits", figures[0], own[WAITS]);
    assert_near("tool locks, ms", figures[1], own[WAITED_MS]);
}

#[test]
fn gaps_do_not_join_a_virtual_threads_waits_for_a_monitor_into_one() {
    let (jdk, scratch) = (Jdk::jdk25(), Scratch::new());
    let (jvm, recording) = (jdk.java("RepeatedVirtualWait").start_ready(), scratch.join("run.jvms"));
    let mut profile = jdk.jvmscope(&format!("profile --wall --max-overhead 0.1 -p {} -o", jvm.pid()));
    let (jvm, tracer) = trace_until_done_with(jvm, profile.arg(&recording));
    tracer.assert_says_once(&["probes for locks", "estimates"]);
    let report = jdk.jvmscope("report --view timeline --json").arg(&recording).run().succeeded();
    let timeline: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
    let spans = timeline["spans"].as_array().unwrap().iter();
    let waits = spans.filter(|span| span["detail"] == "RepeatedVirtualWait$Monitor");
    let longest_ns = waits.map(|span| span["duration_ns"].as_u64().unwrap()).max().unwrap_or(0);
    assert!(longest_ns <= 2 * jvm.number("LONGEST") as u64, "{longest_ns} ns, and {}", jvm.stdout);
}

#[test]
fn waits_of_threads_that_have_ended_are_estimated_where_only_threads_count_them() {
    let (run, own) =
        measured("tool locks --max-overhead 3", &mut Asked::start(Jdk::jdk25(), "Overload relay", "TOTALS"));
    assert_near("tool locks, brief threads' waits", row(&run, "  Overload$Gate")[0], own[WAITS]);
}

#[test]
fn virtual_threads_that_unmount_to_wait_do_not_swell_the_estimate_of_another_lock() {
    let (run, own) = measured(
        "tool locks --max-overhead 3",
        &mut Asked::start(Jdk::jdk25(), "Overload virtual", "TOTALS"),
    );
    assert_near("tool locks, waits beside virtual threads", row(&run, "  Overload$Gate")[0], own[WAITS]);
}

#[test]
fn a_profiles_totals_are_near_them_too() {
    let (run, own) = measured("profile", &mut overload("Overload handoff"));
    let figures = row(&run, "lock waits (estimated)");
    assert_near("profile, waits", figures[0], own[WAITS]);
    assert_near("profile, ms", figures[1], own[WAITED_MS]);
}

#[test]
fn allocations_with_no_tlab_are_estimated_too() {
    let (run, own) = measured("tool allocs", &mut overload("-XX:-UseTLAB Overload alloc"));
    run.assert_says_once(&["probes for allocations", "estimates"]);
    assert_near("tool allocs, bytes", row(&run, "  [B")[1], own[ALLOCATED]);
}

#[test]
fn a_trace_shows_each_gap_and_pairs_nothing_across_one_live_or_replayed() {
    let (storm, scratch) = (overload("Overload handoff"), Scratch::new());
    let file = scratch.join("storm.jvms");
    command("record --max-overhead 2 --duration 3s", &storm).arg("-o").arg(&file).run().succeeded();
    let replay = |words: &str| Jdk::jdk17().jvmscope(words).arg(&file).run().succeeded().stdout;
    assert!(replay("report").starts_with("Counts and times of locks"));
    // Its own probes had no gap.
    assert!(!replay("tool threads --replay").contains("gap"));
    let replayed = Jdk::jdk17().jvmscope("--json --events monitor --replay").arg(&file).run();
    for run in [attach_to(&storm.jvm, "--json --max-overhead 2 --duration 3s").run(), replayed] {
        let (run, mut attached_since, mut gaps) = (run.succeeded(), Some(0), 0);
        let mut strays = 0;
        for event in &run.trace().events {
            match event.probe() {
                "jvmscope.gap_begin" if event.text("probes") == "locks" => {
                    (attached_since, gaps) = (None, gaps + 1)
                }
                "jvmscope.gap_end" if event.text("probes") == "locks" => {
                    attached_since = Some(event.int("time_ns"))
                }
                "hotspot.monitor_contended_entered" if event.0.get("duration_ns").is_some() => {
                    match attached_since {
                        Some(since) => {
                            assert!(event.int("time_ns") - event.int("duration_ns") >= since, "{event:?}")
                        }
                        // A probe may be under way as its gap begins.
                        None => strays += 1,
                    }
                }
                _ => {}
            }
        }
        assert!(gaps > 0 && strays <= 8 * gaps && attached_since.is_some(), "{gaps} gaps, {strays} strays");
        run.assert_says_once(&["for the overhead budget", " lost"]);
    }
}

#[test]
fn what_the_user_named_has_no_gap_and_its_cost_is_said() {
    // How often threads collide on a lock is up to the scheduler, but one thread throws at a steady pace.
    let storm = overload("Overload throw");
    let mut script = attach_to(&storm.jvm, "--max-overhead 1 --duration 3s -e");
    script.arg("global n probe hotspot.exception { n++ }");
    for mut tracer in
        [attach_to(&storm.jvm, "--events exception --max-overhead 1 --duration 3s -o /dev/null"), script]
    {
        let run = tracer.run().succeeded();
        run.assert_says_once(&["by name costs pid", "% of a core", "budget of 1%"]);
        assert!(!run.stderr.contains("gap") && !run.stderr.contains("shed"));
    }
    let unlimited = command("tool exceptions --max-overhead off --duration 1s", &storm).run().succeeded();
    assert!(!unlimited.stdout.contains("Only what was seen") && !unlimited.stderr.contains("budget"));
    drop(storm);
    let locks = overload("Overload handoff");
    let unlimited = command("tool locks --max-overhead off --duration 1s", &locks).run().succeeded();
    assert!(!unlimited.stdout.contains("Estimates") && !unlimited.stderr.contains("budget"));
}

#[test]
fn usdt_method_probes_are_gone_afterwards() {
    let tiny = overload("-XX:+DTraceMethodProbes Overload tiny");
    let run = attach_to(&tiny.jvm, "--include Nothing --duration 2s").run().succeeded();
    run.assert_says_once(&["by name costs pid"]);
}

#[test]
fn the_switches_of_threads_that_call_nothing_hooked_are_not_reported() {
    let ping_pong = overload("Overload queue");
    // Their reports would overflow this ring, and a warning would say so.
    let options = "record --instrument --include Overload$Unused --events method --ring-size 256K --duration 2s -o /dev/null";
    let run = command(options, &ping_pong).run().succeeded();
    assert!(!run.stderr.contains("warning") && !run.stderr.contains("budget"), "{}", run.stderr);
}

#[test]
fn a_storm_of_switches_loses_most_reasons_and_no_cpu_time() {
    let mut echoes = overload("Overload sockets");
    // The kernel charges a thread for the time that an idle core takes to wake.
    Jdk::jdk17().command("taskset", &format!("-a -p -c 0 {}", echoes.jvm.pid())).run().succeeded();
    let (run, done) = measured(
        "calls --instrument --include Overload$Requests::serve --json --max-overhead 1",
        &mut echoes,
    );
    run.assert_says_once(&["the probes for scheduling would cost"]);
    let trees = Tree::all(&run);
    assert_near("CPU time", trees.iter().map(|tree| tree.number("cpu_ns") as f64).sum(), done[CPU_NS]);
    let in_gaps = Vec::from_iter(trees.iter().filter(|tree| tree.0["waits_unseen"] == true));
    let has_peer =
        |tree: &&Tree| tree.0["waits"].as_array().unwrap().iter().any(|wait| wait["kind"] == "socket");
    assert!(in_gaps.len() > trees.len() / 2 && in_gaps.iter().skip(100).any(has_peer), "{}", in_gaps.len());
}

#[test]
fn a_short_and_frequent_method_is_unhooked_unless_it_was_named() {
    let tiny = overload("Overload tiny");
    let chosen = command("calls --instrument --include Overload$Tiny --aggregate --duration 3s", &tiny)
        .run()
        .succeeded();
    chosen.assert_says_once(&["unhooked 1 method ", "Overload$Tiny.next(I)I"]);
    assert_eq!(chosen.summary().1, 0);
    assert!(
        chosen.stdout.contains(&UNHOOKED_ROW.replace("(I)I", "(int)"))
            && chosen.stdout.contains("overhead budget: 1")
    );
    assert!(!chosen.stderr.contains("unwound") && !chosen.stderr.contains("no entry"));

    let named = command("calls --instrument --include Overload$Tiny::next --aggregate --duration 3s", &tiny)
        .run()
        .succeeded();
    named.assert_says_once(&["by name costs pid"]);
    assert!(!named.stderr.contains("unhooked") && !named.stdout.contains("unhooked"));
}

const UNHOOKED_ROW: &str = "Overload$Tiny.next(I)I (unhooked: later calls are not counted)";

#[test]
fn every_view_of_a_recording_marks_an_unhooked_method_and_no_other() {
    let (tiny, scratch) = (overload("Overload tiny"), Scratch::new());
    let mut record = command(
        "record --instrument --include Overload$Tiny --include Overload$Batch::run --duration 2s -o run.jvms",
        &tiny,
    );
    record.current_dir(scratch.path()).run().succeeded();
    let shown =
        |words: &str| Jdk::jdk17().jvmscope(words).current_dir(scratch.path()).run().succeeded().stdout;
    for view in
        ["report run.jvms --view functions", "report run.jvms --view tree", "tool methods --replay run.jvms"]
    {
        let text = shown(view);
        let row =
            if view.ends_with("tree") { UNHOOKED_ROW.replace("(I)I", "(int)") } else { UNHOOKED_ROW.into() };
        assert!(text.contains(&row) && text.contains("Overload$Batch.run"), "{view}: {text}");
        assert_eq!(text.matches("(unhooked").count(), 1, "{view}: {text}");
    }
    let functions: serde_json::Value =
        serde_json::from_str(&shown("report run.jvms --view functions --json")).unwrap();
    for function in functions["functions"].as_array().unwrap() {
        assert_eq!(function["unhooked"] == true, function["method"] == "next", "{function}");
    }
    assert!(!shown("--replay run.jvms --events gc").contains("unhooked"));
    assert!(shown("--replay run.jvms").contains("-- unhooked: Overload$Tiny.next(I)I"));
    assert!(
        shown("--replay run.jvms --json")
            .contains(r#""probe":"jvmscope.unhooked","depth":0,"class":"Overload$Tiny""#)
    );
}

#[test]
fn a_recording_that_has_wrapped_still_says_once_what_was_unhooked() {
    let (tiny, scratch) = (overload("Overload tiny"), Scratch::new());
    let words = "record --instrument --include Overload$Tiny --include Overload$Batch::run --max-size 100K";
    command(&format!("{words} --duration 5s -o run.jvms"), &tiny)
        .current_dir(scratch.path())
        .run()
        .succeeded();
    let trace =
        Jdk::jdk17().jvmscope("--replay run.jvms").current_dir(scratch.path()).run().succeeded().stdout;
    assert_eq!(trace.matches("Overload$Tiny.next").count(), 1);
    assert!(trace.contains("-- unhooked: Overload$Tiny.next"));
}

#[test]
fn a_storm_of_exceptions_is_given_as_a_lower_bound_at_its_one_site() {
    for (mode, class) in [("throw", "NumberFormatException"), ("null", "NullPointerException")] {
        let mut storm = overload(&format!("-XX:-Inline Overload {mode}"));
        let before = storm.numbers()[0];
        let run = command("tool exceptions --duration 4s", &storm).run().succeeded();
        let (thrown, output) = (storm.numbers()[0] - before, &run.stdout);
        assert!(output.starts_with("Only what was seen") && output.contains("\n\nAt least "), "{output}");
        let rows = output.lines().filter_map(|line| line.split_once(&format!("+ java/lang/{class} at ")));
        let mut counts = Vec::from_iter(rows.map(|(count, _)| count.trim().parse::<u64>().unwrap()));
        assert!((1000..thrown).contains(&counts.remove(0)), "{thrown} thrown: {output}");
        // A throw that was under way at the attach has a row of its own, but not one for each gap.
        assert!(mode == "null" || counts.iter().sum::<u64>() <= 2, "{output}");
    }
}

#[test]
fn a_storm_of_pinning_is_given_as_a_lower_bound() {
    let storm = Asked::start(Jdk::jdk21(), "Overload pinned", "TOTALS");
    let tracer = command("tool pinning --max-overhead 0.5", &storm).start_tracing();
    tracer.await_output("the probes for pinning would cost");
    tracer.signal(Signal::INT);
    let run = tracer.wait().succeeded();
    assert!(
        run.stdout.starts_with("Only what was seen") && run.stdout.contains("\n\nAt least "),
        "{}",
        run.stdout
    );
    assert!(
        run.stdout.lines().nth(2).unwrap().split_whitespace().next().unwrap().ends_with('+'),
        "{}",
        run.stdout
    );
}
