//! The reasons for waits, against the fixtures' own times and the scheduler's totals.

use std::process::Command;

use serde_json::Value;

use crate::harness::{Cgroup, Daemon, Finished, Jdk, Launch, Scratch, Tree, trace_until_done_with};

const REQUESTS: &str = "--include SlowCalls$* --root SlowCalls$Request --json";
const REENTRANT_LOCK: &str = "java/util/concurrent/locks/ReentrantLock$NonfairSync";
const SEMAPHORE: &str = "java/util/concurrent/Semaphore$NonfairSync";

/// Returns the JVM, then jvmscope.
fn attached(jdk: Jdk, java: &mut Command, command: &str) -> (Finished, Finished) {
    let jvm = java.start_ready();
    let mut tracer = jdk.jvmscope(&format!("{command} -p {}", jvm.pid()));
    trace_until_done_with(jvm, &mut tracer)
}

/// Also returns the path of the named pipe.
fn stalls(jdk: Jdk, flags: &str, command: &str) -> (Finished, Finished, String) {
    let scratch = Scratch::new();
    let pipe = scratch.join("a pipe");
    jdk.command("mkfifo", "").arg(&pipe).run().succeeded();
    let (jvm, tracer) = attached(jdk, jdk.java(&format!("{flags} SlowCalls")).arg(&pipe), command);
    (jvm, tracer, pipe.display().to_string())
}

#[track_caller]
fn assert_near(measured_ns: u64, truth_ns: u64, tolerance_ns: u64) {
    assert!(
        measured_ns.abs_diff(truth_ns) <= tolerance_ns,
        "{measured_ns} ns, where the truth is {truth_ns}"
    );
}

fn waits(node: &Value) -> impl Iterator<Item = &Value> {
    node["waits"].as_array().unwrap_or_else(|| panic!("no waits in {node}")).iter()
}

fn total_ns<'a>(waits: impl Iterator<Item = &'a Value>) -> u64 {
    waits.map(|wait| wait["elapsed_ns"].as_u64().unwrap()).sum()
}

fn assert_requests_are_told_apart(jvm: &Finished, trees: &[Tree], pipe: &str) {
    let peer = format!("127.0.0.1:{}", jvm.fact("PORT"));
    for (method, kind, detail, woken_by) in [
        ("peer", "socket", &*peer, None),
        ("file", "file", pipe, None),
        ("pool", "park", SEMAPHORE, Some("pool-holder")),
        ("lock", "park", REENTRANT_LOCK, Some("lock-holder")),
        ("monitor", "lock", "SlowCalls$Monitor", Some("monitor-holder")),
        ("future", "park", "java/util/concurrent/FutureTask", Some("executor")),
    ] {
        let tree =
            trees.iter().find(|tree| tree.0["method"] == method).unwrap_or_else(|| panic!("no {method}"));
        let wait = waits(&tree.0).find(|wait| wait["kind"] == kind && wait["detail"] == detail);
        let wait = wait.unwrap_or_else(|| panic!("no {kind} {detail} in {}", tree.0));
        assert_eq!(wait["woken_by"].as_str(), woken_by, "{wait}");
        assert_eq!(wait["owner"].as_str(), (method == "lock").then_some("lock-holder"), "{wait}");
        let elapsed_ns = tree.number("elapsed_ns");
        assert!(
            elapsed_ns <= jvm.number(method) as u64 && total_ns([wait].into_iter()) > elapsed_ns / 4,
            "{}",
            tree.0
        );
        assert_near(
            tree.number("own_cpu_ns") + total_ns(waits(&tree.0)),
            tree.number("own_elapsed_ns"),
            elapsed_ns / 10,
        );
        let completer = &wait["completer"];
        assert_eq!(completer["class"].as_str(), (method == "future").then_some("SlowCalls$Task"), "{wait}");
        assert!(completer.is_null() || completer["began_after_ns"].as_i64() > Some(0), "{wait}");
    }
}

on_jdks!(each_slow_call_has_its_reason: jdk8, jdk17, jdk25, jdk27, without_probes);
fn each_slow_call_has_its_reason(jdk: Jdk) {
    let (jvm, calls, pipe) = stalls(jdk, "", &format!("calls --instrument {REQUESTS}"));
    assert_requests_are_told_apart(&jvm, &Tree::all(&calls), &pipe);
}

