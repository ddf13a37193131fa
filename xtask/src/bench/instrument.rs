//! What the agent costs a call, beside JFR's method trace, and how long it takes to instrument all of H2.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::fleet::H2_JAR;
use super::running::{Calls, Running};
use super::table::Row;
use super::{Setup, median};

const HOT_METHOD: &str = "Calls$Util::mix";
const CALLS_PER_STEP: u64 = 9;
/// Changing a class throws its compiled code away.
const WARM_UP_ROUNDS: u64 = 4;
const TIMED_ROUNDS: u64 = 5;

struct Workload<'a> {
    setup: &'a Setup,
    steps: u64,
}

impl Workload<'_> {
    fn calls(&self) -> u64 {
        self.steps * CALLS_PER_STEP
    }

    fn start(&self, options: &[&str]) -> Result<Calls> {
        let mut java = Command::new(self.setup.newest_jdk.join("bin/java"));
        java.args(options).arg("-cp").arg(&self.setup.classes);
        Calls::of(java.args(["Calls", &self.steps.to_string(), "1", "wait"]), 2 * self.calls())
    }

    /// The median, once warm.
    fn ns_a_call(&self, jvm: &mut Calls) -> Result<f64> {
        let mut round = |_| {
            // Each round is a burst of its own.
            std::thread::sleep(std::time::Duration::from_millis(200));
            Ok(jvm.round()?.as_nanos() as f64 / self.calls() as f64)
        };
        let rounds: Vec<f64> = (0..WARM_UP_ROUNDS + TIMED_ROUNDS).map(&mut round).collect::<Result<_>>()?;
        Ok(median(rounds.into_iter().skip(WARM_UP_ROUNDS as usize)))
    }

    fn under_jfr(&self) -> Result<f64> {
        let file = NamedTempFile::new()?;
        let settings = ["enabled=true", &format!("filter={HOT_METHOD}"), "stackTrace=false", "threshold=0ms"];
        let settings = settings.map(|setting| format!(",+jdk.MethodTrace#{setting}")).concat();
        let recording =
            format!("-XX:StartFlightRecording:filename={},settings=none{settings}", file.path().display());
        self.ns_a_call(&mut self.start(&[&recording, "-Xlog:jfr+startup=off"])?)
    }

    /// Also gives the events recorded.
    fn under_jvmscope(&self, jvm: &mut Calls, method: &str, options: &[&str]) -> Result<(f64, u64)> {
        let (file, mut jvmscope) = (NamedTempFile::new()?, Command::new(&self.setup.binary));
        jvmscope.args(["record", "--instrument", "--events", "method", "--include", method]).args(options);
        jvmscope.args(["-p", &jvm.pid().to_string(), "-o"]).arg(file.path());
        let mut running = Running::start(&mut jvmscope, Stdio::null())?;
        running.await_message("tracing pid")?;
        let cost = self.ns_a_call(jvm)?;
        running.interrupt()?;
        let messages = running.messages()?;
        let events = messages.lines().last().and_then(|summary| summary.split(' ').nth(1)?.parse().ok());
        Ok((cost, events.context("jvmscope gave no summary")?))
    }
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    let workload = Workload { setup, steps: setup.sized(1_000_000u64, 50_000).div_ceil(CALLS_PER_STEP) };
    let (count, mut rounds, mut kept) = (setup.sized(5, 1), Vec::new(), 0);
    for round in 1..=count {
        eprintln!("xtask: instrument, round {round} of {count}");
        let (jfr, mut jvm) = (workload.under_jfr()?, workload.start(&[])?);
        let plain = workload.ns_a_call(&mut jvm)?;
        let (beside, _) = workload.under_jvmscope(&mut jvm, "Calls::round", &[])?;
        let (lean, events) = workload.under_jvmscope(&mut jvm, HOT_METHOD, &["--no-cpu"])?;
        let (with_cpu, _) = workload.under_jvmscope(&mut jvm, HOT_METHOD, &[])?;
        rounds.push([jfr, plain, beside, lean, with_cpu, workload.ns_a_call(&mut jvm)?, lean / jfr]);
        kept += events / 2;
    }
    let [jfr, plain, beside, lean, with_cpu, after, ratio] =
        std::array::from_fn(|column| median(rounds.iter().map(|round| round[column])));
    let made = count * (WARM_UP_ROUNDS + TIMED_ROUNDS) * workload.calls();
    Ok(vec![
        Row::new(
            "`record --instrument --no-cpu`, a call, against JFR",
            format!("{ratio:.2}× ({lean:.0} and {jfr:.0} ns)"),
        )
        .target("at most 1×", ratio <= 1.0),
        Row::new("The same with CPU time", format!("{with_cpu:.0} ns")),
        Row::new("`--instrument`, calls kept in bursts of a million", format!("{kept} of {made}"))
            .target("all", kept == made),
        Row::new(
            "A call untraced, while another method is instrumented, and after restoring",
            format!("{plain:.2}, {beside:.2} and {after:.2} ns"),
        )
        .target("no cost, within 0.5 ns", beside.max(after) - plain <= 0.5),
        all_of_h2(setup)?,
    ])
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
