//! Tells which thread holds a lock that others wait for.

use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use observer_ebpf::blocker::AwaitedLock;
use observer_ebpf::state::WATCHED_WAITERS;
use observer_events::event::lock_site::LockSite;
use observer_events::event::sample::{Frame, FunctionKind, Sample, SampleType, ThreadRole};
use observer_events::event::stack::StackEnd;
use rustc_hash::FxHashMap;

use crate::clock::monotonic_ns;
use crate::hotspot::{Address, MonitorOwner};
use crate::session::jvm::Jvm;
use crate::target::SchedStat;

/// The JVM's list of threads is read again after this long.
pub const RELIST_NS: u64 = 100_000_000;
/// Holders of locks that are awaited in further places come under the unknown place.
const MAX_SITES: usize = 4096;
/// The timer has read the list of waiters within this time of its sample.
const TIMER_READ_NS: u64 = 100_000;

/// How a lock names its owner.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    InnerTid(u32),
    JavaId(u64),
    /// The address of a `JavaThread`, or of a lock in its stack.
    Address(u64),
    /// It is the thread that has this monitor's object on its lock stack.
    OfMonitor(u64),
}

impl Owner {
    /// `None` for a lock that is free, or that has no single owner.
    pub fn of(lock: &AwaitedLock, jvm: &Jvm) -> Option<Self> {
        if lock.monitor == 0 {
            return match (lock.blocker.owner_id, lock.blocker.owner_inner_tid) {
                (0, _) => None,
                (java_id, 0) => Some(Self::JavaId(java_id)),
                (_, inner_tid) => Some(Self::InnerTid(inner_tid)),
            };
        }
        Some(match jvm.reader.as_ref()?.vm.owner_named_by(lock.monitor_owner, Address(lock.monitor))? {
            MonitorOwner::Address(address) => Self::Address(address),
            MonitorOwner::JavaId(id) => Self::JavaId(id as u64),
            MonitorOwner::Anonymous => Self::OfMonitor(lock.monitor),
        })
    }
}

/// What does not change in a thread's life.
struct Identity {
    java_thread: u64,
    java_id: Option<i64>,
    stack: Range<u64>,
}

/// Threads are identified by their ids in the JVM's pid namespace.
#[derive(Default)]
pub struct Holders {
    identities: FxHashMap<u32, Identity>,
    /// Where each thread last ran with a lock held, and the scheduler's totals when it was last found ready to.
    stacks: FxHashMap<u32, Sample>,
    totals: FxHashMap<u32, SchedStat>,
    /// The number of threads that have waited lately, of which the timer looks at a few.
    waiters: usize,
    /// The threads that the timer looks at, before and after the times between which the list was last changed.
    watched: [Vec<u32>; 2],
    changed_ns: Range<u64>,
    /// A recording declares each frame once.
    sites: FxHashMap<LockSite, Rc<Frame>>,
    run_queue: Option<Rc<Frame>>,
}

impl Holders {
    pub fn forget_all_but(&mut self, is_kept: impl Fn(u32) -> bool) {
        self.identities.retain(|id, _| is_kept(*id));
        self.stacks.retain(|id, _| is_kept(*id));
        self.totals.retain(|id, _| is_kept(*id));
    }

    pub fn note_stack(&mut self, id: u32, sample: &Sample) {
        self.stacks.insert(id, sample.clone().at_java_frame());
    }

    /// Makes a sample of the time that threads at `site` have waited for a holder with this stack.
    pub fn sample(
        &mut self,
        stack: &Sample,
        site: LockSite,
        class: Option<Rc<str>>,
        waited_ns: u64,
    ) -> Sample {
        let has_room = self.sites.len() < MAX_SITES || self.sites.contains_key(&site);
        let frame = self
            .sites
            .entry(if has_room { site } else { LockSite::default() })
            .or_insert_with_key(|site| Frame::named(FunctionKind::Unknown, &site.frame_name()));
        let mut sample = stack.clone().with_value(SampleType::Holder, waited_ns, class);
        sample.frames.push(frame.clone());
        sample
    }

