//! A pattern leads to the code that runs: down to subtypes and lambdas, up to a superclass, and into each loader's class.

use std::collections::BTreeMap;

use serde_json::json;

use super::METHODS;
use crate::harness::{Finished, Jdk, Launch, Scratch, run_until_done};

/// The number of calls of each method, with `Lineage$` left out.
fn calls(tracer: &Finished) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    for entry in tracer.trace().of("method_entry") {
        *counts.entry(entry.callee().replace("Lineage$", "")).or_default() += 1;
    }
    Vec::from_iter(counts.iter().map(|(callee, count)| format!("{callee}*{count}"))).join(" ")
}

fn traced(jdk: Jdk, options: &str) -> Finished {
    run_until_done(jdk, "Lineage", &format!("{METHODS} {options}")).1
}

on_jdks!(an_interfaces_method_leads_to_its_implementations: jdk8, jdk17, jdk25);
fn an_interfaces_method_leads_to_its_implementations(jdk: Jdk) {
    let tracer = traced(jdk, "--include Lineage$Repo::save");
    assert_eq!(calls(&tracer), "LateChild.save*2 SqlRepo.save*3");
    tracer.assert_says_once(&["for Lineage$Repo, tracing", "Lineage$SqlRepo.save"]);
    let launched =
        jdk.jvmscope(&format!("{METHODS} --include Lineage$Repo::save -- java Lineage")).run().succeeded();
    assert_eq!(calls(&launched), "LateChild.save*2 SqlRepo.save*4");
}

on_jdks!(an_inherited_method_leads_to_its_superclass: jdk8, jdk25);
fn an_inherited_method_leads_to_its_superclass(jdk: Jdk) {
    let tracer = traced(jdk, "--include Lineage$Orders::handle --include Lineage$SqlRepo::flush");
    assert_eq!(calls(&tracer), "Base.handle*3 Repo.flush*4");
    tracer.assert_says_once(&["for Lineage$Orders, tracing", "Lineage$Base.handle"]);
    // `Repo` has loaded by the time that `LateChild` does, which is called at once.
    let options = format!("{METHODS} --include Lineage$LateChild::flush");
    assert_eq!(calls(&jdk.jvmscope(&format!("{options} -- java Lineage")).run().succeeded()), "Repo.flush*1");
    assert_eq!(calls(&run_until_done(jdk, "Lineage", &options).1), "Repo.flush*1");
}

on_jdks!(an_implementation_or_an_overload_is_found_in_a_superclass: jdk8, jdk25);
fn an_implementation_or_an_overload_is_found_in_a_superclass(jdk: Jdk) {
    for program in ["Lineage", "Lineage early"] {
        let traced = |options: &str| calls(&run_until_done(jdk, program, &format!("{METHODS} {options}")).1);
        assert_eq!(
            traced("--include Lineage$Service+ --exclude *::<init> --exclude *::useAll"),
            "Engine.serve*1 Engine.start*1 Server.stop*1 Server.tune*1"
        );
        assert_eq!(traced("--include Lineage$Service+::s*"), "Engine.serve*1 Engine.start*1 Server.stop*1");
        assert_eq!(traced("--include Lineage$Server::tune"), "Engine.tune*1 Server.tune*1");
    }
    assert_eq!(calls(&traced(jdk, "--include Lineage$Overrides::handle")), "Overrides.handle*3");
}

on_jdks!(an_interfaces_method_leads_to_its_lambdas: jdk8, jdk11, jdk17, jdk21, jdk25, jdk27);
fn an_interfaces_method_leads_to_its_lambdas(jdk: Jdk) {
    let (options, program) = (format!("{METHODS} --values Lambdas$Job::run"), "-Xcheck:jni Lambdas");
    let seen = |tracer: &Finished| {
        tracer.assert_says_once(&["left alone", "method references", "Lambdas$Referrer.shared"]);
        assert_eq!(tracer.messages_with(&["may be missing"]), [""; 0]);
        let trace = tracer.trace();
        let calls = trace.of("method_entry").into_iter().zip(trace.of("method_return"));
        Vec::from_iter(calls.map(|(entry, exit)| [entry.0["args"].clone(), exit.0["result"].clone()]))
    };
    let (jvm, tracer) = run_until_done(jdk, program, &options);
    let made = jvm.facts("CALL").map(|call| call.split_once(' ').unwrap());
    let made = Vec::from_iter(made.map(|(input, result)| [json!([input]), json!(result)]));
    assert!(made.len() == 14 && !jvm.stdout.contains("WARNING"), "{}", jvm.stdout);
    assert_eq!(seen(&tracer), made);
    let scratch = Scratch::new();
    let mut launch = jdk.jvmscope(&format!("{options} -o trace -- java {program}"));
    let mut launched = launch.current_dir(scratch.path()).run().succeeded();
    launched.stdout = std::fs::read_to_string(scratch.join("trace")).unwrap();
    assert_eq!(seen(&launched), made);
}

#[test]
fn a_lambda_is_missed_and_named_where_hooking_it_would_stall_or_slow_its_thread() {
    let (_, tracer) =
        run_until_done(Jdk::jdk17(), "Lambdas locked", &format!("{METHODS} --include Lambdas$Job::run"));
    tracer.assert_says_once(&["went on 1 time", "may be missing"]);
    tracer.assert_says_once(&["left alone", "long-running loop", "Lambdas$Looping"]);
}

#[test]
fn a_plus_takes_in_subtypes_to_include_or_exclude() {
    let jdk = Jdk::jdk17();
    assert_eq!(calls(&traced(jdk, "--include Lineage$Base::handle")), "Base.handle*3");
    assert_eq!(calls(&traced(jdk, "--include Lineage$Base+::handle")), "Base.handle*3 Overrides.handle*3");
    assert_eq!(calls(&traced(jdk, "--include Lineage$*::save --exclude Lineage$Repo+")), "Unrelated.save*3");
}

on_jdks!(classes_of_one_name_are_told_apart_by_loader: jdk8, jdk25);
fn classes_of_one_name_are_told_apart_by_loader(jdk: Jdk) {
    let (_, tracer) =
        run_until_done(jdk, "Lineage", "calls --instrument --aggregate --json --include Lineage$Plugin::run");
    let tree: serde_json::Value = serde_json::from_str(&tracer.stdout).unwrap();
    let rows = tree["children"].as_array().unwrap().iter();
    let loaders = BTreeMap::from_iter(
        rows.map(|row| (row["count"].as_u64().unwrap(), row["loader"].as_str().unwrap())),
    );
    assert!(
        loaders.len() == 2 && loaders[&10] != loaders[&30] && loaders[&10].starts_with("Lineage$1@"),
        "{tree}"
    );
}
