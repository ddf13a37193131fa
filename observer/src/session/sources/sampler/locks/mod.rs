//! `profile --lock`: the time that threads wait for locks, and what the holders do meanwhile.
//!
//! Probes time each wait exactly. A wait that they do not follow, because it began before the attach, in a gap of the
//! overhead budget or at a notify, is sampled by passes over all threads. No moment of a wait is counted by both.

mod awaited;
mod holders;
mod waiter;

use std::rc::Rc;

use observer_ebpf::record::{AwaitedLocksRecord, ThreadRecord};
use observer_events::event::coverage::{Change, Family};
use observer_events::event::sample::{Sample, SampleType};
use observer_events::stream::EventPipeline;
use rustc_hash::FxHashMap;

use self::awaited::Awaited;
use self::holders::{Holders, Owner};
use self::waiter::Waiter;
use super::outside::OutsideThread;
use super::threads::SampledThreads;
use crate::clock::{monotonic_ns, thread_cpu_ns};
use crate::session::budget::Report;
use crate::session::jvm::{Jvm, Registry, Stage};

/// After a pass, the sampler rests this many times its CPU time.
const REST_FACTOR: u64 = 300;
/// Monitors have the first family's probes, and parks the second's.
const FAMILIES: [Family; 2] = [Family::Locks, Family::Waits];

/// What taking a sample needs.
pub struct Taking<'a> {
    pub sampled: &'a mut SampledThreads,
    pub registry: &'a mut Registry,
    pub pipeline: &'a mut EventPipeline,
}

#[derive(Default)]
pub struct LockSampler {
    /// The key is the JVM's instance.
    jvms: FxHashMap<u32, JvmLocks>,
    pub due_ns: u64,
}

/// Threads are identified by their ids in the JVM's pid namespace.
#[derive(Default)]
struct JvmLocks {
    /// The running time of the last pass.
    passed_ns: Option<u64>,
    /// For each of [`FAMILIES`], when its probes were last attached. In a gap that is the end of time.
    attached_ns: [u64; 2],
    waiters: FxHashMap<u32, Waiter>,
    outside: FxHashMap<u32, OutsideThread>,
    holders: Holders,
}

#[derive(Clone, Copy)]
struct Pass {
    instance: u32,
    now_ns: u64,
    /// The time that it stands for.
    interval_ns: u64,
}

/// The locks of one class that one thread was found holding.
struct Held {
    owner: Owner,
    class: Option<Rc<str>>,
    /// One of the threads that wait for them, and the time of all.
    waiter: u32,
    waited_ns: u64,
}

fn position_of(family: Family) -> Option<usize> {
    FAMILIES.iter().position(|known| *known == family)
}

impl LockSampler {
    /// A probe has seen a thread begin or end a wait of any kind. `lock_wait` is the sample of a lock wait that begins.
    pub fn on_probe(
        &mut self,
        tid: u32,
        family: Family,
        time_ns: u64,
        lock_wait: Option<(ThreadRecord, Sample)>,
        taking: &mut Taking<'_>,
    ) {
        let (Some(thread), Some(family)) = (taking.registry.threads.get(&tid), position_of(family)) else {
            return;
        };
        let waiter =
            self.jvms.entry(thread.instance).or_default().waiters.entry(thread.inner_tid).or_default();
        waiter.on_probe(family, time_ns, lock_wait, taking);
    }

    /// A gap hides the ends of the waits that are open, so passes take them over.
    pub fn on_report(&mut self, report: &Report, taking: &mut Taking<'_>) {
        let Some(family) = position_of(report.family) else { return };
        let locks = self.jvms.entry(report.instance).or_default();
        match report.change {
            Change::WindowBegins => {}
            Change::GapEnds(_) => locks.attached_ns[family] = report.time_ns,
            Change::GapBegins => {
                locks.attached_ns[family] = u64::MAX;
                for waiter in locks.waiters.values_mut().filter(|waiter| waiter.is_followed(family)) {
                    waiter.end_wait(report.time_ns, taking);
                }
            }
        }
    }

