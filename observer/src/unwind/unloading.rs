//! Notices when a JVM has unloaded classes. Others may then lie at the same addresses, and differ only in their names.

use crate::hotspot::{Address, Memory, Vm};

/// A JVM without counters is taken to unload classes this often.
const ASSUMED_EVERY_NS: u64 = 200_000_000;

#[derive(Clone, Copy, Default)]
pub struct Unloading {
    counter: Option<Address>,
    count: Option<u64>,
    looked_ns: u64,
    /// What was checked before this time must be read again.
    pub suspected_ns: u64,
    /// When the count was last seen to have grown.
    pub seen_ns: Option<u64>,
}

impl Unloading {
    pub fn look(&mut self, vm: &Vm, now_ns: u64) {
        if now_ns <= self.looked_ns {
            return;
        }
        self.looked_ns = now_ns;
        if self.counter.is_none() && now_ns >= self.suspected_ns + ASSUMED_EVERY_NS {
            (self.counter, self.suspected_ns) = (vm.counter_address("java.cls.unloadedClasses"), now_ns);
        }
        let Some(count) = self.counter.and_then(|counter| vm.memory.read(counter).ok()) else { return };
        if self.count.replace(count).is_some_and(|last| last != count) {
            (self.suspected_ns, self.seen_ns) = (now_ns, Some(now_ns));
        }
    }
}
