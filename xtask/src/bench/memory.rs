//! jvmscope's resident memory, early and late in a long trace.

use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Setup;
use super::running::{Calls, Running};
use super::table::Row;

const ROUNDS: u64 = 20;

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    // One full round goes all the way round the ring, whose pages are resident only once touched.
    let mut calls = Calls::start(setup, setup.sized(5_000_000, 50_000))?;
    let millions = |rounds| (rounds * calls.events_per_round) as f64 / 1e6;
    let (early_events, all_events) = (millions(1), millions(ROUNDS));
    eprintln!("xtask: memory, over {all_events} million events");

    let mut tracer = Running::start(&mut setup.jvmscope(calls.pid()), Stdio::null())?;
    tracer.await_message("tracing pid")?;
    calls.round()?;
    let early = megabytes(tracer.pid(), "VmRSS:")?;
    for _ in 1..ROUNDS {
        calls.round()?;
    }
    let (late, peak) = (megabytes(tracer.pid(), "VmRSS:")?, megabytes(tracer.pid(), "VmHWM:")?);
    tracer.interrupt()?;
    eprintln!("{}", tracer.messages()?.lines().last().unwrap_or_default());

    Ok(vec![
        Row::new("Resident memory, peak", format!("{peak:.1} MB")).target("under 50 MB", peak < 50.0),
        Row::new(
            format!("Resident memory after {early_events} and {all_events} million events"),
            format!("{early:.1} MB, {late:.1} MB"),
        )
        .target("flat, within 1 MB", late - early <= 1.0),
    ])
}

pub fn megabytes(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)).context("jvmscope ended early")?;
    let kibibytes: f64 = value.trim_end_matches("kB").trim().parse()?;
    Ok(kibibytes * 1024.0 / 1e6)
}

/// Waits for a process that has just started. Gives its time, and its peak memory as last seen.
pub fn time_and_peak(running: &Running) -> Result<(Duration, f64)> {
    let (began, mut peak) = (Instant::now(), None);
    // A process that has exited has no memory to report.
    while let Ok(now) = megabytes(running.pid(), "VmHWM:") {
        peak = Some(now);
        sleep(Duration::from_millis(1));
    }
    Ok((began.elapsed(), peak.context("jvmscope ended at once")?))
}
