//! What call trees cost the traced thread, and the size and reading speed of a recording.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::memory::time_and_peak;
use super::running::{Calls, Running};
use super::table::Row;
use super::{Setup, bpftrace, median};

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    let mut calls = Calls::start(setup, setup.sized(3_000_000, 100_000))?;
    let (count, mut ratios, mut estimates, mut lost) = (setup.sized(7, 1), Vec::new(), Vec::new(), 0);
    for round in 1..=count {
        eprintln!("xtask: calls, round {round} of {count}");
        let (output, untraced) = (NamedTempFile::new()?, calls.round()?);
        let mut empty = bpftrace::start(
            setup,
            calls.pid(),
            &[("method__entry", ""), ("method__return", "")],
            output.path(),
        )?;
        let floor = calls.round()?;
        empty.interrupt()?;
        let traced = trace(setup, &mut calls, &["calls", "--json"], output.path(), 1)?;
        let (events, tracing_ns) = read_trees(output.path())?;
        ratios.push(traced.div_duration_f64(floor));
        estimates.push(tracing_ns / traced.saturating_sub(untraced).as_nanos() as f64);
        lost += calls.events_per_round.saturating_sub(events);
    }
    let (overhead, fired) = (median(ratios), count * calls.events_per_round);
    let mut rows = vec![
        Row::new("`calls` with CPU time against the empty uprobe", format!("{overhead:.2}×"))
            .target("at most 1.6×", overhead <= 1.6),
        Row::new("`calls`, events lost", format!("{lost} of {fired}")).target("none", lost == 0),
        Row::new(
            "A tree's estimate of tracing, over the time that tracing added",
            format!("{:.2}", median(estimates)),
        ),
    ];
    rows.extend(recordings(setup, &mut calls)?);
    Ok(rows)
}

/// Gives the time of the last round.
fn trace(setup: &Setup, calls: &mut Calls, command: &[&str], output: &Path, rounds: u64) -> Result<Duration> {
    let mut jvmscope = Command::new(&setup.binary);
    jvmscope.args(command).args(["-p", &calls.pid().to_string(), "-o"]).arg(output);
    let mut running = Running::start(&mut jvmscope, Stdio::null())?;
    running.await_message("tracing pid")?;
    let elapsed = (0..rounds).try_fold(Duration::ZERO, |_, _| calls.round())?;
    running.interrupt()?;
    Ok(elapsed)
}

/// The workload's events in a file of trees, and the tracing time of the trees that hold them.
fn read_trees(file: &Path) -> Result<(u64, f64)> {
    fn events(node: &Value) -> u64 {
        let own = node["count"].as_u64().filter(|_| node["method"] == "step" || node["method"] == "mix");
        2 * own.unwrap_or(0) + node["children"].as_array().into_iter().flatten().map(events).sum::<u64>()
    }
    let trees = std::fs::read_to_string(file)?
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<Vec<Value>, _>>()?;
    let tracing = trees.iter().filter(|tree| events(tree) > 0).filter_map(|tree| tree["tracing_ns"].as_f64());
    Ok((trees.iter().map(events).sum(), tracing.sum()))
}

fn recordings(setup: &Setup, calls: &mut Calls) -> Result<Vec<Row>> {
    let files = [NamedTempFile::new()?, NamedTempFile::new()?];
    let (mut seconds, mut peaks) = ([Vec::new(), Vec::new()], [0f64; 2]);
    let events = [calls.events_per_round, 10 * calls.events_per_round];
    eprintln!("xtask: recording {} and {} events", events[0], events[1]);
    for (file, rounds) in files.iter().zip([1, 10]) {
        trace(setup, calls, &["record"], file.path(), rounds)?;
    }
    for size in [0, 1].repeat(setup.sized(7, 1)) {
        let (elapsed, peak) = replay(setup, files[size].path(), events[size])?;
        seconds[size].push(elapsed.as_secs_f64());
        peaks[size] = peaks[size].max(peak);
    }
    let ([short, long], [small, large]) = (seconds.map(median), peaks);
    let (bytes, rate) =
        (files[1].path().metadata()?.len() as f64 / events[1] as f64, events[1] as f64 / long / 1e6);
    Ok(vec![
        Row::new("A recording, on disk", format!("{bytes:.2} bytes an event"))
            .target("at most 6", bytes <= 6.0),
        Row::new("Replay into `calls`", format!("{rate:.1} million events a second"))
            .target("10 million", rate >= 10.0),
        Row::new("Replaying ten times the events, time", format!("{:.1}×", long / short))
            .target("at most 10×, within a tenth", long / short <= 11.0),
        Row::new(
            "Replaying ten times the events, peak resident memory",
            format!("{small:.1} MB, {large:.1} MB"),
        )
        .target("flat, within 1 MB", large - small <= 1.0),
    ])
}

/// From start to exit, and its peak memory as last seen.
fn replay(setup: &Setup, recording: &Path, events: u64) -> Result<(Duration, f64)> {
    let output = NamedTempFile::new()?;
    let mut jvmscope = Command::new(&setup.binary);
    jvmscope.args(["calls", "--json", "--replay"]).arg(recording).arg("-o").arg(output.path());
    let running = Running::start(&mut jvmscope, Stdio::null())?;
    let figures = time_and_peak(&running)?;
    ensure!(read_trees(output.path())?.0 == events, "the replay lacks events:\n{}", running.messages()?);
    Ok(figures)
}
