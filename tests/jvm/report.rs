//! `report`, on a recording whose calls are known, and its exports in the programs that read them.

use std::fs;

use serde_json::Value;

use crate::harness::{Finished, Jdk, Launch, Scratch, Tree, perfetto_python, pprof, repository};

struct Recorded(Scratch);

impl Recorded {
    fn new(options: &str) -> Recorded {
        let scratch = Scratch::new();
        let options = format!("record -o {} {options}", scratch.join("run.jvms").display());
        Jdk::jdk17().jvmscope(&options).run().succeeded();
        Recorded(scratch)
    }

    fn stalls() -> Recorded {
        Recorded::new("--include Stalls$App -- java -Dsecret=hunter2 -Xmx100m Stalls")
    }

    fn report(&self, options: &str) -> Finished {
        Jdk::jdk17().jvmscope(&format!("report run.jvms {options}")).current_dir(self.0.path()).run()
    }

    fn json(&self, view: &str) -> Value {
        serde_json::from_str(&self.report(&format!("--view {view} --format json")).succeeded().stdout)
            .unwrap()
    }
}

fn row<'a>(rows: &'a Value, key: &str, name: &str) -> &'a Value {
    rows.as_array()
        .unwrap()
        .iter()
        .find(|row| row[key] == name)
        .unwrap_or_else(|| panic!("no {name} in {rows}"))
}

