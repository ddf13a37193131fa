//! Takes one whole dump.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use observer_events::event::stack::{Stack, StackEnd};
use rustc_hash::FxHashMap;

use super::containers::{Listing, MAX_VIRTUAL_THREADS, Progress};
use super::deadlocks::{Patience, Verdicts, confirm};
use super::model::{Dump, StalledSafepoint, ThreadDump};
use super::movement::Movement;
use super::owners::{add_awaited_locks, loose_end, name_owners, positions, unify_addresses};
use super::reader::{Reading, Stacks, ThreadReader, Top};
use super::running::{Sampler, TopFrames};
use crate::clock::{Clock, Pauses, monotonic_ns};
use crate::hotspot::{self, Address, Flags, SafepointState, Vm};
use crate::target::{Library, Process, Task};

/// A dump waits this long in all for collections to let go of the heap.
const PAUSE_PATIENCE: Duration = Duration::from_secs(5);
const LISTING_PATIENCE: Duration = Duration::from_secs(120);
/// A thread that only passes through Java code is soon still again, which spares the timers.
const BEFORE_SAMPLING: Duration = Duration::from_millis(5);
const SAMPLING_PATIENCE: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(1);
/// A collection changes the addresses by which readers of a dump match locks, so a quick pass is repeated after one.
const PASSES: u32 = 3;
const QUICK_PASS: Duration = Duration::from_millis(250);
/// A shorter safepoint is an ordinary pause.
const LASTING_SAFEPOINT: Duration = Duration::from_millis(100);

pub struct Dumper {
    process: Arc<Process>,
    libjvm: Library,
    vm: Vm,
    version: Option<String>,
    reader: ThreadReader,
    top_frames: TopFrames,
    movement: Movement,
}

/// The state of one dump.
struct Pass<'a> {
    vm: &'a Vm,
    reader: &'a ThreadReader,
    pause_patience: Duration,
    lacks_heap: bool,
    readings: FxHashMap<Address, Reading>,
}

impl Pass<'_> {
    /// Returns whether the thread has been read.
    fn read(&mut self, address: Address, stacks: Stacks) -> bool {
        let reading = match self.reader.await_epoch(self.vm, &mut self.pause_patience) {
            Ok(None) => self
                .reader
                .platform_without_heap(self.vm, address, stacks)
                .inspect(|_| self.lacks_heap = true),
            _ => self.reader.platform(self.vm, address, stacks),
        };
        let reading = reading.inspect_err(|error| tracing::debug!("a thread could not be read: {error:#}"));
        reading.map(|reading| self.readings.insert(address, reading)).is_ok()
    }

    fn read_top(&mut self, address: Address, top: Option<Top>) -> bool {
        top.is_some_and(|top| self.read(address, Stacks::Sampled(top)))
    }
}

impl Dumper {
    pub fn new(process: Process, libjvm: Library, vm: Vm, flags: &Flags) -> Result<Self> {
        let reader = ThreadReader::new(&vm, flags).map_err(|error| {
            anyhow::anyhow!(
                "the threads of pid {} cannot be read: {error:#}; {}",
                process.pid,
                hotspot::use_known_release()
            )
        })?;
        let (version, process) = (vm.info(flags, &process, false).version, Arc::new(process));
        Ok(Self {
            top_frames: TopFrames::new(&process),
            process,
            libjvm,
            vm,
            version,
            reader,
            movement: Movement::default(),
        })
    }

    pub fn has_exited(&self) -> bool {
        self.process.is_exiting()
    }

    pub fn take(&mut self) -> Result<Dump> {
        let (pid, dump) = (self.process.pid, self.read());
        if self.has_exited() {
            bail!("pid {pid} has ended");
        }
        dump.with_context(|| format!("cannot read the threads of pid {pid}"))
    }

