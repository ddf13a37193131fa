//! The threads and stacks that have allocated native memory, and how long each stack has been seen to keep it.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::rc::{Rc, Weak};

use observer_events::event::Thread;
use observer_events::event::sample::{FunctionKind, Sample};
use rustc_hash::{FxHashMap, FxHasher};

/// Beyond this many entries, a table forgets those that no unfreed memory needs.
const MIN_SWEPT_ENTRIES: usize = 1 << 15;

pub struct Origin {
    pub thread: Thread,
    pub sample: Sample,
    history: Rc<History>,
}

/// This is shared by all threads that run the same functions, however those are compiled.
#[derive(Default)]
struct History {
    latest_ns: Cell<u64>,
    longest_life_ns: Cell<Option<u64>>,
    is_in_doubt: Cell<bool>,
}

impl Origin {
    pub fn new(thread: Thread, sample: Sample) -> Self {
        Self { thread, sample, history: Rc::default() }
    }

    pub(super) fn on_free(&self, life_ns: u64) {
        self.history.longest_life_ns.update(|longest_ns| longest_ns.max(Some(life_ns)));
    }

    /// Notes that the stack's blocks cannot be taken to have lasted through a gap of the probes on `free`.
    pub(super) fn doubt(&self) {
        self.history.is_in_doubt.set(true);
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.history.is_in_doubt.get()
    }

    /// Whether the stack frees its memory, and this is one of its last allocations, which would not be due yet.
    pub(super) fn would_still_use(&self, allocated_ns: u64) -> bool {
        let behind_ns = self.history.latest_ns.get().saturating_sub(allocated_ns);
        self.history.longest_life_ns.get().is_some_and(|longest_ns| behind_ns / 2 <= longest_ns)
    }

    /// This is the same for the origins that have the same functions.
    pub(super) fn code_id(&self) -> usize {
        Rc::as_ptr(&self.history).addr()
    }
}

#[derive(Default)]
pub struct Origins {
    /// The key is a hash of the thread and of the frames' addresses.
    shared: FxHashMap<u64, Weak<Origin>>,
    /// The key is a hash of the functions' names, and of the place in each.
    histories: FxHashMap<u64, Rc<History>>,
    sweep_above: usize,
}

impl Origins {
    /// A leak has many blocks from one origin, which is kept once.
    pub fn share(&mut self, origin: Origin, time_ns: u64) -> Rc<Origin> {
        self.sweep_if_due();
        let addresses = |origin: &Origin| Vec::from_iter(origin.sample.frames.iter().map(Rc::as_ptr));
        let (frames, mut hasher) = (addresses(&origin), FxHasher::default());
        (origin.thread.tid.0, origin.thread.virtual_id, &frames).hash(&mut hasher);
        let place = self.shared.entry(hasher.finish()).or_default();
        let known =
            place.upgrade().filter(|known| known.thread == origin.thread && addresses(known) == frames);
        let shared = known.unwrap_or_else(|| {
            let history = self.histories.entry(hash_of_code(&origin.sample)).or_default().clone();
            Rc::new(Origin { history, ..origin })
        });
        *place = Rc::downgrade(&shared);
        shared.history.latest_ns.set(time_ns);
        shared
    }

    fn sweep_if_due(&mut self) {
        if self.shared.len() + self.histories.len() <= self.sweep_above.max(MIN_SWEPT_ENTRIES) {
            return;
        }
        self.shared.retain(|_, origin| origin.strong_count() > 0);
        if self.histories.len() > MIN_SWEPT_ENTRIES {
            self.histories.retain(|_, history| Rc::strong_count(history) > 1);
        }
        self.sweep_above = 2 * (self.shared.len() + self.histories.len());
    }
}

fn hash_of_code(sample: &Sample) -> u64 {
    let mut hasher = FxHasher::default();
    for frame in &sample.frames {
        let names = &frame.function.names;
        match names.kind {
            FunctionKind::Stub | FunctionKind::Interpreter => {}
            kind if kind.is_java() => (names, frame.line).hash(&mut hasher),
            // Native code seldom has lines, and is compiled only once.
            _ => (names, frame.code.as_ref().map(|(_, offset)| offset)).hash(&mut hasher),
        }
    }
    hasher.finish()
}
