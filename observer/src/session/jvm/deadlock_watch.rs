//! Searches a JVM for deadlocks now and then.

use std::time::{Duration, Instant};

use observer_events::event::wait::Deadlock;

use super::vm_reader::VmReader;
use crate::dump::find_deadlocks;
use crate::target::Process;

/// A search spends at most this long on virtual threads, and on waiting for a collection.
const READING_TIME: Duration = Duration::from_millis(20);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

/// How often searches come.
#[derive(Clone, Copy)]
pub struct Pace {
    pub shortest_interval: Duration,
    /// The interval is at least this many times as long as a search takes.
    pub cost_factor: u32,
}

impl Pace {
    pub(super) fn interval(self, cost: Duration) -> Duration {
        cost.saturating_mul(self.cost_factor).clamp(self.shortest_interval, LONGEST_INTERVAL)
    }
}

#[derive(Default)]
pub struct DeadlockWatch {
    /// `None` until a search has succeeded.
    pub latest: Option<Vec<Deadlock>>,
    due: Option<Instant>,
}

impl DeadlockWatch {
    pub fn is_due(&self) -> bool {
        self.due.is_none_or(|due| due <= Instant::now())
    }

    /// Returns the deadlocks that the last search did not have.
    pub fn search(&mut self, reader: &mut VmReader, process: &Process, pace: Pace) -> Vec<Deadlock> {
        let began = Instant::now();
        let found = reader
            .with_threads()
            .and_then(|(threads, vm)| find_deadlocks(threads, vm, process, READING_TIME).ok());
        let interval = pace.interval(began.elapsed());
        // A search that a collection has spoilt is soon tried again.
        self.due = Some(Instant::now() + if found.is_some() { interval } else { pace.shortest_interval });
        let Some(found) = found else { return Vec::new() };
        let known = self.latest.replace(found.clone()).unwrap_or_default();
        found.into_iter().filter(|deadlock| !known.contains(deadlock)).collect()
    }
}
