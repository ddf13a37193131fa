//! `profile --lock`: the time that threads wait for locks, and what the holders do meanwhile.
//!
//! Probes time each wait exactly. A wait that they do not follow, because it began before the attach, in a gap of the
//! overhead budget or at a notify or a signal, is sampled by passes over all threads. No moment of a wait is counted by both.

mod awaited;
mod holders;
mod schedule;
mod waiter;

use std::rc::Rc;

use observer_ebpf::record::{AwaitedLocksRecord, ThreadRecord};
use observer_events::event::coverage::{Change, Family};
use observer_events::event::lock_site::LockSite;
use observer_events::event::sample::Sample;
use observer_events::stream::EventPipeline;
use rustc_hash::{FxHashMap, FxHashSet};

use self::awaited::Awaited;
use self::holders::{Holders, Owner};
use self::schedule::Schedule;
use self::waiter::{LATELY_NS, Waiter};
use super::outside::OutsideThread;
use super::threads::SampledThreads;
use crate::clock::thread_cpu_ns;
use crate::hotspot::LockQueues;
use crate::session::budget::Report;
use crate::session::jvm::{Jvm, Registry, Stage};
use crate::target::SchedStat;

/// After a pass, the sampler rests this many times its CPU time. It rests less while waits depend on passes alone.
const REST_FACTOR: u64 = 300;
const SAMPLING_REST_FACTOR: u64 = 100;
/// Where every pass reads many stacks, it rests at least this many times as long.
const LEAST_REST_FACTOR: u64 = 40;
/// The time between passes while nothing has waited lately. Unmounted virtual threads are polled only as the reader wakes.
const QUIET_NS: u64 = 100_000_000;
const QUIET_WITH_VIRTUAL_THREADS_NS: u64 = 25_000_000;
/// A flight recorder watches many JVMs, so it looks this seldom at one in which nothing has waited lately.
const FLIGHT_QUIET_NS: u64 = 500_000_000;
const FLIGHT_QUIET_JVM_NS: u64 = 2_000_000_000;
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
    is_flight: bool,
    /// The key is the JVM's instance.
    jvms: FxHashMap<u32, JvmLocks>,
    schedule: Schedule,
    /// When the threads were looked at for the pass that is under way, and the CPU time that it took.
    looked: Option<(u64, u64)>,
    /// The CPU time of the last pass.
    last_cost_ns: u64,
}

/// Threads are identified by their ids in the JVM's pid namespace.
#[derive(Default)]
struct JvmLocks {
    /// When its threads were last looked at.
    looked_ns: u64,
    /// Under a flight recorder, a quiet JVM sits out most passes.
    own_schedule: Schedule,
    /// The running time that passes have stood for.
    passed_ns: Option<u64>,
    /// When the first pass was made, or a thread was last known to wait.
    contended_ns: Option<u64>,
    /// When a pass last found a wait that no probe follows.
    sampled_ns: Option<u64>,
    /// The threads that the current pass has found waiting.
    waiting: Vec<(u32, Awaited)>,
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

/// A thread's stack as it held locks, and the threads that waited for them.
struct Held {
    holder: u32,
    stack: Sample,
    waiters: Vec<(u32, Option<Rc<str>>)>,
    /// The time that it stands for, for each of them.
    waited_ns: u64,
}

/// The time waited for one holder, by the waiters' sites and the locks' classes.
type Waits = FxHashMap<(LockSite, Option<Rc<str>>), u64>;

fn is_running(jvm: &Jvm) -> bool {
    jvm.stage == Stage::Traced && !jvm.has_ended()
}

fn position_of(family: Family) -> Option<usize> {
    FAMILIES.iter().position(|known| *known == family)
}

impl LockSampler {
    pub fn new(is_flight: bool) -> Self {
        Self { is_flight, ..Self::default() }
    }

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
        let Some(locks) = self.jvms.get_mut(&thread.instance) else { return Vec::new() };
        let mut waits = Waits::default();
        for (position, lock) in awaited.locks.iter().enumerate() {
            if let Some(owner) = Owner::of(lock, jvm)
                && locks.holders.is(owner, thread.inner_tid, thread.virtual_id, jvm)
                && let Some(Awaited { class, owner: Some(_), .. }) = Awaited::of(lock, jvm)
            {
                let waiter = locks.holders.watched(position, thread.header.time_ns);
                let site = waiter.map(|id| locks.site(id, &class)).unwrap_or_default();
                *waits.entry((site, class)).or_default() += locks.holders.weigh(sample.weight_ns);
            }
        }
        if !waits.is_empty() {
            locks.holders.note_stack(thread.inner_tid, sample);
        }
        locks.holder_samples(sample, waits)
    }

