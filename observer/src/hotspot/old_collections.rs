//! How often the old generation has been collected. Only that frees an object that died after it was promoted.

use super::memory::{Address, Memory};
use super::{Flags, Vm};

/// These counters are of full collections, and of the pauses that end a concurrent marking of the old generation.
const COUNTERS: [&str; 2] = ["sun.gc.collector.1.invocations", "sun.gc.collector.2.invocations"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldCollections {
    /// Every collection that clears weak JNI references covers the whole heap. Generational ZGC clears them only in
    /// its major collections.
    Every,
    Counted {
        full: u64,
        concurrent: u64,
    },
    Unknown,
}

impl Vm {
    pub fn old_collections(&self, flags: &Flags) -> OldCollections {
        let mode = || self.memory.c_string(Address(flags.size(self, "ShenandoahGCMode")?), 16).ok();
        match flags.collector(self) {
            "Shenandoah" if mode().as_deref() == Some("generational") => OldCollections::Unknown,
            "ZGC" | "Shenandoah" => OldCollections::Every,
            _ => match COUNTERS.map(|name| self.counter(name)) {
                [Some(full), concurrent] => {
                    OldCollections::Counted { full, concurrent: concurrent.unwrap_or(0) }
                }
                _ => OldCollections::Unknown,
            },
        }
    }
}
