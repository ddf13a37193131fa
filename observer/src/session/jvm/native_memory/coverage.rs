//! The parts of a run in which the overhead budget left the probes for native memory attached.

use std::ops::Range;

use observer_events::event::Pid;
use observer_events::event::coverage::{Change, Family};

/// A gap is estimated from at most this much of the time on each side of it, which is more than a window.
const EDGE_NS: u64 = 250_000_000;

pub(super) struct Coverage {
    pub pid: Pid,
    pub began_ns: u64,
    /// The stretches in which both `malloc` and `free` were probed, in time order. An unended one ends at `u64::MAX`.
    watched: Vec<Range<u64>>,
    is_malloc_detached: bool,
    is_free_detached: bool,
    /// When the first and the latest gap of the probes on `free` began.
    pub free_gaps_ns: Option<Range<u64>>,
    /// When the latest gap of the probes on `mmap` ended.
    pub mappings_resumed_ns: Option<u64>,
}

impl Coverage {
    pub fn new(pid: Pid, began_ns: u64) -> Self {
        Self {
            pid,
            began_ns,
            watched: Vec::from_iter(Some(began_ns..u64::MAX)),
            is_malloc_detached: false,
            is_free_detached: false,
            free_gaps_ns: None,
            mappings_resumed_ns: None,
        }
    }

    pub fn follow(&mut self, family: Family, change: Change, time_ns: u64) {
        let was_watched = self.is_watched();
        match (family, change) {
            (Family::Malloc, Change::GapBegins) => self.is_malloc_detached = true,
            (Family::Malloc, Change::GapEnds(_)) => self.is_malloc_detached = false,
            (Family::Free, Change::GapBegins) => {
                self.is_free_detached = true;
                self.free_gaps_ns.get_or_insert(time_ns..time_ns).end = time_ns;
            }
            (Family::Free, Change::GapEnds(_)) => self.is_free_detached = false,
            (Family::Mmap, Change::GapEnds(_)) => self.mappings_resumed_ns = Some(time_ns),
            _ => {}
        }
        match (was_watched, self.is_watched()) {
            (true, false) => self.end_stretch(time_ns),
            (false, true) => self.watched.push(time_ns..u64::MAX),
            _ => {}
        }
    }

    fn is_watched(&self) -> bool {
        !self.is_malloc_detached && !self.is_free_detached
    }

    pub fn end_stretch(&mut self, time_ns: u64) {
        if let Some(last) = self.watched.last_mut() {
            last.end = last.end.min(time_ns).max(last.start);
        }
    }

    /// Whether the free of a block from this time may have gone unseen.
    pub fn precedes_free_gap(&self, time_ns: u64) -> bool {
        self.free_gaps_ns.as_ref().is_some_and(|gaps| time_ns < gaps.end)
    }

    /// The number of the last stretch that had begun at this time.
    pub fn stretch_at(&self, time_ns: u64) -> usize {
        self.watched.partition_point(|stretch| stretch.start <= time_ns).saturating_sub(1)
    }

    /// How many blocks in gaps a block from this time stands for. The last stretch must have been ended.
    pub fn share_of_gaps(&self, time_ns: u64) -> f64 {
        let number = self.stretch_at(time_ns);
        let neighbours = self.watched.iter().skip(number.saturating_sub(1));
        let edge_ns = |stretch: &Range<u64>| (stretch.end - stretch.start).min(EDGE_NS);
        let mut share = 0.0;
        for (before, after) in neighbours.clone().zip(neighbours.skip(1)).take(2) {
            if (before.end - edge_ns(before)..after.start + edge_ns(after)).contains(&time_ns) {
                let gap_ns = after.start.saturating_sub(before.end);
                share += gap_ns as f64 / (edge_ns(before) + edge_ns(after)).max(1) as f64;
            }
        }
        share
    }

    /// How long blocks were followed, or `None` if there was no gap. The last stretch must have been ended.
    pub fn watched_ns(&self) -> Option<u64> {
        (self.watched.len() > 1).then(|| self.watched.iter().map(|stretch| stretch.end - stretch.start).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_gap_is_shared_by_the_watched_time_on_both_sides() {
        let (mut coverage, ends) = (Coverage::new(Pid(1), 0), Change::GapEnds(Default::default()));
        for (time_ms, family, change) in [
            (1000, Family::Malloc, Change::GapBegins),
            (1520, Family::Malloc, ends),
            (1530, Family::Free, Change::GapBegins),
            (1531, Family::Malloc, Change::GapBegins),
            (1700, Family::Malloc, ends),
            (1730, Family::Free, ends),
        ] {
            coverage.follow(family, change, time_ms * MS);
        }
        coverage.end_stretch(1740 * MS);
        assert_eq!(
            [700, 800, 1525, 1735].map(|time_ms| coverage.share_of_gaps(time_ms * MS)),
            [0.0, 2.0, 12.0, 10.0]
        );
        assert_eq!([1525, 1735].map(|time_ms| coverage.precedes_free_gap(time_ms * MS)), [true, false]);
        assert_eq!(coverage.watched_ns(), Some(1020 * MS));
    }
}