#[test]
fn blockers_are_read_under_each_layout_of_objects() {
    for flags in ["-XX:+UseZGC", "-XX:+UseCompactObjectHeaders -XX:-UseCompressedOops"] {
        let (jvm, calls, pipe) = stalls(Jdk::jdk25(), flags, &format!("calls --instrument {REQUESTS}"));
        assert_requests_are_told_apart(&jvm, &Tree::all(&calls), &pipe);
    }
}

#[test]
fn the_reasons_come_with_method_probes_too_and_are_recorded() {
    let (jdk, scratch) = (Jdk::jdk17(), Scratch::new());
    let recording = scratch.join("run.jvms").display().to_string();
    let (jvm, _, pipe) =
        stalls(jdk, "-XX:+DTraceMethodProbes", &format!("record --include SlowCalls$* -o {recording}"));
    let calls = jdk.jvmscope(&format!("calls --replay {recording} {REQUESTS}")).run().succeeded();
    assert_requests_are_told_apart(&jvm, &Tree::all(&calls), &pipe);
}

/// The numbers of the row of a tool's table that ends with `name`, and the next row.
#[track_caller]
fn row<'a>(table: &'a str, name: &str) -> (Vec<f64>, &'a str) {
    let mut rows = table.lines().skip_while(|row| !row.ends_with(&format!(" {name}")));
    let row = rows.next().unwrap_or_else(|| panic!("no {name} in {table}"));
    (row.split_whitespace().map_while(|word| word.parse().ok()).collect(), rows.next().unwrap_or_default())
}

on_jdks!(the_locks_tool_lists_parks_by_class_with_who_ended_them: jdk11, jdk25);
fn the_locks_tool_lists_parks_by_class_with_who_ended_them(jdk: Jdk) {
    let (jvm, tool, _) = stalls(jdk, "", "tool locks");
    for (request, class, other) in [
        ("lock", REENTRANT_LOCK, "held by lock-holder"),
        ("pool", SEMAPHORE, "woken by pool-holder"),
        ("future", "java/util/concurrent/FutureTask", "woken by executor"),
    ] {
        let ((numbers, next), took_ms) = (row(&tool.stdout, class), jvm.number(request) as f64 / 1e6);
        assert!((took_ms / 4.0..=took_ms).contains(&numbers[1]) && next.ends_with(other), "{}", tool.stdout);
    }
    assert!(tool.stdout.contains("idle threads") && !tool.stdout.contains("getTask"), "{}", tool.stdout);
}

on_jdks!(the_io_tool_has_the_bytes_and_the_time_of_each_peer_and_file: jdk8, jdk25);
fn the_io_tool_has_the_bytes_and_the_time_of_each_peer_and_file(jdk: Jdk) {
    let (jvm, tool, pipe) = stalls(jdk, "", "tool io");
    for (request, name, bytes) in
        [("peer", format!("127.0.0.1:{}", jvm.fact("PORT")), [1234.0, 1.0]), ("file", pipe, [1.0; 2])]
    {
        let (numbers, took_ms) = (row(&tool.stdout, &name).0, jvm.number(request) as f64 / 1e6);
        assert!(numbers[3..] == bytes && (took_ms / 4.0..=took_ms).contains(&numbers[2]), "{}", tool.stdout);
        assert!(tool.stdout.contains(&format!("at SlowCalls$Request.{request}(")), "{}", tool.stdout);
    }
}

#[test]
fn the_io_tool_has_copies_file_locks_and_cut_paths() {
    // JDK 17 copies with `sendfile`, and JDK 25 with `copy_file_range`.
    for (jdk, file, column) in [(Jdk::jdk17(), "copy", 4), (Jdk::jdk25(), "source", 3)] {
        let scratch = Scratch::new();
        let (jvm, tool) = attached(jdk, jdk.java("FileCalls").arg(scratch.join("")), "tool io");
        let numbers = |file| row(&tool.stdout, &scratch.join(file).display().to_string()).0;
        assert_eq!(numbers(file)[column], jvm.number("COPIED") as f64, "{}", tool.stdout);
        assert!(numbers("locked")[0] >= 2.0, "{}", tool.stdout);
        let cut = format!("…{}/leaf", "/d".repeat(47));
        assert_eq!(row(&tool.stdout, &cut).0[3], jvm.number("READ") as f64, "{}", tool.stdout);
    }
}

