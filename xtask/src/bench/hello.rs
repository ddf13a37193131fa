//! Hello, traced from start to end, by jvmscope and by bpftrace.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use super::cost::{BPFTRACE_ENTRY, BPFTRACE_RETURN};
use super::table::Row;
use super::{Setup, bpftrace, median};
use crate::jdk::Jdk;

/// Its seconds, and the lines that it wrote.
fn timed(trace: impl FnOnce(&NamedTempFile) -> Result<()>) -> Result<[f64; 2]> {
    let (file, started) = (NamedTempFile::new()?, Instant::now());
    trace(&file)?;
    Ok([started.elapsed().as_secs_f64(), memchr::memchr_iter(b'\n', &fs::read(&file)?).count() as f64])
}

fn run(command: &mut Command, output: impl Into<Stdio>) -> Result<()> {
    let output = command.stdout(output).output()?;
    ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    eprintln!("xtask: Hello");
    // `bpftrace -c` cannot launch a JVM, so it traces all of a JDK, and needs one that nobody else runs.
    let folder = tempfile::tempdir()?;
    let jdk = Jdk { home: folder.path().join("jdk") };
    run(Command::new("cp").arg("--archive").args([&setup.jdk, &jdk.home]), Stdio::null())?;
    let hello =
        ["-XX:+DTraceMethodProbes".as_ref(), "-cp".as_ref(), setup.classes.as_os_str(), "Hello".as_ref()];
    let mut rounds = Vec::new();
    for _ in 0..setup.sized(9, 1) {
        let own = timed(|file| {
            let mut jvmscope = Command::new(&setup.binary);
            jvmscope.args(["--events", "method", "--"]).arg(jdk.tool("java")).args(hello);
            run(&mut jvmscope, File::create(file)?)
        })?;
        let peer = timed(|file| {
            let handlers = [("method__entry", BPFTRACE_ENTRY), ("method__return", BPFTRACE_RETURN)];
            let mut running = bpftrace::start_in(&jdk, None, &handlers, file.path())?;
            run(Command::new(jdk.tool("java")).args(hello), Stdio::null())?;
            running.interrupt()
        })?;
        rounds.push([own[0], own[1], peer[0], peer[1], own[0] / peer[0]]);
    }
    let [own, own_lines, peer, peer_lines, ratio] =
        std::array::from_fn(|column| median(rounds.iter().map(|round| round[column])));
    Ok(vec![
        Row::new("Hello from start to end under bpftrace", format!("{peer:.2} s, {peer_lines} lines")),
        Row::new("Hello from start to end under jvmscope", format!("{own:.2} s, {own_lines} lines")),
        Row::new("Hello, jvmscope against bpftrace", format!("{ratio:.2}×"))
            .target("at most 0.5×", ratio <= 0.5),
    ])
}
