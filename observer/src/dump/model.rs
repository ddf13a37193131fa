//! What a thread dump says. Names are decoded but not escaped.

use std::ops::Range;
use std::rc::Rc;

use observer_events::event::stack::Stack;
use observer_events::event::wait::{Deadlock, WaitKind};
use observer_events::event::{Pid, Tid};

use crate::hotspot::{Address, Epoch, MonitorOwner};

/// A `Thread.State`, and what the thread is doing in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    New,
    Runnable,
    Blocked,
    Sleeping,
    InObjectWait {
        is_timed: bool,
    },
    Parked {
        is_timed: bool,
    },
    Terminated,
    /// The heap could not be read.
    Unknown,
}

impl Status {
    /// A `threadStatus` has the bits of JVMTI's thread states.
    pub fn of_bits(bits: u32) -> Self {
        let [terminated, runnable, is_timed, sleeping, in_wait, parked, blocked] =
            [0x2, 0x4, 0x20, 0x40, 0x100, 0x200, 0x400].map(|bit| bits & bit != 0);
        match () {
            _ if blocked => Self::Blocked,
            _ if parked => Self::Parked { is_timed },
            _ if in_wait => Self::InObjectWait { is_timed },
            _ if sleeping => Self::Sleeping,
            _ if runnable => Self::Runnable,
            _ if terminated => Self::Terminated,
            _ => Self::New,
        }
    }

    /// The name of the `Thread.State`.
    pub fn state(self) -> Option<&'static str> {
        Some(match self {
            Self::New => "NEW",
            Self::Runnable => "RUNNABLE",
            Self::Blocked => "BLOCKED",
            Self::InObjectWait { is_timed: false } | Self::Parked { is_timed: false } => "WAITING",
            Self::InObjectWait { .. } | Self::Parked { .. } | Self::Sleeping => "TIMED_WAITING",
            Self::Terminated => "TERMINATED",
            Self::Unknown => return None,
        })
    }

    pub fn wait_kind(self) -> Option<WaitKind> {
        match self {
            Self::Blocked => Some(WaitKind::Lock),
            Self::Sleeping => Some(WaitKind::Sleep),
            Self::InObjectWait { .. } => Some(WaitKind::Wait),
            Self::Parked { .. } => Some(WaitKind::Park),
            Self::New | Self::Runnable | Self::Terminated | Self::Unknown => None,
        }
    }
}

/// An object that is locked or waited for.
#[derive(Clone, Debug)]
pub struct Lock {
    pub address: Address,
    pub class: Rc<str>,
    /// For an instance of `java.lang.Class`, the class that it stands for.
    pub mirrored: Option<Rc<str>>,
    /// This identifies an object whose monitor is inflated, also after a collection has moved it.
    pub(super) monitor_key: Option<u64>,
}

