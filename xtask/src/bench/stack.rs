//! What an event with a stack of 30 frames costs the traced thread, beside an empty uprobe on the same mark.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use super::running::{Calls, Running};
use super::table::Row;
use super::{Setup, bpftrace, median};

const FRAMES: u64 = 30;
/// Nothing is inlined, so that the kernel walks every frame.
const MODES: [(&str, &[&str]); 2] = [("compiled", &["-Xbatch", "-XX:-Inline"]), ("interpreted", &["-Xint"])];

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    let (events, count) = (setup.sized(200_000, 5000), setup.sized(7, 1));
    let mut rows = Vec::new();
    for (kind, flags) in MODES {
        let mut java = Command::new(setup.jdk().tool("java"));
        java.args(flags).arg("-cp").arg(&setup.classes).args(["Tower", &events.to_string()]);
        let mut tower = Calls::of(&mut java, events)?;
        let (mut rounds, mut lost) = (Vec::new(), 0);
        for round in 1..=count {
            eprintln!("xtask: stack, {kind}, round {round} of {count}");
            let empty_ns = empty_uprobe(setup, &mut tower)?;
            let (stack_ns, written) = with_stacks(setup, &mut tower)?;
            rounds.push((empty_ns, stack_ns));
            lost += events - written;
        }
        let ratio = median(rounds.iter().map(|(empty_ns, stack_ns)| stack_ns / empty_ns));
        let (empty_ns, stack_ns): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
        let stack = format!("Stack of {FRAMES} {kind} frames");
        rows.extend([
            Row::new(
                format!("Empty uprobe under {kind} frames, per event"),
                format!("{:.0} ns", median(empty_ns)),
            ),
            Row::new(format!("{stack}, per event"), format!("{:.0} ns", median(stack_ns))),
            Row::new(format!("{stack} against the empty uprobe"), format!("{ratio:.2}×"))
                .target("at most 15×", ratio <= 15.0),
            Row::new(format!("{stack}, events lost"), format!("{lost} of {}", count * events)),
        ]);
    }
    Ok(rows)
}

fn ns_per_event(tower: &mut Calls) -> Result<f64> {
    Ok(tower.round()?.as_nanos() as f64 / tower.events_per_round as f64)
}

fn empty_uprobe(setup: &Setup, tower: &mut Calls) -> Result<f64> {
    let output = NamedTempFile::new()?;
    let mut running = bpftrace::start(setup, tower.pid(), &[("thread__unpark", "")], output.path())?;
    let ns = ns_per_event(tower)?;
    running.interrupt()?;
    Ok(ns)
}

/// Also returns how many events were written.
fn with_stacks(setup: &Setup, tower: &mut Calls) -> Result<(f64, u64)> {
    let output = NamedTempFile::new()?;
    let mut jvmscope = Command::new(&setup.binary);
    jvmscope.args(["--events", "wait", "--stack", "-p", &tower.pid().to_string()]);
    let mut running = Running::start(&mut jvmscope, File::create(&output)?)?;
    running.await_message("tracing pid")?;
    let ns = ns_per_event(tower)?;
    running.interrupt()?;

    let (mut events, mut frames) = (0, 0);
    for line in BufReader::new(File::open(&output)?).lines() {
        let line = line?;
        events += u64::from(line.contains("thread_unpark"));
        frames += u64::from(line.starts_with("\tat "));
    }
    ensure!(events > 0 && frames == events * FRAMES, "{events} events had {frames} frames in all");
    Ok((ns, events))
}
