//! The page, driven in browsers.

use std::process::Command;

use serde_json::Value;

use super::{Profiled, rows};
use crate::harness::{Finished, Jdk, Launch, page_driver, repository};

const MARKUP: &str = "<img src=x onerror=alert(1)><b>";

/// Runs a job of `drive.mjs`, in which the page must log nothing, request nothing and show no name as markup.
pub fn drive(driver: &mut Command) -> Finished {
    let run = driver.run().succeeded();
    assert_eq!(Vec::from_iter(run.facts("PROBLEM")), [""; 0]);
    assert!(run.facts("MARKUP").all(|count| count == "0"));
    run
}

impl Profiled {
    fn with_page(command: &str) -> Profiled {
        let profiled = Profiled::new();
        profiled.jvmscope(Jdk::jdk17(), command).run().succeeded();
        profiled
            .report(&format!("-o run.html --source-path {}", repository("tests/fixtures").display()))
            .succeeded();
        profiled
    }

    pub(super) fn driver(&self, job: &str) -> Command {
        let mut driver = page_driver();
        driver.arg(self.0.join("run.html")).arg(job);
        driver
    }
}

fn visit_every_view(profiled: &Profiled) -> Finished {
    let run = drive(&mut profiled.driver("views"));
    let mut parts = run.stdout.lines().filter(|line| line.starts_with("PARTS_"));
    assert!(parts.all(|line| !line.ends_with(" 0")), "{}", run.stdout);
    let totals = Vec::from_iter(rows(&json(&run, "BY_TOTAL")).map(Value::as_f64));
    assert!(totals.is_sorted_by(|earlier, later| earlier >= later), "{totals:?}");
    run
}

fn json(run: &Finished, fact: &str) -> Value {
    serde_json::from_str(&run.fact(fact)).unwrap()
}

fn do_a_users_jobs(browser: &str) {
    let options = "--frequency 499 --wall --alloc --lock --exceptions --max-overhead off --ring-size 128M";
    let profiled =
        Profiled::with_page(&format!("profile {options} -o run.jvms -- java -Xbatch -Xmx256m Incident"));
    let run = drive(profiled.driver("incident").arg(profiled.0.join("run.jvms")).env("BROWSER", browser));
    assert_eq!(run.facts("DONE").count(), 10);
}

#[test]
fn a_users_jobs_give_the_figures_of_report_in_chromium() {
    do_a_users_jobs("chromium");
}

#[test]
fn so_they_do_in_firefox() {
    do_a_users_jobs("firefox");
}

#[test]
fn every_view_and_mode_shows_names_as_text() {
    let profiled = Profiled::with_page("profile --frequency 499 -o run.jvms -- java -Xverify:none Markup");
    let run = visit_every_view(&profiled);
    assert_eq!(run.facts("PARTS_Disassembly").count(), 3);
    assert_eq!(json(&run, "THREADS")[0][4], format!("</script>{MARKUP}"));
    assert_eq!(json(&run, "FUNCTIONS_user")[0][4], format!("Markup$Body.{MARKUP}(long)"));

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
}

#[test]
fn thousands_of_threads_are_one_lane_until_it_is_opened() {
    let profiled =
        Profiled::with_page("record --instrument --include Visitors::greet -o run.jvms -- java Visitors");
    let run = drive(&mut profiled.driver("threads"));
    assert!(run.fact("POOLS").contains("Thread-*3000"), "{}", run.stdout);
    let halfway = json(&run, "HALFWAY");
    let numbers = Vec::from_iter(
        rows(&halfway).map(|name| name.as_str().unwrap()["Thread-".len()..].parse::<u32>().unwrap()),
    );
    assert!(numbers.len() < 30 && numbers.contains(&1505) && numbers.is_sorted(), "{numbers:?}");
}

#[test]
fn a_recording_of_calls_has_its_trees() {
    let profiled =
        Profiled::with_page("record -o run.jvms --include Stalls$App --exclude *::stuck -- java Stalls");
    visit_every_view(&profiled);
    let run = drive(&mut profiled.driver("calls"));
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
    let profiled = Profiled::with_page(
        "record -o run.jvms --instrument --values Specimens$Subject::markup -- java Specimens",
    );
    let run = drive(&mut profiled.driver("calls"));
    let is_shown = |text: &Value| text.as_str().unwrap().contains(&format!("(\"</script>{MARKUP}\")"));
    assert!(rows(&json(&run, "VALUES")).any(is_shown), "{}", run.stdout);
}
