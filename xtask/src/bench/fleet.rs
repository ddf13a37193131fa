//! What `serve` costs a host and its JVMs, and how soon it finds a new one.

use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::memory::megabytes;
use super::running::{Calls, Running, cpu_seconds};
use super::table::Row;
use super::{Setup, median};

pub const H2_PACKAGE: &str = "libh2-java";
pub const H2_JAR: &str = "/usr/share/java/h2.jar";
const SCRAPE_EVERY: Duration = Duration::from_secs(5);

pub struct Daemon {
    pub running: Running,
    address: String,
}

impl Daemon {
    pub fn start(setup: &Setup, options: &[&OsStr]) -> Result<Daemon> {
        let mut serve = Command::new(&setup.binary);
        serve.args(["serve", "--listen", "127.0.0.1:0", "--expire-after", "1s"]).args(options);
        let mut running = Running::start(&mut serve, Stdio::null())?;
        running.await_message("/metrics")?;
        let messages = running.messages()?;
        let address = messages.split_once("http://").and_then(|(_, rest)| rest.split('/').next());
        Ok(Daemon { address: address.context("serve named no address")?.into(), running })
    }

    /// The sum of a metric's series.
    pub fn scrape(&self, metric: &str) -> Result<f64> {
        let (mut connection, mut page) = (TcpStream::connect(&self.address)?, String::new());
        connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        connection.read_to_string(&mut page)?;
        let series = page.lines().filter(|line| line.starts_with(metric));
        Ok(series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }

    fn cpu_seconds(&self) -> Result<f64> {
        cpu_seconds(self.running.pid())
    }

    /// Its descriptors and megabytes, once what has exited has expired.
    fn holdings(&self) -> Result<(usize, f64)> {
        sleep(Duration::from_secs(2));
        let pid = self.running.pid();
        Ok((fs::read_dir(format!("/proc/{pid}/fd"))?.count(), megabytes(pid, "VmRSS:")?))
    }
}

/// With no probe flags.
fn java(setup: &Setup, arguments: &[&str]) -> Command {
    let mut java = Command::new(setup.jdk().tool("java"));
    java.arg("-cp").arg(format!("{}:{H2_JAR}", setup.classes.display())).arg("-XX:+UseG1GC").args(arguments);
    java
}

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    Ok([thirty_jvms(setup)?, h2(setup)?, threads(setup)?, churn(setup)?].into_iter().flatten().collect())
}

fn thirty_jvms(setup: &Setup) -> Result<Vec<Row>> {
    eprintln!("xtask: serve, with 30 JVMs");
    let _jvms = (0..30).map(|_| start_service(setup)).collect::<Result<Vec<_>>>()?;
    let daemon = Daemon::start(setup, &[])?;
    let (started, cpu_before) = (Instant::now(), daemon.cpu_seconds()?);
    let mut collections = 0.0;
    for _ in 0..setup.sized(6, 1) {
        sleep(SCRAPE_EVERY);
        collections = daemon.scrape("jvm_gc_duration_seconds_count")?;
    }
    let seconds = started.elapsed().as_secs_f64();
    let share = (daemon.cpu_seconds()? - cpu_before) / seconds * 100.0;
    let peak = megabytes(daemon.running.pid(), "VmHWM:")?;
    let rate = collections / seconds;
    Ok(vec![
        Row::new(
            format!("serve with 30 JVMs and {rate:.0} collections a second, CPU"),
            format!("{share:.2}% of a core"),
        )
        .target("under 1%", share < 1.0),
        Row::new("serve with 30 JVMs, peak resident memory", format!("{peak:.1} MB"))
            .target("under 80 MB", peak < 80.0),
    ])
}

