//! The page, driven in Chromium.

use serde_json::Value;

use super::{Profiled, rows};
use crate::harness::{Finished, Jdk, Launch, page_driver, repository};

const MARKUP: &str = "<img src=x onerror=alert(1)><b>";

fn drive(profiled: &Profiled) -> Finished {
    profiled
        .report(&format!("-o run.html --source-path {}", repository("tests/fixtures").display()))
        .succeeded();
    let run = page_driver().arg(profiled.0.join("run.html")).run().succeeded();
    assert_eq!(Vec::from_iter(run.facts("PROBLEM")), [""; 0]);
    assert!(run.facts("MARKUP").all(|count| count == "0"));
    assert!(
        run.stdout.lines().filter(|line| line.starts_with("ROWS_")).all(|line| !line.ends_with(" 0")),
        "{}",
        run.stdout
    );
    let totals = Vec::from_iter(rows(&json(&run, "BY_TOTAL")).map(Value::as_f64));
    assert!(totals.is_sorted_by(|earlier, later| earlier >= later), "{totals:?}");
    assert_eq!(
        [run.fact("NOT_FOUND"), run.fact("ZOOMED"), run.fact("DARK")],
        ["0", "100% 18px", "rgb(22, 24, 29)"]
    );
    run
}

fn json(run: &Finished, fact: &str) -> Value {
    serde_json::from_str(&run.fact(fact)).unwrap()
}

#[test]
fn every_view_and_mode_shows_names_as_text() {
    let profiled = Profiled::new();
    profiled
        .jvmscope(Jdk::jdk17(), "profile --frequency 499 -o run.jvms -- java -Xverify:none Markup")
        .run()
        .succeeded();
    let run = drive(&profiled);
    assert_eq!(run.facts("MARKUP").count(), 7 * 3);
    assert_eq!(json(&run, "THREADS")[0][5], format!("</script>{MARKUP}"));
    assert_eq!(json(&run, "FUNCTIONS_user")[0][4], format!("Markup$Body.{MARKUP}(long)"));
    assert!(json(&run, "GC_CALLERS")[2].as_str().unwrap().starts_with("Markup$Body.run() line "));

    // The page does its own sums.
    for mode in ["user", "expert", "machine"] {
        let functions = profiled.json(&format!("--view functions --mode {mode}"));
        for shown in rows(&json(&run, &format!("FUNCTIONS_{mode}"))) {
            let agrees = |function: &Value| {
                [(0, "own_cpu_ns"), (2, "cpu_ns")].into_iter().all(|(column, key)| {
                    (shown[column].as_str().unwrap().parse().unwrap_or(0.0)
                        - function[key].as_f64().unwrap() / 1e6)
                        .abs()
                        < 0.11
                })
            };
            assert!(
                rows(&functions["functions"])
                    .any(|function| function["name"] == shown[4] && agrees(function)),
                "{mode}: {shown}"
            );
        }
    }
    let samples = |fact| run.fact(fact).split(' ').next().unwrap().parse::<u64>().unwrap();
    assert_eq!(samples("ALL"), profiled.json("")["samples"]);
    assert_eq!(samples("ONE_THREAD"), profiled.json("--view threads")["threads"][0]["samples"]);
    assert!((1..samples("ALL")).contains(&samples("HALF_THE_TIME")));
}

#[test]
fn a_recording_of_calls_has_its_trees() {
    let profiled = Profiled::new();
    profiled
        .jvmscope(Jdk::jdk17(), "record -o run.jvms --include Stalls$App --exclude *::stuck -- java Stalls")
        .run()
        .succeeded();
    let run = drive(&profiled);
    let [cycles, elapsed, cpu] =
        ["DETECT_CYCLES", "LARGEST_ELAPSED_PATH", "LARGEST_CPU_PATH"].map(|fact| run.fact(fact));
    assert!(cycles.contains("cycle") && cycles.matches("App.ping").count() == 1, "{cycles}");
    assert!(elapsed.contains("App.request") && !elapsed.contains("App.ping"), "{elapsed}");
    assert!(
        cpu.contains("App.request")
            && rows(&json(&run, "LARGEST_CPU_PATH")).count() < rows(&json(&run, "DETECT_CYCLES")).count(),
        "{cpu}"
    );
}

#[test]
fn a_recording_with_values_shows_them_as_text() {
    let profiled = Profiled::new();
    let record = "record -o run.jvms --instrument --values Specimens$Subject::markup";
    profiled.jvmscope(Jdk::jdk17(), &format!("{record} -- java Specimens")).run().succeeded();
    profiled.report("-o run.html").succeeded();
    let run = page_driver().arg(profiled.0.join("run.html")).arg("--calls").run().succeeded();
    assert_eq!(
        [Vec::from_iter(run.facts("PROBLEM")), Vec::from_iter(run.facts("MARKUP"))],
        [vec![], vec!["0"]]
    );
    let is_shown = |text: &Value| text.as_str().unwrap().contains(&format!("(\"</script>{MARKUP}\")"));
    assert!(rows(&json(&run, "VALUES")).any(is_shown), "{}", run.stdout);
}