    fn read(&mut self) -> Result<Dump> {
        let (began_ns, first_safepoint) = (monotonic_ns(), self.vm.safepoint_state());
        let unix_ns = Clock::new().advance(began_ns, &Pauses::default()).unix_ns;
        let mut incomplete = Vec::new();
        let (mut threads, mut pause_patience) = self.platform_threads(&mut incomplete)?;
        self.add_virtual_threads(&mut threads, &mut pause_patience, &mut incomplete)?;
        name_owners(&mut threads);
        let patience = Patience { reading: LISTING_PATIENCE, pauses: pause_patience, waits_for_timed: true };
        let Verdicts { confirmed, undecided } =
            confirm(&self.reader, &self.vm, &self.process, &threads, patience)?;
        incomplete.extend(undecided.iter().map(|cycle| {
            format!(
                "a deadlock may be missing, since it did not hold still for a second read: {}",
                cycle.describe()
            )
        }));
        incomplete.extend(loose_end(&threads).map(|thread| {
            format!(
                "a deadlock may be missing, since the owner of the lock that {} waits for was not found",
                thread.title()
            )
        }));
        let (mut deadlocks, by_id) = (Vec::new(), positions(&threads));
        for (deadlock, members) in confirmed {
            let places =
                Vec::from_iter(members.iter().filter_map(|member| by_id.get(&member.java_id).copied()));
            // The confirming read has the whole cycle at one moment, so the addresses of its locks agree.
            for (place, member) in places.iter().zip(members) {
                let ThreadDump { status, stack, waiting_on, holds, .. } = member;
                threads[*place] = ThreadDump { status, stack, waiting_on, holds, ..threads[*place].clone() };
            }
            deadlocks.push((deadlock, places));
        }
        unify_addresses(&mut threads);
        add_awaited_locks(&mut threads);
        let safepoint = first_safepoint.and_then(|first| self.stalled_safepoint(first, began_ns, &threads));
        let mut dump = Dump {
            pid: self.process.pid,
            unix_ns,
            version: self.version.clone(),
            threads,
            deadlocks,
            safepoint,
            incomplete,
        };
        self.movement.mark_unmoved(&mut dump, began_ns);
        Ok(dump)
    }

    /// Also gives the mounted virtual threads, and what is left of the patience for pauses.
    fn platform_threads(&mut self, incomplete: &mut Vec<String>) -> Result<(Vec<ThreadDump>, Duration)> {
        let (vm, reader) = (&self.vm, &self.reader);
        // The pause of a stopped JVM never ends.
        let pause_patience = if self.process.is_stopped() { Duration::ZERO } else { PAUSE_PATIENCE };
        let mut pass = Pass { vm, reader, pause_patience, lacks_heap: false, readings: FxHashMap::default() };
        let addresses = vm.java_threads()?;
        let tasks =
            FxHashMap::from_iter(Task::list(&self.process)?.map(|task| (task.thread.inner_tid, task)));
        let mut running = Vec::new();
        for _ in 0..PASSES {
            let (began, epoch) = (Instant::now(), reader.await_epoch(vm, &mut pass.pause_patience)?);
            running = addresses.clone();
            running.retain(|address| !pass.read(*address, Stacks::Anchored));
            if reader.objects(vm).epoch()? == epoch || began.elapsed() > QUICK_PASS {
                break;
            }
        }
        running.retain(|address| !pass.readings.contains_key(address));
        let task_of = |address: Address| Some((address, tasks.get(&vm.inner_tid(address).ok()?)?));
        let mut running = Vec::from_iter(running.into_iter().filter_map(task_of));
        let reason = read_running(&mut pass, &mut self.top_frames, &self.process, &mut running);
        let (mut without_stack, mut unread) = (0, 0);
        for (address, task) in running {
            if (0..PASSES).any(|_| pass.read(address, Stacks::Omitted))
                && let Some((own, mounted)) = pass.readings.get_mut(&address)
            {
                without_stack += 1;
                for thread in [own].into_iter().chain(mounted) {
                    thread.stack =
                        Rc::new(Stack { frames: Vec::new(), end: StackEnd::Broken(reason.clone().into()) });
                }
            } else if task.schedstat().is_some() && vm.java_threads()?.contains(&address) {
                unread += 1;
            }
        }
        if unread > 0 {
            incomplete
                .push(format!("{unread} of the threads could not be read, and are missing; -v says why"));
        }
        if without_stack > 0 {
            incomplete.push(format!("{without_stack} of the threads have no stack: {reason}"));
        }
        if pass.lacks_heap {
            incomplete.push("a garbage collection has the heap, so names, states, locks and virtual threads are missing; try again once it has ended".into());
        }
        let (mut threads, mut all_mounted) = (Vec::new(), Vec::new());
        for (mut own, mut mounted) in addresses.iter().filter_map(|address| pass.readings.remove(address)) {
            let Some(task) = own.platform.as_ref().and_then(|platform| tasks.get(&platform.inner_tid)) else {
                continue;
            };
            let totals = task.schedstat().filter(|totals| totals.is_counted());
            own.cpu_ns = Some(totals.map_or(task.thread.cpu_ns, |totals| totals.cpu_ns));
            if own.java_id == 0 {
                own.name = format!("[{}]", task.thread.name).into();
            }
            for thread in [&mut own].into_iter().chain(&mut mounted) {
                thread.timeslices = totals.map_or(0, |totals| totals.timeslices);
                thread.platform.iter_mut().for_each(|platform| platform.tid = Some(task.thread.tid));
            }
            threads.push(own);
            all_mounted.extend(mounted);
        }
        // JDK 8 lists its newest thread first.
        threads.sort_by_key(|thread| thread.java_id);
        // A virtual thread may have moved to a carrier that was read later.
        all_mounted.sort_by_key(|thread| thread.java_id);
        all_mounted.dedup_by_key(|thread| thread.java_id);
        threads.append(&mut all_mounted);
        Ok((threads, pass.pause_patience))
    }