    /// For a holder that is not blocked, gives its stack in the run queue, and the share of its time that it is there.
    pub fn in_run_queue(&mut self, id: u32, totals: SchedStat) -> (Sample, f64) {
        let last = self.totals.insert(id, totals).filter(|last| *last != totals).unwrap_or_default();
        let [ready_ns, cpu_ns] = [
            totals.run_queue_ns.saturating_sub(last.run_queue_ns),
            totals.cpu_ns.saturating_sub(last.cpu_ns),
        ];
        let share = ready_ns as f64 / (ready_ns as f64 + cpu_ns as f64).max(1.0);
        let unknown = || {
            Sample::new(
                ThreadRole::Java,
                Vec::new(),
                StackEnd::Broken("the holder was not seen running".into()),
            )
        };
        let mut sample = self.stacks.get(&id).cloned().unwrap_or_else(unknown);
        sample.frames.insert(
            0,
            self.run_queue.get_or_insert_with(|| Frame::named(FunctionKind::Unknown, "<run_queue>")).clone(),
        );
        (sample, share)
    }

    /// Has the timer look at the locks of these threads, or of a random choice of them.
    pub fn watch(&mut self, mut waiters: Vec<u32>, jvm: &mut Jvm) {
        let Some(reader) = &mut jvm.reader else { return };
        fastrand::shuffle(&mut waiters);
        let (ids, addresses): (Vec<_>, Vec<_>) =
            waiters.into_iter().filter_map(|id| Some((id, reader.java_thread(id, 0)?))).unzip();
        self.waiters = ids.len();
        let began_ns = monotonic_ns();
        for (position, place) in jvm.attachment.state().lock_waiters.iter().enumerate() {
            place.store(addresses.get(position).copied().unwrap_or(0), Relaxed);
        }
        self.changed_ns = began_ns.saturating_sub(TIMER_READ_NS)..monotonic_ns();
        self.watched = [std::mem::take(&mut self.watched[1]), ids];
    }

    /// The thread whose lock is at this position in a timer's sample. `None` if the list was being changed.
    pub fn watched(&self, position: usize, sample_ns: u64) -> Option<u32> {
        let list = &self.watched[usize::from(sample_ns >= self.changed_ns.end)];
        list.get(position).copied().filter(|_| !self.changed_ns.contains(&sample_ns))
    }

    /// The time that one watched waiter stands for, in a sample of this weight.
    pub fn weigh(&self, weight_ns: u64) -> u64 {
        weight_ns * self.waiters.max(WATCHED_WAITERS) as u64 / WATCHED_WAITERS as u64
    }

    /// Whether `owner` is the thread `id`, or the virtual thread that is mounted on it.
    pub fn is(&mut self, owner: Owner, id: u32, virtual_id: u64, jvm: &mut Jvm) -> bool {
        match owner {
            Owner::InnerTid(inner_tid) => inner_tid == id,
            Owner::JavaId(java_id) if java_id == virtual_id => true,
            Owner::JavaId(java_id) => {
                self.identity(id, jvm).is_some_and(|own| own.java_id == Some(java_id as i64))
            }
            Owner::Address(address) => self
                .identity(id, jvm)
                .is_some_and(|own| own.java_thread == address || own.stack.contains(&address)),
            Owner::OfMonitor(monitor) => has_on_lock_stack(id, monitor, jvm).unwrap_or(false),
        }
    }

    /// `None` for an unmounted virtual thread.
    pub fn find(&mut self, owner: Owner, listed: &[u32], jvm: &mut Jvm) -> Option<u32> {
        let platform = listed.iter().copied().find(|id| self.is(owner, *id, 0, jvm));
        let Owner::JavaId(java_id) = owner else { return platform };
        let (layout, reader) = (jvm.stacks.layout()?, jvm.reader.as_mut()?);
        let mut carries = |id: &u32| {
            reader.java_thread(*id, 0).is_some_and(|thread| layout.virtual_id(&reader.vm, thread) == java_id)
        };
        platform.or_else(|| listed.iter().copied().find(|id| layout.mounted != 0 && carries(id)))
    }

    fn identity(&mut self, id: u32, jvm: &mut Jvm) -> Option<&Identity> {
        if self.identities.get(&id).is_none_or(|known| known.java_id.is_none()) {
            let reader = jvm.reader.as_mut()?;
            let java_thread = reader.java_thread(id, 0)?;
            let stack = reader.vm.java_thread(Address(java_thread)).ok()?.stack;
            self.identities.insert(id, Identity { java_thread, java_id: reader.java_id(id), stack });
        }
        self.identities.get(&id)
    }
}

fn has_on_lock_stack(id: u32, monitor: u64, jvm: &mut Jvm) -> Option<bool> {
    let (layout, reader) = (jvm.blocker_layout.as_ref()?, jvm.reader.as_mut()?);
    let thread = Address(reader.java_thread(id, 0)?);
    Some(
        reader
            .vm
            .java_thread(thread)
            .ok()?
            .lock_stack
            .contains(&layout.object_of_monitor(&reader.vm, monitor)),
    )
}
