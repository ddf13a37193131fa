//! Notices when a JVM has unloaded classes. Others may then lie at the same addresses, and differ only in their names.

use rustc_hash::FxHashMap;

use crate::hotspot::{Address, Memory, Method, Vm};

/// A JVM without counters is taken to unload classes this often.
const ASSUMED_EVERY_NS: u64 = 200_000_000;
/// No sample waits longer than this for its names.
const LONGEST_WAIT_NS: u64 = 2_000_000_000;
/// A younger loader may have been replaced twice while samples waited, and so seem unchanged.
const OLD_LOADER_NS: u64 = 1_000_000_000;

/// One method of a class loader. While that is unchanged, the loader has not been replaced.
struct KnownLoader {
    address: Address,
    method: Method,
    known_ns: u64,
    checked_ns: u64,
    is_built_in: Option<bool>,
}

#[derive(Default)]
pub struct Unloading {
    counter: Option<Address>,
    count: Option<u64>,
    looked_ns: u64,
    /// What was checked before this time must be read again.
    pub suspected_ns: u64,
    /// When the count was last seen to have grown.
    pub seen_ns: Option<u64>,
    loaders: FxHashMap<Address, KnownLoader>,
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
        let Some(count) = self.read_count(vm) else { return };
        if self.count.replace(count).is_some_and(|last| last != count) {
            (self.suspected_ns, self.seen_ns) = (now_ns, Some(now_ns));
        }
    }

    fn read_count(&self, vm: &Vm) -> Option<u64> {
        vm.memory.read(self.counter?).ok()
    }

    /// Whether what was checked at `checked_ns` holds for a sample at `now_ns`.
    ///
    /// A check for a sample from before an unloading may have read a dead class, whose place another has taken since.
    #[inline]
    pub fn allows(&self, checked_ns: u64, now_ns: u64) -> bool {
        checked_ns >= self.suspected_ns + u64::from(now_ns >= self.suspected_ns)
    }

    /// From when samples at this address are surely of a method that has just been read.
    ///
    /// One from before an unloading may be of a class that has gone, unless the method's loader is an old one.
    pub fn certain_from(&mut self, vm: &Vm, address: Address, method: &Method, now_ns: u64) -> u64 {
        let unloaded_ns = match self.count.zip(self.read_count(vm)) {
            Some((looked_at, count)) if looked_at != count => now_ns,
            _ => self.seen_ns.filter(|seen_ns| seen_ns + LONGEST_WAIT_NS > now_ns).unwrap_or(0),
        };
        let Ok(loader) = method.loader(vm) else { return unloaded_ns };
        let new = || KnownLoader {
            address,
            method: method.clone(),
            known_ns: now_ns,
            checked_ns: now_ns,
            is_built_in: None,
        };
        let known = self.loaders.entry(loader).or_insert_with(new);
        if known.checked_ns < unloaded_ns {
            known.checked_ns = now_ns;
            if !Method::read(vm, known.address).is_ok_and(|now| now == known.method) {
                *known = new();
            }
        }
        let is_old = unloaded_ns == 0 || known.known_ns + OLD_LOADER_NS <= unloaded_ns;
        if is_old
            || !method.is_hidden
                && *known.is_built_in.get_or_insert_with(|| vm.is_built_in_loader(loader).unwrap_or(false))
        {
            0
        } else {
            unloaded_ns
        }
    }
}
