//! Adds to a profile's totals what the gaps of the overhead budget are thought to have held.

use observer_events::event::coverage::{Change, Coverage, Family};
use observer_events::event::{Pid, Time};
use rustc_hash::FxHashMap;

use super::spans::{SpanKind, Spans};
use crate::range::Interval;

/// Each JVM's latest window of attached probes, for each kind of span.
#[derive(Default)]
pub struct Windows(FxHashMap<(Pid, usize), Window>);

#[derive(Default)]
struct Window {
    began_ns: u64,
    length_ns: u64,
    /// Probes were attached before the first window, so that one also sees spans that began earlier.
    is_first: bool,
    count: u64,
    total_ns: u64,
    /// The sum of each duration's square.
    squares: f64,
}

impl Window {
    fn add(&mut self, ended: Time, duration_ns: u64) {
        // Time before the window makes up for spans that the window's end cuts short, so it counts only up to the time inside.
        let inside_ns = duration_ns.min(ended.running_ns.saturating_sub(self.began_ns));
        self.count += 1;
        self.total_ns = self.total_ns.saturating_add(duration_ns.min(inside_ns.saturating_mul(2)));
        self.squares += if self.is_first { 0.0 } else { (inside_ns as f64).powi(2) };
    }

    /// A span is cut short, and so unseen, with a chance that grows with its duration.
    fn time_ns(&self) -> u64 {
        self.total_ns.saturating_add((self.squares / self.length_ns.max(1) as f64) as u64)
    }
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
    pub fn add(&mut self, pid: Pid, kind: SpanKind, ended: Time, duration_ns: u64) {
        if let Some(window) = self.0.get_mut(&(pid, kind as usize)) {
            window.add(ended, duration_ns);
        }
    }

    pub fn follow(
        &mut self,
        &Coverage { time, pid, family, change }: &Coverage,
        range: Interval,
        spans: &mut Spans,
    ) {
        for kind in SpanKind::ALL.into_iter().filter(|kind| family_of(*kind) == Some(family)) {
            let (window, now_ns) = (self.0.entry((pid, kind as usize)).or_default(), time.running_ns);
            if change == Change::GapBegins {
                window.length_ns = now_ns.saturating_sub(window.began_ns);
                continue;
            }
            let is_first = change == Change::WindowBegins;
            let ended = std::mem::replace(window, Window { began_ns: now_ns, is_first, ..Window::default() });
            if let (Change::GapEnds(estimate), Some(total)) = (change, &mut spans.totals[kind as usize])
                && let gap = Interval::ending(time.unix_ns, estimate.gap_ns)
                && range.overlap(gap).is_some()
            {
                total.count = total.count.saturating_add(range.share(estimate.count(ended.count), gap));
                total.duration_ns =
                    total.duration_ns.saturating_add(range.share(estimate.time_ns(ended.time_ns()), gap));
                total.is_estimate = true;
            }
        }
    }
}
