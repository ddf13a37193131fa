//! The JNI aliases, against a launcher that calls every function and prints what it passed and got.

use std::collections::BTreeSet;
use std::process::Command;

use super::{assert_all_fired, listed, probestr, trace_by_script};
use crate::harness::{Event, Finished, Jdk, Launch, Trace, attach_to, fixture_classes, jni_launcher};

pub const PATTERN: &str = "hotspot.jni.**";
const ABORTED: i32 = 128 + 6;

/// What a tracer adds to a function's own variables.
const CONTEXT: &[&str] = &[
    "time_ns",
    "pid",
    "tid",
    "thread",
    "thread_fallback",
    "depth",
    "duration_ns",
    "name",
    "probestr",
    "retstr",
];

pub fn launch(command: &mut Command, jdk: Jdk, ending: &str) {
    command.arg("--").args([jni_launcher(), jdk.libjvm_path(), fixture_classes()]).arg(ending);
}

fn trace_as_json(jdk: Jdk, ending: &str) -> Finished {
    let mut command = jdk.jvmscope("--json --events jni");
    launch(&mut command, jdk, ending);
    command.run()
}

fn variables(event: &Event) -> serde_json::Value {
    let mut fields = event.0.as_object().unwrap().clone();
    fields.retain(|name, _| !CONTEXT.contains(&name.as_str()));
    fields.into()
}

/// Finds each of the launcher's calls in the trace, among the JVM's own, and returns the events that matched.
pub fn assert_calls_traced<'a>(run: &Finished, trace: &'a Trace) -> Vec<&'a Event> {
    let lines = run.stdout.lines().chain(run.stderr.lines());
    let reported: Vec<_> = lines.filter_map(|line| line.strip_prefix("JNI ")).collect();
    let tid = trace.of("jni.CreateJavaVM")[0].int("tid");
    let mut rest = trace.events.iter().filter(|event| event.int("tid") == tid);
    let (mut matched, mut wrong) = (Vec::new(), Vec::new());
    for expected in Trace::parse(&reported.join("\n")).events {
        let mut ahead = rest.clone();
        let found = match expected.probe().strip_suffix(".return") {
            Some(entry) => own_return(&mut ahead, entry),
            None => ahead.find(|event| event.probe() == expected.probe() && variables(event) == expected.0),
        };
        match found {
            Some(event) if variables(event) == expected.0 => {
                matched.push(event);
                rest = ahead;
            }
            _ => wrong.push(format!("wanted {}, and found {:?}", expected.0, found.map(variables))),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    matched
}

/// The return of the call of `entry` that is open, past those of any calls that it makes itself.
fn own_return<'a>(events: &mut impl Iterator<Item = &'a Event>, entry: &str) -> Option<&'a Event> {
    let mut open = 1;
    events.find(|event| {
        open += i32::from(event.probe() == entry)
            - i32::from(event.probe().strip_suffix(".return") == Some(entry));
        open == 0
    })
}

on_jdks!(every_function_fires_with_what_it_was_passed_and_gave);
fn every_function_fires_with_what_it_was_passed_and_gave(jdk: Jdk) {
    let runs = [trace_as_json(jdk, "destroy").succeeded(), trace_as_json(jdk, "abort").exited(ABORTED)];
    let traces = runs.each_ref().map(Finished::trace);
    let mut fired = BTreeSet::new();
    for (run, trace) in runs.iter().zip(&traces) {
        assert_eq!(run.messages_with(&["warning"]), [""; 0]);
        let matched = assert_calls_traced(run, trace);
        for pair in matched.windows(2).filter(|pair| pair[1].probe().ends_with(".return")) {
            let between_ns = pair[1].int("time_ns") - pair[0].int("time_ns");
            assert!((0..=between_ns).contains(&pair[1].int("duration_ns")), "{}", pair[1].0);
        }
        fired.extend(matched.into_iter().map(Event::probe));
    }
    assert_all_fired(jdk, PATTERN, &fired);
}

