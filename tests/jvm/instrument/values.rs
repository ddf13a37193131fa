//! `--values` gives what a fixture prints of itself, and runs none of the program's code.

use serde_json::{Value, json};

use super::METHODS;
use crate::harness::{Finished, Jdk, Launch, Scratch, Trace, Tree, run_until_done};

const SUBJECT: &str = "--values Specimens$Subject::*";

/// The fixture does not print the classes of its maps.
fn without_map_classes(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_map_classes).collect(),
        Value::Object(map) if map.contains_key("entries") => {
            json!({"entries": without_map_classes(&map["entries"])})
        }
        other => other.clone(),
    }
}

fn field_of(trace: &Trace, probe: &str, method: &str, field: &str) -> Vec<Value> {
    trace.matching(probe, "method", method).iter().map(|event| event.0[field].clone()).collect()
}

fn assert_unharmed(jvm: &Finished) {
    assert_eq!([jvm.fact("COLLECTED"), jvm.fact("PROGRAM_CODE_RAN")], ["true", "0"]);
    assert!(!jvm.stdout.contains("WARNING"), "{}", jvm.stdout);
}

on_jdks!(values_equal_what_the_fixture_prints: jdk8, jdk11, jdk17, jdk21, jdk23, jdk24, jdk25, jdk26, jdk27, without_probes);
fn values_equal_what_the_fixture_prints(jdk: Jdk) {
    let (jvm, tracer) = run_until_done(jdk, "-Xcheck:jni Specimens", &format!("{METHODS} {SUBJECT}"));
    assert_unharmed(&jvm);
    let trace = tracer.trace();
    trace.assert_nested();
    let printed = Vec::from_iter(jvm.facts("ECHO").map(|text| serde_json::from_str::<Value>(text).unwrap()));
    let (arguments, results) = (
        field_of(&trace, "method_entry", "echo", "args"),
        field_of(&trace, "method_return", "echo", "result"),
    );
    assert!(printed.len() > 40 && [arguments.len(), results.len()] == [printed.len(); 2]);
    for ((printed, arguments), result) in printed.iter().zip(&arguments).zip(&results) {
        assert_eq!([&without_map_classes(&arguments[0]), &without_map_classes(result)], [printed; 2]);
    }
    let primitives: Value = serde_json::from_str(&jvm.fact("PRIMITIVES")).unwrap();
    assert_eq!(field_of(&trace, "method_entry", "primitives", "args"), [primitives]);
    assert_eq!(field_of(&trace, "method_entry", "nothing", "args"), [json!([])]);

    let hostile = Vec::from_iter(
        field_of(&trace, "method_entry", "hostile", "args").into_iter().map(|args| args[0].clone()),
    );
    let cycle = json!({"class": "Specimens$Order", "cycle": true});
    let fields = json!({"id": 2, "items": ["tea", "jam"], "next": cycle, "untouched": null, "super.id": 1});
    assert_eq!(hostile[0], json!({"class": "Specimens$Order", "fields": fields}));
    assert_eq!(hostile[1].as_array().unwrap()[31..], [json!(0), json!({"cut": 10_000_000 - 32})]);
    let cut = format!("{}…[cut from 1000000 characters, hash ", "ü".repeat(4096));
    assert!(hostile[2].as_str().unwrap().starts_with(&cut), "{}", hostile[2]);
    assert_eq!(hostile[3], json!([[[[{"cut": 1}]]]]));
    let thrown = json!({"class": "Specimens$Rude", "message": "no \"way\""});
    assert_eq!(field_of(&trace, "method_return", "fail", "thrown"), [thrown.clone(), thrown]);
}

on_jdks!(no_code_runs_and_no_object_is_kept_under_zgc: jdk17, jdk25);
fn no_code_runs_and_no_object_is_kept_under_zgc(jdk: Jdk) {
    let (jvm, tracer) = run_until_done(jdk, "-XX:+UseZGC Specimens", &format!("{METHODS} {SUBJECT}"));
    assert_unharmed(&jvm);
    assert_eq!(field_of(&tracer.trace(), "method_return", "order", "result")[0]["fields"]["id"], 2);
}

