//! How soon a page of a million samples is written, opens and redraws.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;

use super::fleet::start_h2;
use super::profile::{keep_busy, output, start};
use super::table::Row;
use super::{Setup, median};
use crate::workspace;

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    eprintln!("xtask: a page of a million samples");
    let (scratch, database) = (tempfile::tempdir()?, &mut start_h2(setup)?);
    let folder = scratch.path();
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
        let facts = output(node.arg(&page).arg("time"))?;
        let fact = |name: &str| -> Result<Value> {
            let line = facts.lines().find_map(|line| line.strip_prefix(name));
            Ok(serde_json::from_str(line.with_context(|| facts.clone())?)?)
        };
        let [opening, zoom, search, range] = ["OPENED_MS", "ZOOM_MS", "SEARCH_MS", "RANGE_MS"]
            .map(|name| fact(name).map(|times| typical(&times)));
        rounds.push([writing, opening? / 1e3, zoom?, search?, range?]);
    }
    let [writing, opening, zoom, search, range] =
        [0, 1, 2, 3, 4].map(|column| median(rounds.iter().map(|round| round[column])));
    let redraw = |what: &str, ms: f64| {
        Row::new(format!("Its redraw after {what}"), format!("{ms:.0} ms")).target("under 100 ms", ms < 100.0)
    };
    let size = page.metadata()?.len() as f64 / 1e6;
    Ok(vec![
        Row::new(
            format!("{millions:.2} million samples of H2 become a page"),
            format!("{writing:.1} s, {size:.1} MB"),
        )
        .target("a million in under 5 s", millions >= 1.0 && writing < 5.0),
        Row::new("That page opens in Chromium", format!("{opening:.1} s")).target("under 2 s", opening < 2.0),
        redraw("a zoom of the flame graph", zoom),
        redraw("a letter of a search", search),
        redraw("a new range, in the slowest view", range),
    ])
}

/// Gives the median of a list, or the greatest of those of several.
fn typical(times: &Value) -> f64 {
    match times {
        Value::Object(lists) => lists.values().map(typical).fold(0.0, f64::max),
        Value::Array(list) => median(list.iter().filter_map(Value::as_f64)),
        one => one.as_f64().unwrap_or(f64::NAN),
    }
}
