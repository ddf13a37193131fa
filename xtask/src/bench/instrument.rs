//! What the agent costs a call, beside JFR's method trace, and what it takes to instrument all of H2.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::fleet::H2_JAR;
use super::running::{Calls, CpuMeter, DRAINING, Running};
use super::table::Row;
use super::{Setup, median};

const HOT_METHOD: &str = "Calls$Util::mix";
const TAKES_VALUES: &str = "Lookups$Store::find";
const CALLS_PER_STEP: u64 = 9;
/// Changing a class throws its compiled code away.
const WARM_UP_ROUNDS: u64 = 4;
const TIMED_ROUNDS: u64 = 5;

/// What one call costs.
#[derive(Clone, Copy)]
struct Cost {
    thread_ns: f64,
    /// The CPU time of the whole JVM and of jvmscope.
    cpu_ns: f64,
}

fn cpu_row(measure: &str, own_ns: f64, jfr_ns: f64) -> Row {
    Row::beside(
        format!("{measure}, CPU time of the JVM and the tracer"),
        "JFR",
        [own_ns, jfr_ns].map(|ns| format!("{ns:.0} ns")),
    )
}

struct Workload<'a> {
    setup: &'a Setup,
    steps: u64,
    /// The method that each step calls.
    method: &'static str,
}

impl Workload<'_> {
    fn calls(&self) -> u64 {
        self.steps * CALLS_PER_STEP
    }

    fn start(&self, options: &[&str]) -> Result<Calls> {
        let mut java = Command::new(self.setup.newest_jdk.join("bin/java"));
        let fixture = self.method.split('$').next().unwrap_or_default();
        java.args(options).arg("-cp").arg(&self.setup.classes);
        Calls::of(java.args([fixture, &self.steps.to_string(), "1", "wait"]), 2 * self.calls())
    }

    /// The medians, once warm.
    fn cost(&self, jvm: &mut Calls, tracer: Option<u32>) -> Result<Cost> {
        let pids = Vec::from_iter(tracer.into_iter().chain([jvm.pid()]));
        let mut round = |_| {
            let (meter, elapsed) = (CpuMeter::start(&pids)?, jvm.round()?);
            // Each round is a burst of its own.
            std::thread::sleep(DRAINING);
            Ok([elapsed.as_nanos() as f64 / self.calls() as f64, meter.ns_each(self.calls())?])
        };
        let rounds: Vec<_> = (0..WARM_UP_ROUNDS + TIMED_ROUNDS).map(&mut round).collect::<Result<_>>()?;
        let [thread_ns, cpu_ns] =
            [0, 1].map(|column| median(rounds[WARM_UP_ROUNDS as usize..].iter().map(|round| round[column])));
        Ok(Cost { thread_ns, cpu_ns })
    }

    fn under_jfr(&self) -> Result<Cost> {
        let file = NamedTempFile::new()?;
        let settings =
            ["enabled=true", &format!("filter={}", self.method), "stackTrace=false", "threshold=0ms"];
        let settings = settings.map(|setting| format!(",+jdk.MethodTrace#{setting}")).concat();
        let recording =
            format!("-XX:StartFlightRecording:filename={},settings=none{settings}", file.path().display());
        self.cost(&mut self.start(&[&recording, "-Xlog:jfr+startup=off"])?, None)
    }

    /// Also gives the events recorded.
    fn under_jvmscope(&self, jvm: &mut Calls, method: &str, options: &[&str]) -> Result<(Cost, u64)> {
        let (file, mut jvmscope) = (NamedTempFile::new()?, Command::new(&self.setup.binary));
        jvmscope.args(["record", "--instrument", "--events", "method", "--include", method]).args(options);
        jvmscope.args(["-p", &jvm.pid().to_string(), "-o"]).arg(file.path());
        let mut running = Running::start(&mut jvmscope, Stdio::null())?;
        running.await_message("tracing pid")?;
        let cost = self.cost(jvm, Some(running.pid()))?;
        running.interrupt()?;
        let messages = running.messages()?;
        let events = messages.lines().last().and_then(|summary| summary.split(' ').nth(1)?.parse().ok());
        Ok((cost, events.context("jvmscope gave no summary")?))
    }
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    let steps = setup.sized(1_000_000u64, 50_000).div_ceil(CALLS_PER_STEP);
    let workload = Workload { setup, steps, method: HOT_METHOD };
    let (count, mut rounds, mut kept) = (setup.sized(5, 1), Vec::new(), 0);
    for round in 1..=count {
        eprintln!("xtask: instrument, round {round} of {count}");
        let (jfr, mut jvm) = (workload.under_jfr()?, workload.start(&[])?);
        let plain = workload.cost(&mut jvm, None)?;
        let (beside, _) = workload.under_jvmscope(&mut jvm, "Calls::round", &[])?;
        let (lean, events) = workload.under_jvmscope(&mut jvm, HOT_METHOD, &["--no-cpu"])?;
        let (with_cpu, _) = workload.under_jvmscope(&mut jvm, HOT_METHOD, &[])?;
        let after = workload.cost(&mut jvm, None)?;
        let in_thread = [jfr, plain, beside, lean, with_cpu, after].map(|cost| cost.thread_ns);
        rounds.push([&in_thread[..], &[lean.thread_ns / jfr.thread_ns, lean.cpu_ns, jfr.cpu_ns]].concat());
        kept += events / 2;
    }
    let [jfr, plain, beside, lean, with_cpu, after, ratio, lean_cpu, jfr_cpu] =
        std::array::from_fn(|column| median(rounds.iter().map(|round| round[column])));
    let made = count * (WARM_UP_ROUNDS + TIMED_ROUNDS) * workload.calls();
    let mut rows = vec![
        Row::new(
            "`record --instrument --no-cpu`, a call, against JFR",
            format!("{ratio:.2}× ({lean:.0} and {jfr:.0} ns)"),
        )
        .target("at most 1×", ratio <= 1.0),
        Row::new("The same with CPU time", format!("{with_cpu:.0} ns")),
        cpu_row("A recorded call", lean_cpu, jfr_cpu),
        Row::new("`--instrument`, calls kept in bursts of a million", format!("{kept} of {made}"))
            .target("all", kept == made),
        Row::new(
            "A call untraced, while another method is instrumented, and after restoring",
            format!("{plain:.2}, {beside:.2} and {after:.2} ns"),
        )
        .target("no cost, within 0.5 ns", beside.max(after) - plain <= 0.5),
    ];
    rows.extend(values(&Workload { setup, steps: steps / 4, method: TAKES_VALUES })?);
    rows.extend([all_of_h2(setup)?, dormant_h2(setup)?]);
    Ok(rows)
}

