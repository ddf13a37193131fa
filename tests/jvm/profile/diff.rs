//! `jvmscope diff`.

use serde_json::Value;

use super::page::drive;
use super::{Profiled, Stacks, row, rows};
use crate::harness::{Finished, Jdk, Launch, page_driver};

const PARSE: &str = "Regression.parse(int)";
const AUDIT: &str = "Regression.audit()";

impl Profiled {
    fn take(&self, arguments: &str) {
        self.jvmscope(Jdk::jdk17(), arguments).run().succeeded();
    }

    fn diff(&self, arguments: &str) -> Finished {
        self.jvmscope(Jdk::jdk17(), &format!("diff {arguments}")).run()
    }

    fn diff_json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.diff(&format!("{arguments} --format json")).succeeded().stdout).unwrap()
    }

    fn diff_page(&self, arguments: &str, functions: &[&str]) -> Finished {
        self.diff(&format!("{arguments} -o diff.html")).succeeded();
        drive(page_driver().arg(self.0.join("diff.html")).arg("diff").args(functions))
    }
}

fn findings(comparison: &Value) -> Vec<&str> {
    rows(&comparison["findings"]).map(|finding| finding.as_str().unwrap()).collect()
}

#[track_caller]
fn assert_parsing_grew(comparison: &Value) {
    let first = findings(comparison).first().copied().unwrap_or_default();
    assert!(first.contains(&format!("{PARSE} grew")), "{comparison}");
    let changes = Vec::from_iter(rows(&comparison["functions"]).map(|function| {
        let [before, after, change] =
            ["before", "after", "change"].map(|key| function[key].as_i64().unwrap());
        assert_eq!(change, after - before);
        -change.abs()
    }));
    assert!(changes.is_sorted());
    // The figures are rates, so if the machine was busier in the later run, another function may shrink by more.
    let grew_most = rows(&comparison["functions"]).find(|function| function["change"].as_i64() > Some(0));
    assert_eq!(grew_most.unwrap()["name"], PARSE, "{comparison}");
}

#[test]
fn a_planted_regression_is_first_and_the_same_program_has_no_findings() {
    let runs = Profiled::new();
    for (name, arguments) in [("before", "900 1 audit"), ("again", "1300 1 audit"), ("after", "600 12")] {
        runs.take(&format!("profile --frequency 999 --alloc --max-overhead off -o {name}.jvms -- java -Xmn16m Regression {arguments}"));
    }
    for by in ["cpu", "alloc"] {
        assert_eq!(findings(&runs.diff_json(&format!("before.jvms again.jvms --by {by}"))), [""; 0]);
        assert_parsing_grew(&runs.diff_json(&format!("before.jvms after.jvms --by {by}")));
    }
    let comparison = runs.diff_json("before.jvms after.jvms");
    assert!(findings(&comparison)[0].ends_with("for byte[]."), "{comparison}");

    // The fixture's arrays have a known size.
    let scale = comparison["after"]["duration_ns"].as_f64().unwrap()
        / comparison["before"]["duration_ns"].as_f64().unwrap();
    for (side, arrays) in [("before", 900.0 * 32.0 * scale), ("after", 600.0 * 12.0 * 32.0)] {
        let ratio = row(&comparison["functions"], "name", PARSE)[side].as_f64().unwrap() / (arrays * 4112.0);
        assert!((0.6..1.4).contains(&ratio), "{side}: {ratio}");
    }
    let text = runs.diff("before.jvms after.jvms --by cpu").succeeded().stdout;
    assert!(
        text.contains(&format!("scaled by {scale:.3}")) && text.contains(&format!("*  {PARSE}")),
        "{text}"
    );

    let folded = runs.diff("before.jvms after.jvms --by cpu --format folded").succeeded().stdout;
    let both = Stacks::parse(&folded);
    let before = Stacks::parse(&String::from_iter(both.0.iter().map(|(stack, _)| format!("{stack}\n"))));
    for (name, stacks, scale) in [("before", before, scale), ("after", both, 1.0)] {
        let alone =
            runs.jvmscope(Jdk::jdk17(), &format!("report {name}.jvms --by cpu --format folded")).run();
        let samples = Stacks::parse(&alone.succeeded().stdout).time_where(|_| true) as f64 * scale;
        assert!((stacks.time_where(|_| true) as f64 - samples).abs() <= 1.0 + scale, "{name}: {samples}");
    }

    let page = runs.diff_page("before.jvms after.jvms --by cpu", &[PARSE, AUDIT]);
    assert!(page.fact("FINDINGS").contains(PARSE) && page.fact("ROWS").contains(PARSE));
    let found = ["BOTH", "BEFORE", "AFTER"].map(|widths| page.fact(&format!("FOUND_{widths}")));
    assert_eq!(found, ["[true,true]", "[true,true]", "[true,false]"]);
    assert_eq!(Vec::from_iter(page.facts("COLOUR")), ["red", "blue"]);
}

#[test]
fn recorded_calls_are_compared_call_by_call() {
    let runs = Profiled::new();
    for (name, arguments) in [("before", "400 1"), ("again", "600 1"), ("after", "300 20")] {
        runs.take(&format!(
            "record --instrument --include Regression -o {name}.jvms -- java -Xmn16m Regression {arguments}"
        ));
    }
    for by in ["elapsed", "cpu"] {
        assert_eq!(findings(&runs.diff_json(&format!("before.jvms again.jvms --by {by}"))), [""; 0]);
        let comparison = runs.diff_json(&format!("before.jvms after.jvms --by {by}"));
        assert_parsing_grew(&comparison);
        assert!(findings(&comparison)[0].ends_with("400 calls before and 300 after."), "{comparison}");
    }
    runs.take("profile -o profile.jvms -- java Hello");
    runs.diff("before.jvms profile.jvms")
        .assert_refused(1, &["profile.jvms is a profile", "before.jvms is a recording"]);
    runs.diff("before.jvms after.jvms --by alloc")
        .assert_refused(1, &["before.jvms", "--events alloc --stack"]);
}

#[test]
fn names_stay_text_and_what_is_wrong_with_a_file_is_told() {
    let runs = Profiled::new();
    runs.take("profile --frequency 499 -o markup.jvms -- java -Xverify:none Markup");
    runs.take("profile --wall -o wall.jvms -- java Hello");
    let whole = std::fs::read(runs.0.join("markup.jvms")).unwrap();
    std::fs::write(runs.0.join("cut.jvms"), &whole[..whole.len() - 1]).unwrap();
    runs.0.write("notes.txt", "no recording");

    let page = runs.diff_page("cut.jvms markup.jvms", &[]);
    assert!(
        page.fact("ROWS").contains("<img src=x") && page.fact("FINDINGS").contains("cut.jvms is cut short")
    );
    assert!(runs.diff_json("markup.jvms cut.jvms")["warnings"].to_string().contains("cut.jvms is cut short"));
    assert_eq!(runs.diff_json("markup.jvms wall.jvms")["measure"], "cpu");
    for (arguments, status, words) in [
        ("markup.jvms wall.jvms --by elapsed", 1, "take both with --wall"),
        ("markup.jvms wall.jvms --by lock", 1, "markup.jvms: this profile has no measure lock"),
        ("markup.jvms notes.txt", 1, "not a jvmscope recording"),
        ("markup.jvms wall.jvms -o wall.jvms", 2, "would overwrite"),
        ("markup.jvms wall.jvms --mode machine", 2, "cannot be matched"),
    ] {
        runs.diff(arguments).assert_refused(status, &[words]);
    }
}
