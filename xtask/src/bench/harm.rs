//! What tracing costs a JVM that does nothing but fire probes: its CPU time for each operation, traced over untraced.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;

use super::running::{Running, cpu_seconds};
use super::table::Row;
use super::{Setup, median};

const H2_JAR: &str = "/usr/share/java/h2.jar";
pub const ON_ONE_CORE: [&str; 2] = ["Overload requests", "Overload sockets"];
const RECORD: &str = "record --instrument --include Overload$Unused";
const TRACES: [&str; 4] = ["", "tool locks", "tool allocs", RECORD];
const CALLS: &str = "calls --instrument --include org.h2.* --root Ledger.request --slower-than 20ms";

/// A fixture that answers each line with its totals: operations, CPU ns, and perhaps more.
struct Load(Running);

impl Load {
    fn start(setup: &Setup, arguments: &str) -> Result<Load> {
        let mut java = Command::new("env");
        // Waking a thread on another core costs far more than tracing does, and a tracer changes where threads run.
        if ON_ONE_CORE.contains(&arguments) {
            java.args(["taskset", "-c", "0"]);
        }
        java.arg(setup.jdk().tool("java"));
        java.arg("-cp").arg(format!("{}:{H2_JAR}", setup.classes.display())).args(arguments.split(' '));
        let mut jvm = Running::start(&mut java, Stdio::piped())?;
        jvm.read_line()?;
        Ok(Load(jvm))
    }

    fn totals(&mut self) -> Result<Vec<f64>> {
        self.0.ask()?.split_whitespace().skip(1).map(|number| Ok(number.parse()?)).collect()
    }

    /// What it has done in that time.
    fn run(&mut self, time: Duration) -> Result<Vec<f64>> {
        let before = self.totals()?;
        sleep(time);
        Ok(self.totals()?.iter().zip(before).map(|(after, before)| after - before).collect())
    }

    fn trace(&self, setup: &Setup, command: &str, output: &std::path::Path) -> Result<Running> {
        let mut jvmscope = Command::new(&setup.binary);
        jvmscope.args(command.split_whitespace()).args(["-p", &self.0.pid().to_string(), "-o"]).arg(output);
        let mut tracer = Running::start(&mut jvmscope, Stdio::null())?;
        tracer.await_message("tracing pid")?;
        Ok(tracer)
    }
}

fn cost(done: &[f64]) -> f64 {
    done[1] / done[0]
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    // The lock storm's speed varies most.
    for (load, profiles, rounds) in
        [("Overload sync", true, 20), ("Overload queue", true, 8), ("-XX:-UseTLAB Overload alloc", false, 8)]
    {
        let commands = Vec::from_iter(profiles.then_some("profile").into_iter().chain(TRACES));
        rows.extend(storm(setup, load, &commands, rounds)?);
    }
    rows.extend(ledger(setup)?);
    Ok(rows)
}

pub fn exceptions(setup: &Setup) -> Result<Vec<Row>> {
    storm(setup, "Overload throw", &["tool exceptions"], 8)
}

/// Turns in which one JVM runs while the other is stopped, so that both meet the same noise and neither disturbs the
/// other. Gives the cost of `subject` over that of `twin`.
fn alternate(subject: &mut Load, twin: &mut Load, turns: u32) -> Result<f64> {
    const TURN: Duration = Duration::from_millis(250);
    let mut sums = [[0.0; 2]; 2];
    subject.0.signal(Signal::STOP)?;
    for _ in 0..turns {
        for (load, sum) in [&mut *twin, &mut *subject].into_iter().zip(&mut sums) {
            load.0.signal(Signal::CONT)?;
            let done = load.run(TURN)?;
            load.0.signal(Signal::STOP)?;
            *sum = [sum[0] + done[0], sum[1] + done[1]];
        }
    }
    subject.0.signal(Signal::CONT)?;
    Ok(cost(&sums[1]) / cost(&sums[0]))
}

/// The ratios of one command's rounds, as logarithms, and jvmscope's own share of a core in each.
#[derive(Default)]
struct Rounds {
    logs: Vec<f64>,
    own: Vec<f64>,
}