/// The median ratio of the time that `work` takes with the daemon and without, each first in turn.
fn slowdown(
    setup: &Setup,
    pairs: usize,
    mut work: impl FnMut(Option<&Daemon>) -> Result<Duration>,
) -> Result<f64> {
    let mut ratios = Vec::new();
    for pair in 0..pairs {
        let mut times = [0.0; 2];
        for watched in [pair % 2 == 0, pair % 2 != 0] {
            let daemon = watched.then(|| Daemon::start(setup, &[])).transpose()?;
            times[usize::from(watched)] = work(daemon.as_ref())?.as_secs_f64();
            if let Some(mut daemon) = daemon {
                daemon.running.interrupt()?;
            }
        }
        ratios.push(times[1] / times[0]);
    }
    Ok(median(ratios))
}

pub fn start_service(setup: &Setup) -> Result<Calls> {
    Calls::of(&mut java(setup, &["-Xmx32m", "-Xmn8m", "Service"]), 0)
}

pub fn start_h2(setup: &Setup) -> Result<Calls> {
    Calls::of(&mut java(setup, &["-Xms256m", "-Xmx256m", "-Xmn32m", "Database"]), 0)
}

fn h2(setup: &Setup) -> Result<Vec<Row>> {
    eprintln!("xtask: serve, beside H2");
    let mut database = start_h2(setup)?;
    let (mut collections, mut seconds) = (0.0, 0.0);
    let ratio = slowdown(setup, setup.sized(100, 3), |daemon| {
        // The first round after a rest is the least steady.
        let (first, rest) = (database.round()?, (0..4).map(|_| database.round()).sum::<Result<Duration>>()?);
        if let Some(daemon) = daemon {
            collections += daemon.scrape("jvm_gc_duration_seconds_count")?;
            seconds += (first + rest).as_secs_f64();
        }
        Ok(rest)
    })?;
    ensure!(collections > 0.0, "serve saw no collection of H2's");
    let (percent, rate) = ((ratio - 1.0) * 100.0, collections / seconds);
    let row = Row::new(
        format!("H2 at {rate:.0} collections a second, time added by serve"),
        format!("{percent:+.2}%"),
    );
    Ok(vec![row.target("under 1%", percent < 1.0)])
}

fn threads(setup: &Setup) -> Result<Vec<Row>> {
    eprintln!("xtask: serve, beside a process that only starts threads");
    let ratio = slowdown(setup, setup.sized(20, 3), |_| {
        let started = Instant::now();
        (0..3000).for_each(|_| drop(thread::spawn(|| ()).join()));
        Ok(started.elapsed())
    })?;
    Ok(vec![Row::new("Starting and ending a thread in another process, under serve", format!("{ratio:.2}×"))])
}

fn churn(setup: &Setup) -> Result<Vec<Row>> {
    let count = setup.sized(500, 10);
    eprintln!("xtask: serve, while {count} JVMs come and go");
    let mut daemon = Daemon::start(setup, &[])?;
    let come_and_go = |daemon: &mut Daemon| -> Result<f64> {
        let started = Instant::now();
        let jvm = Running::start(&mut java(setup, &["-Xmx32m", "Service"]), Stdio::null())?;
        daemon.running.await_message(&format!("tracing pid {} ", jvm.pid()))?;
        Ok(started.elapsed().as_secs_f64() * 1e3)
    };
    // The first few bring in the code and the buffers that attaching uses.
    for _ in 0..10 {
        come_and_go(&mut daemon)?;
    }
    let (descriptors, memory) = daemon.holdings()?;
    let millis = (0..count).map(|_| come_and_go(&mut daemon)).collect::<Result<Vec<_>>>()?;
    let (descriptors_after, memory_after) = daemon.holdings()?;
    let slowest = millis.iter().copied().fold(0.0, f64::max);
    Ok(vec![
        Row::new(
            "From starting `java` until it is traced, median and slowest",
            format!("{:.0} ms, {slowest:.0} ms", median(millis)),
        )
        .target("within 200 ms", slowest <= 200.0),
        Row::new(
            format!("Descriptors before and after {count} JVMs"),
            format!("{descriptors}, {descriptors_after}"),
        )
        .target("the same", descriptors == descriptors_after),
        Row::new(
            format!("Resident memory before and after {count} JVMs"),
            format!("{memory:.1} MB, {memory_after:.1} MB"),
        )
        .target("flat, within 1 MB", memory_after - memory <= 1.0),
    ])
}
