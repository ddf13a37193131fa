//! What the overview of a profile costs when nearly all its stacks are deep and distinct.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::memory::time_and_peak;
use super::running::Running;
use super::table::Row;
use super::{Setup, median};

/// Records for this long, and gives the number of samples, and the overview's seconds and megabytes.
fn overview(setup: &Setup, milliseconds: u64, recording: &Path) -> Result<[f64; 3]> {
    let mut profile = Command::new(&setup.binary);
    profile.args(["profile", "--frequency", "10000", "--max-overhead", "off", "-o"]).arg(recording).arg("--");
    profile.arg(setup.jdk().tool("java")).arg("-cp").arg(&setup.classes);
    ensure!(
        profile.args(["Branches", &milliseconds.to_string()]).output()?.status.success(),
        "{profile:?} failed"
    );
    let report = || {
        let mut report = Command::new(&setup.binary);
        report.arg("report").arg(recording);
        report
    };
    let json: Value = serde_json::from_slice(&report().arg("--json").output()?.stdout)?;
    let runs = (0..setup.sized(5, 1)).map(|_| time_and_peak(&Running::start(&mut report(), Stdio::null())?));
    let (times, peaks): (Vec<_>, Vec<_>) = runs.collect::<Result<_>>()?;
    let samples = json["java_samples"].as_f64().context("the overview has no samples")?;
    Ok([samples, median(times.iter().map(|time| time.as_secs_f64())), median(peaks)])
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    eprintln!("xtask: report, with distinct stacks");
    let (folder, milliseconds) = (tempfile::tempdir()?, setup.sized(5500, 300));
    let [samples, seconds, peak] = overview(setup, milliseconds, &folder.path().join("small.jvms"))?;
    let large = overview(setup, 10 * milliseconds, &folder.path().join("large.jvms"))?;
    let [more, slower, larger] = [large[0] / samples, large[1] / seconds, large[2] / peak];
    Ok(vec![
        Row::new(
            format!("The overview of {samples} distinct stacks of 200 frames"),
            format!("{seconds:.2} s, {peak:.0} MB"),
        )
        .target("under 2 s and 150 MB for 52,000", seconds < 2.0 && peak < 150.0),
        Row::new(
            format!("The same for {more:.1} times as many"),
            format!("{slower:.1}× the time, {larger:.1}× the memory"),
        )
        .target("no more than in proportion", slower.max(larger) <= more),
    ])
}