impl Lock {
    pub(super) fn is(&self, other: &Self) -> bool {
        match self.monitor_key.zip(other.monitor_key) {
            Some((ours, theirs)) => ours == theirs,
            None => self.address == other.address && self.class == other.class,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlockerKind {
    MonitorEnter,
    /// The thread has been notified, and needs the monitor again to return from `Object.wait`.
    MonitorReenter,
    ObjectWait,
    Park,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub java_id: i64,
    pub name: Rc<str>,
}

/// What a thread waits on.
#[derive(Clone, Debug)]
pub struct Blocker {
    pub kind: BlockerKind,
    pub lock: Lock,
    /// A monitor has only `monitor_owner` until all threads have been read.
    pub owner: Option<Owner>,
    pub(super) monitor_owner: Option<MonitorOwner>,
}

#[derive(Clone, Debug)]
pub struct HeldLock {
    pub lock: Lock,
    /// For a monitor, the position in the stack of the frame that locked it. `None` for an ownable synchronizer.
    pub frame: Option<usize>,
}

/// The platform thread on which a Java thread is running: its own, or its carrier.
#[derive(Clone, Debug)]
pub struct Platform {
    /// The address of its `JavaThread`.
    pub address: Address,
    pub inner_tid: u32,
    /// `None` until the kernel's threads have been listed, and for one that has exited.
    pub tid: Option<Tid>,
    pub(super) stack: Range<u64>,
    pub(super) lock_stack: Vec<Lock>,
}

#[derive(Clone, Debug)]
pub struct ThreadDump {
    pub name: Rc<str>,
    /// This is 0 if the heap could not be read.
    pub java_id: i64,
    pub is_virtual: bool,
    pub is_daemon: bool,
    pub priority: u32,
    pub status: Status,
    /// `None` for a virtual thread that is not mounted.
    pub platform: Option<Box<Platform>>,
    /// The address of its `Thread` object when it was read.
    pub object: Address,
    /// For an unmounted virtual thread, the epoch in which that address is valid.
    pub epoch: Option<Epoch>,
    /// For an unmounted virtual thread, a hash of its frames' bytes. A collection may change them too.
    pub frames_hash: u64,
    /// The Java id of the virtual thread that is mounted on this one.
    pub carries: Option<i64>,
    /// The kernel counts this only for platform threads.
    pub cpu_ns: Option<u64>,
    pub(super) timeslices: u64,
    /// Threads with equal stacks share one.
    pub stack: Rc<Stack>,
    pub waiting_on: Option<Blocker>,
    pub holds: Vec<HeldLock>,
    /// For how long earlier dumps have shown it in this same wait.
    pub unmoved_ns: Option<u64>,
}

impl ThreadDump {
    /// A virtual thread has no name unless it is given one, so it then goes by its id.
    pub fn title(&self) -> Rc<str> {
        title(&self.name, self.java_id, self.is_virtual)
    }

    /// A number that no other wait of this unmounted virtual thread has, where there is one.
    ///
    /// The frames of a timed park hold the time at which it began, and those of a wait in `java.util.concurrent`
    /// refer to a queue node that was made for it.
    pub(super) fn wait_id(&self) -> Option<u64> {
        let Status::Parked { is_timed } = self.status else { return None };
        let has_node = |blocker: &Blocker| blocker.lock.class.starts_with("java/util/concurrent/");
        (self.platform.is_none() && (is_timed || self.waiting_on.as_ref().is_some_and(has_node)))
            .then_some(self.frames_hash)
    }

    /// It waits for a monitor whose owner is known only by the locks in its frames, and was not found.
    pub(super) fn has_hidden_owner(&self) -> bool {
        self.waiting_on.as_ref().is_some_and(|blocker| {
            blocker.kind != BlockerKind::ObjectWait
                && blocker.monitor_owner == Some(MonitorOwner::Anonymous)
                && blocker.owner.is_none()
        })
    }

    /// The owner of the lock that it cannot go on without.
    pub fn awaited_owner(&self) -> Option<&Owner> {
        let blocker = self.waiting_on.as_ref().filter(|blocker| blocker.kind != BlockerKind::ObjectWait)?;
        blocker.owner.as_ref().filter(|owner| owner.java_id != self.java_id)
    }
}

pub(super) fn title(name: &Rc<str>, java_id: i64, is_virtual: bool) -> Rc<str> {
    if is_virtual && name.is_empty() { format!("#{java_id}").into() } else { name.clone() }
}

/// A safepoint that has lasted throughout the dump.
pub struct StalledSafepoint {
    /// `None` if the libjvm has no symbols.
    pub operation: Option<String>,
    pub elapsed_ns: u64,
    /// The positions in the dump of the threads that have yet to stop.
    pub waiting_for: Vec<usize>,
}

pub struct Dump {
    pub pid: Pid,
    pub unix_ns: u64,
    pub version: Option<String>,
    /// Platform threads come first, in the order in which they were started.
    pub threads: Vec<ThreadDump>,
    /// Each deadlock comes with the positions of its threads.
    pub deadlocks: Vec<(Deadlock, Vec<usize>)>,
    pub safepoint: Option<StalledSafepoint>,
    /// A sentence for each part that could not be read. The sentences are not escaped.
    pub incomplete: Vec<String>,
}
