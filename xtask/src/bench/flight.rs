//! What `serve --record` costs a host, a JVM and a disk, and how soon its folder gives a page.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};

use super::fleet::{Daemon, start_h2, start_service};
use super::memory::megabytes;
use super::profile::{keep_busy, output};
use super::profile_cost::{Profiler, added_to_jvm};
use super::running::cpu_seconds;
use super::table::Row;
use super::{Setup, median};

const DAY_SECONDS: f64 = 86_400.0;
/// A report also reads what lies this near its range, and the links must stay out of that.
const MARGIN_SECONDS: u64 = 31;
const WINDOWS_A_DAY: u32 = 144;

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    let (scratch, mut database) = (tempfile::tempdir()?, start_h2(setup)?);
    let folder = scratch.path().join("day");
    eprintln!("xtask: serve --record, with 30 JVMs, for ten minutes");
    let services = (1..30).map(|_| start_service(setup)).collect::<Result<Vec<_>>>()?;
    let mut daemon = Daemon::start(setup, &["--record".as_ref(), folder.as_os_str()])?;
    let (pid, began) = (daemon.running.pid(), Instant::now());
    keep_busy(&mut database, setup.sized(20, 1))?;
    let (warm, cpu_before) = (Instant::now(), cpu_seconds(pid)?);
    for _ in 0..setup.sized(41, 1) {
        keep_busy(&mut database, setup.sized(15, 1))?;
        daemon.scrape("jvmscope_jvms")?;
    }
    let share = 100.0 * (cpu_seconds(pid)? - cpu_before) / warm.elapsed().as_secs_f64();
    let (peak, seconds) = (megabytes(pid, "VmHWM:")?, began.elapsed().as_secs_f64());
    daemon.running.interrupt()?;
    drop(services);

    let windows = fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let own = format!("Z-{}-", database.pid());
    let megabytes_a_day = |is_busy: bool| {
        let chosen = windows.iter().filter(|path| path.to_string_lossy().contains(&own) == is_busy);
        chosen.filter_map(|path| path.metadata().ok()).map(|file| file.len() as f64).sum::<f64>() / 1e6
            * DAY_SECONDS
            / seconds
    };
    let (busy, quiet) = (megabytes_a_day(true), megabytes_a_day(false) / 29.0);
    let page_seconds = time_page(setup, &folder, &windows, began)?;

    eprintln!("xtask: serve --record, beside JFR");
    let mut twin = start_h2(setup)?;
    keep_busy(&mut twin, setup.sized(20, 1))?;
    let [ours, jfr] = [Profiler::FlightRecorder, Profiler::Jfr("default")]
        .map(|profiler| added_to_jvm(setup, [&mut database, &mut twin], &profiler, scratch.path()));
    let ours = ours?;
    Ok(vec![
        Row::new("`serve --record` with 30 JVMs, of which H2 is busy, CPU", format!("{share:.2}% of a core"))
            .target("under 2%", share < 2.0),
        Row::new("Its peak resident memory", format!("{peak:.1} MB")).target("under 150 MB", peak < 150.0),
        Row::new("H2, CPU time added inside the JVM by `serve --record`", format!("{ours:+.2}%"))
            .target("under 1%", ours < 1.0),
        Row::new("H2, CPU time added by JFR's default recording", format!("{:+.2}%", jfr?)),
        Row::new("Disk for a day of H2 on one busy core", format!("{busy:.0} MB"))
            .target("under 100 MB", busy < 100.0),
        Row::new("Disk for a day of each lightly loaded JVM", format!("{quiet:.0} MB")),
        Row::new(
            "Ten minutes of all 30 JVMs, out of a day's files, become a page",
            format!("{page_seconds:.1} s"),
        )
        .target("under 3 s", page_seconds < 3.0),
    ])
}

/// Each JVM's first window gets a day of earlier ones, as links under the names that those would have.
fn time_page(setup: &Setup, folder: &Path, windows: &[PathBuf], began: Instant) -> Result<f64> {
    let mut pids = BTreeSet::new();
    for path in BTreeSet::from_iter(windows) {
        let name = path.file_name().context("a window has no name")?.to_string_lossy();
        let [_, pid, number, rest] = Vec::from_iter(name.split('-'))[..] else { continue };
        if !pids.insert(pid.to_owned()) {
            continue;
        }
        for window in 0..setup.sized(WINDOWS_A_DAY, 0) {
            let number = u32::from_str_radix(number, 16)?.wrapping_sub(WINDOWS_A_DAY - window);
            let time = format!("20000101T{:02}{}000.000Z", window / 6, window % 6);
            fs::hard_link(path, folder.join(format!("{time}-{pid}-{number:08x}-{rest}")))?;
        }
    }
    let time_one = |_| {
        let (mut report, started) = (Command::new(&setup.binary), Instant::now());
        let seconds = began.elapsed().as_secs().saturating_sub(setup.sized(MARGIN_SECONDS, 0)).max(1);
        output(
            report
                .arg("report")
                .arg(folder)
                .args(["--from", &format!("-{seconds}s"), "-o"])
                .arg(folder.with_extension("html")),
        )?;
        Ok(started.elapsed().as_secs_f64())
    };
    Ok(median((0..3).map(time_one).collect::<Result<Vec<_>>>()?))
}
