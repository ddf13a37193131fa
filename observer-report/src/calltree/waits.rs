//! Shares out the time that a thread spent off the CPU between two of its events.

use std::rc::Rc;

use observer_events::event::wait::{OffCpu, WaitKind};

use super::tree::{OtherThreads, Wait};
use crate::range::Interval;

/// What is known of a thread's waits since its last event.
#[derive(Default)]
pub struct PendingWaits {
    /// The last event began this wait. The next event ends it, since HotSpot leaves out some ends.
    pub probed: Option<Wait>,
    /// These were measured outside the JVM.
    measured: Vec<Wait>,
    /// The other threads in the wait that is ending.
    pub others: OtherThreads,
    /// How long the thread had been blocked when it was last woken.
    pub woken_after_ns: u64,
}

impl PendingWaits {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.probed.is_none() && self.measured.is_empty() && self.others.woken_by.is_none()
    }

    pub fn add(&mut self, wait: &OffCpu, range: Interval) {
        let interval = Interval::ending(wait.time.unix_ns, wait.elapsed_ns);
        let (mut kind, mut detail, mut others) = (wait.kind, wait.detail.clone(), None);
        // A virtual thread that unmounts to wait on a monitor fires no probe at the end, which is its next mount.
        let ends = |probed: &mut Wait| {
            kind == WaitKind::Unmounted && matches!(probed.kind, WaitKind::Lock | WaitKind::Wait)
        };
        if let Some(probed) = self.probed.take_if(ends) {
            (kind, detail) = (probed.kind, probed.detail);
        }
        if wait.kind.family().is_some() {
            self.others.owner.clone_from(&wait.owner);
            if self.probed.is_some() {
                return;
            }
            // The last wakeup may have ended an earlier wait inside the JVM, and this one may have timed out.
            if self.woken_after_ns.abs_diff(wait.elapsed_ns) > wait.elapsed_ns / 2 {
                (self.others.woken_by, self.others.completer) = (None, None);
            }
            others = self.take_others(wait.elapsed_ns);
        }
        let (count, elapsed_ns) =
            (range.contains(interval.start_ns).into(), range.share(wait.elapsed_ns, interval));
        Wait { kind, detail, count, elapsed_ns, others }.add_to(&mut self.measured);
    }

    fn take_others(&mut self, waited_ns: u64) -> Option<Rc<OtherThreads>> {
        let others = OtherThreads { waited_ns, ..std::mem::take(&mut self.others) };
        (others.owner.is_some() || others.woken_by.is_some()).then(|| Rc::new(others))
    }

    /// Gives each wait its part of `off_cpu_ns`, and returns what is left. `counts` is false if the probed wait began
    /// before the time range.
    pub fn settle(&mut self, mut off_cpu_ns: u64, counts: bool, mut add: impl FnMut(Wait)) -> u64 {
        for mut wait in self.measured.drain(..) {
            wait.elapsed_ns = wait.elapsed_ns.min(off_cpu_ns);
            off_cpu_ns -= wait.elapsed_ns;
            if wait.elapsed_ns > 0 {
                add(wait);
            }
        }
        let others = self.take_others(off_cpu_ns);
        if let Some(wait) = self.probed.take() {
            add(Wait { count: counts.into(), elapsed_ns: std::mem::take(&mut off_cpu_ns), others, ..wait });
        }
        off_cpu_ns
    }

    pub fn measured(&self) -> &[Wait] {
        &self.measured
    }
}

#[cfg(test)]
mod tests {
    use observer_events::event::Time;

    use super::*;

    fn waker_of_sleep(woken_after_ns: u64) -> Option<Rc<str>> {
        let others = OtherThreads { woken_by: Some("waker".into()), ..OtherThreads::default() };
        let mut waits = PendingWaits { others, woken_after_ns, ..PendingWaits::default() };
        let time = Time { unix_ns: 1_000_000_000, running_ns: 1_000_000_000 };
        let sleep =
            OffCpu { time, kind: WaitKind::Sleep, detail: None, owner: None, elapsed_ns: 600_000_000 };
        waits.add(&sleep, Interval::ending(u64::MAX, u64::MAX));
        waits.measured()[0].others.as_ref()?.woken_by.clone()
    }

    #[test]
    fn a_wait_that_times_out_does_not_get_an_earlier_waits_waker() {
        assert_eq!([1_300_000, 599_990_000].map(waker_of_sleep), [None, Some("waker".into())]);
    }
}