on_jdks!(scripts_see_the_same_with_name_probestr_and_retstr);
fn scripts_see_the_same_with_name_probestr_and_retstr(jdk: Jdk) {
    let aliases = listed(PATTERN);
    let (trace, run) = trace_by_script(jdk, PATTERN, |command| launch(command, jdk, "destroy"));
    for event in assert_calls_traced(&run, &trace) {
        let function = event.probe().split('.').nth(1).unwrap();
        assert_eq!(event.text("name"), function);
        if event.probe().ends_with(".return") {
            assert_eq!(event.text("retstr"), retstr(function, event));
            continue;
        }
        let (_, variables) = aliases.iter().find(|(name, _)| name == event.text("probe")).unwrap();
        let is_new = |name| name == "is_static" || name == "clazz" && function.contains("Nonvirtual");
        let names = variables.iter().map(|(name, _)| name.as_str());
        let shown = names.filter(|name| !CONTEXT.contains(name) && !is_new(*name));
        let is_hex = |name: &str| match name {
            "buflen" | "capacity" | "index" | "len" | "length" | "mode" | "nmethods" | "size" | "start" => {
                false
            }
            "value" => function.contains("Object"),
            _ => true,
        };
        assert_eq!(event.text("probestr"), probestr(event, shown, is_hex));
    }
}

fn retstr(function: &str, event: &Event) -> String {
    const HEX_STARTS: &str = "Alloc Define ExceptionOccurred Find From New Pop To GetObjectArray GetObjectClass \
                              GetSuperclass GetVersion GetDirectBufferAddress";
    const HEX_PARTS: &str = "ObjectMethod ObjectField ID Elements Chars Critical";
    let is_hex = HEX_STARTS.split(' ').any(|start| function.starts_with(start))
        || HEX_PARTS.split(' ').any(|part| function.contains(part));
    match &event.0["ret"] {
        serde_json::Value::Null => String::new(),
        serde_json::Value::String(text) => text.clone(),
        _ if is_hex => format!("{:#x}", event.int("ret")),
        number => number.to_string(),
    }
}

#[test]
fn text_shows_handles_in_hex_and_times_each_return() {
    let mut command = Jdk::jdk17().jvmscope("--events jni");
    launch(&mut command, Jdk::jdk17(), "destroy");
    let run = command.run().succeeded();
    let reported = run.stdout.lines().filter_map(|line| line.strip_prefix("JNI ")).collect::<Vec<_>>();
    let array = Trace::parse(&reported.join("\n")).of("jni.GetObjectArrayElement")[0].int("array");
    let lines = run.lines();
    let line_after = |wanted: &str| {
        let position = lines.iter().position(|line| line.event == wanted);
        lines[position.unwrap_or_else(|| panic!("no line reads {wanted}")) + 1].event
    };
    let returned = line_after(&format!("-- jni.GetObjectArrayElement array={array:#x} index=7"));
    assert!(returned.starts_with("-- jni.GetObjectArrayElement.return ret=0x") && returned.ends_with("s)"));
    assert!(line_after("-- jni.NewStringUTF bytes='déjà vu'").starts_with("-- jni.NewStringUTF.return "));
}

#[test]
fn a_function_of_a_later_jdk_is_an_error_only_when_named() {
    let jvm = Jdk::jdk21().java("-XX:-UseFastJNIAccessors Ticker").start_ready();
    let run = |script: &str| attach_to(&jvm, "--duration 1ms -e").arg(script).run();
    let wildcard = run("probe hotspot.jni.** { next }").succeeded();
    assert_eq!(wildcard.messages_with(&["warning"]), [""; 0]);
    run("probe hotspot.jni.*, hotspot.jni.GetStringUTFLengthAsLong { next }")
        .assert_refused(1, &["hotspot.jni.GetStringUTFLengthAsLong needs JDK 24 or later"]);
}

#[test]
fn an_attached_jvm_that_reads_fields_past_the_marks_is_warned_of() {
    let jvm = Jdk::jdk17().java("Ticker").start_ready();
    let run = |script: &str| attach_to(&jvm, "--duration 1ms -e").arg(script).run().succeeded();
    run("probe hotspot.jni.GetIntField { next }").assert_says_once(&["warning", "-XX:-UseFastJNIAccessors"]);
    assert_eq!(run("probe hotspot.jni.GetObjectField { next }").messages_with(&["warning"]), [""; 0]);
}