    /// Gives the samples for the locks that a thread held, and others awaited, as the timer took its `sample`.
    pub fn held_on_cpu(
        &mut self,
        awaited: &AwaitedLocksRecord,
        thread: &ThreadRecord,
        sample: &Sample,
        jvm: &mut Jvm,
    ) -> Vec<Sample> {
        let Some(JvmLocks { holders, .. }) = self.jvms.get_mut(&thread.instance) else { return Vec::new() };
        let mut held = FxHashMap::<Option<Rc<str>>, u64>::default();
        for lock in &awaited.locks {
            if let Some(owner) = Owner::of(lock, jvm)
                && holders.is(owner, thread.inner_tid, thread.virtual_id, jvm)
                && let Some(Awaited { class, owner: Some(_), .. }) = Awaited::of(lock, jvm)
            {
                *held.entry(class).or_default() += holders.weigh(sample.weight_ns);
            }
        }
        if !held.is_empty() {
            holders.note_stack(thread.inner_tid, sample);
        }
        held.into_iter()
            .map(|(class, amount)| sample.clone().with_value(SampleType::Holder, amount, class))
            .collect()
    }

    /// The ring must have been read up to `now_ns`.
    pub fn pass_if_due(&mut self, now_ns: u64, is_last: bool, taking: &mut Taking<'_>) {
        if now_ns < self.due_ns && !is_last {
            return;
        }
        let began_cpu_ns = thread_cpu_ns();
        let running =
            taking.registry.jvms.values().filter(|jvm| jvm.stage == Stage::Traced && !jvm.has_ended());
        for instance in Vec::from_iter(running.map(Jvm::instance)) {
            self.jvms.entry(instance).or_default().pass(instance, now_ns, taking);
        }
        // The first pass over a JVM reads its libraries, which must not hold up the next for long.
        let (period_ns, cost_ns) = (taking.sampled.sampling.period_ns(), thread_cpu_ns() - began_cpu_ns);
        let threads = self.jvms.values().map(|locks| locks.waiters.len() as u64).sum::<u64>();
        let rest_ns = (cost_ns * REST_FACTOR).min(period_ns + threads * 1_000_000).max(period_ns);
        // A fixed pace could keep step with work that repeats.
        self.due_ns = monotonic_ns() + fastrand::u64(rest_ns / 2..=rest_ns + rest_ns / 2);
    }

    /// Counts the waits that have not ended.
    pub fn remove_jvm(&mut self, instance: u32, taking: &mut Taking<'_>) {
        let now_ns = taking.registry.clock.latest_ns();
        for mut waiter in
            self.jvms.remove(&instance).into_iter().flat_map(|locks| locks.waiters.into_values())
        {
            waiter.end_wait(now_ns, taking);
        }
    }
}

