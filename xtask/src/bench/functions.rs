//! What an event costs its thread when the VM's functions provide it, beside the same event from its USDT probe.

use std::fs::File;
use std::process::Command;

use anyhow::{Result, ensure};

use super::running::{Calls, Running};
use super::table::Row;
use super::{Setup, median};

/// The fixture's mode, its group of events, and how many of those it fires each time.
const LOADS: [(&str, &str, u64); 2] = [("park", "wait", 3), ("wait", "monitor", 2)];

fn ns_per_event(load: &mut Calls) -> Result<f64> {
    Ok(load.round()?.as_nanos() as f64 / load.events_per_round as f64)
}

fn traced(setup: &Setup, load: &mut Calls, group: &str, ignores_marks: bool) -> Result<f64> {
    let mut jvmscope = Command::new(&setup.binary);
    jvmscope.args(["--events", group, "-p", &load.pid().to_string()]);
    jvmscope.envs(ignores_marks.then_some(("JVMSCOPE_IGNORE_USDT", "1")));
    let mut running = Running::start(&mut jvmscope, File::create("/dev/null")?)?;
    running.await_message("tracing pid")?;
    let ns = ns_per_event(load)?;
    running.interrupt()?;
    // The JVM's own threads add a few events.
    let messages = running.messages()?;
    let events =
        messages.split(" events, 0 lost").next().and_then(|before| before.rsplit(' ').next()?.parse().ok());
    ensure!(events >= Some(load.events_per_round), "events are missing:\n{messages}");
    Ok(ns)
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    let (times, mut rows) = (setup.sized(200_000, 5000), Vec::new());
    for (mode, group, events) in LOADS {
        eprintln!("xtask: functions, {mode}");
        let mut java = Command::new(setup.jdk().tool("java"));
        // Exceptions that fill in their stacks would hide what the probes cost.
        java.args(["-XX:+DTraceMonitorProbes", "-XX:-StackTraceInThrowable", "-cp"]).arg(&setup.classes);
        let mut load = Calls::of(java.args(["Repeats", mode, &times.to_string()]), times * events)?;
        let mut rounds = Vec::new();
        for _ in 0..setup.sized(9, 1) {
            let untraced = ns_per_event(&mut load)?;
            let (mark, function) =
                (traced(setup, &mut load, group, false)?, traced(setup, &mut load, group, true)?);
            rounds.push([function - untraced, mark - untraced, (function - untraced) / (mark - untraced)]);
        }
        let [function, mark, ratio] =
            std::array::from_fn(|column| median(rounds.iter().map(|round| round[column])));
        let measure = format!("A {mode} event from a function, against its mark");
        rows.push(
            Row::new(measure, format!("{ratio:.2}× ({function:.0} and {mark:.0} ns)"))
                .target("at most 1.2×", ratio <= 1.2),
        );
    }
    Ok(rows)
}
