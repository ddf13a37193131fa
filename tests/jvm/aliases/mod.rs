//! Every alias fires, and its variables hold what a fixture says, both in the JSON trace and in a script.

mod hotspot;
mod jni;
mod sites;

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Event, Finished, Jdk, Launch, Scratch, Trace};

const EVERY_GROUP: &str = "method,gc,heap,monitor,thread,wait,class,init,jit,safepoint,vm,alloc,jni";

/// Aliases that no program can fire, and the last JDK of which that is true.
const UNREACHABLE: &[(&str, u32)] =
    &[("jni.GetStringUTFLengthAsLong", 23), ("jni.GetStringUTFLengthAsLong.return", 23)];

/// It is silent beside `object_alloc`, so it has a test of its own.
const SAMPLE: &str = "object_alloc_sample";
/// These have no mark, and are checked in `exceptions` and `jfr`.
const CHECKED_ELSEWHERE: [&str; 4] = [SAMPLE, "exception", "deoptimize", "virtual_thread_pinned"];

/// The lines of `-L`: each alias with its typed variables.
fn listed(pattern: &str) -> Vec<(String, Vec<(String, String)>)> {
    let listing = Jdk::jdk17().jvmscope("-L").arg(pattern).run().succeeded().stdout;
    let alias = |line: &str| {
        let (name, variables) = line.split_once(' ').unwrap();
        let variables = variables.split(' ').filter(|variable| !variable.starts_with('$'));
        let typed = variables.map(|variable| variable.split_once(':').unwrap());
        (name.to_owned(), typed.map(|(name, kind)| (name.to_owned(), kind.to_owned())).collect())
    };
    listing.lines().map(alias).collect()
}

/// Asserts that the aliases that fired are all those that match, but for the unreachable ones.
#[track_caller]
fn assert_all_fired(jdk: Jdk, pattern: &str, fired: &BTreeSet<&str>) {
    let aliases = listed(pattern);
    let names = aliases.iter().map(|(name, _)| name.trim_start_matches("hotspot."));
    let silent: BTreeSet<_> =
        names.filter(|name| !fired.contains(name) && !CHECKED_ELSEWHERE.contains(name)).collect();
    let is_listed = |name: &str| aliases.iter().any(|alias| alias.0 == format!("hotspot.{name}"));
    let excused = UNREACHABLE.iter().filter(|(name, last)| jdk.version <= *last && is_listed(name));
    assert_eq!(silent, excused.map(|(name, _)| *name).collect(), "these never fired");
}

/// Runs a script that prints every variable of every alias that matches. `launch` adds the target.
fn trace_by_script(jdk: Jdk, pattern: &str, launch: impl FnOnce(&mut Command)) -> (Trace, Finished) {
    let mut script = String::new();
    for (alias, variables) in listed(pattern) {
        script += &format!("probe {alias}? {{ printf(\"{alias}\\037tid:long=%d\", tid())\n");
        for (name, kind) in variables {
            let conversion = if kind == "long" { "%d" } else { "%s" };
            script += &format!("  printf(\"\\037{name}:{kind}={conversion}\", {name})\n");
        }
        script += "  print(\"\\036\\n\") }\n";
    }
    let scratch = Scratch::new();
    scratch.write("all.stp", &script);
    let mut command = jdk.jvmscope("-o printed all.stp");
    launch(command.current_dir(scratch.path()));
    let run = command.run().succeeded();
    assert_eq!(run.summary().1, 0, "events were lost");
    (Trace { events: scratch.read("printed").split_terminator("\x1e\n").map(printed_event).collect() }, run)
}

fn printed_event(record: &str) -> Event {
    let mut fields = record.split('\x1f');
    let mut event = json!({ "probe": fields.next() });
    for (variable, value) in fields.map(|field| field.split_once('=').unwrap()) {
        let (name, kind) = variable.split_once(':').unwrap();
        event[name] = if kind == "long" { Value::from(value.parse::<i64>().unwrap()) } else { value.into() };
    }
    Event(event)
}

/// The `probestr` that shows these variables of `event`.
fn probestr<'a>(
    event: &Event,
    variables: impl Iterator<Item = &'a str>,
    is_hex: impl Fn(&str) -> bool,
) -> String {
    let show = |name| match &event.0[name] {
        Value::String(text) => format!("{name}='{text}'"),
        _ if is_hex(name) => format!("{name}={:#x}", event.int(name)),
        _ => format!("{name}={}", event.int(name)),
    };
    let shown: Vec<_> = variables.map(show).collect();
    let name = event.text("name");
    if shown.is_empty() { name.into() } else { format!("{name}({})", shown.join(",")) }
}

#[test]
fn the_two_halves_of_these_tests_cover_the_whole_list() {
    let list = Jdk::jdk17().jvmscope("list").run().succeeded().stdout;
    let all: BTreeSet<_> =
        list.lines().filter_map(|line| line.split(' ').next()).filter(|name| !name.is_empty()).collect();
    let halves = [listed(hotspot::PATTERN), listed(jni::PATTERN)].concat();
    // These sit on no mark, and `calls::`, `waits::` and `profile::` test them.
    let unmarked = ["jvmscope.call", "jvmscope.io", "timer.profile"];
    assert_eq!(all, halves.iter().map(|(name, _)| name.as_str()).chain(unmarked).collect());
}