    pub fn due_ns(&self) -> u64 {
        self.schedule.due_ns
    }

    /// Begins a pass, if one is due. This must be the first thing that the reader does as it wakes: it may have taken
    /// a holder's CPU, and then waiters gather for as long as it runs.
    pub fn look_if_due(&mut self, now_ns: u64, is_last: bool, registry: &mut Registry) {
        if now_ns < self.schedule.due_ns && !is_last {
            return;
        }
        let began_cpu_ns = thread_cpu_ns();
        for jvm in registry.jvms.values_mut().filter(|jvm| is_running(jvm)) {
            let locks = self.jvms.entry(jvm.instance()).or_default();
            if is_last || locks.own_schedule.due_ns <= now_ns {
                locks.look(now_ns, jvm);
            }
        }
        self.looked = Some((now_ns, thread_cpu_ns() - began_cpu_ns));
    }

    /// Takes the samples of the pass that began at `now_ns`, if one did. The ring must have been read up to then.
    pub fn finish_pass(&mut self, now_ns: u64, is_last: bool, taking: &mut Taking<'_>) {
        let Some((_, looking_ns)) = self.looked.take().filter(|(looked_ns, _)| *looked_ns == now_ns) else {
            return;
        };
        let (began_cpu_ns, ahead_ns) =
            (thread_cpu_ns(), if is_last { 0 } else { self.schedule.ahead_ns(now_ns) });
        let running = taking.registry.jvms.values().filter(|jvm| is_running(jvm));
        let running = Vec::from_iter(
            running.map(|jvm| (jvm.instance(), jvm.unmounted_waiters.has_seen_virtual_threads)),
        );
        let (mut quiet_ns, mut factor) =
            (if self.is_flight { FLIGHT_QUIET_NS } else { QUIET_NS }, REST_FACTOR);
        let mut threads = 0;
        for (instance, has_virtual_threads) in running {
            let locks = self.jvms.entry(instance).or_default();
            if locks.looked_ns != now_ns {
                continue;
            }
            let own_ahead_ns = locks.own_schedule.ahead_ns(now_ns);
            let ahead_ns = if is_last { 0 } else { ahead_ns.max(own_ahead_ns) };
            locks.pass(instance, now_ns, ahead_ns, taking);
            threads += locks.waiters.len() as u64;
            if self.is_flight {
                locks.waiters.values_mut().for_each(|waiter| waiter.split_long_wait(now_ns, taking));
            }
            if *locks.contended_ns.get_or_insert(now_ns) + LATELY_NS > now_ns {
                quiet_ns = 0;
                locks.own_schedule.begin_slice(now_ns, 0);
                if locks.attached_ns.contains(&u64::MAX)
                    || locks.sampled_ns.is_some_and(|sampled_ns| sampled_ns + LATELY_NS > now_ns)
                {
                    factor = SAMPLING_REST_FACTOR;
                }
            } else if self.is_flight {
                locks.own_schedule.begin_slice(now_ns + ahead_ns, FLIGHT_QUIET_JVM_NS);
            } else if has_virtual_threads {
                quiet_ns = quiet_ns.min(QUIET_WITH_VIRTUAL_THREADS_NS);
            }
        }
        // The first pass over a JVM reads its libraries, which must not hold up the next for long.
        let (period_ns, cost_ns) =
            (taking.sampled.sampling.period_ns(), looking_ns + thread_cpu_ns() - began_cpu_ns);
        let rest_ns = ((cost_ns * REST_FACTOR).min(period_ns + threads * 1_000_000) * factor / REST_FACTOR)
            .max(period_ns);
        let usual_cost_ns = cost_ns.min(std::mem::replace(&mut self.last_cost_ns, cost_ns));
        let rest_ns = rest_ns.max(usual_cost_ns * LEAST_REST_FACTOR);
        self.schedule.begin_slice(now_ns, rest_ns.max(if self.jvms.is_empty() { 0 } else { quiet_ns }));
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
    /// All threads are read before any stack, and recent waiters first, so that the pass stands for one moment.
    fn look(&mut self, now_ns: u64, jvm: &mut Jvm) {
        self.looked_ns = now_ns;
        let mut queues = LockQueues::default();
        let recent = self.recent_waiters(now_ns);
        self.waiting.clear();
        self.waiting
            .extend(recent.iter().filter_map(|id| Some((*id, Awaited::read(*id, jvm, &mut queues)?))));
        let Some(reader) = &mut jvm.reader else { return };
        for id in Vec::from_iter(reader.inner_tids(now_ns.saturating_sub(holders::RELIST_NS))) {
            let waiter = self.waiters.entry(id).or_default();
            waiter.seen_ns = now_ns;
            if !waiter.has_waited_lately(now_ns) {
                self.waiting.extend(Awaited::read(id, jvm, &mut queues).map(|awaited| (id, awaited)));
            }
        }
    }

    fn recent_waiters(&self, now_ns: u64) -> Vec<u32> {
        self.waiters
            .iter()
            .filter(|(_, waiter)| waiter.has_waited_lately(now_ns))
            .map(|(id, _)| *id)
            .collect()
    }

    /// The pass stands for the time since the last one's, and for `ahead_ns` more.
    fn pass(&mut self, instance: u32, now_ns: u64, ahead_ns: u64, taking: &mut Taking<'_>) {
        let Some(jvm) = taking.registry.jvms.get_mut(&instance) else { return };
        let until_ns = taking.registry.clock.advance(now_ns, &jvm.pauses).running_ns + ahead_ns;
        let interval_ns = until_ns.saturating_sub(self.passed_ns.replace(until_ns).unwrap_or(until_ns));
        let Some(reader) = &mut jvm.reader else { return };
        let listed = Vec::from_iter(reader.inner_tids(0));
        self.waiters.retain(|_, waiter| waiter.is_recent(now_ns));
        self.outside.retain(|id, _| self.waiters.contains_key(id));
        self.holders.forget_all_but(|id| self.waiters.contains_key(&id));

        let waiting = std::mem::take(&mut self.waiting);
        let mut by_owner = FxHashMap::<Owner, Vec<_>>::default();
        for (id, awaited) in &waiting {
            self.waiters.entry(*id).or_default().waited_ns = now_ns;
            if let Some(owner) = awaited.owner {
                by_owner.entry(owner).or_default().push((*id, awaited.class.clone()));
            }
        }
        self.contended_ns = self
            .waiters
            .values()
            .map(|waiter| waiter.waited_ns)
            .chain(self.contended_ns)
            .max()
            .filter(|ns| *ns != 0);
        self.holders.watch(self.recent_waiters(now_ns), jvm);
        if interval_ns == 0 {
            return;
        }
        let pass = Pass { instance, now_ns, interval_ns };
        let found = by_owner
            .into_iter()
            .filter_map(|(owner, waiters)| Some((self.holders.find(owner, &listed, jvm)?, owner, waiters)));
        let found = Vec::from_iter(found).into_iter();
        let held =
            Vec::from_iter(found.filter_map(|(holder, owner, waiters)| {
                self.read_holder(holder, owner, waiters, pass, taking)
            }));
        let mut idle = FxHashSet::default();
        for (id, Awaited { family, class, .. }) in waiting {
            let probed = family.and_then(position_of).zip(self.waiters.get(&id));
            if !probed
                .is_some_and(|(family, waiter)| waiter.has_fired_since(family, self.attached_ns[family]))
            {
                self.sampled_ns = Some(now_ns);
                let is_counted = self.sample_wait(id, class, family.is_none(), pass, taking);
                idle.extend((!is_counted).then_some(id));
            }
        }
        // Only now are the sites of all waiters known.
        for Held { holder, stack, waiters, waited_ns } in held {
            let mut waits = Waits::default();
            for (id, class) in waiters.into_iter().filter(|(id, _)| !idle.contains(id)) {
                *waits.entry((self.site(id, &class), class)).or_default() += waited_ns;
            }
            for sample in self.holder_samples(&stack, waits) {
                self.emit(holder, sample, taking);
            }
        }
    }

    /// A holder's time on a CPU is left to the timer. The scheduler's totals give its share of time in the run queue.
    fn read_holder(
        &mut self,
        holder: u32,
        owner: Owner,
        waiters: Vec<(u32, Option<Rc<str>>)>,
        pass: Pass,
        taking: &mut Taking<'_>,
    ) -> Option<Held> {
        let (mut held_up, mut queues) = (waiters.clone(), LockQueues::default());
        let is_held = |jvm: &mut Jvm| {
            held_up.retain(|(id, class)| {
                Awaited::read(*id, jvm, &mut queues)
                    .is_some_and(|now| now.owner == Some(owner) && now.class == *class)
            });
            !held_up.is_empty()
        };
        if let Some((stack, _)) = self.read_blocked(holder, pass, taking, is_held) {
            return Some(Held { holder, stack, waiters: held_up, waited_ns: pass.interval_ns });
        }
        let ready = self.outside.get(&holder).filter(|thread| thread.task.blocked_at().is_none())?;
        let (stack, share) = self.holders.in_run_queue(holder, ready.task.schedstat()?);
        let waited_ns = (pass.interval_ns as f64 * share) as u64;
        (waited_ns > 0).then_some(Held { holder, stack, waiters, waited_ns })
    }

    fn site(&self, id: u32, class: &Option<Rc<str>>) -> LockSite {
        let totals = || self.outside.get(&id)?.task.schedstat();
        self.waiters.get(&id).map(|waiter| waiter.site(class, totals)).unwrap_or_default()
    }

    fn holder_samples(&mut self, stack: &Sample, waits: Waits) -> Vec<Sample> {
        let sample = |((site, class), waited_ns)| self.holders.sample(stack, site, class, waited_ns);
        waits.into_iter().map(sample).collect()
    }

    fn emit(&self, id: u32, sample: Sample, taking: &mut Taking<'_>) {
        if let Some(thread) = self.outside.get(&id) {
            taking.emit(&thread.record, sample);
        }
    }

    /// A short wait is over before its stack can be read, and gets the stack of the thread's last wait for that class.
    ///
    /// Returns false for a pool's thread that has been woken for its next task. On a busy server those queue up behind
    /// one that waits for a CPU, and would bury all contention.
    fn sample_wait(
        &mut self,
        id: u32,
        class: Option<Rc<str>>,
        is_woken: bool,
        pass: Pass,
        taking: &mut Taking<'_>,
    ) -> bool {
        let read = self.read_blocked(id, pass, taking, |jvm| {
            Awaited::read(id, jvm, &mut LockQueues::default()).is_some_and(|awaited| awaited.class == class)
        });
        let waiter = self.waiters.entry(id).or_default();
        if is_woken {
            waiter.is_woken_idle =
                read.as_ref().map_or(waiter.is_woken_idle, |(stack, _)| stack.is_between_tasks());
            if waiter.is_woken_idle {
                return false;
            }
        }
        let sample = waiter.polled_wait(read, class, pass.interval_ns);
        self.emit(id, sample, taking);
        true
    }

    /// The sample counts only if `still_holds` while the thread is blocked there.
    fn read_blocked(
        &mut self,
        id: u32,
        pass: Pass,
        Taking { sampled, registry, pipeline }: &mut Taking<'_>,
        still_holds: impl FnOnce(&mut Jvm) -> bool,
    ) -> Option<(Sample, SchedStat)> {
        let jvm = registry.jvms.get_mut(&pass.instance)?;
        if !self.outside.contains_key(&id) {
            self.outside =
                OutsideThread::list(jvm).into_iter().map(|each| (each.record.inner_tid, each)).collect();
        }
        let thread = self.outside.get_mut(&id)?;
        thread.record.header.time_ns = pass.now_ns;
        let schedstat = thread.task.schedstat().filter(|_| still_holds(jvm))?;
        Some((thread.unwind(schedstat, sampled, registry, pipeline)?, schedstat))
    }
}

impl Taking<'_> {
    pub fn emit(&mut self, record: &ThreadRecord, sample: Sample) {
        self.sampled.emit(record, sample, self.registry, self.pipeline);
    }
}
