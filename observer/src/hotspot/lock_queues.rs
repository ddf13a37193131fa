//! Finds the threads that a `Condition` has signalled, and that wait to have its lock again.
//!
//! A signal wakes nobody. It only moves the thread to the lock's queue, so the thread stays parked on the condition.

use std::rc::Rc;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::Address;
use super::objects::{Object, Objects};

/// Only the newest of a lock's waiters are looked at.
const MAX_QUEUED: usize = 4096;

#[derive(Clone)]
pub struct QueuedLock {
    /// The class of the synchronizer, which a thread that parks in `lock` has as its blocker.
    pub class: Rc<str>,
    /// The Java id of the thread that holds it.
    pub owner_id: Option<u64>,
}

/// Each condition's lock is read once, so this serves for only a moment.
#[derive(Default)]
pub struct LockQueues(FxHashMap<Address, Option<(QueuedLock, FxHashSet<Address>)>>);

/// Whether a park blocker of this class is a lock's condition.
pub fn is_condition(blocker: &str) -> bool {
    blocker.starts_with("java/util/concurrent/locks/") && blocker.ends_with("$ConditionObject")
}

impl LockQueues {
    /// The lock that `thread` waits for, if it is parked on a condition and has been signalled.
    pub fn after_signal(&mut self, objects: Objects<'_>, thread: &Object) -> Option<QueuedLock> {
        let condition = objects.address(thread, "parkBlocker").ok()?;
        let queue = self.0.entry(condition).or_insert_with(|| read_queue(objects, condition).ok().flatten());
        let (lock, threads) = queue.as_ref()?;
        threads.contains(&thread.address).then(|| lock.clone())
    }
}

/// Gives the condition's lock, and the threads that it holds up. `None` if there are none.
fn read_queue(objects: Objects<'_>, condition: Address) -> Result<Option<(QueuedLock, FxHashSet<Address>)>> {
    let Some(condition) = objects.at(condition)?.filter(|object| is_condition(&object.class.name)) else {
        return Ok(None);
    };
    let lock = objects.field(&condition, "this$0")?.context("a condition has no lock")?;
    let (head, mut next) = (objects.address(&lock, "head")?, objects.address(&lock, "tail")?);
    let mut threads = Vec::new();
    for _ in 0..MAX_QUEUED {
        let Some(node) = (next != head).then(|| objects.at(next)).transpose()?.flatten() else { break };
        // JDK 14 renamed the field.
        let field = if objects.has_field(&node, "waiter")? { "waiter" } else { "thread" };
        threads.extend(objects.field(&node, field)?.map(|thread| thread.address));
        next = objects.address(&node, "prev")?;
    }
    let state = match condition.class.name.contains("Long") {
        true => objects.value::<u64>(&lock, "state")?,
        false => objects.value::<u32>(&lock, "state")?.into(),
    };
    // The first in line for a free lock waits only for a CPU, as a pool's thread does for each task.
    if state == 0 {
        threads.pop();
    }
    if threads.is_empty() {
        return Ok(None);
    }
    let owner = objects.field(&lock, "exclusiveOwnerThread")?;
    let owner_id = owner.map(|owner| objects.value(&owner, "tid")).transpose()?;
    Ok(Some((QueuedLock { class: lock.class.name.clone(), owner_id }, threads.into_iter().collect())))
}
