//! Joins the threads of a dump: names each monitor's owner, and finds the cycles of threads that wait for each other.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::model::{BlockerKind, HeldLock, Owner, ThreadDump};
use crate::hotspot::{Address, MonitorOwner};

/// The position of each thread, by its Java id.
pub fn positions(threads: &[ThreadDump]) -> FxHashMap<i64, usize> {
    threads.iter().enumerate().map(|(position, thread)| (thread.java_id, position)).collect()
}

/// Names the owner of each monitor that a thread waits on.
pub fn name_owners(threads: &mut [ThreadDump]) {
    let by_id = positions(threads);
    let (mut by_address, mut by_stack) = (FxHashMap::default(), BTreeMap::new());
    let (mut by_monitor, mut by_object) = (FxHashMap::default(), FxHashMap::default());
    for (position, thread) in threads.iter().enumerate() {
        // What a carrier seems to own belongs to its virtual thread.
        let platform = thread.platform.as_ref().filter(|_| thread.carries.is_none());
        if let Some(platform) = platform {
            by_address.insert(platform.address, position);
            by_stack.insert(platform.stack.start, (platform.stack.end, position));
        }
        let in_frames = thread.holds.iter().filter(|held| held.frame.is_some()).map(|held| &held.lock);
        for lock in in_frames.chain(platform.into_iter().flat_map(|platform| &platform.lock_stack)) {
            match lock.monitor_key {
                Some(key) => by_monitor.insert(key, position),
                // The monitor may have been inflated since this thread was read.
                None => by_object.insert(lock.address, position),
            };
        }
    }
    for waiter in 0..threads.len() {
        let Some(blocker) = &threads[waiter].waiting_on else { continue };
        let owner = match blocker.monitor_owner {
            None => continue,
            Some(MonitorOwner::JavaId(id)) => by_id.get(&id),
            Some(MonitorOwner::Anonymous) => (blocker.lock.monitor_key.and_then(|key| by_monitor.get(&key)))
                .or_else(|| by_object.get(&blocker.lock.address)),
            Some(MonitorOwner::Address(address)) => by_address.get(&Address(address)).or_else(|| {
                let (_, (end, position)) = by_stack.range(..=address).next_back()?;
                (address < *end).then_some(position)
            }),
        };
        let owner =
            owner.map(|owner| Owner { java_id: threads[*owner].java_id, name: threads[*owner].title() });
        if let Some(blocker) = &mut threads[waiter].waiting_on {
            blocker.owner = owner;
        }
    }
}

/// Gives each contended monitor one address, though a collection has moved its object between the reads of two threads.
pub fn unify_addresses(threads: &mut [ThreadDump]) {
    let mut addresses = FxHashMap::default();
    for ThreadDump { waiting_on, holds, .. } in threads {
        let awaited = waiting_on.iter_mut().map(|blocker| &mut blocker.lock);
        for lock in awaited.chain(holds.iter_mut().map(|held| &mut held.lock)) {
            if let Some(key) = lock.monitor_key {
                lock.address = *addresses.entry(key).or_insert(lock.address);
            }
        }
    }
}

/// Gives each owner the locks that others wait for and that its frames do not show: ownable synchronizers, and the
/// monitors of a frame that was running.
pub fn add_awaited_locks(threads: &mut [ThreadDump]) {
    let (by_id, mut added) = (positions(threads), FxHashSet::default());
    for waiter in 0..threads.len() {
        let Some(blocker) = threads[waiter].waiting_on.clone() else { continue };
        let Some(owner) =
            blocker.owner.and_then(|owner| by_id.get(&owner.java_id)).filter(|owner| **owner != waiter)
        else {
            continue;
        };
        let (owner, frame) = (&mut threads[*owner], (blocker.kind != BlockerKind::Park).then_some(0));
        // A thread that held still has all of its monitors already, as of its own moment.
        let is_unknown = frame.is_none() || owner.status.wait_kind().is_none();
        if is_unknown
            && added.insert((owner.java_id, blocker.lock.address))
            && owner.holds.iter().all(|held| !held.lock.is(&blocker.lock))
        {
            owner.holds.push(HeldLock { lock: blocker.lock, frame });
        }
    }
}

/// The Java ids along each cycle of waiters and owners, from its lowest position.
pub fn cycles(threads: &[ThreadDump]) -> Vec<Vec<i64>> {
    let by_id = positions(threads);
    let (mut visited_from, mut cycles) = (vec![None; threads.len()], Vec::new());
    for start in 0..threads.len() {
        let (mut path, mut next) = (Vec::new(), Some(start));
        while let Some(position) = next.filter(|position| visited_from[*position].is_none()) {
            visited_from[position] = Some(start);
            path.push(position);
            next = threads[position].awaited_owner().and_then(|owner| by_id.get(&owner.java_id).copied());
        }
        if let Some(entry) = next.and_then(|again| path.iter().position(|position| *position == again)) {
            let cycle = &mut path[entry..];
            let lowest = (0..cycle.len()).min_by_key(|place| cycle[*place]).unwrap_or(0);
            cycle.rotate_left(lowest);
            cycles.push(cycle.iter().map(|position| threads[*position].java_id).collect());
        }
    }
    cycles
}

/// A thread that others wait for, and whose own wait cannot be followed, so that a cycle through it would be missed.
pub fn loose_end(threads: &[ThreadDump]) -> Option<&ThreadDump> {
    let awaited =
        FxHashSet::from_iter(threads.iter().filter_map(|thread| Some(thread.awaited_owner()?.java_id)));
    threads.iter().find(|thread| thread.has_hidden_owner() && awaited.contains(&thread.java_id))
}
