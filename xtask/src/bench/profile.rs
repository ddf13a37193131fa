//! What a profile of H2 costs, and how soon a large one can be read.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::fleet::start_h2;
use super::memory::megabytes;
use super::running::{Calls, Running};
use super::table::Row;
use super::{Setup, median, profile_cost};
use crate::workspace;

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    let (folder, mut database) = (tempfile::tempdir()?, start_h2(setup)?);
    let parts = [profile_cost::measure, memory, large].map(|part| part(setup, &mut database, folder.path()));
    Ok(parts.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

pub fn start(setup: &Setup, database: &Calls, options: &[&str], file: &Path) -> Result<Running> {
    let mut jvmscope = Command::new(&setup.binary);
    jvmscope.args(["profile", "-p", &database.pid().to_string(), "-o"]).arg(file).args(options);
    let mut running = Running::start(&mut jvmscope, Stdio::null())?;
    running.await_message("tracing pid")?;
    Ok(running)
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub fn keep_busy(database: &mut Calls, seconds: u64) -> Result<()> {
    let started = Instant::now();
    while started.elapsed().as_secs() < seconds {
        database.round()?;
    }
    Ok(())
}

fn memory(setup: &Setup, database: &mut Calls, folder: &Path) -> Result<Vec<Row>> {
    let profiler = start(setup, database, &[], &folder.join("small.html"))?;
    keep_busy(database, setup.sized(30, 1))?;
    let peak =
        profiler.interrupt_watching(|pid| megabytes(pid, "VmHWM:").ok())?.context("no figure of memory")?;
    Ok(vec![
        Row::new("A 30 s profile of H2 and its page, peak resident memory", format!("{peak:.1} MB"))
            .target("under 100 MB", peak < 100.0),
    ])
}

fn large(setup: &Setup, database: &mut Calls, folder: &Path) -> Result<Vec<Row>> {
    eprintln!("xtask: profile, with a million samples");
    let (recording, page) = (folder.join("large.jvms"), folder.join("large.html"));
    let mut profiler = start(setup, database, &["--frequency", "10000"], &recording)?;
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