impl Rounds {
    fn row(self, load: &str, command: &str) -> Row {
        let count = self.logs.len() as f64;
        let mean = self.logs.iter().sum::<f64>() / count;
        let variance = self.logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
        let (ratio, error) = (mean.exp(), mean.exp() * (variance / count).sqrt());
        let (target, most) =
            if command.starts_with("profile") { ("at most 1.05×", 1.05) } else { ("at most 1.15×", 1.15) };
        let name = match command {
            "" => "the default trace".into(),
            RECORD => "`record --instrument`".into(),
            command if command.starts_with("calls") => "`calls --instrument`".into(),
            command => format!("`{command}`"),
        };
        let result = format!(
            "{ratio:.2}× ± {error:.2}; jvmscope itself uses {:.0}% of a core",
            100.0 * median(self.own)
        );
        Row::new(format!("`{load}` under {name}"), result).target(target, ratio <= most)
    }
}

/// Each traced stretch is set against the untraced ones before and after it, since the load's speed drifts.
/// The JVM is never stopped meanwhile, since the budget goes by the clock.
pub fn storm(setup: &Setup, arguments: &str, commands: &[&str], rounds: u32) -> Result<Vec<Row>> {
    let stretch = Duration::from_secs(setup.sized(4, 1));
    let (mut load, mut twin) = (Load::start(setup, arguments)?, Load::start(setup, arguments)?);
    sleep(stretch);
    twin.0.signal(Signal::STOP)?;
    let (turns, folder) = (setup.sized(60, 2), tempfile::tempdir()?);
    let before = alternate(&mut load, &mut twin, turns)?;
    let mut all = Vec::from_iter(commands.iter().map(|command| (*command, Rounds::default())));
    let mut earlier = cost(&load.run(stretch / 2)?);
    for _ in 0..setup.sized(rounds, 1) {
        for (command, rounds) in &mut all {
            let mut tracer = load.trace(setup, command, &folder.path().join("output"))?;
            let began = cpu_seconds(tracer.pid())?;
            let traced = cost(&load.run(stretch)?);
            rounds.own.push((cpu_seconds(tracer.pid())? - began) / stretch.as_secs_f64());
            tracer.interrupt()?;
            let later = cost(&load.run(stretch / 2)?);
            rounds.logs.push((traced / f64::midpoint(std::mem::replace(&mut earlier, later), later)).ln());
        }
    }
    let mut rows = Vec::from_iter(all.into_iter().map(|(command, rounds)| rounds.row(arguments, command)));
    rows.push(afterwards(arguments, alternate(&mut load, &mut twin, turns)? / before));
    Ok(rows)
}

fn afterwards(load: &str, ratio: f64) -> Row {
    Row::new(format!("`{load}`, after jvmscope has gone"), format!("{ratio:.2}×"))
        .target("at most 1.02×", ratio <= 1.02)
}

/// Its classes take too long to settle for a run in each round, so it is measured against a twin throughout.
fn ledger(setup: &Setup) -> Result<Vec<Row>> {
    let (settling, turns) = (Duration::from_secs(setup.sized(30, 2)), setup.sized(80, 2));
    let (mut load, mut twin) = (Load::start(setup, "Ledger")?, Load::start(setup, "Ledger")?);
    sleep(settling * 2);
    twin.0.signal(Signal::STOP)?;
    let before = alternate(&mut load, &mut twin, turns)?;

    let trees = tempfile::NamedTempFile::new()?;
    let mut tracer = load.trace(setup, CALLS, trees.path())?;
    let (began, done) = (cpu_seconds(tracer.pid())?, load.run(settling)?);
    let (own, printed) =
        ((cpu_seconds(tracer.pid())? - began) / settling.as_secs_f64(), std::fs::read_to_string(&trees)?);
    let during = alternate(&mut load, &mut twin, turns)? / before;
    tracer.interrupt()?;
    let is_whole = tracer.messages()?.contains(" events, 0 lost");
    let is_slow_one = |tree: &&str| tree.contains("Ledger.request") && !tree.contains("executeUpdate");
    let (slow, shown) = (done[2], printed.split("\n\n").filter(is_slow_one).count() as f64);

    sleep(settling);
    let result = format!(
        "{during:.2}×, {} lost; {shown} trees for its first {slow} slow requests; jvmscope itself uses {:.0}% of a core",
        if is_whole { "nothing" } else { "events" },
        100.0 * own
    );
    // One may have begun before the hooks were in.
    let is_met = during <= 1.15 && is_whole && shown + 1.0 >= slow;
    Ok(vec![
        Row::new("`Ledger` under `calls --instrument` of all H2, from 30 s after the start", result)
            .target("at most 1.15×, nothing lost, each slow request printed", is_met),
        afterwards("Ledger", alternate(&mut load, &mut twin, turns)? / before),
    ])
}
