//! One thread's waits for locks.

use std::rc::Rc;

use observer_ebpf::record::ThreadRecord;
use observer_events::event::lock_site::LockSite;
use observer_events::event::sample::{Sample, SampleType, ThreadRole};
use observer_events::event::stack::StackEnd;
use rustc_hash::FxHashMap;

use super::Taking;
use crate::target::SchedStat;

/// For this long after a wait, the timer looks at the thread's lock. A thread that is not seen for as long has exited.
pub const LATELY_NS: u64 = 2_000_000_000;
const LONGEST_PART_NS: u64 = 4_000_000_000;
const MAX_CLASSES: usize = 64;

#[derive(Default)]
pub struct Waiter {
    /// When the thread was last known to exist, and to wait for a lock.
    pub seen_ns: u64,
    pub waited_ns: u64,
    /// When a probe of each family last fired on it.
    fired_ns: [Option<u64>; 2],
    open: Option<OpenWait>,
    /// When its stack was last read after a signal or a notify, it was a pool's thread with no task.
    pub is_woken_idle: bool,
    /// Its latest wait.
    last: Option<Sample>,
    /// For each class of lock, where it was last seen to wait, and whether it has also waited elsewhere.
    sites: FxHashMap<Option<Rc<str>>, (LockSite, bool)>,
    /// It is still in the wait whose stack a pass has read, for as long as the scheduler's totals are these.
    read_with: Option<SchedStat>,
}

#[derive(Clone, Copy)]
struct OpenWait {
    family: usize,
    record: ThreadRecord,
    running_ns: u64,
    /// How often the thread had lost events. One more may have been the end of this wait.
    losses: u32,
}

impl Waiter {
    pub fn is_recent(&self, now_ns: u64) -> bool {
        self.seen_ns + LATELY_NS > now_ns
    }

    pub fn has_waited_lately(&self, now_ns: u64) -> bool {
        self.waited_ns != 0 && self.waited_ns + LATELY_NS > now_ns
    }

    pub fn is_followed(&self, family: usize) -> bool {
        self.open.as_ref().is_some_and(|open| open.family == family)
    }

    /// If so, the probes follow any wait that the thread is in now.
    pub fn has_fired_since(&self, family: usize, since_ns: u64) -> bool {
        self.fired_ns[family].is_some_and(|fired_ns| fired_ns >= since_ns)
    }

    pub fn on_probe(
        &mut self,
        family: usize,
        time_ns: u64,
        lock_wait: Option<(ThreadRecord, Sample)>,
        taking: &mut Taking<'_>,
    ) {
        (self.seen_ns, self.fired_ns[family]) = (time_ns, Some(time_ns));
        self.end_wait(time_ns, taking);
        if let Some((record, sample)) = lock_wait
            && let Some((running_ns, losses)) = clock_and_losses(&record, taking)
        {
            self.open = Some(OpenWait { family, record, running_ns, losses });
            self.note_site(&sample, sample.value.as_ref().and_then(|value| value.class.clone()));
            (self.last, self.waited_ns) = (Some(sample), time_ns);
        }
    }

    fn note_site(&mut self, wait: &Sample, class: Option<Rc<str>>) {
        if self.sites.len() == MAX_CLASSES {
            self.sites.clear();
        }
        let site = LockSite::of(wait);
        let (known, varies) = self.sites.entry(class).or_insert_with(|| (site.clone(), false));
        *varies |= *known != site;
        *known = site;
    }

    /// Where it is now waiting for a lock of this class. `totals` reads the scheduler's.
    pub fn site(&self, class: &Option<Rc<str>>, totals: impl FnOnce() -> Option<SchedStat>) -> LockSite {
        let is_current = || self.open.is_some() || self.read_with.is_some() && self.read_with == totals();
        let known = self.sites.get(class).filter(|(_, varies)| !varies || is_current());
        known.map(|(site, _)| site.clone()).unwrap_or_default()
    }

    pub fn end_wait(&mut self, time_ns: u64, taking: &mut Taking<'_>) {
        let Some((mut open, mut sample)) = self.open.take().zip(self.last.clone()) else { return };
        open.record.header.time_ns = time_ns;
        if let Some((running_ns, losses)) = clock_and_losses(&open.record, taking)
            && let Some(value) = sample.value.as_mut().filter(|_| losses <= open.losses)
        {
            value.amount = running_ns.saturating_sub(open.running_ns);
            value.age_ns = value.amount;
            taking.emit(&open.record, sample);
        }
    }

    /// Counts a long wait so far, so that a flight recorder has it at the right time, and before it ends.
    pub fn split_long_wait(&mut self, time_ns: u64, taking: &mut Taking<'_>) {
        let Some(open) = self.open.filter(|open| open.record.header.time_ns + LONGEST_PART_NS <= time_ns)
        else {
            return;
        };
        self.end_wait(time_ns, taking);
        let mut rest = open;
        rest.record.header.time_ns = time_ns;
        self.open =
            clock_and_losses(&rest.record, taking).map(|(running_ns, _)| OpenWait { running_ns, ..rest });
    }

    /// Gives the sample for a pass that has found the thread waiting, and has perhaps `read` its stack.
    pub fn polled_wait(
        &mut self,
        read: Option<(Sample, SchedStat)>,
        class: Option<Rc<str>>,
        interval_ns: u64,
    ) -> Sample {
        let (read, totals) = read.unzip();
        self.read_with = totals;
        if let Some(wait) = &read {
            self.note_site(wait, class.clone());
        }
        let is_alike = |last: &Sample| last.value.as_ref().is_some_and(|value| value.class == class);
        let sample = read.map(Sample::at_java_frame).or_else(|| self.last.clone().filter(is_alike));
        let unknown = || {
            Sample::new(ThreadRole::Java, Vec::new(), StackEnd::Broken("the wait was over too soon".into()))
        };
        let mut sample = sample.unwrap_or_else(unknown).with_value(SampleType::Lock, interval_ns, class);
        if self.open.is_none() {
            self.last = Some(sample.clone());
        }
        if let Some(value) = &mut sample.value {
            (value.age_ns, value.is_estimate) = (interval_ns, true);
        }
        sample
    }
}

/// The JVM's running time at the record, and how often its thread has lost events.
fn clock_and_losses(record: &ThreadRecord, Taking { registry, .. }: &mut Taking<'_>) -> Option<(u64, u32)> {
    let time = registry.clock.advance(record.header.time_ns, &registry.jvms.get(&record.instance)?.pauses);
    Some((time.running_ns, registry.known_thread(record).map_or(0, |thread| thread.losses)))
}
