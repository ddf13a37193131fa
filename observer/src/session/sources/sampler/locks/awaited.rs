//! Reads the lock that a thread is waiting for, and how that lock names its owner.

use std::rc::Rc;

use observer_ebpf::blocker::AwaitedLock;
use observer_events::event::coverage::Family;
use observer_events::event::wait::{is_lock, lock_name};

use super::holders::Owner;
use crate::hotspot::{LockQueues, is_condition};
use crate::session::jvm::Jvm;

pub struct Awaited {
    /// The probes that report such a wait. None does for a lock that is taken again after a notify or a signal.
    pub family: Option<Family>,
    pub class: Option<Rc<str>>,
    pub owner: Option<Owner>,
}

impl Awaited {
    /// `None` if the thread waits for nothing, or parks on something that is no lock.
    pub fn of(lock: &AwaitedLock, jvm: &mut Jvm) -> Option<Self> {
        let reader = jvm.reader.as_ref()?;
        if lock.monitor != 0 {
            return Some(Self {
                family: Some(Family::Locks),
                class: reader.lock_class(lock.monitor, None),
                owner: Owner::of(lock, jvm),
            });
        }
        let (class, is_ownable) = jvm.blockers.class(reader, &lock.blocker)?;
        jvm.note_blocker(&lock.blocker, &class);
        if !is_lock(&class) {
            return None;
        }
        Some(Self {
            family: Some(Family::Waits),
            class: Some(lock_name(&class)),
            owner: Owner::of(lock, jvm).filter(|_| is_ownable),
        })
    }

    /// Under ZGC, a park that has lasted through a collection is found only by following forwarding tables.
    pub fn read(inner_tid: u32, jvm: &mut Jvm, queues: &mut LockQueues) -> Option<Self> {
        let (layout, reader, mut lock) =
            (jvm.blocker_layout.as_ref()?, jvm.reader.as_mut()?, AwaitedLock::default());
        let thread = reader.java_thread(inner_tid, 0)?;
        layout.read_awaited_lock(&reader.vm, thread, &mut lock);
        if lock.monitor == 0
            && lock.blocker.class == 0
            && let Some(monitor) = layout.reentered_monitor(&reader.vm, thread)
        {
            return Some(Self { family: None, ..Self::of(&monitor, jvm)? });
        }
        let may_be_stale =
            lock.monitor == 0 && layout.objects.monitor_object == 0 && reader.vm.is_blocked(thread);
        let awaited = Self::of(&lock, jvm);
        if awaited.is_some() && !may_be_stale {
            return awaited;
        }
        let reader = jvm.reader.as_ref()?;
        let blocker = match may_be_stale {
            true => reader.blocker_class(inner_tid)?,
            false => jvm.blockers.class(reader, &lock.blocker)?.0,
        };
        if is_condition(&blocker) {
            let lock = jvm.blockers.after_signal(reader, thread, queues)?;
            let (class, owner) = (Some(lock_name(&lock.class)), lock.owner_id.map(Owner::JavaId));
            return Some(Self { family: None, class, owner });
        }
        let class = Some(is_lock(&blocker).then(|| lock_name(&blocker))?);
        awaited.filter(|awaited| awaited.class == class).or(Some(Self {
            family: Some(Family::Waits),
            class,
            owner: None,
        }))
    }
}
