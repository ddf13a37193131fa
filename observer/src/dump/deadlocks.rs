//! Confirms that a cycle of waiting threads is a deadlock.
//!
//! Threads are read one after another, so a cycle can be made of waits that never overlapped. It is real if it is
//! there again in a second read, during which the scheduler has not run any of its threads.

use std::time::{Duration, Instant};

use anyhow::Result;
use observer_events::event::wait::{Deadlock, DeadlockedThread};
use rustc_hash::{FxHashMap, FxHashSet};

use super::containers::{Listing, Progress, read_thread};
use super::model::{Status, ThreadDump};
use super::owners::{cycles, name_owners, positions};
use super::reader::{Stacks, ThreadReader, is_virtual};
use crate::hotspot::Vm;
use crate::target::{Process, SchedStat, Task};

/// Before JDK 24 one waiter of each monitor wakes now and then, which spoils a read.
const ATTEMPTS: u32 = 8;
/// The scheduler knows nothing of an unmounted virtual thread, so its cycle must be there in this many more reads.
const READS_OF_UNMOUNTED: u32 = 3;
const BETWEEN_READS: Duration = Duration::from_millis(10);
/// A program may back off from a cycle with `tryLock`, so a cycle with a timeout counts only once it has lasted this long.
const TIMED_CYCLE_LASTS: Duration = Duration::from_secs(1);

/// How long the search may take.
#[derive(Clone, Copy)]
pub struct Patience {
    /// The time for listing virtual threads.
    pub reading: Duration,
    /// The time for waiting out collections.
    pub pauses: Duration,
    /// A caller that cannot wait for a second finds no cycle that has a timeout.
    pub waits_for_timed: bool,
}

/// Finds a JVM's deadlocks without reading any platform thread's stack.
pub fn find_deadlocks(
    reader: &ThreadReader,
    vm: &Vm,
    process: &Process,
    reading: Duration,
) -> Result<Vec<Deadlock>> {
    let (mut threads, mut pauses) = (Vec::new(), reading);
    for address in vm.java_threads()? {
        for _ in 0..2 {
            anyhow::ensure!(
                reader.await_epoch(vm, &mut pauses)?.is_some(),
                "a garbage collection is under way"
            );
            if let Ok((thread, mounted)) = reader.platform(vm, address, Stacks::Omitted) {
                threads.extend([thread].into_iter().chain(mounted));
                break;
            }
        }
    }
    let mut listing = Listing::default();
    threads.iter().for_each(|thread| listing.skip(thread.java_id));
    list(reader, vm, listing, reading, &mut |thread| {
        threads.extend(thread.waiting_on.is_some().then_some(thread))
    })?;
    name_owners(&mut threads);
    let verdicts = confirm(
        reader,
        vm,
        process,
        &threads,
        Patience { reading, pauses: reading, waits_for_timed: false },
    )?;
    anyhow::ensure!(
        !verdicts.confirmed.is_empty() || verdicts.undecided.iter().all(|cycle| cycle.is_timed),
        "a cycle of waiting threads did not hold still for a second read"
    );
    Ok(verdicts.confirmed.into_iter().map(|(deadlock, _)| deadlock).collect())
}

fn list(
    reader: &ThreadReader,
    vm: &Vm,
    mut listing: Listing,
    time: Duration,
    found: &mut impl FnMut(ThreadDump),
) -> Result<()> {
    let until = Instant::now() + time;
    while listing.advance(reader, vm, until, found)? == Progress::More && Instant::now() < until {
        reader.await_epoch(vm, &mut until.saturating_duration_since(Instant::now()))?;
    }
    Ok(())
}

struct Candidate {
    ids: Vec<i64>,
    reads_left: u32,
    /// The scheduler's totals for its threads, at the last read that confirmed it.
    totals: Option<Vec<Option<SchedStat>>>,
    /// A collection has hidden whether one of its timed waits is still the same.
    is_in_doubt: bool,
    members: Vec<ThreadDump>,
}