#[test]
fn the_views_agree_with_the_fixture_and_each_other() {
    let recorded = Recorded::stalls();
    let (functions, threads, tree) =
        (recorded.json("functions"), recorded.json("threads"), Tree(recorded.json("tree")));
    let (request, function) = (tree.child("request"), |name| row(&functions["functions"], "method", name));
    assert_eq!(["ping", "pong", "sleep"].map(|name| function(name)["count"].as_u64().unwrap()), [4, 3, 2]);
    assert_eq!(
        function("ping")["elapsed_ns"],
        request.child("ping").0["elapsed_ns"],
        "recursion counts once"
    );
    let own = functions["functions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|function| function["own_elapsed_ns"].as_u64().unwrap());
    assert_eq!(own.sum::<u64>(), tree.number("elapsed_ns"));
    let worker = row(&threads["threads"], "thread", "worker");
    assert_eq!((&worker["count"], &worker["cpu_ns"]), (&Value::from(15), &request.0["cpu_ns"]));
    assert_eq!(
        row(&worker["waits"], "kind", "sleep")["elapsed_ns"],
        request.child("sleep").waited_ns("sleep")
    );

    let overview = recorded.json("overview");
    assert!(overview["jvms"][0]["jdk"].as_str().unwrap().starts_with("17."));
    assert_eq!(row(&overview["events"], "probe", "hotspot.method_entry")["count"], 16);
    let text = recorded.report("").succeeded().stdout;
    assert!(
        text.contains("-Xmx100m") && text.contains("Stalls$App.sleep()V") && !text.contains("hunter2"),
        "{text}"
    );
    for view in ["threads", "functions", "tree"] {
        assert!(recorded.report(&format!("--view {view}")).succeeded().stdout.lines().count() > 5);
    }

    let folded = recorded.report("--format folded").succeeded().stdout;
    let weights = folded.lines().map(|line| line.split_once(' ').unwrap().1.parse::<u64>().unwrap());
    assert_eq!(weights.sum::<u64>(), tree.number("elapsed_ns"));
    assert!(
        folded.contains(&format!(
            "\nStalls$App.request;Stalls$App.sleep {}\n",
            function("sleep")["elapsed_ns"]
        ))
    );
}

#[test]
fn pprof_opens_its_export() {
    let recorded = Recorded::new("--include Calls$* -- java Calls 100 2");
    recorded.report("--format pprof -o run.pb.gz").succeeded();
    let top = |options: &[&str]| {
        let run = pprof()
            .args(["-top", "-nodefraction=0"])
            .args(options)
            .arg(recorded.0.join("run.pb.gz"))
            .run()
            .succeeded();
        assert_eq!(run.stderr, "");
        run.stdout
    };
    let flat = |text: &str, name: &str| {
        text.lines().find(|line| line.ends_with(name)).unwrap().split_whitespace().next().unwrap().to_owned()
    };
    let calls = top(&["-sample_index=calls"]);
    assert_eq!([flat(&calls, "Calls$Util.mix"), flat(&calls, "Calls$Work.step")], ["1800", "200"]);
    let own = &row(&recorded.json("functions")["functions"], "method", "mix")["own_elapsed_ns"].clone();
    assert_eq!(flat(&top(&["-unit=ns"]), "Calls$Util.mix"), format!("{own}ns"));
}

#[test]
fn the_perfetto_export_fits_its_schema() {
    let recorded = Recorded::stalls();
    recorded.report("--format perfetto -o run.pftrace").succeeded();
    let mut check = perfetto_python();
    let run = check
        .arg(repository("tests/fixtures/read_perfetto.py"))
        .arg(recorded.0.join("run.pftrace"))
        .run()
        .succeeded();
    let slices = Vec::from_iter(run.facts("worker"));
    let count = |path: &str| slices.iter().filter(|slice| slice.rsplit_once(' ').unwrap().0 == path).count();
    assert_eq!(count("Stalls$App.request;Stalls$App.sleep;thread_sleep"), 2);
    assert_eq!(count("Stalls$App.request;Stalls$App.lock;monitor_contended_enter"), 1);
    let elapsed = Tree(recorded.json("tree")).child("request").number("elapsed_ns");
    assert!(slices.contains(&format!("Stalls$App.request {elapsed}").as_str()), "{slices:?}");
}

#[test]
fn a_recording_without_calls_has_only_some_views() {
    let recorded = Recorded::new("--events gc,thread -- java Stalls");
    assert!(recorded.report("--view threads").succeeded().stdout.contains("worker"));
    for options in ["--view tree", "--view functions", "--format folded", "--format pprof -o out"] {
        recorded.report(options).assert_refused(1, &["method events were not recorded"]);
    }
    assert!(!fs::exists(recorded.0.join("out")).unwrap());
    recorded.report("-o run.jvms").assert_refused(2, &["overwrite"]);
}

#[test]
fn a_file_whose_name_promises_another_format_is_warned_of() {
    let recorded = Recorded::new("--include Hello -- java Hello");
    for (command, file, remedy) in [
        ("report run.jvms", "a.pb.gz", Some("--format pprof")),
        ("report run.jvms --format pprof", "b.pb.gz", None),
        ("report run.jvms", "a.pftrace", Some("--format perfetto")),
        ("report run.jvms", "a.html", None),
        ("calls --replay run.jvms", "b.html", Some("jvmscope report")),
        ("--replay run.jvms", "a.jvms", Some("jvmscope record")),
        ("--replay run.jvms", "a.json", Some("--json")),
        ("--replay run.jvms --json", "b.json", None),
        ("--replay run.jvms", "a.txt", None),
        ("record --replay run.jvms", "c.html", Some("name it FILE.jvms")),
        ("tool methods --replay run.jvms", "d.html", Some("jvmscope report")),
        ("tool methods --replay run.jvms", "d.json", None),
    ] {
        let mut run = Jdk::jdk17().jvmscope(&format!("{command} -o {file}"));
        let run = run.current_dir(recorded.0.path()).run().succeeded();
        let warnings = run.messages_with(&[file, "despite its name", remedy.unwrap_or_default()]);
        assert_eq!(warnings.len(), usize::from(remedy.is_some()), "{command} -o {file}");
    }
    let is_gzip = |file| fs::read(recorded.0.join(file)).unwrap().starts_with(b"\x1f\x8b");
    assert_eq!(["a.pb.gz", "b.pb.gz"].map(is_gzip), [false, true]);
}

#[test]
fn only_a_recording_replaces_a_recording() {
    let recorded = Recorded::new("--include Hello -- java Hello");
    let before = fs::read(recorded.0.join("run.jvms")).unwrap();
    for command in ["", "calls", "tool gc"] {
        let mut run = Jdk::jdk17().jvmscope(&format!("{command} -o run.jvms -- java Hello"));
        run.current_dir(recorded.0.path()).run().assert_refused(1, &["overwrite the recording", "--replay"]);
    }
    assert_eq!(fs::read(recorded.0.join("run.jvms")).unwrap(), before);
}
