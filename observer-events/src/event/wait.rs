//! What a thread can wait for.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Time;
use super::coverage::Family;
use super::stack::Stack;

/// The order of the variants is part of the recording format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WaitKind {
    Gc,
    Safepoint,
    Lock,
    /// `Object.wait`.
    Wait,
    Park,
    Sleep,
    /// The thread is ready to run, and has no CPU.
    RunQueue,
    /// The thread is ready to run, and its cgroup has used up its CPU quota.
    Throttled,
    Socket,
    File,
    PageFault,
    /// A virtual thread is on no carrier.
    Unmounted,
}

impl WaitKind {
    pub const ALL: [Self; 12] = [
        Self::Gc,
        Self::Safepoint,
        Self::Lock,
        Self::Wait,
        Self::Park,
        Self::Sleep,
        Self::RunQueue,
        Self::Throttled,
        Self::Socket,
        Self::File,
        Self::PageFault,
        Self::Unmounted,
    ];

    /// The kinds that have a probe at each end.
    pub fn probed() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|kind| kind.family().is_some())
    }

    /// `None` for a kind that has no probes.
    pub fn family(self) -> Option<Family> {
        match self {
            Self::Gc | Self::Safepoint => Some(Family::Pauses),
            Self::Lock => Some(Family::Locks),
            Self::Wait | Self::Park | Self::Sleep => Some(Family::Waits),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gc => "gc",
            Self::Safepoint => "safepoint",
            Self::Lock => "lock",
            Self::Wait => "wait",
            Self::Park => "park",
            Self::Sleep => "sleep",
            Self::RunQueue => "run_queue",
            Self::Throttled => "throttled",
            Self::Socket => "socket",
            Self::File => "file",
            Self::PageFault => "page_fault",
            Self::Unmounted => "unmounted",
        }
    }
}

/// A time off the CPU, or off a carrier, that has just ended. The texts are not escaped.
#[derive(Clone, Debug)]
pub struct OffCpu {
    /// When the thread ran again.
    pub time: Time,
    pub kind: WaitKind,
    /// A socket's peer, a file's path, or the class of a lock or a park blocker.
    pub detail: Option<Rc<str>>,
    /// The thread that held the lock as the wait began.
    pub owner: Option<Rc<str>>,
    pub elapsed_ns: u64,
}

impl OffCpu {
    pub fn between(began: Time, time: Time, kind: WaitKind, detail: Option<Rc<str>>) -> Self {
        Self { time, kind, detail, owner: None, elapsed_ns: time.running_ns.saturating_sub(began.running_ns) }
    }
}

/// Another thread of the JVM has ended a thread's lock wait, park or `Object.wait`.
#[derive(Clone, Debug)]
pub struct Wakeup {
    pub time: Time,
    /// The other thread's name, not escaped, and its [`Thread::key`](super::Thread::key).
    pub waker: Rc<str>,
    pub waker_key: i64,
    /// The class of the lock or of the park blocker.
    pub class: Option<Rc<str>>,
    pub elapsed_ns: u64,
}

/// Waits that no probe reports, found by polling threads from outside.
///
/// They are either one thread's lock wait, which has ended, or those of the unmounted virtual threads that share a
/// stack, since the last poll.
#[derive(Clone, Debug)]
pub struct PolledWaits {
    /// Its length is the longest for which any of the waits has been observed.
    pub longest: UnendedWait,
    /// The number of waits that have not been reported before.
    pub count: u64,
    pub total_ns: u64,
}

/// A wait that a thread was still in when it was killed, or when tracing ended.
#[derive(Clone, Debug)]
pub struct UnendedWait {
    /// The last time at which the thread was known to be waiting.
    pub time: Time,
    pub kind: WaitKind,
    /// The class of the lock or of the park blocker, not escaped.
    pub class: Option<Rc<str>>,
    pub elapsed_ns: u64,
    /// A wait that had only just begun has no stack.
    pub stack: Option<Rc<Stack>>,
}

/// Whether a thread that parks on a blocker of this class is waiting for a lock or a permit.
pub fn is_lock(blocker: &str) -> bool {
    blocker.starts_with("java/util/concurrent/Semaphore$")
        || blocker.strip_prefix("java/util/concurrent/locks/").is_some_and(|name| !name.contains("Condition"))
}

/// The class that users know a lock by, from that of its park blocker, such as `ReentrantLock$NonfairSync`.
pub fn lock_name(blocker: &str) -> Rc<str> {
    blocker
        .split_once('$')
        .filter(|(_, inner)| inner.ends_with("Sync"))
        .map_or(blocker, |(lock, _)| lock)
        .into()
}

/// Whether a thread that waits on an object of this class is waiting for another thread's result.
pub fn is_future(blocker: &str) -> bool {
    ["Future", "Promise", "CountDownLatch"].iter().any(|word| blocker.contains(word))
}

impl UnendedWait {
    /// Whether the wait is for a `synchronized` monitor or for a `java.util.concurrent` lock.
    pub fn is_for_lock(&self) -> bool {
        self.kind == WaitKind::Lock
            || self.kind == WaitKind::Park && self.class.as_deref().is_some_and(is_lock)
    }
}

/// A cycle of threads, each waiting for a lock that the next one holds. The names are not escaped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadlock {
    pub threads: Vec<DeadlockedThread>,
    /// One of the waits has a timeout.
    pub is_timed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadlockedThread {
    pub name: String,
    /// The class of the lock that it waits for.
    pub lock_class: String,
}

impl Deadlock {
    /// Describes the cycle in one clause.
    pub fn describe(&self) -> String {
        let holders = self.threads.iter().cycle().skip(1);
        let wait = |(waiter, holder): (&DeadlockedThread, &DeadlockedThread)| {
            format!(
                "{} waits for a {} that {} holds",
                waiter.name,
                waiter.lock_class.replace('/', "."),
                holder.name
            )
        };
        Vec::from_iter(self.threads.iter().zip(holders).map(wait)).join(", and ")
    }
}
