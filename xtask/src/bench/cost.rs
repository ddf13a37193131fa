//! What one method event costs the traced thread, and how many reach a file in a second.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use super::memory::megabytes;
use super::running::{Calls, CpuMeter, Running};
use super::table::Row;
use super::{Setup, bare, bpftrace, median};

/// jvmscope's text, as nearly as bpftrace 0.17 can print it. It cannot pad, so the depth is a number, and it
/// cannot read a seventh argument, so the signature has no length.
pub const BPFTRACE_ENTRY: &str = r#"
    $depth = @depth[tid];
    if ($depth == 0) { @began[tid] = nsecs; }
    @depth[tid] = $depth + 1;
    printf("%6d %s(%d):%d=> %s.%s%s\n", (nsecs - @began[tid]) / 1000, comm, tid, $depth,
           str(arg1, arg2), str(arg3, arg4), str(arg5));"#;
pub const BPFTRACE_RETURN: &str = r#"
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
    /// The CPU time of the JVM and the tracer together, for each event in the file.
    cpu_ns_per_written: f64,
    peak_megabytes: f64,
    lost: u64,
}

struct Round {
    empty: Sample,
    bpftrace: Sample,
    jvmscope: Sample,
    /// For these two, the traced thread's time for each event.
    bare_ns: f64,
    hidden_ns: f64,
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    // Several times what the ring holds, so that a reader that cannot keep up loses events.
    let mut calls = Calls::start(setup, setup.sized(3_000_000, 100_000))?;
    let count = setup.sized(7, 1);
    let mut rounds = Vec::new();
    for round in 1..=count {
        eprintln!("xtask: cost, round {round} of {count}");
        // A shared machine's speed drifts, so those that are compared closely run next to each other.
        rounds.push(Round {
            bpftrace: sample(setup, &mut calls, Tracer::Bpftrace)?,
            bare_ns: bare_record(setup, &mut calls)?,
            jvmscope: sample(setup, &mut calls, Tracer::Jvmscope)?,
            empty: sample(setup, &mut calls, Tracer::EmptyUprobe)?,
            hidden_ns: filtered_out(setup, &mut calls)?,
        });
    }
    let mut rows = rows(&rounds, count * calls.events_per_round);

    eprintln!("xtask: cost, on two busy threads");
    let mut calls = Calls::on_threads(setup, 2 * calls.events_per_round, 2)?;
    let lost =
        (0..count).map(|_| Ok(sample(setup, &mut calls, Tracer::Jvmscope)?.lost)).sum::<Result<u64>>()?;
    let row = Row::new(
        "jvmscope, events lost on two busy threads",
        format!("{lost} of {}", count * calls.events_per_round),
    );
    rows.push(row.target("none", lost == 0));
    Ok(rows)
}

fn ns_per_event(calls: &mut Calls) -> Result<f64> {
    Ok(calls.round()?.as_nanos() as f64 / calls.events_per_round as f64)
}

fn bare_record(setup: &Setup, calls: &mut Calls) -> Result<f64> {
    let counts = NamedTempFile::new()?;
    let _running = bare::start(setup, calls.pid(), counts.path())?;
    let cost = ns_per_event(calls)?;
    last_write(counts.path())?;
    let seen: u64 = fs::read_to_string(&counts)?.lines().last().unwrap_or("0").parse()?;
    ensure!(seen >= calls.events_per_round, "the bare peer saw only {seen} events");
    Ok(cost)
}

fn filtered_out(setup: &Setup, calls: &mut Calls) -> Result<f64> {
    let mut running =
        Running::start(setup.jvmscope(calls.pid()).args(["--include", "Calls::round"]), Stdio::null())?;
    running.await_message("tracing pid")?;
    let cost = ns_per_event(calls)?;
    running.interrupt().map(|()| cost)
}

fn rows(rounds: &[Round], fired: u64) -> Vec<Row> {
    let typical = |figure: fn(&Round) -> f64| median(rounds.iter().map(figure));
    let nanos = |figure| format!("{:.0} ns", typical(figure));
    let lost = |count: u64| format!("{count} of {fired} ({:.1}%)", 100.0 * count as f64 / fired as f64);
    // Ratios are taken within a round, where the machine's load is most alike.
    let overhead = typical(|round| round.jvmscope.ns_per_event / round.empty.ns_per_event);
    let peer_overhead = typical(|round| round.bpftrace.ns_per_written / round.empty.ns_per_event);
    let lead = typical(|round| round.bpftrace.ns_per_written / round.jvmscope.ns_per_written);
    let over_bare = typical(|round| round.jvmscope.ns_per_event / round.bare_ns);
    let hidden = typical(|round| round.hidden_ns / round.empty.ns_per_event);
    let jvmscope_lost = rounds.iter().map(|round| round.jvmscope.lost).sum();
    vec![
        Row::new("Empty uprobe, per event", nanos(|round| round.empty.ns_per_event)),
        Row::new("bpftrace text trace, per event written", nanos(|round| round.bpftrace.ns_per_written)),
        Row::new("bpftrace against the empty uprobe", format!("{peer_overhead:.2}×")),
        Row::new("bpftrace, events lost", lost(rounds.iter().map(|round| round.bpftrace.lost).sum())),
        Row::new("jvmscope text trace, per event", nanos(|round| round.jvmscope.ns_per_event)),
        Row::new("jvmscope text trace, per event written", nanos(|round| round.jvmscope.ns_per_written)),
        Row::new("jvmscope against the empty uprobe", format!("{overhead:.2}×"))
            .target("at most 1.25×", overhead <= 1.25),
        Row::new("A bare 24-byte record, per event", nanos(|round| round.bare_ns)),
        Row::new("jvmscope against the bare record", format!("{over_bare:.2}×"))
            .target("at most 1.1×", over_bare <= 1.1),
        Row::new("A filtered-out method against the empty uprobe", format!("{hidden:.2}×"))
            .target("at most 1.1×", hidden <= 1.1),
        Row::new("jvmscope, events lost", lost(jvmscope_lost)).target("none", jvmscope_lost == 0),
        Row::new("jvmscope against bpftrace, events written a second", format!("{lead:.2}×"))
            .target("at least 2.5×", lead >= 2.5),
        Row::beside(
            "Text trace, CPU time of the JVM and the tracer for each event written",
            "bpftrace",
            [
                nanos(|round| round.jvmscope.cpu_ns_per_written),
                nanos(|round| round.bpftrace.cpu_ns_per_written),
            ],
        ),
        Row::beside(
            "Text trace, the tracer's peak RSS",
            "bpftrace",
            [typical(|round| round.jvmscope.peak_megabytes), typical(|round| round.bpftrace.peak_megabytes)]
                .map(|megabytes| format!("{megabytes:.0} MB")),
        ),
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
    let (meter, began) = (CpuMeter::start(&[calls.pid(), running.pid()])?, SystemTime::now());
    let elapsed = calls.round()?;
    let writing = last_write(trace.path())?.duration_since(began).unwrap_or_default().max(elapsed);
    let (cpu_seconds, peak_megabytes) = (meter.seconds()?, megabytes(running.pid(), "VmHWM:")?);
    running.interrupt()?;

    let written = workload_lines(trace.path())?;
    Ok(Sample {
        ns_per_event: elapsed.as_nanos() as f64 / calls.events_per_round as f64,
        ns_per_written: writing.as_nanos() as f64 / written as f64,
        cpu_ns_per_written: cpu_seconds * 1e9 / written as f64,
        peak_megabytes,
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
