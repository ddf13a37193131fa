//! Adds to a profile's totals what the gaps of the overhead budget are thought to have held.

use rustc_hash::FxHashMap;

use super::model::{Profile, SpanKind};
use crate::event::coverage::{Change, Coverage, Family};
use crate::event::{Pid, Time};

/// Each JVM's latest, for each kind of span.
#[derive(Default)]
pub struct Windows(FxHashMap<(Pid, usize), Window>);

#[derive(Default)]
struct Window {
    began_ns: u64,
    count: u64,
    total_ns: u64,
}

fn family_of(kind: SpanKind) -> Option<Family> {
    match kind {
        SpanKind::Pause | SpanKind::Safepoint => Some(Family::Pauses),
        SpanKind::Compile => Some(Family::Compiles),
        SpanKind::Lock => Some(Family::Locks),
        SpanKind::Call => None,
    }
}

impl Windows {
    /// Only the part of a span that lies in the window stands for the gap.
    pub fn add(&mut self, pid: Pid, kind: SpanKind, ended: Time, duration_ns: u64) {
        if let Some(Window { began_ns, count, total_ns }) = self.0.get_mut(&(pid, kind as usize)) {
            let inside_ns = duration_ns.min(ended.running_ns.saturating_sub(*began_ns));
            (*count, *total_ns) = (*count + 1, total_ns.saturating_add(inside_ns));
        }
    }

    pub fn follow(&mut self, coverage: &Coverage, profile: &mut Profile) {
        if coverage.change == Change::GapBegins {
            return;
        }
        for kind in SpanKind::ALL.into_iter().filter(|kind| family_of(*kind) == Some(coverage.family)) {
            let next = Window { began_ns: coverage.time.running_ns, ..Window::default() };
            let Window { count, total_ns, .. } =
                self.0.insert((coverage.pid, kind as usize), next).unwrap_or_default();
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
