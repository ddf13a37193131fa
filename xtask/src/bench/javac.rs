//! The whole text trace of `javac` compiling Hello, through the agent, beside the same run untraced.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::table::Row;
use super::{Setup, median};
use crate::workspace;

/// Gives its seconds, and the last line of its messages.
fn timed(command: &mut Command) -> Result<(f64, String)> {
    let started = Instant::now();
    let output = command.output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{messages}");
    Ok((started.elapsed().as_secs_f64(), messages.lines().last().unwrap_or_default().into()))
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    eprintln!("xtask: javac");
    let (folder, javac) = (tempfile::tempdir()?, setup.jdk().tool("javac"));
    let (source, file) = (workspace::root().join("tests/fixtures/Hello.java"), folder.path().join("trace"));
    let arguments = ["-d".as_ref(), folder.path(), &source];
    let (mut rounds, mut bytes) = (Vec::new(), 0);
    for _ in 0..setup.sized(9, 1) {
        let traced = |output: &Path| {
            let mut jvmscope = Command::new(&setup.binary);
            jvmscope.args(["--instrument", "--include", "*", "-o"]).arg(output).arg("--").arg(&javac);
            let (seconds, summary) = timed(jvmscope.args(arguments))?;
            ensure!(summary.contains(" 0 lost"), "{summary}");
            Ok(seconds)
        };
        rounds.push([
            timed(Command::new(&javac).args(arguments))?.0,
            traced("/dev/null".as_ref())?,
            traced(&file)?,
        ]);
        bytes = file.metadata()?.len();
        std::fs::remove_file(&file)?;
    }
    let row = |column: usize, place: String| {
        let [own, untraced] = [column, 0].map(|column| median(rounds.iter().map(|round| round[column])));
        let ratio = median(rounds.iter().map(|round| round[column] / round[0]));
        Row::new(
            format!("The text trace of `javac` through the agent, to {place}"),
            format!("{ratio:.1}× ({own:.2} and {untraced:.2} s), nothing lost"),
        )
        .target("at most 3× untraced", ratio <= 3.0)
    };
    Ok(vec![row(1, "`/dev/null`".into()), row(2, format!("a file of {:.1} GB", bytes as f64 / 1e9))])
}