#[test]
fn a_wall_profile_ends_each_stack_with_its_reason_and_sets_idle_threads_apart() {
    let (jvm, profile, pipe) = stalls(Jdk::jdk21(), "", "profile --wall --format folded");
    for (method, end) in [
        ("peer", format!("<127.0.0.1:{}>;<socket>", jvm.fact("PORT"))),
        ("file", format!("<{}>;<file>", pipe.replace(' ', "_"))),
        ("pool", format!("<{}>;<park>", SEMAPHORE.replace('/', "."))),
        ("monitor", "<SlowCalls$Monitor>;<lock>".into()),
    ] {
        let is_it = |line: &str| {
            line.contains(&format!(";SlowCalls$Request.{method};")) && line.contains(&format!(";{end} "))
        };
        assert!(profile.stdout.lines().any(is_it), "no {end} in {}", profile.stdout);
    }
    let idle_frames =
        profile.stdout.lines().filter(|line| line.contains("getTask") && line.contains("<park>"));
    assert!(
        profile.stdout.lines().any(|line| line.starts_with("<idle> ")) && idle_frames.count() == 0,
        "{}",
        profile.stdout
    );
}

/// Three threads on one core, or under a quota. Returns the kind of wait that must be the longest.
fn starved(quota: Option<&Cgroup>, command: &str) -> (Finished, Finished, &'static str) {
    let (jdk, arguments) = (Jdk::jdk25(), "Starved 3 3000");
    let (mut java, kind) = match quota {
        Some(cgroup) => (cgroup.java(jdk, arguments), "throttled"),
        None => (jdk.command("taskset", &format!("-c 0 java {arguments}")), "run_queue"),
    };
    let (jvm, tracer) = attached(jdk, &mut java, command);
    (jvm, tracer, kind)
}

/// Checks a thread's CPU time and waits for a CPU against `schedstat`, which counts throttled time as run queue too.
fn assert_agrees_with_the_scheduler(node: &Value, jvm: &Finished, longest: &str) {
    let truth = jvm.fact(node["thread"].as_str().unwrap());
    let [elapsed_ns, cpu_ns, ready_ns] =
        Vec::from_iter(truth.split(' ').map(|word| word.parse::<u64>().unwrap()))[..]
    else {
        panic!()
    };
    let of_kinds =
        |kinds: &[&str]| total_ns(waits(node).filter(|wait| kinds.iter().any(|kind| wait["kind"] == *kind)));
    // The fixture's account leaves out the waits for a CPU just before and after its call.
    assert_near(node["cpu_ns"].as_u64().unwrap(), cpu_ns, elapsed_ns * 3 / 100);
    assert_near(of_kinds(&["run_queue", "throttled"]), ready_ns, elapsed_ns / 10);
    assert!(of_kinds(&[longest]) > ready_ns / 2, "{node}");
}

#[test]
fn a_starved_calls_times_add_up() {
    for quota in [None, Some(Cgroup::with_cpu_quota(20))] {
        let (jvm, calls, kind) = starved(quota.as_ref(), "calls --instrument --include Starved::work --json");
        let trees = Tree::all(&calls);
        assert_eq!(trees.len(), 3);
        for tree in trees {
            let elapsed_ns = tree.number("elapsed_ns");
            assert_near(tree.number("cpu_ns") + total_ns(waits(&tree.0)), elapsed_ns, elapsed_ns * 3 / 100);
            assert_agrees_with_the_scheduler(&tree.0, &jvm, kind);
        }
    }
}

#[test]
fn a_starved_threads_samples_add_up_and_the_cause_is_a_finding() {
    let scratch = Scratch::new();
    let recording = scratch.join("run.jvms").display().to_string();
    for (quota, finding) in
        [(None, "in the run queue for"), (Some(Cgroup::with_cpu_quota(20)), "cgroup's CPU quota")]
    {
        let (jvm, _, kind) = starved(quota.as_ref(), &format!("profile --wall -o {recording}"));
        let view = |view: &str| -> Value {
            let report = Jdk::jdk25().jvmscope(&format!("report {recording} --json --view {view}")).run();
            serde_json::from_str(&report.succeeded().stdout).unwrap()
        };
        let (overview, threads) = (view("overview"), view("threads"));
        assert!(overview["findings"].to_string().contains(finding), "{overview}");
        let threads = threads["threads"].as_array().unwrap().iter();
        let workers =
            Vec::from_iter(threads.filter(|row| row["thread"].as_str().unwrap().starts_with("worker-")));
        assert_eq!(workers.len(), 3);
        for worker in workers {
            let length_ns = overview["duration_ns"].as_u64().unwrap();
            assert_near(
                worker["cpu_ns"].as_u64().unwrap() + total_ns(waits(worker)),
                length_ns,
                length_ns * 3 / 100,
            );
            assert_agrees_with_the_scheduler(worker, &jvm, kind);
        }
    }
}

