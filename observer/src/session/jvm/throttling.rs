//! The recent times at which a JVM's cgroup had used up its CPU quota, on any CPU.

use std::collections::VecDeque;

/// A quota's period is 100 ms by default, so this reaches back many seconds.
const MAX_INTERVALS: usize = 256;

/// The intervals are in order, and do not overlap. The times are monotonic.
#[derive(Default)]
pub struct Throttling(VecDeque<[u64; 2]>);

impl Throttling {
    pub fn add(&mut self, end_ns: u64, length_ns: u64) {
        let mut new = [end_ns.saturating_sub(length_ns), end_ns];
        while let Some([start_ns, end_ns]) = self.0.pop_back_if(|last| last[1] >= new[0]) {
            new = [new[0].min(start_ns), new[1].max(end_ns)];
        }
        if self.0.len() == MAX_INTERVALS {
            self.0.pop_front();
        }
        self.0.push_back(new);
    }

    pub fn overlap_ns(&self, from_ns: u64, to_ns: u64) -> u64 {
        let recent = self.0.iter().rev().take_while(|[_, end_ns]| *end_ns > from_ns);
        recent.map(|[start_ns, end_ns]| to_ns.min(*end_ns).saturating_sub(from_ns.max(*start_ns))).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_at_which_several_cpus_were_throttled_count_once() {
        let mut throttling = Throttling::default();
        for (end_ns, length_ns) in [(100, 60), (101, 70), (200, 50)] {
            throttling.add(end_ns, length_ns);
        }
        assert_eq!(throttling.overlap_ns(0, 1000), 70 + 50);
        assert_eq!(throttling.overlap_ns(90, 160), 11 + 10);
        assert_eq!(throttling.overlap_ns(110, 140), 0);
    }
}
