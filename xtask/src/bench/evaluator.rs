//! The speed of the script evaluator alone, on made-up events.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::table::Row;
use super::{Setup, median};
use crate::workspace;

const STATEMENTS: [&str; 3] =
    ["n[class, method] <<< 1", r#"n[class . "." . method]++"#, "n[class, method, sig]++"];

pub fn build(sh: &Shell) -> Result<PathBuf> {
    let build =
        cmd!(sh, "cargo build --release --locked --package observer-script --features evaluator-bench");
    workspace::executable(build.args(["--example", "evaluator-bench"]), "evaluator-bench")
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    eprintln!("xtask: evaluator");
    let (sh, program) =
        (Shell::new()?, setup.evaluator.as_ref().context("the evaluator's benchmark was not built")?);
    let (events, rounds) = setup.sized((5_000_000, 7), (100_000, 2));
    let row = |statement| {
        let script = format!("global n; probe hotspot.method_entry {{ {statement} }}");
        let report = sh.cmd(program).args([script, events.to_string(), rounds.to_string()]).read()?;
        let (mut seconds, mut allocations) = (Vec::new(), 0);
        for (took, allocated) in report.lines().filter_map(|line| line.split_once(' ')) {
            seconds.push(took.parse()?);
            allocations += allocated.parse::<u64>()?;
        }
        let millions = f64::from(events) / median(seconds) / 1e6;
        let result = format!("{millions:.1} million events a second, {allocations} allocations");
        let met = millions >= 5.0 && allocations == 0;
        Ok(Row::new(format!("The evaluator alone, on `{statement}`"), result)
            .target("5 million, and none", met))
    };
    STATEMENTS.into_iter().map(row).collect()
}
