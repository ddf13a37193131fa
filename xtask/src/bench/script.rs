//! What a script that counts calls by method costs the traced thread, and whether it counts them all.

use std::fs::{self, File};
use std::process::Command;
use std::thread::sleep;

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use super::running::{Calls, CpuMeter, DRAINING, Running};
use super::table::Row;
use super::{Setup, bpftrace, median};

const SCRIPT: &str = "global n; probe hotspot.method_entry { n[class, method]++ }";
const BPFTRACE_COUNT: &str = "@n[str(arg1, arg2), str(arg3, arg4)] = count();";

#[derive(Clone, Copy)]
enum Counter {
    EmptyUprobe,
    Bpftrace,
    Jvmscope,
}

struct Sample {
    ns_per_call: f64,
    /// The CPU time of the JVM and the tracer together.
    cpu_ns_per_call: f64,
    uncounted: u64,
}

struct Round {
    empty: Sample,
    bpftrace: Sample,
    jvmscope: Sample,
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    // Only the entries are traced, and they fill the ring several times over.
    let (events, count) = (setup.sized(6_000_000, 100_000), setup.sized(7, 1));
    let mut calls = Calls::start(setup, events)?;
    let mut rounds = Vec::new();
    for round in 1..=count {
        eprintln!("xtask: script, round {round} of {count}");
        rounds.push(Round {
            empty: sample(setup, &mut calls, Counter::EmptyUprobe)?,
            bpftrace: sample(setup, &mut calls, Counter::Bpftrace)?,
            jvmscope: sample(setup, &mut calls, Counter::Jvmscope)?,
        });
    }

    eprintln!("xtask: script, on two threads");
    let mut calls = Calls::on_threads(setup, 2 * events, 2)?;
    let mut lost = 0;
    for _ in 0..count {
        lost += sample(setup, &mut calls, Counter::Jvmscope)?.uncounted;
    }
    let mut rows = rows(&rounds, count * events / 2);
    rows.push(loss_row("Counting script, calls lost on two busy threads", lost, count * events));
    Ok(rows)
}

fn rows(rounds: &[Round], made: u64) -> Vec<Row> {
    let typical = |figure: fn(&Round) -> f64| median(rounds.iter().map(figure));
    let nanos = |figure| format!("{:.0} ns", typical(figure));
    let overhead = typical(|round| round.jvmscope.ns_per_call / round.empty.ns_per_call);
    let peer_overhead = typical(|round| round.bpftrace.ns_per_call / round.empty.ns_per_call);
    let lost = rounds.iter().map(|round| round.jvmscope.uncounted).sum();
    vec![
        Row::new("Empty uprobe on entries, per call", nanos(|round| round.empty.ns_per_call)),
        Row::new("bpftrace's in-kernel count, per call", nanos(|round| round.bpftrace.ns_per_call)),
        Row::new("bpftrace's count against the empty uprobe", format!("{peer_overhead:.2}×")),
        Row::new("Counting script, per call", nanos(|round| round.jvmscope.ns_per_call)),
        Row::new("Counting script against the empty uprobe", format!("{overhead:.2}×"))
            .target("at most 1.5×", overhead <= 1.5),
        Row::beside(
            "Counting calls, CPU time of the JVM and the tracer for each",
            "bpftrace",
            [nanos(|round| round.jvmscope.cpu_ns_per_call), nanos(|round| round.bpftrace.cpu_ns_per_call)],
        ),
        loss_row("Counting script, calls lost on one busy thread", lost, made),
    ]
}

fn loss_row(measure: &str, lost: u64, made: u64) -> Row {
    Row::new(measure, format!("{lost} of {made}")).target("none", lost == 0)
}

fn sample(setup: &Setup, calls: &mut Calls, counter: Counter) -> Result<Sample> {
    let output = NamedTempFile::new()?;
    let on_entry = |body| bpftrace::start(setup, calls.pid(), &[("method__entry", body)], output.path());
    let mut running = match counter {
        Counter::EmptyUprobe => on_entry("")?,
        Counter::Bpftrace => on_entry(BPFTRACE_COUNT)?,
        Counter::Jvmscope => {
            let mut jvmscope = Command::new(&setup.binary);
            jvmscope.args(["-p", &calls.pid().to_string(), "-e", SCRIPT]);
            let mut running = Running::start(&mut jvmscope, File::create(&output)?)?;
            running.await_message("tracing pid")?;
            running
        }
    };
    let (meter, made) = (CpuMeter::start(&[calls.pid(), running.pid()])?, calls.events_per_round / 2);
    let elapsed = calls.round()?;
    sleep(DRAINING);
    let cpu_ns_per_call = meter.ns_each(made)?;
    running.interrupt()?;

    let counted = workload_total(&String::from_utf8_lossy(&fs::read(&output)?));
    ensure!(counted <= made, "{counted} calls were counted, but only {made} were made");
    ensure!(counted > 0 || matches!(counter, Counter::EmptyUprobe), "no call was counted");
    Ok(Sample {
        ns_per_call: elapsed.as_nanos() as f64 / made as f64,
        cpu_ns_per_call,
        uncounted: made - counted,
    })
}

/// Adds up the workload's two methods, from the array that either counter prints as it ends.
fn workload_total(output: &str) -> u64 {
    let is_workload = |line: &&str| line.contains("Calls$Work") || line.contains("Calls$Util");
    let count = |line: &str| line.rsplit(['=', ' ']).next()?.parse::<u64>().ok();
    output.lines().filter(is_workload).filter_map(count).sum()
}