fn values(workload: &Workload<'_>) -> Result<[Row; 2]> {
    eprintln!("xtask: instrument, with values");
    let mut rounds = Vec::new();
    for _ in 0..workload.setup.sized(3, 1) {
        let (jfr, mut jvm) = (workload.under_jfr()?, workload.start(&[])?);
        let (cost, events) = workload.under_jvmscope(&mut jvm, TAKES_VALUES, &["--values", TAKES_VALUES])?;
        let fired = 2 * (WARM_UP_ROUNDS + TIMED_ROUNDS) * workload.calls();
        ensure!(events == fired, "of {fired} events with values, {events} were recorded");
        rounds.push([cost.thread_ns, jfr.thread_ns, cost.cpu_ns, jfr.cpu_ns]);
    }
    let [cost, jfr, cpu, jfr_cpu] =
        [0, 1, 2, 3].map(|column| median(rounds.iter().map(|round| round[column])));
    let result = format!("{:.2}× ({cost:.0} and {jfr:.0} ns)", cost / jfr);
    Ok([
        Row::new("`record --values`, a call with an int and a short string, against JFR", result)
            .target("at most 3×, or 250 ns", cost <= (3.0 * jfr).max(250.0)),
        cpu_row("A recorded call with values", cpu, jfr_cpu),
    ])
}

/// Two JVMs of one jar differ by what their compilers happened to do, so each figure is of several JVMs.
fn dormant_h2(setup: &Setup) -> Result<Row> {
    eprintln!("xtask: H2 with dormant hooks");
    let copy = NamedTempFile::new()?;
    let mut jvmscope = Command::new(&setup.binary);
    jvmscope.args(["instrument", H2_JAR, "--include", "org.h2.*", "-o"]).arg(copy.path());
    ensure!(jvmscope.status()?.success(), "jvmscope did not instrument H2");
    let start = |jar: &Path| {
        let mut java = Command::new(setup.newest_jdk.join("bin/java"));
        java.arg("-cp").arg(format!("{}:{}", setup.classes.display(), jar.display()));
        Calls::of(java.args(["-XX:+UseG1GC", "-Xms256m", "-Xmx256m", "-Xmn32m", "Database"]), 0)
    };
    let (mut ratios, rounds) = (Vec::new(), setup.sized(60, 3));
    for _ in 0..setup.sized(7, 1) {
        let (mut plain, mut dormant) = (start(Path::new(H2_JAR))?, start(copy.path())?);
        let pair = |_| Ok(dormant.round()?.as_secs_f64() / plain.round()?.as_secs_f64());
        ratios.push(median((0..rounds).map(pair).collect::<Result<Vec<_>>>()?.into_iter().skip(rounds / 2)));
    }
    let percent = (median(ratios) - 1.0) * 100.0;
    Ok(Row::new("H2, time added by dormant hooks in all of it", format!("{percent:+.1}%"))
        .target("at most 3%", percent <= 3.0))
}

/// On a JVM that has loaded every class of it.
fn all_of_h2(setup: &Setup) -> Result<Row> {
    let mut java = Command::new(setup.newest_jdk.join("bin/java"));
    java.arg("-cp").arg(format!("{}:{H2_JAR}", setup.classes.display())).args(["Links", H2_JAR]);
    let mut jvm = Running::start(&mut java, Stdio::piped())?;
    while !jvm.read_line()?.starts_with("DONE") {}
    let mut jvmscope = Command::new(&setup.binary);
    jvmscope.args([
        "--instrument",
        "--events",
        "method",
        "--include",
        "org.h2.*",
        "--max-overhead",
        "off",
        "-p",
        &jvm.pid().to_string(),
    ]);
    let mut running = Running::start(&mut jvmscope, Stdio::null())?;
    running.await_message("are not seen")?;
    let messages = running.messages()?;
    let report = messages.split_once(": instrumented ").and_then(|(_, rest)| rest.split(';').next());
    Ok(Row::new("Instrumenting all of H2, running", report.context("jvmscope gave no count")?.into()))
}
