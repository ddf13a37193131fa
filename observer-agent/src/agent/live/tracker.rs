//! Follows the sampled objects through collections, and reports each change to the set of survivors.

use alloc::vec::Vec;

use super::canaries::Canaries;
use super::outbox::Outbox;
use super::sampler::Sample;
use crate::agent::jni::{Handle, Jni};
use crate::agent::sys;
use crate::live::MAX_SAMPLES;
use crate::live::protocol::Record;
use crate::live::weight::Thinning;

/// A waiting sample counts as at least this large, so that one limit bounds both their number and their bytes.
const LEAST_BYTES: usize = 1024;

/// jvmscope has the rest of a survivor's sample.
struct Survivor {
    id: u64,
    weight: u64,
    object: Handle,
}

pub struct Tracker {
    jni: Jni,
    canaries: Canaries,
    /// No collection is known to have examined these. They are in time order.
    waiting: Vec<Sample>,
    waiting_bytes: usize,
    survivors: Vec<Survivor>,
    examined_ns: u64,
    pub samples: u64,
    reported: u64,
}

fn room(sample: &Sample) -> usize {
    sample.bytes().max(LEAST_BYTES)
}

impl Tracker {
    pub fn new(jni: Jni) -> Self {
        let (canaries, waiting, survivors) = Default::default();
        Self { jni, canaries, waiting, waiting_bytes: 0, survivors, examined_ns: 0, samples: 0, reported: 0 }
    }

    pub fn add(&mut self, samples: Vec<Sample>) {
        self.samples += samples.len() as u64;
        self.waiting_bytes += samples.iter().map(room).sum::<usize>();
        self.waiting.extend(samples);
        let (costs, limit) =
            (self.waiting.iter().map(|sample| (sample.weight, room(sample))), MAX_SAMPLES * LEAST_BYTES);
        if self.waiting_bytes > limit
            && let Some(mut thinning) = Thinning::to_fit(costs, limit, sys::monotonic_ns())
        {
            for sample in &mut self.waiting {
                sample.weight = thinning.apply(sample.weight);
            }
            for dropped in self.waiting.extract_if(.., |sample| sample.weight == 0) {
                self.waiting_bytes -= room(&dropped);
                dropped.release(self.jni);
            }
        }
    }

    /// Whether there has been a collection since the last call.
    pub fn notices_collection(&mut self) -> bool {
        let examined_ns = self.canaries.examined_ns(self.jni);
        self.examined_ns = self.examined_ns.max(examined_ns.unwrap_or(0));
        examined_ns.is_some()
    }

    /// This allocates, which may cause a collection, so a JVM that allocates nothing gets no new canary.
    pub fn prepare_for_collection(&mut self) {
        self.canaries.cover(self.jni, self.waiting.last().map_or(0, |sample| sample.time_ns));
    }

    pub fn sweep(&mut self, outbox: &mut Outbox) {
        // The waiting samples come first, since they may show a collection that the survivors must then be tested for.
        let new_survivors = self.take_examined();
        for dead in self.survivors.extract_if(.., |survivor| self.jni.is_cleared(survivor.object)) {
            self.jni.delete_weak_ref(dead.object);
            outbox.add(&Record::Died { id: dead.id });
        }
        for Sample { time_ns, weight, object, allocation } in new_survivors {
            self.reported += 1;
            outbox.add(&Record::Survived { id: self.reported, time_ns, weight, allocation: &allocation });
            self.survivors.extend(object.map(|object| Survivor { id: self.reported, weight, object }));
        }
        self.thin_survivors(outbox);
        outbox.add(&Record::Swept { examined_ns: self.examined_ns });
    }

    /// Drops the waiting samples that have died, and takes out those that have survived.
    ///
    /// A dead sample shows a collection as a canary does. The youngest are tested first, so that every older sample
    /// is tested after that collection, even if it comes during this loop.
    fn take_examined(&mut self) -> Vec<Sample> {
        let mut survivors = Vec::new();
        for sample in core::mem::take(&mut self.waiting).into_iter().rev() {
            if sample.object.is_some_and(|object| self.jni.is_cleared(object)) {
                self.examined_ns = self.examined_ns.max(sample.time_ns);
                sample.release(self.jni);
            } else if sample.time_ns <= self.examined_ns {
                survivors.push(sample);
            } else {
                self.waiting.push(sample);
            }
        }
        self.waiting.reverse();
        self.waiting_bytes = self.waiting.iter().map(room).sum();
        survivors
    }

    fn thin_survivors(&mut self, outbox: &mut Outbox) {
        let costs = self.survivors.iter().map(|survivor| (survivor.weight, 1));
        let Some(mut thinning) = Thinning::to_fit(costs, MAX_SAMPLES, sys::monotonic_ns()) else { return };
        for Survivor { id, weight, .. } in &mut self.survivors {
            if core::mem::replace(weight, thinning.apply(*weight)) != *weight {
                outbox.add(&Record::Thinned { id: *id, weight: *weight });
            }
        }
        for dropped in self.survivors.extract_if(.., |survivor| survivor.weight == 0) {
            self.jni.delete_weak_ref(dropped.object);
        }
    }

    /// Deletes every weak reference.
    pub fn release(self) {
        self.canaries.release(self.jni);
        for sample in self.waiting {
            sample.release(self.jni);
        }
        for survivor in self.survivors {
            self.jni.delete_weak_ref(survivor.object);
        }
    }
}