on_jdks!(virtual_threads_that_wait_unmounted_are_counted: jdk21, jdk25);
fn virtual_threads_that_wait_unmounted_are_counted(jdk: Jdk) {
    let check = |command: &str, tolerance_percent: u64, waited_ns: &dyn Fn(&str) -> u64| {
        let (jvm, tracer) = attached(jdk, &mut jdk.java("VirtualStalls"), command);
        let truth_ns = jvm.number("WAITED") as u64;
        println!("{}", tracer.stdout);
        assert_near(waited_ns(&tracer.stdout), truth_ns, truth_ns * tolerance_percent / 100);
    };
    check("calls --instrument --include VirtualStalls::request --json", 5, &|trees| {
        trees.lines().map(|line| Tree::parse(line).waited_ns("unmounted")).sum()
    });
    // These two sample the threads.
    check("tool locks", 25, &|table| (row(table, REENTRANT_LOCK).0[1] * 1e6) as u64);
    check("profile --wall --format folded", 25, &|folded| {
        let lines = folded.lines().filter(|line| line.contains(";VirtualStalls.request;"));
        lines
            .filter_map(|line| line.split_once(";<unmounted> "))
            .map(|(_, samples)| samples.parse::<u64>().unwrap() * 1_000_000_000 / 99)
            .sum()
    });
}

#[test]
fn a_virtual_threads_wait_for_a_monitor_ends_when_it_is_mounted_again() {
    assert_monitor_wait_has_ended(Jdk::jdk25(), "HeldAsleep");
}

on_jdks!(a_pinned_virtual_threads_wait_for_a_monitor_ends_when_it_enters: jdk24, jdk25, jdk27);
fn a_pinned_virtual_threads_wait_for_a_monitor_ends_when_it_enters(jdk: Jdk) {
    assert_monitor_wait_has_ended(jdk, "PinnedThenParked");
}

on_jdks!(a_monitors_holders_are_charged_no_more_than_others_waited: jdk21, jdk25);
fn a_monitors_holders_are_charged_no_more_than_others_waited(jdk: Jdk) {
    let (jvm, tool) = attached(jdk, &mut jdk.java("MixedWaiters"), "tool locks --max-overhead off");
    let rows = tool.stdout.lines().skip_while(|row| !row.ends_with(" MixedWaiters$Gate")).skip(1);
    let holders = Vec::from_iter(
        rows.take_while(|row| row.contains("held by"))
            .map(|row| Vec::from_iter(row.split_whitespace().map_while(|word| word.parse::<f64>().ok()))),
    );
    let [total_ms, longest_ms] = ["WAITED", "LONGEST"].map(|fact| jvm.number(fact) as f64 / 1e6);
    assert!(!holders.is_empty() && holders.iter().all(|row| row[2] <= longest_ms), "{}", tool.stdout);
    // The first holder kept the pinned thread waiting, and later the four platform threads, for about 100 ms each.
    let charged_ms = holders.iter().map(|row| row[1]).sum::<f64>();
    assert!(holders[0][0] >= 2.0 && (400.0..=total_ms).contains(&charged_ms), "{total_ms}: {}", tool.stdout);
}

fn assert_monitor_wait_has_ended(jdk: Jdk, fixture: &str) {
    let (jvm, calls) = attached(
        jdk,
        &mut jdk.java(fixture),
        &format!("calls --instrument --include {fixture}::request --json"),
    );
    let [tree] = &Tree::all(&calls)[..] else { panic!("not one tree: {}", calls.stdout) };
    assert!((1..=jvm.number("ENTERED_AFTER") as u64).contains(&tree.waited_ns("lock")), "{}", tree.0);
    assert!(tree.waited_ns("unmounted") >= 150_000_000, "{}", tree.0);
}

#[test]
fn a_wait_from_before_the_attach_counts_once_it_ends() {
    let jdk = Jdk::jdk17();
    let output = |command: &str| attached(jdk, &mut jdk.java("EarlyWait"), command).1.stdout;
    let tool = output("tool locks");
    for class in ["EarlyWait$Monitor", REENTRANT_LOCK, "java/util/concurrent/CompletableFuture$Signaller"] {
        let numbers = row(&tool, class).0;
        assert!(numbers[0] == 1.0 && numbers[1] >= 300.0, "{tool}");
    }
    let trees =
        Vec::from_iter(output("calls --instrument --include EarlyWait --json").lines().map(Tree::parse));
    for (method, kind) in [("enter", "lock"), ("lock", "park")] {
        let tree =
            trees.iter().find(|tree| tree.0["method"] == method).unwrap_or_else(|| panic!("no {method}"));
        assert!(tree.0["only_wait"] == true && tree.waited_ns(kind) >= 300_000_000, "{}", tree.0);
    }
    let overview: Value = serde_json::from_str(&output("profile --json")).unwrap();
    let locks = overview["spans"].as_array().unwrap().iter().find(|spans| spans["kind"] == "lock").unwrap();
    assert!(locks["longest_ns"].as_u64() >= Some(300_000_000), "{overview}");
}

