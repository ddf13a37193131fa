//! Reads the kernel's view of a JVM's threads from `/proc/PID/task`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use procfs::FromRead;

use super::{KernelThread, Process};

/// The lines of `schedstat` and `syscall` are shorter than this.
const MAX_LINE_BYTES: usize = 256;

/// The scheduler's totals for a thread. They change whenever the thread has run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SchedStat {
    pub cpu_ns: u64,
    pub run_queue_ns: u64,
    pub timeslices: u64,
}

impl SchedStat {
    fn parse(line: &str) -> Option<Self> {
        let mut numbers = line.split_whitespace().map(|word| word.parse().ok());
        Some(Self { cpu_ns: numbers.next()??, run_queue_ns: numbers.next()??, timeslices: numbers.next()?? })
    }

    /// `folder` is the thread's in `/proc`.
    pub(super) fn of_task(folder: &Path) -> Option<Self> {
        read_line(&File::open(folder.join("schedstat")).ok()?, Self::parse)
    }

    /// A kernel that does not keep these totals gives zeros.
    pub fn is_counted(self) -> bool {
        self != Self::default()
    }
}

pub struct Task {
    pub thread: KernelThread,
    folder: PathBuf,
    schedstat: Option<File>,
}

impl Task {
    pub fn list(process: &Process) -> Result<impl Iterator<Item = Self>> {
        Ok(process.threads()?.map(|thread| Self {
            folder: process.entry(&format!("task/{}", thread.listed_as)),
            thread,
            schedstat: None,
        }))
    }

    /// Spends a file descriptor to make [`Task::schedstat`] cheaper.
    pub fn keep_schedstat_open(&mut self) {
        self.schedstat = self.open("schedstat");
    }

    /// `None` once the thread has exited.
    pub fn schedstat(&self) -> Option<SchedStat> {
        match &self.schedstat {
            Some(file) => read_line(file, SchedStat::parse),
            None => SchedStat::of_task(&self.folder),
        }
    }

    /// The thread's stack pointer and program counter. `None` if it is running or waiting for a CPU.
    pub fn blocked_at(&self) -> Option<[u64; 2]> {
        read_line(&self.open("syscall")?, parse_syscall)
    }

    /// The number and the first two arguments of the system call in which the thread is blocked.
    pub fn blocked_in(&self) -> Option<[u64; 3]> {
        read_line(&self.open("syscall")?, |line| {
            let mut words = line.split_whitespace();
            Some([words.next()?.parse().ok()?, hexadecimal(words.next()?)?, hexadecimal(words.next()?)?])
        })
    }

    /// Whether the thread is in an uninterruptible sleep.
    pub fn waits_for_device(&self) -> bool {
        let state = self.open("stat").and_then(|file| procfs::process::Stat::from_read(file).ok());
        state.is_some_and(|stat| stat.state == 'D')
    }

    fn open(&self, name: &str) -> Option<File> {
        File::open(self.folder.join(name)).ok()
    }
}

fn read_line<T>(file: &File, parse: fn(&str) -> Option<T>) -> Option<T> {
    let mut line = [0; MAX_LINE_BYTES];
    let length = file.read_at(&mut line, 0).ok()?;
    parse(str::from_utf8(&line[..length]).ok()?)
}

fn hexadecimal(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

/// The line ends with the stack pointer and the program counter.
fn parse_syscall(line: &str) -> Option<[u64; 2]> {
    let mut words = line.split_whitespace().rev().map(hexadecimal);
    let pc = words.next()??;
    Some([words.next()??, pc])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedstat_has_three_totals() {
        let stat = SchedStat::parse("1200 34 5\n").unwrap();
        assert_eq!(stat, SchedStat { cpu_ns: 1200, run_queue_ns: 34, timeslices: 5 });
        assert!(stat.is_counted());
        assert!(!SchedStat::parse("0 0 0\n").unwrap().is_counted());
        assert_eq!(SchedStat::parse("1200 34"), None);
    }

    #[test]
    fn only_a_blocked_thread_has_a_stack_pointer() {
        assert_eq!(parse_syscall("202 0x1 0x2 0x3 0x4 0x5 0x6 0x7ff0 0x4010\n"), Some([0x7ff0, 0x4010]));
        assert_eq!(parse_syscall("-1 0x7ff0 0x4010\n"), Some([0x7ff0, 0x4010]));
        assert_eq!(parse_syscall("running\n"), None);
    }
}