impl JvmLocks {
    fn pass(&mut self, instance: u32, now_ns: u64, taking: &mut Taking<'_>) {
        let Some(jvm) = taking.registry.jvms.get_mut(&instance) else { return };
        let running_ns = taking.registry.clock.advance(now_ns, &jvm.pauses).running_ns;
        let interval_ns = running_ns.saturating_sub(self.passed_ns.replace(running_ns).unwrap_or(running_ns));
        let Some(reader) = &mut jvm.reader else { return };
        let listed = Vec::from_iter(reader.inner_tids(now_ns.saturating_sub(holders::RELIST_NS)));
        for id in &listed {
            self.waiters.entry(*id).or_default().seen_ns = now_ns;
        }
        self.waiters.retain(|_, waiter| waiter.is_recent(now_ns));
        self.outside.retain(|id, _| self.waiters.contains_key(id));
        self.holders.forget_all_but(|id| self.waiters.contains_key(&id));

        // All are read before any stack, so that the pass stands for one moment.
        let waiting = Vec::from_iter(listed.iter().filter_map(|id| Some((*id, Awaited::read(*id, jvm)?))));
        let mut by_owner = FxHashMap::<(Owner, Option<Rc<str>>), (u32, u64)>::default();
        for (id, awaited) in &waiting {
            self.waiters.entry(*id).or_default().waited_ns = now_ns;
            if let Some(owner) = awaited.owner {
                by_owner.entry((owner, awaited.class.clone())).or_insert((*id, 0)).1 += interval_ns;
            }
        }
        let recent = self.waiters.iter().filter(|(_, waiter)| waiter.has_waited_lately(now_ns));
        self.holders.watch(recent.map(|(id, _)| *id).collect(), jvm);
        if interval_ns == 0 {
            return;
        }
        let pass = Pass { instance, now_ns, interval_ns };
        let held = by_owner.into_iter().filter_map(|((owner, class), (waiter, waited_ns))| {
            Some((self.holders.find(owner, &listed, jvm)?, Held { owner, class, waiter, waited_ns }))
        });
        for (holder, held) in Vec::from_iter(held) {
            self.sample_holder(holder, held, pass, taking);
        }
        for (id, Awaited { family, class, .. }) in waiting {
            let probed = family.and_then(position_of).zip(self.waiters.get(&id));
            if !probed
                .is_some_and(|(family, waiter)| waiter.has_fired_since(family, self.attached_ns[family]))
            {
                self.sample_wait(id, class, pass, taking);
            }
        }
    }

    /// A holder's time on a CPU is left to the timer. The scheduler's totals give its share of time in the run queue.
    fn sample_holder(&mut self, holder: u32, held: Held, pass: Pass, taking: &mut Taking<'_>) {
        let Held { owner, class, waiter, waited_ns } = held;
        let is_held =
            |jvm: &mut Jvm| Awaited::read(waiter, jvm).is_some_and(|awaited| awaited.owner == Some(owner));
        if let Some(sample) = self.read_blocked(holder, pass, taking, is_held) {
            return self.emit(holder, sample.with_value(SampleType::Holder, waited_ns, class), taking);
        }
        let ready = self.outside.get(&holder).filter(|thread| thread.task.blocked_at().is_none());
        if let Some(totals) = ready.and_then(|thread| thread.task.schedstat())
            && let Some(sample) = self.holders.in_run_queue(holder, totals, class, waited_ns)
        {
            self.emit(holder, sample, taking);
        }
    }

    fn emit(&self, id: u32, sample: Sample, taking: &mut Taking<'_>) {
        if let Some(thread) = self.outside.get(&id) {
            taking.emit(&thread.record, sample);
        }
    }

    /// A short wait is over before its stack can be read, and gets the stack of the thread's last wait for that class.
    fn sample_wait(&mut self, id: u32, class: Option<Rc<str>>, pass: Pass, taking: &mut Taking<'_>) {
        let read = self.read_blocked(id, pass, taking, |jvm| {
            Awaited::read(id, jvm).is_some_and(|awaited| awaited.class == class)
        });
        let sample = self.waiters.entry(id).or_default().polled_wait(read, class, pass.interval_ns);
        self.emit(id, sample, taking);
    }

    /// The sample counts only if `still_holds` while the thread is blocked there.
    fn read_blocked(
        &mut self,
        id: u32,
        pass: Pass,
        Taking { sampled, registry, pipeline }: &mut Taking<'_>,
        still_holds: impl FnOnce(&mut Jvm) -> bool,
    ) -> Option<Sample> {
        let jvm = registry.jvms.get_mut(&pass.instance)?;
        if !self.outside.contains_key(&id) {
            self.outside =
                OutsideThread::list(jvm).into_iter().map(|each| (each.record.inner_tid, each)).collect();
        }
        let thread = self.outside.get_mut(&id)?;
        thread.record.header.time_ns = pass.now_ns;
        let schedstat = thread.task.schedstat().filter(|_| still_holds(jvm))?;
        thread.unwind(schedstat, sampled, registry, pipeline)
    }
}

impl Taking<'_> {
    pub fn emit(&mut self, record: &ThreadRecord, sample: Sample) {
        self.sampled.emit(record, sample, self.registry, self.pipeline);
    }
}