/// The short waits of `works` add up to as much as the others' long ones, so another finding may name any of them.
fn is_stuck(overview: &str, method: &str) -> bool {
    let place = format!("in EarlyVirtualWait.{method}");
    overview.lines().any(|line| line.contains("is still waiting") && line.contains(&place))
}

#[test]
fn a_virtual_threads_wait_from_before_the_attach_counts() {
    let jdk = Jdk::jdk25();
    let output = |command: &str| attached(jdk, &mut jdk.java("EarlyVirtualWait"), command).1;
    let trees = Tree::all(&output("calls --instrument --include EarlyVirtualWait --json"));
    let of = |method: &str| trees.iter().find(|tree| tree.0["method"] == method);
    for (method, kind, least_ms, is_open) in
        [("ends", "park", 500, false), ("parks", "park", 2000, true), ("blocks", "lock", 2000, true)]
    {
        let tree = of(method).unwrap_or_else(|| panic!("no {method}"));
        assert!(tree.waited_ns(kind) >= least_ms * 1_000_000, "{}", tree.0);
        assert_eq!((&tree.0["only_wait"], tree.0["open"] == true), (&true.into(), is_open), "{}", tree.0);
    }
    assert!(of("works").is_none_or(|tree| tree.waited_ns("park") < 1_000_000_000));
    // The time that it takes to restore the classes belongs to no call.
    let sleeps = of("sleeps").unwrap();
    let longest_ns = of("parks").unwrap().number("elapsed_ns");
    assert_near(
        sleeps.number("cpu_ns") + total_ns(waits(&sleeps.0)),
        sleeps.number("elapsed_ns"),
        longest_ns / 100,
    );

    let overview = output("profile --wall").stdout;
    assert!(is_stuck(&overview, "parks") && is_stuck(&overview, "blocks"), "{overview}");
    assert!(!is_stuck(&overview, "works"), "{overview}");
}

#[test]
fn collections_do_not_join_a_virtual_threads_waits_into_one() {
    let jdk = Jdk::jdk25();
    let mut java = jdk.java("-XX:+UseSerialGC -Xmx64m -Xmn4m EarlyVirtualWait collects");
    let overview = attached(jdk, &mut java, "profile --wall").1.stdout;
    assert!(is_stuck(&overview, "parks") && !is_stuck(&overview, "works"), "{overview}");
}

#[test]
fn a_virtual_threads_wait_for_a_socket_is_no_park() {
    let jdk = Jdk::jdk25();
    let tool = attached(jdk, &mut jdk.java("EarlyVirtualWait"), "tool locks").1.stdout;
    assert!(tool.contains("EarlyVirtualWait.parks") && !tool.contains("EarlyVirtualWait.reads"), "{tool}");
}

#[test]
fn every_command_that_watches_reports_a_deadlock() {
    let (jdk, mut jvm) = (Jdk::jdk17(), Jdk::jdk17().java("Deadlocks").start_ready());
    let on_it = |command: &str, pid: u32| jdk.jvmscope(&format!("{command} -p {pid}"));
    let daemon = Daemon::of(&mut on_it("serve --listen 127.0.0.1:0", jvm.pid()));
    assert_eq!(daemon.sum("jvm_deadlocked_threads", &[]), Some(0.0));
    jvm.send_line("");
    jvm.await_output("DONE\n");
    let stuck = jvm.stdout().matches("STUCK ").count();
    assert_eq!(daemon.await_sum("jvm_deadlocked_threads", &[], stuck as f64), stuck as f64);
    let doctor = on_it("doctor", jvm.pid()).run().exited(1).stdout;
    assert!(doctor.contains("it has a deadlock: ") && doctor.contains("; it has 1 more"), "{doctor}");
    on_it("top", jvm.pid()).start().await_output("has a DEADLOCK: ");
    let overview = on_it("profile --duration 200ms", jvm.pid()).run().succeeded().stdout;
    assert!(
        overview.contains("* Deadlock in pid ") && overview.contains("for a Deadlocks$Left that left holds"),
        "{overview}"
    );
}
