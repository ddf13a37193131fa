//! Time ranges and JVMs, in `report` and on the page.

use serde_json::Value;

use super::page::drive;
use super::{Profiled, row, rows};
use crate::harness::{Jdk, Launch};

fn recorded(command: &str) -> Profiled {
    let profiled = Profiled::new();
    profiled.jvmscope(Jdk::jdk17(), command).run().succeeded();
    profiled
}

/// The first JVM ends with a call still open, long before the second does.
fn two_jvms() -> Profiled {
    let profiled = Profiled::new();
    let mut record = profiled.jvmscope(Jdk::jdk17(), "record -o run.jvms --include Stalls$App -- sh -c");
    record.arg("java Stalls; java Stalls").run().succeeded();
    profiled
}

fn seconds(value: &Value) -> f64 {
    value.as_f64().unwrap() / 1e9
}

/// Compares the whole run and twelve seeded ranges. `field` is the measure that `options` choose.
fn assert_page_agrees(profiled: &Profiled, options: &str, field: &str) -> Vec<Value> {
    profiled.report(&format!("-o run.html {options}")).succeeded();
    let (length, mut random) = (seconds(&profiled.json("")["duration_ns"]), fastrand::Rng::with_seed(1));
    let ranges = (0..12).map(|_| {
        let from = random.f64() * length * 0.9;
        format!("{from:.4},{:.4}", from + 0.001 + random.f64().powi(2) * (length - from))
    });
    let run = drive(profiled.driver("ranges").arg("0,1000").args(ranges));
    let shown = Vec::from_iter(run.facts("RANGE").map(|range| serde_json::from_str::<Value>(range).unwrap()));
    assert_eq!(shown.len(), 13);
    for range in &shown {
        let [from, to] = ["from", "to"].map(|end| range[end].as_str().unwrap());
        let report = |view| profiled.json(&format!("--view {view} --from {from}s --to {to}s {options}"));
        let assert_near = |cell: &Value, ns: &Value| {
            let text = cell.as_str().unwrap();
            // Calls have three decimals, and samples one.
            let tolerance = if text.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3) {
                0.02
            } else {
                0.07
            };
            assert!(
                (text.parse().unwrap_or(0.0) - ns.as_f64().unwrap() / 1e6).abs() < tolerance,
                "{cell} and {ns} in {range}"
            );
        };
        let (functions, overview) = (report("functions"), report("overview"));
        let functions = Vec::from_iter(
            rows(&functions["functions"]).filter(|function| function[field].as_u64() > Some(2000)),
        );
        for function in &functions {
            let name = function["name"].as_str().unwrap();
            let cells = rows(&range["functions"]).find(|cells| rows(cells).last().unwrap() == name);
            let cells = cells.unwrap_or_else(|| panic!("no {name} in {range}"));
            assert_near(&cells[0], &function[format!("own_{field}")]);
            assert_near(&cells[2], &function[field]);
        }
        assert_eq!(
            rows(&range["spans"]).count(),
            rows(&overview["spans"]).count().max(rows(&shown[0]["spans"]).count())
        );
        for (cells, spans) in rows(&range["spans"]).zip(rows(&overview["spans"])) {
            assert_eq!(cells[0], spans["count"].to_string(), "{range}");
            assert_near(&cells[1], &spans["duration_ns"]);
        }
    }
    shown
}