#[test]
fn paths_follow_fields_and_say_where_they_end() {
    let paths = "this.name,arg1.items[1],arg1.next.id,arg1.itmes,arg1.items[2],result.id";
    let (_, tracer) = run_until_done(
        Jdk::jdk17(),
        "Specimens",
        &format!("{METHODS} --values Specimens$Subject::order={paths}"),
    );
    let trace = tracer.trace();
    let at_entry = &field_of(&trace, "method_entry", "order", "values")[0];
    assert_eq!([&at_entry["this.name"], &at_entry["arg1.items[1]"]], ["shop", "jam"]);
    assert_eq!(at_entry.get("arg1.next.id"), Some(&Value::Null));
    assert_eq!(at_entry["arg1.items[2]"]["error"], "index 2 is out of bounds for length 2");
    assert_eq!(field_of(&trace, "method_return", "order", "values"), [json!({"result.id": 2})]);
    assert_eq!(field_of(&trace, "method_entry", "order", "args"), [Value::Null]);
    tracer.assert_says_once(&["arg1.itmes", "has no field itmes; the nearest are items"]);
}

#[test]
fn a_bad_request_is_refused_before_any_jvm_starts() {
    for (options, words) in [
        ("--values A::b", "needs --instrument"),
        ("--instrument --values A::b=arg0", "count from arg1"),
        ("--instrument --values A::b=arg1.getName()", "calls no method"),
        ("--instrument --values =arg1", "names no methods"),
    ] {
        Jdk::jdk17().jvmscope(&format!("{options} -- java Hello")).run().assert_refused(2, &[words]);
    }
}

on_jdks!(without_values_an_exception_has_only_its_class);
fn without_values_an_exception_has_only_its_class(jdk: Jdk) {
    let (_, tracer) = run_until_done(jdk, "Specimens", &format!("{METHODS} --include Specimens$Subject"));
    assert_eq!(
        field_of(&tracer.trace(), "method_return", "fail", "thrown"),
        vec![json!({"class": "Specimens$Rude"}); 2]
    );
    assert!(["\"args\"", "\"result\"", "way"].iter().all(|secret| !tracer.stdout.contains(secret)));
    let (_, tracer) =
        run_until_done(jdk, "Specimens", "calls --instrument --include Specimens$Subject::fail");
    assert_eq!(tracer.stdout.matches("Specimens$Subject.fail(int) (threw Specimens$Rude)\n").count(), 2);
}

#[test]
fn a_recording_keeps_values_for_every_view_and_says_so() {
    let (jdk, scratch) = (Jdk::jdk17(), Scratch::new());
    let file = scratch.join("run.jvms").display().to_string();
    let (_, live) = run_until_done(jdk, "Specimens", &format!("{METHODS} {SUBJECT}"));
    let (_, recorder) = run_until_done(jdk, "Specimens", &format!("record --instrument {SUBJECT} -o {file}"));
    recorder.assert_says_once(&["may be secrets"]);
    let replay = jdk.jvmscope(&format!("--replay {file} --json --events method")).run().succeeded();
    replay.assert_says_once(&["may be secrets"]);
    let values = |run: &Finished| {
        Vec::from_iter(
            run.trace()
                .events
                .iter()
                .map(|event| ["args", "result", "thrown"].map(|field| event.0[field].clone())),
        )
    };
    assert_eq!(values(&replay), values(&live));

    let trees = Tree::all(&jdk.jvmscope(&format!("calls --replay {file} --json")).run().succeeded());
    let failed = trees.iter().find(|tree| tree.0["method"] == "fail").unwrap();
    assert_eq!(failed.0["exceptions"], json!([{"class": "Specimens$Rude", "count": 1}]));
    assert_eq!(
        [&failed.0["slowest"]["args"], &failed.child("fail").0["slowest"]["args"]],
        [&json!([1]), &json!([0])]
    );
    assert_eq!(failed.0["slowest"]["elapsed_ns"], failed.0["elapsed_ns"]);

    let script =
        r#"probe java("*").class("Specimens$Subject").method("order") { println(java_value("arg1.id")) }"#;
    let run = jdk.jvmscope(&format!("--replay {file} -e")).arg(script).run().succeeded();
    run.assert_says_once(&["`arg1.id` was not captured"]);

    let text = jdk.jvmscope(&format!("--replay {file}")).run().succeeded().stdout;
    assert!(
        text.contains("(true, -2, '€', -300, -70000, 1099511627776, 1.25, -0.5, \"é\")")
            && !text.contains('\u{1b}')
    );
}
