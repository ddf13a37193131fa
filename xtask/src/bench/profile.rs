//! What a profile costs H2, beside JFR, and how soon a large one can be read.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::fleet::start_h2;
use super::memory::megabytes;
use super::running::{Calls, Running};
use super::table::Row;
use super::{Setup, median};
use crate::workspace;

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    let (folder, mut database) = (tempfile::tempdir()?, start_h2(setup)?);
    Ok([slowdown(setup, &mut database, folder.path())?, large(setup, &mut database, folder.path())?]
        .into_iter()
        .flatten()
        .collect())
}

fn start(setup: &Setup, database: &Calls, hertz: &str, file: &Path) -> Result<Running> {
    let mut jvmscope = Command::new(&setup.binary);
    jvmscope.args(["profile", "--frequency", hertz, "-p", &database.pid().to_string(), "-o"]).arg(file);
    let mut running = Running::start(&mut jvmscope, Stdio::null())?;
    running.await_message("tracing pid")?;
    Ok(running)
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn keep_busy(database: &mut Calls, seconds: u64) -> Result<()> {
    let started = Instant::now();
    while started.elapsed().as_secs() < seconds {
        database.round()?;
    }
    Ok(())
}

fn slowdown(setup: &Setup, database: &mut Calls, folder: &Path) -> Result<Vec<Row>> {
    eprintln!("xtask: profile, beside JFR");
    let (pid, page) = (database.pid().to_string(), folder.join("small.html"));
    let jcmd = |words: &[&str]| output(Command::new(setup.jdk().tool("jcmd")).arg(&pid).args(words));
    let work = |database: &mut Calls| -> Result<f64> {
        // The first rounds after a rest are the least steady.
        (0..3).try_for_each(|_| database.round().map(drop))?;
        Ok((0..6).map(|_| database.round()).sum::<Result<Duration>>()?.as_secs_f64())
    };
    let mut rounds = Vec::new();
    for round in 0..setup.sized(90, 3) {
        let mut times = [0.0; 3];
        for turn in [0, 1, 2].map(|turn| (turn + round) % 3) {
            let profiler = (turn == 1).then(|| start(setup, database, "99", &page)).transpose()?;
            (turn == 2).then(|| jcmd(&["JFR.start", "name=bench", "settings=profile"])).transpose()?;
            times[turn] = work(database)?;
            profiler.map(|mut profiler| profiler.interrupt()).transpose()?;
            (turn == 2).then(|| jcmd(&["JFR.stop", "name=bench"])).transpose()?;
        }
        rounds.push(times);
    }
    let [own, jfr] =
        [1, 2].map(|turn| median(rounds.iter().map(|times| (times[turn] / times[0] - 1.0) * 100.0)));

    let profiler = start(setup, database, "99", &page)?;
    keep_busy(database, setup.sized(30, 1))?;
    let peak =
        profiler.interrupt_watching(|pid| megabytes(pid, "VmHWM:").ok())?.context("no figure of memory")?;
    Ok(vec![
        Row::new("H2, time added by `profile` at 99 Hz", format!("{own:+.2}%")).target("under 1%", own < 1.0),
        Row::new("H2, time added by JFR's profile settings", format!("{jfr:+.2}%")),
        Row::new("A 30 s profile of H2 and its page, peak resident memory", format!("{peak:.1} MB"))
            .target("under 100 MB", peak < 100.0),
    ])
}

fn large(setup: &Setup, database: &mut Calls, folder: &Path) -> Result<Vec<Row>> {
    eprintln!("xtask: profile, with a million samples");
    let (recording, page) = (folder.join("large.jvms"), folder.join("large.html"));
    let mut profiler = start(setup, database, "10000", &recording)?;
    keep_busy(database, setup.sized(110, 2))?;
    profiler.interrupt()?;
    let report = || {
        let mut report = Command::new(&setup.binary);
        report.arg("report").arg(&recording);
        report
    };
    let overview: Value = serde_json::from_str(&output(report().arg("--json"))?)?;
    let millions = overview["samples"].as_f64().context("the overview has no samples")? / 1e6;
    let tools = setup.page_tools.as_ref().context("no tools to open a page with")?;
    let mut rounds = Vec::new();
    for _ in 0..3 {
        let started = Instant::now();
        output(report().arg("-o").arg(&page))?;
        let writing = started.elapsed().as_secs_f64();
        let mut node = Command::new(tools.join("bin/node"));
        node.env("NODE_PATH", tools.join("node_modules")).arg(workspace::root().join("tests/page/drive.mjs"));
        let facts = output(node.arg(&page).arg("--time"))?;
        rounds.push([
            writing,
            facts.strip_prefix("OPENED_MS ").with_context(|| facts.clone())?.trim().parse::<f64>()? / 1e3,
        ]);
    }
    let [writing, opening] = [0, 1].map(|column| median(rounds.iter().map(|round| round[column])));
    let size = page.metadata()?.len() as f64 / 1e6;
    Ok(vec![
        Row::new(
            format!("{millions:.2} million samples of H2 become a page"),
            format!("{writing:.1} s, {size:.1} MB"),
        )
        .target("a million in under 5 s", millions >= 1.0 && writing < 5.0),
        Row::new("That page opens in Chromium", format!("{opening:.1} s")).target("under 2 s", opening < 2.0),
    ])
}