#[derive(Default)]
pub struct Verdicts {
    /// Each deadlock comes with its threads as last read.
    pub confirmed: Vec<(Deadlock, Vec<ThreadDump>)>,
    /// No read has confirmed these cycles, and none has ruled them out.
    pub undecided: Vec<Deadlock>,
}

/// Checks the cycles among `threads`, whose owners must have been named.
pub fn confirm(
    reader: &ThreadReader,
    vm: &Vm,
    process: &Process,
    threads: &[ThreadDump],
    patience: Patience,
) -> Result<Verdicts> {
    let by_id = positions(threads);
    let candidate = |ids: Vec<i64>| {
        let members = Vec::from_iter(ids.iter().filter_map(|id| Some(threads[*by_id.get(id)?].clone())));
        let reads_left =
            if members.iter().all(|member| member.platform.is_some()) { 1 } else { READS_OF_UNMOUNTED };
        Candidate { ids, reads_left, totals: None, is_in_doubt: false, members }
    };
    let mut candidates = Vec::from_iter(cycles(threads).into_iter().map(candidate));
    if candidates.is_empty() {
        return Ok(Verdicts::default());
    }
    let tasks = Task::list(process)?.map(|task| (task.thread.inner_tid, task)).collect();
    let check = Check { reader, vm, tasks, patience };
    check.run(&mut candidates)?;
    let mut timed = Vec::from_iter(
        candidates.extract_if(.., |candidate| candidate.reads_left == 0 && candidate.is_timed()),
    );
    if patience.waits_for_timed && !timed.is_empty() {
        std::thread::sleep(TIMED_CYCLE_LASTS);
        timed.iter_mut().for_each(|candidate| candidate.reads_left = 1);
        check.run(&mut timed)?;
        candidates.append(&mut timed);
    }
    let mut verdicts = Verdicts::default();
    for candidate in candidates {
        match candidate.reads_left == 0 && !candidate.is_in_doubt {
            true => verdicts.confirmed.push((candidate.deadlock(), candidate.members)),
            false => verdicts.undecided.push(candidate.deadlock()),
        }
    }
    Ok(verdicts)
}

impl Candidate {
    fn is_timed(&self) -> bool {
        self.members.iter().any(|member| member.status == Status::Parked { is_timed: true })
    }

    fn deadlock(&self) -> Deadlock {
        let thread = |member: &ThreadDump| {
            Some(DeadlockedThread {
                name: member.title().to_string(),
                lock_class: member.waiting_on.as_ref()?.lock.class.to_string(),
            })
        };
        Deadlock { threads: self.members.iter().filter_map(thread).collect(), is_timed: self.is_timed() }
    }

    /// Takes a read that found the cycle. Returns false if a thread in a timed park has run since the last such
    /// read, and so may have let go.
    fn accept(&mut self, members: Vec<ThreadDump>, totals: Vec<Option<SchedStat>>) -> bool {
        let last_members = std::mem::replace(&mut self.members, members);
        self.reads_left -= 1;
        let Some(last_totals) = self.totals.replace(totals.clone()) else { return true };
        for ((now, then), (totals, last_totals)) in
            self.members.iter().zip(&last_members).zip(totals.iter().zip(&last_totals))
        {
            if now.status != (Status::Parked { is_timed: true }) {
                continue;
            }
            let is_same_wait = now.wait_id() == then.wait_id();
            if totals != last_totals || !is_same_wait && now.epoch == then.epoch {
                return false;
            }
            self.is_in_doubt |= !is_same_wait;
        }
        true
    }
}

struct Check<'a> {
    reader: &'a ThreadReader,
    vm: &'a Vm,
    /// The key is the thread's id in the JVM's pid namespace.
    tasks: FxHashMap<u32, Task>,
    patience: Patience,
}

