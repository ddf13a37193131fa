//! Reads the figures that cost too much to read each second, as often as their cost allows.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use observer_events::event::jvm::{Resources, ThreadsByState};

use super::deadlock_watch::Pace;
use super::vm_reader::VmReader;
use crate::clock::thread_cpu_ns;
use crate::dump::Status;
use crate::hotspot::{AllocatedBytes, BufferPools, ObjectModel, ThreadStates, ThreadStatus};
use crate::target::{Process, RunQueueTime};

/// A reading that failed, as in a collection or early in start-up, is tried again at this many of the next polls.
const RETRIES: u32 = 2;

struct HeapReaders {
    objects: ObjectModel,
    buffers: BufferPools,
    threads: ThreadStates,
}

impl HeapReaders {
    fn open(VmReader { vm, flags, .. }: &VmReader) -> Result<Self> {
        Ok(Self {
            objects: ObjectModel::read(vm, flags)?,
            buffers: BufferPools::new(vm.release()?),
            threads: ThreadStates::open(vm, flags)?,
        })
    }
}

#[derive(Default)]
pub struct ResourceWatch {
    pub latest: Resources,
    due: Option<Instant>,
    retries_left: u32,
    heap_readers: Option<HeapReaders>,
    allocated: AllocatedBytes,
    run_queue: RunQueueTime,
}

impl ResourceWatch {
    pub fn poll(&mut self, reader: &VmReader, process: &Process, pace: Pace) {
        if self.due.is_some_and(|due| Instant::now() < due) {
            if self.retries_left > 0 {
                self.retries_left -= 1;
                self.read_heap(reader, self.latest.threads.is_none());
            }
            return;
        }
        let began_ns = thread_cpu_ns();
        self.retries_left = RETRIES;
        self.read_heap(reader, true);
        let latest = &mut self.latest;
        latest.non_heap_pools = reader.vm.non_heap_pools(&reader.flags);
        latest.allocated_bytes = self.allocated.read(&reader.vm);
        latest.run_queue_ns = self.run_queue.read(process);
        latest.throttled_ns = process.throttled_ns().or(latest.throttled_ns);
        // The first reading also searches for classes and fields, so its cost says little about the next.
        let cost_ns = if self.due.is_some() { thread_cpu_ns() - began_ns } else { 0 };
        self.due = Some(Instant::now() + pace.interval(Duration::from_nanos(cost_ns)));
    }

    fn read_heap(&mut self, reader: &VmReader, with_threads: bool) {
        self.heap_readers = self.heap_readers.take().or_else(|| HeapReaders::open(reader).ok());
        let (Some(readers), vm) = (&mut self.heap_readers, &reader.vm) else { return };
        if with_threads {
            self.latest.threads = readers.threads.read(vm).ok().map(count_by_state);
        }
        let buffers = readers.buffers.read(readers.objects.objects(vm));
        if buffers.is_ok() && self.latest.threads.is_some() {
            self.retries_left = 0;
        }
        if buffers.is_ok() || self.retries_left == 0 {
            self.latest.buffers = buffers.unwrap_or_default();
        }
    }
}

fn count_by_state(statuses: Vec<ThreadStatus>) -> [ThreadsByState; 2] {
    // A state that no thread is in has a true zero.
    let none = BTreeMap::from(["RUNNABLE", "BLOCKED", "WAITING", "TIMED_WAITING"].map(|state| (state, 0)));
    let mut counts = [none.clone(), none];
    for ThreadStatus { is_daemon, bits } in statuses {
        let state = Status::of_bits(bits).state();
        if let Some(count) = state.and_then(|state| counts[usize::from(is_daemon)].get_mut(state)) {
            *count += 1;
        }
    }
    counts
}
