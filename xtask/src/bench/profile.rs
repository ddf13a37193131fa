//! What a profile of H2 costs.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::fleet::start_h2;
use super::memory::megabytes;
use super::running::{Calls, Running};
use super::table::Row;
use super::{Setup, profile_cost};

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    let (folder, mut database) = (tempfile::tempdir()?, start_h2(setup)?);
    let parts = [profile_cost::measure, memory].map(|part| part(setup, &mut database, folder.path()));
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
