//! What one method event costs the traced thread, and how many reach a file in a second.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tempfile::NamedTempFile;

use super::running::{Calls, Running};
use super::table::Row;
use super::{Setup, bpftrace, median};

/// jvmscope's text, as nearly as bpftrace 0.17 can print it. It cannot pad, so the depth is a number, and it
/// cannot read a seventh argument, so the signature has no length.
const BPFTRACE_ENTRY: &str = r#"
    $depth = @depth[tid];
    if ($depth == 0) { @began[tid] = nsecs; }
    @depth[tid] = $depth + 1;
    printf("%6d %s(%d):%d=> %s.%s%s\n", (nsecs - @began[tid]) / 1000, comm, tid, $depth,
           str(arg1, arg2), str(arg3, arg4), str(arg5));"#;
const BPFTRACE_RETURN: &str = r#"
    $depth = @depth[tid] - 1;
    @depth[tid] = $depth;
    printf("%6d %s(%d):%d<= %s.%s%s\n", (nsecs - @began[tid]) / 1000, comm, tid, $depth,
           str(arg1, arg2), str(arg3, arg4), str(arg5));"#;

#[derive(Clone, Copy)]
enum Tracer {
    EmptyUprobe,
    Bpftrace,
    Jvmscope,
}

struct Sample {
    /// The traced thread's time, for each event that it fired.
    ns_per_event: f64,
    /// The time until the tracer's last write, for each event in its file.
    ns_per_written: f64,
    lost: u64,
}

struct Round {
    empty: Sample,
    bpftrace: Sample,
    jvmscope: Sample,
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    // Several times what the ring holds, so that a reader that cannot keep up loses events.
    let mut calls = Calls::start(setup, setup.sized(3_000_000, 100_000))?;
    let count = setup.sized(7, 1);
    let mut rounds = Vec::new();
    for round in 1..=count {
        eprintln!("xtask: cost, round {round} of {count}");
        rounds.push(Round {
            empty: sample(setup, &mut calls, Tracer::EmptyUprobe)?,
            bpftrace: sample(setup, &mut calls, Tracer::Bpftrace)?,
            jvmscope: sample(setup, &mut calls, Tracer::Jvmscope)?,
        });
    }
    Ok(rows(&rounds, count * calls.events_per_round))
}

fn rows(rounds: &[Round], fired: u64) -> Vec<Row> {
    let typical = |figure: fn(&Round) -> f64| median(rounds.iter().map(figure));
    let nanos = |figure| format!("{:.0} ns", typical(figure));
    let lost = |count: u64| format!("{count} of {fired} ({:.1}%)", 100.0 * count as f64 / fired as f64);
    // Ratios are taken within a round, where the machine's load is most alike.
    let overhead = typical(|round| round.jvmscope.ns_per_event / round.empty.ns_per_event);
    let peer_overhead = typical(|round| round.bpftrace.ns_per_written / round.empty.ns_per_event);
    let lead = typical(|round| round.bpftrace.ns_per_written / round.jvmscope.ns_per_written);
    let jvmscope_lost = rounds.iter().map(|round| round.jvmscope.lost).sum();
    vec![
        Row::new("Empty uprobe, per event", nanos(|round| round.empty.ns_per_event)),
        Row::new("bpftrace text trace, per event written", nanos(|round| round.bpftrace.ns_per_written)),
        Row::new("bpftrace against the empty uprobe", format!("{peer_overhead:.2}×")),
        Row::new("bpftrace, events lost", lost(rounds.iter().map(|round| round.bpftrace.lost).sum())),
        Row::new("jvmscope text trace, per event", nanos(|round| round.jvmscope.ns_per_event)),
        Row::new("jvmscope text trace, per event written", nanos(|round| round.jvmscope.ns_per_written)),
        Row::new("jvmscope against the empty uprobe", format!("{overhead:.2}×"))
            .target("at most 1.5×", overhead <= 1.5),
        Row::new("jvmscope, events lost", lost(jvmscope_lost)).target("none", jvmscope_lost == 0),
        Row::new("jvmscope against bpftrace, events written a second", format!("{lead:.2}×"))
            .target("at least 2.5×", lead >= 2.5),
    ]
}

fn sample(setup: &Setup, calls: &mut Calls, tracer: Tracer) -> Result<Sample> {
    let trace = NamedTempFile::new()?;
    let peer = |on_entry, on_return| {
        let handlers = [("method__entry", on_entry), ("method__return", on_return)];
        bpftrace::start(setup, calls.pid(), &handlers, trace.path())
    };
    let mut running = match tracer {
        Tracer::EmptyUprobe => peer("", "")?,
        Tracer::Bpftrace => peer(BPFTRACE_ENTRY, BPFTRACE_RETURN)?,
        Tracer::Jvmscope => {
            let mut running = Running::start(&mut setup.jvmscope(calls.pid()), File::create(&trace)?)?;
            running.await_message("tracing pid")?;
            running
        }
    };
    let began = SystemTime::now();
    let elapsed = calls.round()?;
    let writing = last_write(trace.path())?.duration_since(began).unwrap_or_default().max(elapsed);
    running.interrupt()?;

    let written = workload_lines(trace.path())?;
    Ok(Sample {
        ns_per_event: elapsed.as_nanos() as f64 / calls.events_per_round as f64,
        ns_per_written: writing.as_nanos() as f64 / written as f64,
        lost: calls.events_per_round.saturating_sub(written),
    })
}

/// Waits until the tracer has emptied its buffers, and returns when that was.
fn last_write(trace: &Path) -> Result<SystemTime> {
    loop {
        let modified = fs::metadata(trace)?.modified()?;
        sleep(Duration::from_millis(300));
        if fs::metadata(trace)?.modified()? == modified {
            return Ok(modified);
        }
    }
}

/// Counts the file's events, so that no tracer is taken at its word.
fn workload_lines(trace: &Path) -> Result<u64> {
    let finders = ["Calls$Work.step", "Calls$Util.mix"].map(memchr::memmem::Finder::new);
    let mut count = 0;
    for line in BufReader::new(File::open(trace)?).split(b'\n') {
        let line = line?;
        count += u64::from(finders.iter().any(|finder| finder.find(&line).is_some()));
    }
    Ok(count)
}
