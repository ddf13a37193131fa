//! Samples the virtual threads that wait unmounted, which fire no probe and have no kernel thread.
//!
//! Each pass over them stands for the time since the last. A pass is spread out, so that it takes a bounded share of a core.

use std::rc::Rc;
use std::time::{Duration, Instant};

use observer_events::event::Time;
use observer_events::event::stack::{Stack, StackElement};
use observer_events::event::wait::{PolledWaits, UnendedWait, WaitKind};
use rustc_hash::FxHashMap;

use super::vm_reader::VmReader;
use crate::clock::thread_cpu_ns;
use crate::dump::{Listing, Progress, ThreadDump};
use crate::hotspot::{LockQueues, is_condition};

const SLICE: Duration = Duration::from_millis(3);
/// After reading, the poller rests this many times as long. It rests longer until the JVM has made a virtual thread.
const REST_FACTOR: u32 = 9;
const QUIET_REST_FACTOR: u32 = 200;
const BETWEEN_PASSES: Duration = Duration::from_millis(20);
const BETWEEN_QUIET_PASSES: Duration = Duration::from_millis(100);
/// The last pass may take this long.
const LAST_PASS: Duration = Duration::from_secs(5);

/// Equal stacks share one allocation.
type Place = (WaitKind, Option<Rc<str>>, *const Stack);

struct Group {
    stack: Rc<Stack>,
    threads: u64,
    new_waits: u64,
    /// When the oldest of the waits was first seen.
    since_ns: u64,
}

#[derive(Default)]
pub struct UnmountedWaiters {
    listing: Listing,
    groups: FxHashMap<Place, Group>,
    /// For each Java id in the last pass and in this one: where the thread waited, and since when.
    waits: [FxHashMap<i64, (*const Stack, u64)>; 2],
    /// The running time up to which passes have been reported.
    reported_ns: Option<u64>,
    due: Option<Instant>,
    pub has_seen_virtual_threads: bool,
    /// A thread that a condition has signalled is given as waiting for the lock.
    pub follows_signals: bool,
}

impl UnmountedWaiters {
    /// Goes on with the pass, if that is due, and shows each waiter to `found`. Returns the pass's result if it is
    /// complete. `is_last` completes it.
    pub fn poll(
        &mut self,
        reader: &mut VmReader,
        time: Time,
        is_last: bool,
        mut found: impl FnMut(&ThreadDump, WaitKind),
    ) -> Option<Vec<PolledWaits>> {
        if !reader.vm.has_virtual_threads() {
            return None;
        }
        let (threads, vm) = reader.with_threads()?;
        // A long rest must end with the first virtual thread, whose waits would otherwise stand for all of it.
        if !self.has_seen_virtual_threads && threads.has_made_virtual_threads(vm) {
            (self.has_seen_virtual_threads, self.due) = (true, None);
            // On average, it was made halfway since the last look.
            self.reported_ns = self.reported_ns.map(|looked_ns| looked_ns.midpoint(time.running_ns));
        }
        let (began, from_ns) = (Instant::now(), *self.reported_ns.get_or_insert(time.running_ns));
        if !is_last && self.due.is_some_and(|due| began < due) {
            if !self.has_seen_virtual_threads {
                self.reported_ns = Some(time.running_ns);
            }
            return None;
        }
        let began_cpu_ns = thread_cpu_ns();
        let (objects, mut queues) = (threads.objects(vm), LockQueues::default());
        let (mut listing, until) =
            (std::mem::take(&mut self.listing), began + if is_last { LAST_PASS } else { SLICE });
        let progress = loop {
            let mut add = |mut thread: ThreadDump| {
                self.has_seen_virtual_threads = true;
                if thread.platform.is_none() {
                    if let Some(blocker) = &mut thread.waiting_on
                        && self.follows_signals
                        && is_condition(&blocker.lock.class)
                        && let Ok(Some(object)) = objects.at(thread.object)
                        && let Some(lock) = queues.after_signal(objects, &object)
                    {
                        blocker.lock.class = lock.class;
                    }
                    let kind = kind_of_wait(&thread);
                    found(&thread, kind);
                    self.add(thread, kind, from_ns);
                }
            };
            match listing.advance(threads, vm, until, &mut add) {
                Ok(Progress::More) if is_last && Instant::now() < until => std::thread::sleep(SLICE),
                progress => break progress.unwrap_or(Progress::Done),
            }
        };
        let (factor, least) = match progress {
            Progress::More => (REST_FACTOR, Duration::ZERO),
            Progress::Done if !self.has_seen_virtual_threads => (QUIET_REST_FACTOR, BETWEEN_QUIET_PASSES),
            Progress::Done => (REST_FACTOR, BETWEEN_PASSES),
        };
        // On a busy host the time that has passed would make for long rests, and so for rough totals.
        let cost = Duration::from_nanos(thread_cpu_ns() - began_cpu_ns);
        self.due =
            Some(Instant::now() + cost.min(SLICE).saturating_mul(factor).max(least).max(cost * REST_FACTOR));
        if progress == Progress::More {
            self.listing = listing;
            return None;
        }
        self.reported_ns = Some(time.running_ns);
        self.waits = [std::mem::take(&mut self.waits[1]), FxHashMap::default()];
        let waits =
            self.groups.drain().map(|((kind, class, _), Group { stack, threads, new_waits, since_ns })| {
                PolledWaits {
                    longest: UnendedWait {
                        time,
                        kind,
                        class,
                        elapsed_ns: time.running_ns.saturating_sub(since_ns),
                        stack: Some(stack),
                    },
                    count: new_waits,
                    total_ns: threads.saturating_mul(time.running_ns.saturating_sub(from_ns)),
                }
            });
        Some(waits.collect())
    }

    fn add(&mut self, thread: ThreadDump, kind: WaitKind, from_ns: u64) {
        let stack = Rc::as_ptr(&thread.stack);
        let earlier = self.waits[0]
            .get(&thread.java_id)
            .filter(|(known, _)| *known == stack)
            .map(|(_, since_ns)| *since_ns);
        let since_ns = earlier.unwrap_or(from_ns);
        self.waits[1].insert(thread.java_id, (stack, since_ns));
        let place = (kind, thread.waiting_on.map(|blocker| blocker.lock.class), stack);
        let group = self.groups.entry(place).or_insert(Group {
            stack: thread.stack,
            threads: 0,
            new_waits: 0,
            since_ns,
        });
        group.threads += 1;
        group.new_waits += u64::from(earlier.is_none());
        group.since_ns = group.since_ns.min(since_ns);
    }
}

/// A virtual thread also parks to sleep and to wait for a socket. One that could run is waiting for a carrier.
fn kind_of_wait(thread: &ThreadDump) -> WaitKind {
    let Some(kind) = thread.status.wait_kind() else { return WaitKind::Unmounted };
    let purpose = |element: &StackElement| match element {
        StackElement::Java { frame, .. } => match (&*frame.class, &*frame.method) {
            ("java/lang/VirtualThread", "sleepNanos") => Some(WaitKind::Sleep),
            ("sun/nio/ch/Poller", "poll" | "pollSelector") => Some(WaitKind::Socket),
            _ => None,
        },
        StackElement::Unknown { .. } => None,
    };
    let has_no_blocker = thread.waiting_on.is_none();
    has_no_blocker.then(|| thread.stack.frames.iter().find_map(purpose)).flatten().unwrap_or(kind)
}
