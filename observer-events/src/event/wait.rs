//! What a thread can wait for.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Time;
use super::coverage::Family;
use super::stack::Stack;

/// The order of the variants is part of the recording format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WaitKind {
    Gc,
    Safepoint,
    Lock,
    /// `Object.wait`.
    Wait,
    Park,
    Sleep,
}

impl WaitKind {
    pub const ALL: [Self; 6] = [Self::Gc, Self::Safepoint, Self::Lock, Self::Wait, Self::Park, Self::Sleep];

    pub fn family(self) -> Family {
        match self {
            Self::Gc | Self::Safepoint => Family::Pauses,
            Self::Lock => Family::Locks,
            Self::Wait | Self::Park | Self::Sleep => Family::Waits,
        }
    }

    pub fn name(self) -> &'static str {
        ["gc", "safepoint", "lock", "wait", "park", "sleep"][self as usize]
    }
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

/// Whether a thread that parks on a blocker of this class is waiting for a lock.
pub fn is_lock(blocker: &str) -> bool {
    blocker.strip_prefix("java/util/concurrent/locks/").is_some_and(|name| !name.contains("Condition"))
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
