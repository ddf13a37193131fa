//! `calls`, against the fixtures' own clocks and what they are known to do.

use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Finished, Jdk, Launch, Scratch, Tree, trace_until_done_with};

const SLOW: &str = "--json --slower-than 1400ms --cpu-over 100ms";
const MS: u64 = 1_000_000;

/// The guest's kernel leaves out of a thread's CPU time what its hypervisor took, and no probe sees that.
fn stolen_ns() -> u64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    stat.split_whitespace().nth(8).unwrap().parse::<u64>().unwrap() * 10 * MS
}

fn assert_only_the_slow_two(jvm: &Finished, calls: &Finished, stolen_ns: u64) {
    let trees = Tree::all(calls);
    assert_eq!(
        Vec::from_iter(trees.iter().map(Tree::shape)),
        ["handle(parse*3 fetch)", "handle(parse*3 compute)"]
    );
    for (tree, name) in trees.iter().zip(["SLEEPY", "BUSY"]) {
        let truth = |figure| jvm.number(&format!("{name}_{figure}")) as u64;
        let (elapsed, cpu) = (tree.number("elapsed_ns"), tree.number("cpu_ns"));
        assert!(
            elapsed.abs_diff(truth("ELAPSED")) * 20 <= truth("ELAPSED"),
            "{name} took {elapsed}, not {}",
            truth("ELAPSED")
        );
        // A sleeper's CPU time is mostly that of the fixture's own measuring.
        assert!(
            cpu.abs_diff(truth("CPU")) <= (truth("CPU") / 20).max(MS) + stolen_ns,
            "{name} used {cpu}, not {}",
            truth("CPU")
        );
        assert!((1..elapsed).contains(&tree.number("tracing_ns")) && tree.0["thread"] == "main");
    }
    assert!(trees[0].child("fetch").waited_ns("sleep") >= 1500 * MS);
    calls.assert_says_once(&["2 of 400 trees passed"]);
}

fn live_and_replayed(jdk: Jdk) {
    let (scratch, stolen_before) = (Scratch::new(), stolen_ns());
    let (file, jvm) =
        (scratch.join("run.jvms"), jdk.java("-XX:+DTraceMethodProbes -XX:-Inline Requests").start_ready());
    let selection = format!("-p {} --include Requests$App", jvm.pid());
    let recorder = jdk.jvmscope(&format!("record {selection} -o {}", file.display())).start_tracing();
    let (jvm, calls) = trace_until_done_with(jvm, &mut jdk.jvmscope(&format!("calls {selection} {SLOW}")));
    recorder.wait().succeeded();
    let replayed = jdk.jvmscope(&format!("calls --replay {} {SLOW}", file.display())).run().succeeded();
    for calls in [calls, replayed] {
        assert_only_the_slow_two(&jvm, &calls, stolen_ns() - stolen_before);
    }
}
on_jdks!(live_and_replayed);

#[test]
fn times_hold_while_others_compete_for_the_cores() {
    let hog = |_| Command::new("sh").args(["-c", "while :; do :; done"]).start();
    let _hogs = Vec::from_iter((0..2 * std::thread::available_parallelism().unwrap().get()).map(hog));
    live_and_replayed(Jdk::jdk17());
}

on_jdks!(the_agents_times_hold_too: jdk8, jdk25);
fn the_agents_times_hold_too(jdk: Jdk) {
    let hog = |_| Command::new("sh").args(["-c", "while :; do :; done"]).start();
    let (_hogs, scratch) = (Vec::from_iter((0..2).map(hog)), Scratch::new());
    let (stolen_before, jvm, file) =
        (stolen_ns(), jdk.java("Requests").start_ready(), scratch.join("run.jvms"));
    let record = format!("record --instrument --include Requests$App -p {} -o {}", jvm.pid(), file.display());
    let (jvm, _) = trace_until_done_with(jvm, &mut jdk.jvmscope(&record));
    let calls = jdk.jvmscope(&format!("calls --replay {} {SLOW}", file.display())).run().succeeded();
    assert_only_the_slow_two(&jvm, &calls, stolen_ns() - stolen_before);
}

