//! Estimates what a gap held, from how far the JVM got in it and in the window before it.
//!
//! Time alone would not do. Probes slow the very code that fires them, so events come at another pace in a
//! window than in a gap, and a storm may end early in a gap.

use observer_events::event::coverage::{Estimate, Family};

use crate::hotspot::Totals;

/// Probes can also add events: a thread that is slowed while it holds a lock makes others wait. A gap whose pace
/// falls by more than this is taken to have seen the storm end.
const MAX_EXTRA_EVENTS: f64 = 8.0;

/// Where probes take nearly all of a window's CPU time, what is left for the JVM's work is mostly error.
const MAX_SLOWDOWN: f64 = 16.0;

/// Running totals at one moment.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub time_ns: u64,
    /// The JVM's CPU time, less what tracing has cost it.
    pub work_ns: Option<u64>,
    /// The JVM's own count of what the family reports, which goes on with no probe.
    pub counted: Option<u64>,
}

pub fn count(totals: &mut Totals, family: Family) -> Option<u64> {
    match family {
        Family::Locks => totals.lock_waits(),
        Family::Allocations => totals.allocated_bytes(),
        _ => None,
    }
}

/// How much a total grew in the gap, as a multiple of its growth in the window.
fn ratio([window, gap, end]: [Progress; 3], total: fn(&Progress) -> Option<u64>) -> Option<f64> {
    let (in_window, in_gap) =
        (total(&gap)?.checked_sub(total(&window)?)?, total(&end)?.checked_sub(total(&gap)?)?);
    (in_window > 0).then(|| in_gap as f64 / in_window as f64)
}

pub fn by_time(moments: [Progress; 3]) -> f64 {
    ratio(moments, |progress| Some(progress.time_ns)).unwrap_or(0.0)
}

/// `last` is the family's previous estimate, whose pace stands in if the JVM has gone.
pub fn estimate(moments @ [_, gap, end]: [Progress; 3], last: Option<Estimate>) -> Estimate {
    let by_time = by_time(moments);
    let pace = last.map_or(1.0, |last| last.count_scale.max(1) as f64 / last.time_scale.max(1) as f64);
    let by_progress = ratio(moments, |progress| progress.counted)
        .or_else(|| {
            ratio(moments, |progress| progress.work_ns).map(|by_work| by_work.min(by_time * MAX_SLOWDOWN))
        })
        .unwrap_or(by_time * pace);
    let thousandths = |ratio: f64| (ratio * Estimate::SCALE_UNIT as f64) as u64;
    Estimate {
        gap_ns: end.time_ns.saturating_sub(gap.time_ns),
        count_scale: thousandths(by_progress),
        time_scale: thousandths(by_time.min(by_progress * MAX_EXTRA_EVENTS)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scales(counted: [Option<u64>; 3], work_ns: [Option<u64>; 3]) -> (u64, u64) {
        let at =
            |at: usize| Progress { time_ns: [0, 50, 550][at], work_ns: work_ns[at], counted: counted[at] };
        let estimate = estimate([at(0), at(1), at(2)], None);
        (estimate.count_scale, estimate.time_scale)
    }

    #[test]
    fn a_gap_is_judged_by_the_jvms_own_count_then_by_its_work_then_by_time() {
        let work_ns = [0, 25, 525].map(Some);
        assert_eq!(scales([None; 3], [0, 1, 501].map(Some)), (160_000, 10_000));
        assert_eq!(scales([0, 100, 3100].map(Some), work_ns), (30_000, 10_000));
        assert_eq!(scales([None; 3], work_ns), (20_000, 10_000));
        assert_eq!(scales([None; 3], [None; 3]), (10_000, 10_000));
    }

    #[test]
    fn a_storm_that_ended_with_the_window_is_not_stretched_over_the_gap() {
        assert_eq!(scales([0, 100, 100].map(Some), [0, 25, 525].map(Some)), (0, 0));
    }
}