    fn add_virtual_threads(
        &self,
        threads: &mut Vec<ThreadDump>,
        pause_patience: &mut Duration,
        incomplete: &mut Vec<String>,
    ) -> Result<()> {
        let (mut listing, until) = (Listing::default(), Instant::now() + LISTING_PATIENCE);
        threads.iter().filter(|thread| thread.is_virtual).for_each(|thread| listing.skip(thread.java_id));
        while listing.advance(&self.reader, &self.vm, until, &mut |thread| threads.push(thread))?
            == Progress::More
        {
            if Instant::now() >= until || self.reader.await_epoch(&self.vm, pause_patience)?.is_none() {
                listing.has_gaps = true;
                break;
            }
        }
        let first_virtual = threads.partition_point(|thread| !thread.is_virtual);
        threads[first_virtual..].sort_unstable_by_key(|thread| thread.java_id);
        if listing.has_gaps {
            incomplete.push(format!(
                "some virtual threads may be missing: the heap did not hold still, or there are more than {MAX_VIRTUAL_THREADS}"
            ));
        }
        if listing.has_untracked {
            incomplete.push("unmounted virtual threads outside executors are missing, since it runs with -Djdk.trackAllThreads=false".into());
        }
        Ok(())
    }

    fn stalled_safepoint(
        &self,
        first: SafepointState,
        first_seen_ns: u64,
        threads: &[ThreadDump],
    ) -> Option<StalledSafepoint> {
        let SafepointState::InProgress { number, began_ns, .. } = first else { return None };
        let is_same = || matches!(self.vm.safepoint_state(), Some(SafepointState::InProgress { number: now, .. }) if now == number);
        let began_ns =
            began_ns.map_or(first_seen_ns, |ns| ns.wrapping_sub(self.process.clock_offset_ns() as u64));
        let elapsed = || Duration::from_nanos(monotonic_ns().saturating_sub(began_ns));
        is_same().then(|| std::thread::sleep(LASTING_SAFEPOINT.saturating_sub(elapsed())))?;
        // A mounted virtual thread is the one that runs on its carrier.
        let candidates = threads.iter().enumerate().filter(|(_, thread)| thread.carries.is_none());
        let mut awaited = Vec::from_iter(
            candidates.filter_map(|(place, thread)| Some((thread.platform.as_ref()?.address.0, place))),
        );
        match self.vm.safepoint_state()? {
            SafepointState::InProgress { is_reached: false, .. } => self.vm.retain_awaited(&mut awaited),
            _ => awaited.clear(),
        }
        let operation = hotspot::current_operation(&self.vm, &self.libjvm);
        let waiting_for = awaited.into_iter().map(|(_, place)| place).collect();
        is_same().then(|| StalledSafepoint {
            operation,
            elapsed_ns: elapsed().as_nanos() as u64,
            waiting_for,
        })
    }
}

/// Reads and removes the threads that it can. Returns why any others have no stack.
fn read_running(
    pass: &mut Pass<'_>,
    top_frames: &mut TopFrames,
    process: &Process,
    running: &mut Vec<(Address, &Task)>,
) -> String {
    let (vm, reader) = (pass.vm, pass.reader);
    let (mut sampler, mut until) = (None::<Sampler>, Instant::now() + BEFORE_SAMPLING);
    let mut epoch = None;
    while !running.is_empty() {
        running.retain(|(address, task)| {
            task.schedstat().is_some()
                && !pass.read(*address, Stacks::Anchored)
                && !pass.read_top(*address, top_frames.of_stopped(reader, vm, *address, task))
        });
        let earlier = std::mem::replace(&mut epoch, reader.objects(vm).epoch().ok().flatten());
        if let Some(sampler) = &mut sampler {
            sampler.drain(|thread, sample| {
                let dated = |top| Top { epoch: earlier, virtual_id: Some(thread.virtual_id), ..top };
                running.retain(|(address, task)| {
                    task.thread.inner_tid != thread.inner_tid
                        || !pass.read_top(*address, top_frames.of_sample(reader, vm, sample).map(dated))
                });
            });
        }
        if running.is_empty() || Instant::now() < until {
            std::thread::sleep(RETRY_INTERVAL);
        } else if sampler.is_some() {
            break;
        } else {
            match Sampler::start(
                process,
                reader,
                running.iter().map(|(address, task)| (task.thread.tid, *address)),
            ) {
                Ok(started) => (sampler, until) = (Some(started), Instant::now() + SAMPLING_PATIENCE),
                Err(error) => return format!("a running thread's stack comes from a sample, and {error:#}"),
            }
        }
    }
    format!("no sample caught the thread within {} s", SAMPLING_PATIENCE.as_secs())
}
