//! All that a profile costs: what it adds to the JVM, and jvmscope's own CPU time. JFR and async-profiler are the peers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use super::Setup;
use super::fleet::{Daemon, start_h2};
use super::profile::{keep_busy, output, start};
use super::running::{Calls, cpu_seconds};
use super::table::Row;

/// With this many samples a second, 64 cores are busy.
const HIGH_RATE: &str = "6000";

pub enum Profiler {
    Jvmscope(&'static [&'static str]),
    FlightRecorder,
    /// It has the name of JFR's settings.
    Jfr(&'static str),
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
            Self::Jvmscope(options) => Some(start(setup, database, options, &folder.join("own.jvms"))?),
            Self::FlightRecorder => {
                let options = ["-p".as_ref(), pid.as_ref(), "--record".as_ref(), folder.as_os_str()];
                Some(Daemon::start(setup, &options)?.running)
            }
            Self::Jfr(settings) => {
                jcmd(&["JFR.start", "name=bench", &format!("settings={settings}")]).map(|_| None)?
            }
            Self::Asprof(path, options) => {
                asprof(path, &[&["start", "-e", "cpu"], *options].concat()).map(|_| None)?
            }
        };
        let result = work(database)?;
        match (self, running) {
            (_, Some(mut running)) => running.interrupt()?,
            (Self::Jfr(_), _) => drop(jcmd(&["JFR.stop", "name=bench"])?),
            (Self::Asprof(path, _), _) => drop(asprof(path, &["stop"])?),
            _ => {}
        }
        Ok(result)
    }
}

/// The CPU time of one H2 over that of its twin, as they take turns at the same work. So the machine's drift cancels.
fn cpu_ratio(mut twins: [&mut Calls; 2], seconds: u64) -> Result<f64> {
    let (before, started) = (twins.each_ref().map(|twin| cpu_seconds(twin.pid())), Instant::now());
    while started.elapsed().as_secs() < seconds {
        twins.iter_mut().try_for_each(|twin| twin.round().map(drop))?;
    }
    let [first, second] = before;
    Ok((cpu_seconds(twins[0].pid())? - first?) / (cpu_seconds(twins[1].pid())? - second?))
}

/// The percentage that the profiler adds to a JVM's CPU time. Each twin is profiled in turn, so their own difference cancels.
pub fn added_to_jvm(
    setup: &Setup,
    [first, second]: [&mut Calls; 2],
    profiler: &Profiler,
    folder: &Path,
) -> Result<f64> {
    let ratio = |profiled: &mut Calls, twin: &mut Calls| {
        profiler.around(setup, profiled, folder, |profiled| {
            cpu_ratio([profiled, twin], setup.sized(10, 1))?;
            cpu_ratio([profiled, twin], setup.sized(25, 1))
        })
    };
    Ok(((ratio(first, second)? * ratio(second, first)?).sqrt() - 1.0) * 100.0)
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
    // The first samples read the JVM's libraries, which beside an idle JVM could come at any time.
    keep_busy(database, 1)?;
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
        vec![Profiler::Jvmscope(PLAIN), Profiler::Jvmscope(MEASURES), Profiler::Jfr("profile")];
    if let Some(path) = &setup.asprof {
        let options: [&[&str]; 2] = [&[], &["--alloc", "512k", "--lock", "10us"]];
        profilers.extend(options.map(|options| Profiler::Asprof(path.clone(), options)));
    }
    let mut twin = start_h2(setup)?;
    keep_busy(&mut twin, setup.sized(20, 1))?;
    let added = profilers.iter().map(|profiler| added_to_jvm(setup, [database, &mut twin], profiler, folder));
    let added = added.collect::<Result<Vec<_>>>()?;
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