#[test]
fn the_pages_sums_of_calls_equal_the_reports() {
    let profiled = two_jvms();
    assert_page_agrees(&profiled, "", "elapsed_ns");
    assert_page_agrees(&profiled, "--by cpu", "cpu_ns");

    let pids = Vec::from_iter(rows(&profiled.json("")["jvms"]).map(|jvm| jvm["pid"].clone()));
    for pid in &pids {
        let threads = profiled.json(&format!("--view threads --pid {pid}"));
        assert!(rows(&threads["threads"]).all(|thread| thread["pid"] == *pid));
        assert_eq!(row(&threads["threads"], "thread", "worker")["count"], 15);
    }
    assert_eq!(pids.len(), 2);
    profiled.report("--pid 1").assert_refused(1, &["no JVM with pid 1", &pids[1].to_string()]);
    profiled.report("--from 1h").assert_refused(1, &["outside the recording"]);
    std::fs::write(profiled.0.join("old.pftrace"), "kept").unwrap();
    profiled
        .report("--from 1h --format perfetto -o old.pftrace")
        .assert_refused(1, &["outside the recording"]);
    assert_eq!(std::fs::read_to_string(profiled.0.join("old.pftrace")).unwrap(), "kept");
    profiled.report("--from 2s --to 1s").assert_refused(1, &["empty"]);
}

#[test]
fn the_pages_sums_of_samples_equal_the_reports() {
    let profiled = recorded("profile --wall --thread worker --thread stuck -o run.jvms -- java Stalls");
    assert_page_agrees(&profiled, "", "elapsed_ns");
}

#[test]
fn the_pages_sums_of_unmounted_virtual_threads_equal_the_reports() {
    let profiled = Profiled::new();
    let command = "profile --wall --thread <unmounted* -o run.jvms -- java VirtualStalls";
    profiled.jvmscope(Jdk::jdk25(), command).run().succeeded();
    let shown = assert_page_agrees(&profiled, "", "elapsed_ns");
    assert!(shown[0].to_string().contains("VirtualStalls.request"), "{}", shown[0]);
}

#[test]
fn the_last_samples_of_exiting_threads_have_a_row_of_their_own_and_keep_their_times() {
    let profiled = recorded("profile --frequency 2000 -o run.jvms -- java Exits");
    let exited_ns = |range: &str| {
        let threads = profiled.json(&format!("--view threads --mode expert {range}"));
        let without_id = rows(&threads["threads"]).filter(|thread| thread["tid"] == 0);
        let cpu_ns = |thread: &Value| {
            assert_eq!(thread["thread"], "<exited threads>");
            thread["cpu_ns"].as_u64().unwrap()
        };
        without_id.map(cpu_ns).sum::<u64>()
    };
    assert!(exited_ns("") > 0);
    assert_eq!(exited_ns("--to 900ms"), 0);
}

#[test]
fn a_page_of_very_many_calls_has_exact_sums_for_whole_slices() {
    let profiled = recorded("record -o run.jvms --instrument --include Calls$* -- java Calls 30000 1");
    let shown = assert_page_agrees(&profiled, "", "elapsed_ns");
    assert!(shown.iter().any(|range| rows(&range["functions"]).count() > 1));
}

#[test]
fn a_range_inside_a_wait_has_just_its_length() {
    let profiled = recorded("record -o run.jvms --include Stalls$App -- java Stalls");
    let timeline = profiled.json("--view timeline");
    let wait = rows(&timeline["spans"]).find(|span| span["detail"] == "Stalls$Gate").unwrap();
    let from_ms = ((seconds(&wait["time_ns"]) - seconds(&timeline["time_ns"])) * 1e3) as u64 + 30;
    let range = format!("--from {from_ms}ms --to {}ms", from_ms + 40);
    let overview = profiled.json(&range);
    assert_eq!(row(&overview["spans"], "kind", "lock")["duration_ns"], 40_000_000);
    let folded = profiled.folded(&range);
    assert!(
        folded.0.len() == 1 && folded.time_in("Stalls$App.lock").abs_diff(40_000_000) < 100_000,
        "{folded:?}"
    );

    profiled.report(&format!("{range} --format perfetto -o run.pftrace")).succeeded();
    let mut check = crate::harness::perfetto_python();
    check
        .arg(crate::harness::repository("tests/fixtures/read_perfetto.py"))
        .arg(profiled.0.join("run.pftrace"));
    let slices = Vec::from_iter(check.run().succeeded().facts("worker").map(String::from));
    assert!(slices.len() == 3 && slices.iter().all(|slice| slice.ends_with(" 40000000")), "{slices:?}");
}

