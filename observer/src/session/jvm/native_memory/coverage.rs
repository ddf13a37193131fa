//! The parts of a run in which the overhead budget left the probes for native memory attached.

use std::ops::Range;

use observer_events::event::Pid;
use observer_events::event::coverage::{Change, Family};
use observer_events::notice;

/// A window of the probes on `malloc`, and the gap after it.
struct Cycle {
    window: Range<u64>,
    gap_end_ns: u64,
}

pub struct Coverage {
    pub(super) pid: Pid,
    pub(super) began_ns: u64,
    window_began_ns: u64,
    gap_began_ns: u64,
    /// These are in time order.
    cycles: Vec<Cycle>,
    /// When the latest gap of the probes on `free` ended, and that of those on `mmap`.
    pub(super) frees_resumed_ns: Option<u64>,
    pub(super) mappings_resumed_ns: Option<u64>,
    has_warned: bool,
}

impl Coverage {
    pub(super) fn new(pid: Pid, began_ns: u64) -> Self {
        Self {
            pid,
            began_ns,
            window_began_ns: began_ns,
            gap_began_ns: began_ns,
            cycles: Vec::new(),
            frees_resumed_ns: None,
            mappings_resumed_ns: None,
            has_warned: false,
        }
    }

    pub fn follow(&mut self, family: Family, change: Change, time_ns: u64) {
        match (family, change) {
            (Family::Malloc, Change::WindowBegins) => self.window_began_ns = time_ns,
            (Family::Malloc, Change::GapBegins) => self.gap_began_ns = time_ns,
            (Family::Malloc, Change::GapEnds(_)) => {
                self.cycles
                    .push(Cycle { window: self.window_began_ns..self.gap_began_ns, gap_end_ns: time_ns });
                self.window_began_ns = time_ns;
            }
            // The user may not want to wait for the end of a run that cannot find the leak.
            (Family::Free, Change::GapBegins) if !std::mem::replace(&mut self.has_warned, true) => {
                notice::say(format_args!(
                    "pid {} calls free too often for its overhead budget, so a leak of small blocks may go unseen; --max-overhead raises the budget",
                    self.pid
                ));
            }
            (Family::Free, Change::GapEnds(_)) => self.frees_resumed_ns = Some(time_ns),
            (Family::Mmap, Change::GapEnds(_)) => self.mappings_resumed_ns = Some(time_ns),
            _ => {}
        }
    }

    /// The number of the window with this time, and how many times longer it is with its gap. `None` if no gap follows.
    pub(super) fn window_at(&self, time_ns: u64) -> Option<(usize, f64)> {
        let number = self.cycles.partition_point(|cycle| cycle.gap_end_ns <= time_ns);
        let Cycle { window, gap_end_ns } =
            self.cycles.get(number).filter(|cycle| cycle.window.contains(&time_ns))?;
        Some((number, (gap_end_ns - window.start) as f64 / (window.end - window.start) as f64))
    }

    /// How long the probes on `malloc` were detached after `since_ns`.
    pub(super) fn gaps_ns(&self, since_ns: u64) -> u64 {
        self.cycles.iter().map(|cycle| cycle.gap_end_ns.saturating_sub(cycle.window.end.max(since_ns))).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_window_that_a_gap_follows_is_scaled() {
        let (mut coverage, ends) = (Coverage::new(Pid(1), 0), Change::GapEnds(Default::default()));
        let changes = [(100, Change::WindowBegins), (150, Change::GapBegins), (600, ends)];
        for (time_ns, change) in changes.into_iter().chain([(650, Change::GapBegins), (800, ends)]) {
            coverage.follow(Family::Malloc, change, time_ns);
        }
        let windows = [50, 120, 620, 900].map(|time_ns| coverage.window_at(time_ns));
        assert_eq!(windows, [None, Some((0, 10.0)), Some((1, 4.0)), None]);
        assert_eq!([0, 700].map(|since_ns| coverage.gaps_ns(since_ns)), [600, 100]);
    }
}
