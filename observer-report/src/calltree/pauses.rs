//! Each JVM's pauses, as running totals. A pause costs nothing for each thread until that thread's next event.

use std::rc::Rc;

use observer_events::event::wait::WaitKind;
use observer_events::event::{Pid, Tid, Time};
use rustc_hash::FxHashMap;

use super::tree::Wait;
use crate::range::Interval;

/// The totals at some moment. Later ones list the same waits in the same order, and perhaps more.
pub type Totals = Rc<Vec<Wait>>;

#[derive(Default)]
struct Jvm {
    totals: Totals,
    /// The innermost pause is the last: a garbage collection is inside a safepoint.
    under_way: Vec<(Wait, Tid)>,
    counted_to: Time,
}

impl Jvm {
    fn count_to(&mut self, now: Time, range: Interval) {
        let elapsed_ns = now.running_ns.saturating_sub(self.counted_to.running_ns);
        let elapsed_ns = range.share(elapsed_ns, Interval::new(self.counted_to.unix_ns, now.unix_ns));
        if now.running_ns >= self.counted_to.running_ns {
            self.counted_to = now;
        }
        if let Some((wait, _)) = self.under_way.last_mut() {
            Wait { elapsed_ns, ..wait.clone() }.add_to(Rc::make_mut(&mut self.totals));
            wait.count = 0;
        }
    }
}

#[derive(Default)]
pub struct Pauses {
    /// Only time in this range counts.
    pub range: Interval,
    jvms: FxHashMap<Pid, Jvm>,
    /// The version changes whenever any totals may have, and is 0 while they are changing.
    pub version: u64,
    changes: u64,
}

impl Pauses {
    pub fn begin(&mut self, pid: Pid, tid: Tid, mut wait: Wait, now: Time) {
        wait.count = self.range.contains(now.unix_ns).into();
        self.end(pid, wait.kind, now);
        self.jvms.entry(pid).or_default().under_way.push((wait, tid));
        self.changed();
    }

    pub fn end(&mut self, pid: Pid, kind: WaitKind, now: Time) {
        let jvm = self.jvms.entry(pid).or_default();
        jvm.count_to(now, self.range);
        jvm.under_way.retain(|(wait, _)| wait.kind != kind);
        self.changed();
    }

    /// A pause's end may have been among what this thread, or an unknown one, lost.
    pub fn lose(&mut self, pid: Pid, thread: Option<Tid>) {
        if let Some(jvm) = self.jvms.get_mut(&pid) {
            jvm.under_way.retain(|(_, tid)| thread.is_some_and(|thread| thread != *tid));
            self.changed();
        }
    }

    pub fn forget(&mut self, pid: Pid) {
        self.jvms.remove(&pid);
        self.changed();
    }

    pub fn totals(&mut self, pid: Pid, now: Time) -> Option<Totals> {
        let jvm = self.jvms.get_mut(&pid)?;
        jvm.count_to(now, self.range);
        Some(jvm.totals.clone())
    }

    pub fn unchanged_since(&self, version: u64) -> bool {
        self.changes == 0 || version == self.version && version != 0
    }

    fn changed(&mut self) {
        self.changes += 1;
        self.version = if self.jvms.values().all(|jvm| jvm.under_way.is_empty()) { self.changes } else { 0 };
    }
}

/// The pauses between two totals.
pub fn between(earlier: &[Wait], later: &[Wait]) -> impl Iterator<Item = Wait> {
    later.iter().enumerate().map(move |(position, wait)| {
        let (count, elapsed_ns) = earlier.get(position).map_or((0, 0), |wait| (wait.count, wait.elapsed_ns));
        Wait {
            count: wait.count.saturating_sub(count),
            elapsed_ns: wait.elapsed_ns.saturating_sub(elapsed_ns),
            ..wait.clone()
        }
    })
}
