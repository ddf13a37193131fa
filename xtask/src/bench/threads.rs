//! What a thread dump costs beside `jstack`, and what the reasons for waits cost a JVM that does nothing but wait.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::memory::time_and_peak;
use super::running::{CpuMeter, Running};
use super::table::Row;
use super::{Setup, harm, median};
use crate::jdk::Jdk;

/// Starts a JVM with parked threads, which logs its safepoints.
fn throng(setup: &Setup, jdk: &Jdk, kind: &str, count: u32, log: &Path) -> Result<Running> {
    let mut java = Command::new(jdk.tool("java"));
    java.arg(format!("-Xlog:safepoint:file={}", log.display())).arg("-cp").arg(&setup.classes);
    let mut jvm = Running::start(java.args(["Throng", kind, &count.to_string()]), Stdio::piped())?;
    jvm.read_line()?;
    Ok(jvm)
}

fn stopped_ms(log: &Path) -> Result<f64> {
    let log = fs::read_to_string(log)?;
    let totals =
        log.lines().filter_map(|line| line.split_once("Total: ")?.1.split(' ').next()?.parse::<f64>().ok());
    Ok(totals.sum::<f64>() / 1e6)
}

/// The CPU time of the children that have ended.
fn children_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

/// Gives the medians of the seconds, the peak megabytes, the milliseconds for which the JVM was stopped, and the CPU
/// seconds of the command and the JVM. The output must have `text`.
fn dump(setup: &Setup, jvm: &Running, command: &mut Command, text: &str, log: &Path) -> Result<[f64; 4]> {
    let (output, mut runs) = (tempfile::NamedTempFile::new()?, Vec::new());
    for _ in 0..setup.sized(7, 1) {
        let (before_ms, meter, children) =
            (stopped_ms(log)?, CpuMeter::start(&[jvm.pid()])?, children_seconds()?);
        let (time, peak) = time_and_peak(&Running::start(command, fs::File::create(&output)?)?)?;
        let cpu_seconds = meter.seconds()? + children_seconds()? - children;
        ensure!(fs::read_to_string(&output)?.contains(text), "{command:?} did not print {text}");
        runs.push([time.as_secs_f64(), peak, stopped_ms(log)? - before_ms, cpu_seconds]);
    }
    Ok([0, 1, 2, 3].map(|figure| median(runs.iter().map(|run| run[figure]))))
}

fn dumps(setup: &Setup) -> Result<Vec<Row>> {
    let (jdk, folder) = (Jdk { home: setup.newest_jdk.clone() }, tempfile::tempdir()?);
    let threads = |jvm: &Running| {
        let mut jvmscope = Command::new(&setup.binary);
        jvmscope.args(["threads", "-p", &jvm.pid().to_string()]);
        jvmscope
    };
    let (count, log) = (setup.sized(2000, 100), folder.path().join("platform.log"));
    let (jvm, last) = (throng(setup, &jdk, "platform", count, &log)?, format!("\"throng-{}\"", count - 1));
    let [seconds, _, stopped, cpu] = dump(setup, &jvm, &mut threads(&jvm), &last, &log)?;
    let [peer_seconds, _, peer_stopped, peer_cpu] = dump(
        setup,
        &jvm,
        Command::new(jdk.tool("jstack")).args(["-l", &jvm.pid().to_string()]),
        &last,
        &log,
    )?;
    drop(jvm);

    let (many, log) = (setup.sized(100_000, 1000), folder.path().join("virtual.log"));
    let jvm = throng(setup, &jdk, "virtual", many, &log)?;
    let [virtual_seconds, peak, ..] =
        dump(setup, &jvm, &mut threads(&jvm), &format!("{many} virtual threads"), &log)?;
    Ok(vec![
        Row::new(
            format!("`jstack -l` of {count} threads"),
            format!("{peer_seconds:.2} s; the JVM stops for {peer_stopped:.0} ms"),
        ),
        Row::new(
            "`threads` of the same",
            format!(
                "{seconds:.2} s, {:.2}× as long; the JVM stops for {stopped:.0} ms",
                seconds / peer_seconds
            ),
        )
        .target("under 1 s, and no stop", seconds < 1.0 && stopped == 0.0),
        Row::beside(
            "That dump, CPU time of the JVM and the tool",
            "jstack",
            [cpu, peer_cpu].map(|seconds| format!("{seconds:.2} s")),
        ),
        Row::new(
            format!("`threads` of {many} parked virtual threads"),
            format!("{virtual_seconds:.2} s, {peak:.0} MB"),
        )
        .target("under 5 s and 200 MB", virtual_seconds < 5.0 && peak < 200.0),
    ])
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    eprintln!("xtask: threads");
    let mut rows = dumps(setup)?;
    let [queues, sockets] = harm::ON_ONE_CORE;
    let calls = "calls --instrument --include Overload$Requests --slower-than 1s";
    rows.extend(harm::storm(setup, queues, &[calls, "profile --wall"], 6)?);
    rows.extend(harm::storm(setup, sockets, &[calls, "tool io"], 6)?);
    Ok(rows)
}