impl Check<'_> {
    /// Makes the candidates' remaining reads, and drops those that one rules out.
    fn run(&self, candidates: &mut Vec<Candidate>) -> Result<()> {
        let mut pauses = self.patience.pauses;
        for attempt in 0..ATTEMPTS {
            if candidates.iter().all(|candidate| candidate.reads_left == 0) {
                break;
            }
            if attempt > 0 {
                std::thread::sleep(BETWEEN_READS);
            }
            self.reader.await_epoch(self.vm, &mut pauses)?;
            let unmounted = self.unmounted(candidates)?;
            candidates.retain_mut(|candidate| {
                candidate.reads_left == 0 || self.read_again(candidate, &unmounted, &mut pauses)
            });
        }
        Ok(())
    }

    /// Returns false if the cycle has gone. A read that was disturbed neither counts nor rules it out.
    fn read_again(
        &self,
        candidate: &mut Candidate,
        unmounted: &FxHashMap<i64, ThreadDump>,
        pauses: &mut Duration,
    ) -> bool {
        let tasks = Vec::from_iter(
            candidate.members.iter().map(|member| self.tasks.get(&member.platform.as_ref()?.inner_tid)),
        );
        let totals = || Vec::from_iter(tasks.iter().map(|task| (*task)?.schedstat()));
        let _ = self.reader.await_epoch(self.vm, pauses);
        let before = totals();
        let read = |member: &ThreadDump| match &member.platform {
            Some(platform) => {
                let (own, mounted) =
                    self.reader.platform(self.vm, platform.address, Stacks::Anchored).ok()?;
                Some(mounted.unwrap_or(own))
            }
            None => unmounted.get(&member.java_id).cloned(),
        };
        let Some(mut members) = candidate.members.iter().map(read).collect::<Option<Vec<_>>>() else {
            let mut platforms = candidate.members.iter().filter_map(|member| member.platform.as_ref());
            let is_in_java = |address| self.vm.java_thread(address).is_ok_and(|thread| thread.is_in_java);
            return !platforms.any(|platform| is_in_java(platform.address));
        };
        let has_held_still =
            tasks.iter().flatten().all(|task| task.blocked_at().is_some()) && totals() == before;
        name_owners(&mut members);
        if cycles(&members).first() != Some(&candidate.ids) {
            // A collection may have hidden an owner, or spoilt each read of a virtual thread.
            return members.iter().all(|member| {
                member.awaited_owner().is_some()
                    || member.has_hidden_owner()
                    || member.stack.frames.is_empty()
            });
        }
        !has_held_still || candidate.accept(members, before)
    }

    /// Reads the candidates' unmounted virtual threads again, by their Java ids.
    fn unmounted(&self, candidates: &[Candidate]) -> Result<FxHashMap<i64, ThreadDump>> {
        let (objects, mut found) = (self.reader.objects(self.vm), FxHashMap::default());
        let members = candidates
            .iter()
            .flat_map(|candidate| &candidate.members)
            .filter(|member| member.platform.is_none());
        let wanted = FxHashSet::from_iter(members.clone().map(|member| member.java_id));
        // A collection may have left an old copy of the thread at its address, so the shortcut needs the same epoch.
        let epoch = objects.epoch()?;
        for member in members.filter(|member| member.epoch == epoch && !objects.move_concurrently()) {
            if let Ok(Some(object)) = objects.at(member.object)
                && is_virtual(&object)
                && let Ok(Some(thread)) = read_thread(self.reader, objects, object)
            {
                found.insert(thread.java_id, ThreadDump { epoch, ..thread });
            }
        }
        if found.len() < wanted.len() || !wanted.is_empty() && objects.epoch()? != epoch {
            found.clear();
            list(self.reader, self.vm, Listing::default(), self.patience.reading, &mut |thread| {
                found.extend(wanted.contains(&thread.java_id).then_some((thread.java_id, thread)));
            })?;
        }
        Ok(found)
    }
}
