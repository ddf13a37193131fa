//! How much of the heap is in use, from the collector's own structures, as `MemoryMXBean` has it.
//!
//! The JVM's counters are not enough: ZGC updates them only around a cycle, and from JDK 25 so do Serial and Parallel.

use anyhow::{Result, ensure};
use observer_events::event::jvm::MemoryUsage;

use super::memory::{Address, Memory};
use super::{Flags, Vm};

const MAX_NUMA_NODES: u32 = 1024;
/// ZGC keeps each node's copy of a value this far from the last.
const NUMA_STRIDE: u64 = 4096;

/// Bytes in use, and bytes committed.
type Sizes = [u64; 2];

fn sum(parts: impl IntoIterator<Item = Result<Sizes>>) -> Result<Sizes> {
    parts.into_iter().try_fold([0; 2], |[used, committed]: Sizes, part| {
        part.map(|part| [used.saturating_add(part[0]), committed.saturating_add(part[1])])
    })
}

impl Vm {
    pub fn heap_usage(&self, flags: &Flags) -> Result<MemoryUsage> {
        let heap: Address = self.static_value(&["Universe::_collectedHeap"])?;
        let [used, committed] = match flags.collector(self) {
            "G1" => self.g1_sizes(heap)?,
            "Parallel" => self.parallel_sizes(heap)?,
            "ZGC" => self.zgc_sizes(heap, flags)?,
            "Shenandoah" => self.shenandoah_sizes(heap)?,
            "Epsilon" => self.space_sizes(self.pointer(heap, &["EpsilonHeap::_space"])?)?,
            // CMS has no pointer to the end of the used space, and its JDKs all keep their counters current.
            "CMS" => self.perf_data_heap()?,
            _ => self.serial_sizes(heap)?,
        };
        Ok(MemoryUsage { used, committed, max: flags.size(self, "MaxHeapSize") })
    }

    fn pointer(&self, object: Address, names: &[&str]) -> Result<Address> {
        self.memory.read(object.plus(self.offset(names)?))
    }

    fn word(&self, object: Address, names: &[&str]) -> Result<u64> {
        self.pointer(object, names).map(|word| word.0)
    }

    fn g1_sizes(&self, heap: Address) -> Result<Sizes> {
        let support =
            self.pointer(heap, &["G1CollectedHeap::_monitoring_support", "G1CollectedHeap::_g1mm"])?;
        let size = |names: [&str; 2], kind: &str| {
            let names = names.map(|name| format!("G1MonitoringSupport::_{name}_{kind}"));
            self.word(support, &[&names[0], &names[1]])
        };
        let pools = [["eden_space", "eden"], ["survivor_space", "survivor"], ["old_gen", "old"]];
        sum(pools.map(|names| Ok([size(names, "used")?, size(names, "committed")?])))
    }

    fn bounded_sizes(&self, space: Address, [own, parent]: [&str; 2]) -> Result<Sizes> {
        let bound = |name: &str| self.word(space, &[&format!("{own}::{name}"), &format!("{parent}::{name}")]);
        let bottom = bound("_bottom")?;
        Ok([bound("_top")?.saturating_sub(bottom), bound("_end")?.saturating_sub(bottom)])
    }

    fn space_sizes(&self, space: Address) -> Result<Sizes> {
        self.bounded_sizes(space, ["ContiguousSpace", "Space"])
    }

    /// The second survivor space is always empty, and counts as neither used nor committed.
    fn serial_sizes(&self, heap: Address) -> Result<Sizes> {
        let [young, old] = match self.offset(&["GenCollectedHeap::_gens"]) {
            Ok(array) => self.memory.read(heap.plus(array))?,
            Err(_) => [
                self.pointer(heap, &["SerialHeap::_young_gen", "GenCollectedHeap::_young_gen"])?,
                self.pointer(heap, &["SerialHeap::_old_gen", "GenCollectedHeap::_old_gen"])?,
            ],
        };
        let spaces = [
            self.pointer(young, &["DefNewGeneration::_eden_space"]),
            self.pointer(young, &["DefNewGeneration::_from_space"]),
            self.pointer(old, &["TenuredGeneration::_the_space", "OneContigSpaceCardGeneration::_the_space"]),
        ];
        sum(spaces.map(|space| self.space_sizes(space?)))
    }

    fn parallel_sizes(&self, heap: Address) -> Result<Sizes> {
        let generation = |name: &str| match self.is_static(name) {
            true => self.static_value(&[name]),
            false => self.pointer(heap, &[name]),
        };
        let (young, old) =
            (generation("ParallelScavengeHeap::_young_gen")?, generation("ParallelScavengeHeap::_old_gen")?);
        let spaces = [
            self.pointer(young, &["PSYoungGen::_eden_space"]),
            self.pointer(young, &["PSYoungGen::_from_space"]),
            self.pointer(old, &["PSOldGen::_object_space"]),
        ];
        sum(spaces.map(|space| self.bounded_sizes(space?, ["MutableSpace", "ImmutableSpace"])))
    }

    fn zgc_sizes(&self, heap: Address, flags: &Flags) -> Result<Sizes> {
        let prefix = super::zgc::class_prefix(self, flags);
        let inside = |object: Address, name: &str| {
            self.offset(&[&format!("{prefix}{name}")]).map(|at| object.plus(at))
        };
        let allocator = inside(inside(heap, "CollectedHeap::_heap")?, "Heap::_page_allocator")?;
        // From JDK 25 each NUMA node has its own part.
        if let Ok(partitions) = inside(allocator, "PageAllocator::_partitions") {
            let first = self.pointer(partitions, &["ZPerNUMAZPartition::_addr"])?;
            let nodes: u32 = self.static_value(&["ZNUMA::_count"])?;
            ensure!(nodes <= MAX_NUMA_NODES, "the JVM claims {nodes} NUMA nodes");
            let partitions = (0..nodes).map(|node| first.element(node.into(), NUMA_STRIDE));
            return sum(partitions.map(|part| {
                Ok([self.word(part, &["ZPartition::_used"])?, self.word(part, &["ZPartition::_capacity"])?])
            }));
        }
        let capacity = inside(allocator, "PageAllocator::_capacity").or_else(|_| {
            inside(inside(allocator, "PageAllocator::_physical")?, "PhysicalMemoryManager::_capacity")
        })?;
        Ok([self.memory.read(inside(allocator, "PageAllocator::_used")?)?, self.memory.read(capacity)?])
    }

    fn shenandoah_sizes(&self, heap: Address) -> Result<Sizes> {
        let through = |holder: &str, field: &str| self.word(self.pointer(heap, &[holder])?, &[field]);
        let used = (self.word(heap, &["ShenandoahHeap::_used"]))
            .or_else(|_| through("ShenandoahHeap::_global_generation", "ShenandoahGeneration::_used"))
            .or_else(|_| through("ShenandoahHeap::_free_set", "ShenandoahFreeSet::_total_global_used"))?;
        Ok([used, self.word(heap, &["ShenandoahHeap::_committed"])?])
    }
}
