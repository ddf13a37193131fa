//! A flight recorder notes a long safepoint again and again while it lasts, since a range may have neither of its ends.

use observer_events::event::wait::UnendedWait;
use observer_events::event::{Event, Pid, Thread};
use rustc_hash::FxHashMap;

use super::profile::Profile;
use super::spans::SpanKind;
use crate::range::Interval;

/// The notes are at most this far apart.
const NOTED_EVERY_NS: u64 = 3_000_000_000;

/// Each JVM's safepoint in progress, as far as it is known to have lasted.
#[derive(Default)]
pub struct Stalls(FxHashMap<Pid, (Thread, Interval)>);

fn add(profile: &mut Profile, (thread, stall): (Thread, Interval), is_open: bool) {
    profile.add_span(SpanKind::Safepoint, &thread, stall, String::new(), None, is_open);
}

impl Stalls {
    pub fn note(&mut self, thread: &Thread, wait: &UnendedWait, profile: &mut Profile) {
        let stall = Interval::ending(wait.time.unix_ns, wait.elapsed_ns);
        // No probe has seen the last one end, if this is another.
        if let Some(last) = self
            .0
            .insert(thread.pid, (thread.clone(), stall))
            .filter(|(_, last)| last.end_ns < stall.start_ns)
        {
            add(profile, last, false);
        }
    }

    /// An end that has its duration makes a span by itself.
    pub fn end(&mut self, event: &Event<'_>, profile: &mut Profile) {
        let Some((thread, stall)) = self.0.remove(&event.thread.pid) else { return };
        if event
            .duration_ns
            .is_none_or(|duration_ns| event.time.earlier_by(duration_ns).unix_ns > stall.end_ns)
        {
            add(profile, (thread, stall), false);
        }
    }

    pub fn finish(&mut self, profile: &mut Profile) {
        for (_, (thread, stall)) in self.0.drain() {
            let is_open = stall.end_ns.saturating_add(NOTED_EVERY_NS) >= profile.covered().end_ns;
            add(profile, (thread, stall), is_open);
        }
    }
}
