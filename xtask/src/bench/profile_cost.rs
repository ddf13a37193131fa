//! All that a profile costs: what it adds to the JVM, and jvmscope's own CPU time. JFR and async-profiler are the peers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use super::profile::{keep_busy, output, start};
use super::running::{Calls, cpu_seconds};
use super::table::Row;
use super::{Setup, median};

/// With this many samples a second, 64 cores are busy.
const HIGH_RATE: &str = "6000";

enum Profiler {
    None,
    Jvmscope(&'static [&'static str]),
    Jfr,
    Asprof(PathBuf, &'static [&'static str]),
}

const PLAIN: &[&str] = &[];
const MEASURES: &[&str] = &["--alloc", "--lock"];

impl Profiler {
    /// Gives what `work` does, while this profiles H2.
    fn around<T>(
        &self,
        setup: &Setup,
        database: &mut Calls,
        folder: &Path,
        work: impl FnOnce(&mut Calls) -> Result<T>,
    ) -> Result<T> {
        let (pid, jfr_file) = (database.pid().to_string(), folder.join("peer.jfr"));
        let jcmd = |words: &[&str]| output(Command::new(setup.jdk().tool("jcmd")).arg(&pid).args(words));
        let asprof = |path: &Path, words: &[&str]| {
            output(Command::new(path).args(words).arg("-f").arg(&jfr_file).arg(&pid))
        };
        let running = match self {
            Self::None => None,
            Self::Jvmscope(options) => Some(start(setup, database, options, &folder.join("own.jvms"))?),
            Self::Jfr => jcmd(&["JFR.start", "name=bench", "settings=profile"]).map(|_| None)?,
            Self::Asprof(path, options) => {
                asprof(path, &[&["start", "-e", "cpu"], *options].concat()).map(|_| None)?
            }
        };
        let result = work(database)?;
        match (self, running) {
            (_, Some(mut running)) => running.interrupt()?,
            (Self::Jfr, _) => drop(jcmd(&["JFR.stop", "name=bench"])?),
            (Self::Asprof(path, _), _) => drop(asprof(path, &["stop"])?),
            _ => {}
        }
        Ok(result)
    }
}

/// The percentage that each profiler after the first adds to the JVM's CPU time, for the same work.
fn added_to_jvm(
    setup: &Setup,
    database: &mut Calls,
    profilers: &[Profiler],
    folder: &Path,
) -> Result<Vec<f64>> {
    let work = |database: &mut Calls| {
        // The first rounds after a rest are the least steady.
        (0..3).try_for_each(|_| database.round().map(drop))?;
        let before = cpu_seconds(database.pid())?;
        (0..6).try_for_each(|_| database.round().map(drop))?;
        Ok(cpu_seconds(database.pid())? - before)
    };
    let mut rounds = Vec::new();
    for round in 0..setup.sized(24, 2) {
        let mut times = vec![0.0; profilers.len()];
        for turn in (0..profilers.len()).map(|turn| (turn + round) % profilers.len()) {
            times[turn] = profilers[turn].around(setup, database, folder, work)?;
        }
        rounds.push(times);
    }
    Ok((1..profilers.len())
        .map(|turn| median(rounds.iter().map(|times| (times[turn] / times[0] - 1.0) * 100.0)))
        .collect())
}

/// jvmscope's own CPU time once it is warm.
struct OwnCost {
    percent_of_core: f64,
    percent_of_jvm: f64,
    sample_us: f64,
}

fn own_cost(
    setup: &Setup,
    database: &mut Calls,
    options: &[&str],
    is_busy: bool,
    folder: &Path,
) -> Result<OwnCost> {
    let (file, seconds) = (folder.join("own.jvms"), setup.sized(20, 1));
    let pass_time = |database: &mut Calls| match is_busy {
        true => keep_busy(database, seconds),
        false => {
            sleep(Duration::from_secs(seconds));
            Ok(())
        }
    };
    let (started, mut running) = (Instant::now(), start(setup, database, options, &file)?);
    pass_time(database)?;
    let (from, own, jvm) = (started.elapsed(), cpu_seconds(running.pid())?, cpu_seconds(database.pid())?);
    pass_time(database)?;
    let (own, jvm) = (cpu_seconds(running.pid())? - own, cpu_seconds(database.pid())? - jvm);
    let elapsed = (started.elapsed() - from).as_secs_f64();
    running.interrupt()?;
    let mut report = Command::new(&setup.binary);
    report.arg("report").arg(&file).args([
        "--json",
        "--by",
        "cpu",
        "--from",
        &format!("{}ms", from.as_millis()),
    ]);
    let overview: Value = serde_json::from_str(&output(&mut report)?)?;
    let samples = overview["samples"].as_f64().context("the overview has no samples")?;
    Ok(OwnCost {
        percent_of_core: 100.0 * own / elapsed,
        percent_of_jvm: 100.0 * own / jvm,
        sample_us: 1e6 * own / samples,
    })
}

pub fn measure(setup: &Setup, database: &mut Calls, folder: &Path) -> Result<Vec<Row>> {
    eprintln!("xtask: profile, jvmscope's own CPU time");
    let idle = own_cost(setup, database, PLAIN, false, folder)?.percent_of_core;
    let sample_us = own_cost(setup, database, &["--frequency", HIGH_RATE], true, folder)?.sample_us;
    let (plain, measures) =
        (own_cost(setup, database, PLAIN, true, folder)?, own_cost(setup, database, MEASURES, true, folder)?);

    eprintln!("xtask: profile, beside its peers");
    let mut profilers =
        vec![Profiler::None, Profiler::Jvmscope(PLAIN), Profiler::Jvmscope(MEASURES), Profiler::Jfr];
    if let Some(path) = &setup.asprof {
        let options: [&[&str]; 2] = [&[], &["--alloc", "512k", "--lock", "10us"]];
        profilers.extend(options.map(|options| Profiler::Asprof(path.clone(), options)));
    }
    let added = added_to_jvm(setup, database, &profilers, folder)?;
    let total = |added: f64, own: &OwnCost| {
        let total = added + own.percent_of_jvm;
        (total, format!("{total:+.2}%, of which {:.2}% is jvmscope's own", own.percent_of_jvm))
    };
    let ((_, plain_total), (with_measures, measures_total)) =
        (total(added[0], &plain), total(added[1], &measures));
    let busy = plain.percent_of_core;
    let mut rows = vec![
        Row::new("jvmscope's own CPU at 99 Hz, beside H2's one busy thread", format!("{busy:.2}% of a core"))
            .target("at most 0.5%", busy <= 0.5),
        Row::new("The same beside an idle JVM", format!("{idle:.3}% of a core"))
            .target("at most 0.1%", idle <= 0.1),
        Row::new("jvmscope's time for a sample of H2 at 6,000 Hz", format!("{sample_us:.1} µs"))
            .target("at most 10 µs", sample_us <= 10.0),
        Row::new("H2, all CPU time added by `profile`", plain_total),
        Row::new("H2, all CPU time added by `profile --alloc --lock`", measures_total)
            .target("at most 2%", with_measures <= 2.0),
    ];
    let peers = ["JFR's profile settings", "async-profiler", "async-profiler with `--alloc --lock`"];
    for (peer, added) in peers.iter().zip(&added[2..]) {
        rows.push(Row::new(format!("H2, CPU time added by {peer}"), format!("{added:+.2}%")));
    }
    Ok(rows)
}
