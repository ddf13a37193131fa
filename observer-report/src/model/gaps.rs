//! The times of a range at which a flight recorder has nothing.

use observer_events::event::Unrecorded;

use crate::range::{Interval, local_time};

const MAX_GAPS: usize = 10_000;
const MOST_DESCRIBED: usize = 5;
/// A recorder stops and starts for one JVM after another, so their gaps are the same to within this.
const SAME_NS: u64 = 10_000_000_000;

/// A gap without a pid is of all the chosen JVMs.
#[derive(Default)]
pub struct Gaps(Vec<(Option<u32>, Interval)>);

impl Gaps {
    pub fn add(&mut self, Unrecorded { pid, from_ns, to_ns }: Unrecorded, range: Interval) {
        let Some(gap) = range.overlap(Interval::new(from_ns, to_ns)) else { return };
        let is_known = |(pid, known): &(Option<u32>, Interval)| {
            pid.is_none()
                && gap.overlap(*known).is_some_and(|part| gap.length_ns() - part.length_ns() < SAME_NS)
        };
        if self.0.len() < MAX_GAPS && !self.0.iter().any(is_known) {
            self.0.push((pid, gap));
        }
    }

    pub fn all(&self) -> &[(Option<u32>, Interval)] {
        &self.0
    }

    pub fn of_all_ns(&self) -> u64 {
        self.0
            .iter()
            .filter(|(pid, _)| pid.is_none())
            .fold(0, |sum, (_, gap)| gap.length_ns().saturating_add(sum))
    }

    /// Gives a clause for each of the longest.
    pub fn describe(&self) -> Vec<String> {
        let mut longest = self.0.clone();
        longest.sort_by_key(|(_, gap)| !gap.length_ns());
        let clause = |(pid, gap): &(Option<u32>, Interval)| {
            let whose = pid.map(|pid| format!(" of pid {pid}")).unwrap_or_default();
            let (seconds, from, to) =
                (gap.length_ns() as f64 / 1e9, local_time(gap.start_ns), local_time(gap.end_ns));
            format!("nothing{whose} was recorded for {seconds:.1} s, from {from} to {to}")
        };
        let mut clauses = Vec::from_iter(longest.iter().take(MOST_DESCRIBED).map(clause));
        if let Some(more @ 1..) = longest.len().checked_sub(MOST_DESCRIBED) {
            clauses.push(format!("nothing was recorded at {more} more times, which the timeline shows"));
        }
        clauses
    }
}