#[test]
fn events_with_stacks_are_exported_by_their_weights() {
    let profiled = recorded("record -o run.jvms --events alloc,monitor,wait --stack -- java Stalls");
    let (waits, locks, allocations) =
        (profiled.folded(""), profiled.folded("--by lock"), profiled.folded("--by alloc"));
    let waited_ms = |frame| waits.time_in(frame) / 1_000_000;
    assert!(
        waited_ms("Stalls$App.sleep") >= 200
            && waited_ms("Stalls$App.await") >= 99
            && waited_ms("Stalls$App.park") >= 90,
        "{waits:?}"
    );
    let of_app = |stack: &str| stack.contains("Stalls$App");
    assert_eq!(
        locks.time_where(of_app),
        waits.time_where(|stack| stack.ends_with("Stalls$App.lock;Stalls$Gate"))
    );
    assert!(locks.time_where(of_app) >= 100_000_000, "{locks:?}");
    // The one Gate is an object with no fields.
    assert_eq!(allocations.time_where(|stack| stack.ends_with("Stalls.<clinit>;Stalls$Gate")), 16);

    let threads = profiled.json("--by elapsed --view threads");
    let worker = row(&threads["threads"], "thread", "worker");
    assert_eq!(worker["elapsed_ns"], waits.time_in("Stalls$App.request"));
    assert_eq!(row(&threads["threads"], "thread", "main")["role"], "java");
    assert!(profiled.json("--view tree --path alloc")["bytes"].as_u64() > Some(0));
    profiled.report("--view tree --by alloc --path cpu").assert_refused(1, &["--path alloc"]);

    profiled.report("--by alloc --format pprof -o run.pb.gz").succeeded();
    let top = crate::harness::pprof()
        .args(["-top", "-unit=B"])
        .arg(profiled.0.join("run.pb.gz"))
        .run()
        .succeeded()
        .stdout;
    assert!(top.contains(&format!("of {}B total", allocations.time_where(|_| true))), "{top}");
    assert_page_agrees(&profiled, "--by lock", "elapsed_ns");
}

#[test]
fn a_park_for_a_lock_is_a_lock_wait_and_one_on_a_condition_is_not() {
    let profiled = recorded("record -o run.jvms --events wait --stack --thread worker -- java Parks");
    let (waits, locks) = (profiled.folded(""), profiled.folded("--by lock"));
    let lock_ns = locks.time_where(|stack| stack.ends_with(";java.util.concurrent.locks.ReentrantLock"));
    assert!(locks.0.len() == 1 && lock_ns >= 95_000_000, "{locks:?}");
    assert!(waits.time_in("Parks.work") >= lock_ns + 295_000_000, "{waits:?}");
    assert_eq!(row(&profiled.json("--by lock")["spans"], "kind", "lock")["duration_ns"], lock_ns);
    assert_eq!(profiled.json("--by lock --view threads")["threads"][0]["lock_wait_ns"], lock_ns);
}

#[test]
fn the_tools_replay_what_a_profile_holds() {
    let profiled = recorded("profile -o run.jvms -- java Stalls");
    let tool = |name| profiled.jvmscope(Jdk::jdk17(), &format!("tool {name} --replay run.jvms")).run();
    let (gc, locks) = (tool("gc").succeeded(), tool("locks").succeeded());
    assert!(
        gc.stdout.contains("System.gc()") && gc.stdout.contains("at Stalls$App.collect"),
        "{}",
        gc.stdout
    );
    gc.assert_says_once(&["heap events were not recorded"]);
    assert!(
        locks.stdout.lines().any(|line| line.trim().starts_with("1 ") && line.ends_with("Stalls$Gate")),
        "{}",
        locks.stdout
    );
    locks.assert_says_once(&["a profile has stacks only"]);
    tool("allocs").assert_refused(1, &["alloc events were not recorded"]);
}
