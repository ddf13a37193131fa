//! Whether an object to which G1 has given regions of its own still exists.
//!
//! A weak reference would keep G1 from freeing such an object in a young collection. But it stays where it is, so it
//! can be watched from outside, and its identity hash code tells it from a later object at its address.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::memory::{Address, Memory};
use super::stable_read::StableReader;
use super::{Flags, Vm};

/// These bits of a region's tag are the same from JDK 11 to 27, and the others are not.
const KIND_MASK: u32 = 0b111;
const STARTS_HUMONGOUS: u32 = 0b100;
const LOCK_MASK: u64 = 0b11;
const UNLOCKED: u64 = 0b01;
const HASH_MASK: u64 = (1 << 31) - 1;
/// The hash code moved up in the header when compact headers came.
const HIGHER_HASH_SINCE: u32 = 24;
const MAX_REGIONS: u64 = 1 << 17;

pub struct HumongousObjects {
    pub region_bytes: u64,
    /// The table of regions, and the number of its first region, counted from address 0.
    regions: Address,
    first: u64,
    count: u64,
    tag_offset: u64,
    hash_shift: u32,
    stable: StableReader,
}

/// What is at the start of a region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occupant {
    None,
    /// A locked object's hash code is elsewhere.
    Locked,
    Hashed(u32),
}

impl HumongousObjects {
    /// Fails under any other collector.
    pub fn of(vm: &Vm, flags: &Flags) -> Result<Self> {
        ensure!(flags.is_on(vm, "UseG1GC"), "the collector is not G1");
        let offset = |name: &str| vm.offset(&[&format!("G1{name}"), name]);
        let heap: Address = vm.static_value(&["Universe::_collectedHeap"])?;
        let table = heap.plus(offset("CollectedHeap::_hrm")?).plus(offset("HeapRegionManager::_regions")?);
        let field = |name: &str| vm.integer(table, &[&format!("G1HeapRegionTable::{name}")]);
        let region_bytes = 1u64.checked_shl(field("_shift_by")? as u32).unwrap_or(0);
        let count = field("_length")?;
        // JDK 12 to 15 keep the table elsewhere.
        ensure!(
            region_bytes > 0
                && Some(region_bytes) == flags.size(vm, "G1HeapRegionSize")
                && count <= MAX_REGIONS,
            "the table of regions is not where it is expected"
        );
        Ok(Self {
            region_bytes,
            regions: Address(field("_base")?),
            first: field("_bias")?,
            count,
            tag_offset: offset("HeapRegion::_type")?.wrapping_add(offset("HeapRegionType::_tag")?),
            hash_shift: if vm.release()? >= HIGHER_HASH_SINCE { 11 } else { 8 },
            stable: StableReader::of(vm)?,
        })
    }

    /// A number that differs after each pause, or `None` during one. Reads are right only between two equal numbers.
    pub fn epoch(&self, vm: &Vm) -> Option<u32> {
        self.stable.collections(&*vm.memory).ok()?
    }

    pub fn at(&self, vm: &Vm, address: u64) -> Result<Occupant> {
        let index = (address / self.region_bytes).wrapping_sub(self.first);
        if index >= self.count {
            return Ok(Occupant::None);
        }
        let region: Address = vm.memory.read(self.regions.element(index, 8))?;
        if region.is_null()
            || vm.memory.read::<u32>(region.plus(self.tag_offset))? & KIND_MASK != STARTS_HUMONGOUS
        {
            return Ok(Occupant::None);
        }
        let header: u64 = vm.memory.read(Address(address))?;
        Ok(match header & LOCK_MASK {
            UNLOCKED => Occupant::Hashed((header >> self.hash_shift & HASH_MASK) as u32),
            _ => Occupant::Locked,
        })
    }

    /// The address of each object, by its hash code. From JDK 21, a full collection moves them when the heap is nearly full.
    pub fn by_hash(&self, vm: &Vm) -> Result<FxHashMap<u32, u64>> {
        let mut addresses = FxHashMap::default();
        for address in
            (0..self.count).map(|index| self.first.wrapping_add(index).wrapping_mul(self.region_bytes))
        {
            if let Occupant::Hashed(hash) = self.at(vm, address)? {
                addresses.insert(hash, address);
            }
        }
        Ok(addresses)
    }
}