#[test]
fn a_tree_is_printed_as_it_ends() {
    let mut calls =
        Jdk::jdk17().jvmscope(&format!("calls --include Requests$App {SLOW} -- java Requests")).start();
    let stolen_before = stolen_ns();
    calls.send_line("");
    calls.await_output("\"compute\"");
    let run = calls.finish().succeeded();
    assert_only_the_slow_two(&run, &run, stolen_ns() - stolen_before);
}

fn stalls(options: &str) -> Finished {
    Jdk::jdk17().jvmscope(&format!("calls {options} -- java Stalls")).run().succeeded()
}

on_jdks!(each_wait_is_under_the_call_that_suffered_it);
fn each_wait_is_under_the_call_that_suffered_it(jdk: Jdk) {
    let jvm = jdk.java("-XX:+DTraceMethodProbes -XX:+DTraceMonitorProbes -XX:-Inline Stalls").start_ready();
    let options =
        format!("calls -p {} --json --include Stalls$App --thread worker --thread stuck", jvm.pid());
    let (_, calls) = trace_until_done_with(jvm, &mut jdk.jvmscope(&options));
    let [request, stuck] = &Tree::all(&calls)[..] else { panic!("not two trees: {}", calls.stdout) };
    for (method, kind, least_ms) in [
        ("lock", "lock", 99),
        ("await", "wait", 99),
        ("park", "park", 50),
        ("sleep", "sleep", 199),
        ("collect", "gc", 0),
    ] {
        let call = request.child(method);
        // Part of the wait may have been spent on a CPU, or waiting for one.
        let whole_ns = call.waited_ns(kind) + call.waited_ns("run_queue") + call.number("own_cpu_ns");
        assert!(
            call.waited_ns(kind) > 0 && (least_ms * MS + 1..=call.number("elapsed_ns")).contains(&whole_ns),
            "{}",
            call.0
        );
    }
    assert!(
        request.child("lock").0["waits"]
            .as_array()
            .unwrap()
            .iter()
            .any(|wait| wait["detail"] == "Stalls$Gate")
    );
    assert!(stuck.0["open"] == true && stuck.waited_ns("park") >= 99 * MS && request.0.get("open").is_none());
}

#[test]
fn cycles_paths_roots_and_aggregates() {
    let shapes = |options: &str| {
        let run = stalls(&format!("--json --include Stalls$App {options}"));
        Vec::from_iter(Tree::all(&run).iter().map(Tree::shape)).join("; ")
    };
    assert_eq!(shapes("--fold-cycles --root Stalls$App.pong"), "pong(leaf)");
    assert_eq!(
        shapes("--path elapsed --thread worker --exclude *::lock --exclude *::collect"),
        "request(sleep*2)"
    );
    assert_eq!(shapes("--aggregate --root Stalls$App::sleep --no-cpu"), "sleep*2");
}

#[test]
fn a_root_has_its_callers_as_a_stack() {
    let run = stalls("--json --include Stalls$App --root Stalls$App::collect --stack");
    let callers = |tree: &Tree| {
        Vec::from_iter(
            tree.0["stack"].as_array().unwrap().iter().take(2).map(|frame| frame["method"].clone()),
        )
    };
    assert_eq!(
        Vec::from_iter(Tree::all(&run).iter().map(callers)),
        [["collect", "request"].map(Value::from)]
    );
}

