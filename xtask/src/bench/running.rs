//! The processes of a benchmark. Each is killed when dropped, so that a failed run leaves none behind.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::Setup;

/// A tracer has dealt with a burst of events within this time.
pub const DRAINING: Duration = Duration::from_millis(200);
const DEADLINE: Duration = Duration::from_secs(120);

/// The CPU time of a process, with that of its threads that have exited.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid.try_into()?))?;
    Ok(Duration::from(clock.now()?).as_secs_f64())
}

/// Measures the CPU time of several processes together, such as a JVM and its tracer.
pub struct CpuMeter {
    pids: Vec<u32>,
    began: f64,
}

impl CpuMeter {
    pub fn start(pids: &[u32]) -> Result<Self> {
        let meter = Self { pids: pids.into(), began: 0.0 };
        Ok(Self { began: meter.seconds()?, ..meter })
    }

    pub fn seconds(&self) -> Result<f64> {
        Ok(self.pids.iter().copied().map(cpu_seconds).sum::<Result<f64>>()? - self.began)
    }

    pub fn ns_each(&self, count: u64) -> Result<f64> {
        Ok(self.seconds()? * 1e9 / count as f64)
    }
}

pub struct Running {
    child: Child,
    name: String,
    /// Present when standard output is a pipe.
    stdout: Option<BufReader<ChildStdout>>,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command, stdout: impl Into<Stdio>) -> Result<Running> {
        let name = command.get_program().display().to_string();
        let stderr = NamedTempFile::new()?;
        command.stdin(Stdio::piped()).stdout(stdout).stderr(File::create(&stderr)?);
        let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        Ok(Running { stdout: child.stdout.take().map(BufReader::new), child, name, stderr })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn messages(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.stderr)?)
    }

    pub fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.stdout.as_mut().context("no pipe to read")?.read_line(&mut line)?;
        ensure!(!line.is_empty(), "{} ended early:\n{}", self.name, self.messages()?);
        Ok(line)
    }

    /// Sends an empty line, and returns the answer.
    pub fn ask(&mut self) -> Result<String> {
        if self.child.stdin.as_mut().context("no pipe to write")?.write_all(b"\n").is_err() {
            bail!("{} ended early, with {}:\n{}", self.name, self.child.wait()?, self.messages()?);
        }
        self.read_line()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn await_message(&mut self, text: &str) -> Result<()> {
        let stderr = self.stderr.path().to_owned();
        self.await_text(&stderr, text)
    }

    pub fn await_text(&mut self, file: &Path, text: &str) -> Result<()> {
        let started = Instant::now();
        while !String::from_utf8_lossy(&fs::read(file)?).contains(text) {
            if self.child.try_wait()?.is_some() || started.elapsed() > DEADLINE {
                bail!("{} never printed {text:?}:\n{}", self.name, self.messages()?);
            }
            sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Ends it as Ctrl-C would.
    pub fn interrupt(&mut self) -> Result<()> {
        // A full pipe would keep it from ending.
        self.stdout = None;
        kill_process(Pid::from_child(&self.child), Signal::INT)?;
        let status = self.child.wait()?;
        ensure!(status.success(), "{} ended with {status}:\n{}", self.name, self.messages()?);
        Ok(())
    }

    /// As [`Running::interrupt`], and gives the last that `look` saw of it.
    pub fn interrupt_watching<T>(mut self, look: impl Fn(u32) -> Option<T>) -> Result<Option<T>> {
        kill_process(Pid::from_child(&self.child), Signal::INT)?;
        let looks = std::iter::from_fn(|| look(self.pid()).inspect(|_| sleep(Duration::from_millis(1))));
        let last = looks.last();
        ensure!(self.child.wait()?.success(), "{} failed:\n{}", self.name, self.messages()?);
        Ok(last)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A warmed-up JVM whose busy threads make the same calls in every round.
pub struct Calls {
    jvm: Running,
    pub events_per_round: u64,
}

impl Calls {
    const EVENTS_PER_STEP: u64 = 20;

    pub fn start(setup: &Setup, events_per_round: u64) -> Result<Calls> {
        Self::on_threads(setup, events_per_round, 1)
    }

    pub fn on_threads(setup: &Setup, events_per_round: u64, threads: u64) -> Result<Calls> {
        let steps = (events_per_round / threads / Self::EVENTS_PER_STEP).to_string();
        Self::of(setup.java().args(["Calls", &steps, &threads.to_string(), "wait"]), events_per_round)
    }

    /// Any fixture that prints a line when it is warm, and `ELAPSED_NS` for each line of input.
    pub fn of(java: &mut Command, events_per_round: u64) -> Result<Calls> {
        let mut jvm = Running::start(java, Stdio::piped())?;
        jvm.read_line()?;
        Ok(Calls { jvm, events_per_round })
    }

    pub fn pid(&self) -> u32 {
        self.jvm.pid()
    }

    /// Runs a round, and returns the time that it took by the JVM's clock.
    pub fn round(&mut self) -> Result<Duration> {
        let line = self.jvm.ask()?;
        let nanos = line.strip_prefix("ELAPSED_NS ").with_context(|| format!("Calls printed {line:?}"))?;
        Ok(Duration::from_nanos(nanos.trim().parse()?))
    }
}
