//! Adds to a profile's totals what the gaps of the overhead budget are thought to have held.

use rustc_hash::FxHashMap;

use super::model::{Profile, SpanKind};
use crate::event::Pid;
use crate::event::coverage::{Change, Coverage, Family};

/// The count and duration of each kind of span in each JVM's latest window.
#[derive(Default)]
pub struct Windows(FxHashMap<(Pid, usize), (u64, u64)>);

fn family_of(kind: SpanKind) -> Option<Family> {
    match kind {
        SpanKind::Pause | SpanKind::Safepoint => Some(Family::Pauses),
        SpanKind::Compile => Some(Family::Compiles),
        SpanKind::Lock => Some(Family::Locks),
        SpanKind::Call => None,
    }
}

impl Windows {
    pub fn add(&mut self, pid: Pid, kind: SpanKind, duration_ns: u64) {
        if let Some((count, total_ns)) = self.0.get_mut(&(pid, kind as usize)) {
            (*count, *total_ns) = (*count + 1, total_ns.saturating_add(duration_ns));
        }
    }

    pub fn follow(&mut self, coverage: &Coverage, profile: &mut Profile) {
        if coverage.change == Change::GapBegins {
            return;
        }
        for kind in SpanKind::ALL.into_iter().filter(|kind| family_of(*kind) == Some(coverage.family)) {
            let (count, total_ns) = self.0.insert((coverage.pid, kind as usize), (0, 0)).unwrap_or_default();
            if let (Change::GapEnds(estimate), Some(total)) =
                (coverage.change, &mut profile.span_totals[kind as usize])
            {
                total.count = total.count.saturating_add(estimate.count(count));
                total.duration_ns = total.duration_ns.saturating_add(estimate.time_ns(total_ns));
                total.is_estimate = true;
            }
        }
    }
}