on_jdks!(virtual_threads_have_their_own_trees: jdk21, jdk25);
fn virtual_threads_have_their_own_trees(jdk: Jdk) {
    let run = jdk
        .jvmscope("calls --json --include Carriers::work --include Carriers::nap -- java Carriers")
        .run()
        .succeeded();
    let trees = Tree::all(&run);
    assert_eq!(Vec::from_iter(trees.iter().map(Tree::shape)), ["work(nap*2)"; 12]);
    for tree in trees {
        assert!(run.facts("VIRTUAL").any(|id| id == tree.number("virtual_thread_id").to_string()));
        assert!(tree.number("elapsed_ns") >= tree.number("cpu_ns") + 90 * MS, "{}", tree.0);
    }
}

#[test]
fn hidden_hits_count_as_tracing() {
    let run =
        Jdk::jdk17().jvmscope("calls --json --include Calls::steps -- java Calls 5000 1").run().succeeded();
    let [steps] = &Tree::all(&run)[..] else { panic!("not one tree: {}", run.stdout) };
    // Loading the two classes makes a few thousand more.
    assert!((100_000..130_000).contains(&steps.number("probe_hits")), "{}", steps.0);
}

#[test]
fn a_tree_that_lost_events_says_so() {
    let mut jvm = Jdk::jdk17().java("-XX:+DTraceMethodProbes Calls 20000 1 wait").start_ready();
    let calls = Jdk::jdk17()
        .jvmscope(&format!(
            "calls -p {} --json --root Calls::round --root Calls::steps --ring-size 256K",
            jvm.pid()
        ))
        .start_tracing();
    calls.signal(rustix::process::Signal::STOP);
    jvm.send_line("");
    jvm.await_output("ELAPSED_NS");
    calls.signal(rustix::process::Signal::CONT);
    jvm.finish().succeeded();
    let run = calls.wait().succeeded();
    let steps =
        Vec::from_iter(run.stdout.lines().map(Tree::parse).filter(|tree| tree.0["method"] == "steps"));
    assert!(
        steps.len() == 1 && steps[0].0["incomplete"] == true && steps[0].number("lost") > 300_000,
        "{}",
        run.stdout
    );
}

#[test]
fn a_script_handles_each_call() {
    let script = r#"global n probe jvmscope.call { n++; if (depth == 0 && cpu_ns > 100000000) print_call_tree() } probe end { printf("CALLS %d\n", n) }"#;
    let run = Jdk::jdk17()
        .jvmscope("--include Requests$App -e")
        .args([script, "--", "java", "Requests"])
        .run()
        .succeeded();
    assert_eq!(run.number("CALLS"), 400 * 4 + 2);
    let methods =
        run.stdout.lines().filter_map(|line| line.split_once("Requests$App.")).map(|(_, method)| method);
    assert_eq!(Vec::from_iter(methods), ["handle(int)", "parse(int)", "compute()"]);
}

#[test]
fn what_cannot_be_done_is_refused() {
    let jvm = Jdk::jdk17().java("Ticker").start_ready();
    Jdk::jdk17()
        .jvmscope(&format!("calls -p {}", jvm.pid()))
        .run()
        .assert_refused(1, &["DTraceMethodProbes"]);
    for (options, word) in [
        ("", "nothing to trace"),
        ("--all --no-cpu --cpu-over 1s", "--no-cpu"),
        ("--all --no-cpu --path cpu", "--no-cpu"),
        ("--all --slower-than 5", "10ms"),
    ] {
        Jdk::jdk17().jvmscope(&format!("calls {options}")).run().assert_refused(2, &[word]);
    }
}

#[test]
fn an_open_call_keeps_its_cpu_time_when_its_launch_is_ended() {
    for _ in 0..5 {
        let run = Jdk::jdk17()
            .jvmscope("calls --json --events method --include Spinner::spin -- java Spinner")
            .start_ready();
        run.signal(Signal::INT);
        let [spin] = &Tree::all(&run.wait().succeeded())[..] else { panic!("wanted one tree") };
        assert!(
            spin.0["open"] == true && spin.0.get("cpu_unknown").is_none() && spin.number("cpu_ns") > 10 * MS
        );
    }
}
