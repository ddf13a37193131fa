//! What each pool of threads has allocated, by the JVM's own counts, which go on with no probe.

use anyhow::Result;
use observer_events::event::pool_of;
use rustc_hash::FxHashMap;

use super::memory::{Address, Memory};
use super::threads::thread_id;
use super::{Flags, ThreadDirectory, Vm};

/// A TLAB that seems larger was read while it was being replaced.
const MAX_TLAB_BYTES: u64 = 1 << 28;

/// The key is a [`pool_of`].
pub type PoolBytes = FxHashMap<String, Allocated>;

#[derive(Clone, Copy, Default)]
pub struct Allocated {
    pub bytes: u64,
    /// This many threads have exited, whose last bytes are missing.
    pub exits: u32,
}

#[derive(Default)]
struct LastReading {
    pool: Option<String>,
    bytes: u64,
}

pub struct PoolAllocation {
    directory: ThreadDirectory,
    /// Where a `JavaThread` has its retired bytes, and the start and the top of its TLAB.
    offsets: [u64; 3],
    threads: FxHashMap<u32, LastReading>,
    totals: PoolBytes,
}

impl PoolAllocation {
    pub fn open(vm: &Vm) -> Result<Self> {
        Ok(Self {
            directory: ThreadDirectory::open(vm, &Flags::locate(vm)?)?,
            offsets: [
                vm.offset(&["Thread::_allocated_bytes"])?,
                vm.tlab_offset("_start")?,
                vm.tlab_offset("_top")?,
            ],
            threads: FxHashMap::default(),
            totals: PoolBytes::default(),
        })
    }

    /// Gives the bytes since the last call of [`PoolAllocation::take`].
    pub fn take(&mut self, vm: &Vm) -> PoolBytes {
        self.read(vm);
        std::mem::take(&mut self.totals)
    }

    pub fn read(&mut self, vm: &Vm) {
        if self.directory.refresh(vm).is_err() {
            return;
        }
        let exited = self.threads.extract_if(|id, _| self.directory.address(*id).is_none());
        for pool in exited.filter_map(|(_, last)| last.pool) {
            self.totals.entry(pool).or_default().exits += 1;
        }
        for id in self.directory.listed() {
            let Some(bytes) = self.allocated_by(vm, id) else { continue };
            let last = self.threads.entry(id).or_default();
            last.pool = last.pool.take().or_else(|| Some(pool_of(&self.directory.name(vm, id)?)));
            if let Some(pool) = last.pool.as_ref().filter(|_| bytes > last.bytes) {
                let total = self.totals.entry(pool.clone()).or_default();
                total.bytes = total.bytes.saturating_add(bytes - last.bytes);
            }
            last.bytes = last.bytes.max(bytes);
        }
    }

    /// The id is checked last, since the thread may have been freed meanwhile.
    fn allocated_by(&self, vm: &Vm, id: u32) -> Option<u64> {
        let thread = Address(self.directory.address(id)?);
        let [retired, start, top] =
            self.offsets.map(|offset| vm.memory.read::<u64>(thread.plus(offset)).ok());
        let in_tlab = top?.checked_sub(start?).filter(|bytes| *bytes < MAX_TLAB_BYTES).unwrap_or(0);
        retired?.checked_add(in_tlab).filter(|_| thread_id(vm, thread).ok() == Some(id))
    }
}
