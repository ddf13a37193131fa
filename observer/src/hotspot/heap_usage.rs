//! How much of the heap and its pools is in use, from the collector's own structures, as the MXBeans have it.
//!
//! The JVM's counters are not enough: ZGC updates them only around a cycle, and from JDK 25 so do Serial and Parallel.

use anyhow::{Result, ensure};
use observer_events::event::jvm::{MemoryPool, MemoryUsage};

use super::memory::{Address, Memory};
use super::{Flags, KNOWN_RELEASES, Vm};

const MAX_NUMA_NODES: u32 = 1024;
/// ZGC keeps each node's copy of a value this far from the last.
const NUMA_STRIDE: u64 = 4096;
/// Serial's spaces are multiples of this.
const SPACE_ALIGNMENT: u64 = 64 << 10;
const WORD_BYTES: u64 = 8;

/// Bytes in use, and bytes committed.
type Sizes = [u64; 2];

fn sum(parts: impl IntoIterator<Item = Result<Sizes>>) -> Result<Sizes> {
    parts.into_iter().try_fold([0; 2], |[used, committed]: Sizes, part| {
        part.map(|part| [used.saturating_add(part[0]), committed.saturating_add(part[1])])
    })
}

fn usage([used, committed]: Sizes, max: Option<u64>) -> MemoryUsage {
    MemoryUsage { used, committed, max }
}

fn pools<const N: usize>(names: [&str; N], usages: [MemoryUsage; N]) -> Vec<MemoryPool> {
    names.into_iter().zip(usages).map(|(name, usage)| MemoryPool { name: Some(name.into()), usage }).collect()
}

impl Vm {
    pub fn heap_and_pools(&self, flags: &Flags) -> Result<(MemoryUsage, Vec<MemoryPool>)> {
        let max = flags.size(self, "MaxHeapSize");
        let pools = self.heap_pools(flags, max)?;
        let sizes = sum(pools.iter().map(|pool| Ok([pool.usage.used, pool.usage.committed])))?;
        Ok((usage(sizes, max), pools))
    }

    fn heap_pools(&self, flags: &Flags, max: Option<u64>) -> Result<Vec<MemoryPool>> {
        let heap: Address = self.static_value(&["Universe::_collectedHeap"])?;
        let whole = |name: Option<&str>, sizes| {
            vec![MemoryPool { name: name.map(String::from), usage: usage(sizes, max) }]
        };
        let generations = |is_cms, old| match flags.get(self, "UseParNewGC").unwrap_or(is_cms) {
            true => ["Par Eden Space", "Par Survivor Space", old],
            false => ["Eden Space", "Survivor Space", old],
        };
        Ok(match flags.collector(self) {
            "G1" => pools(["G1 Eden Space", "G1 Survivor Space", "G1 Old Gen"], self.g1_usage(heap, max)?),
            "Parallel" => {
                pools(["PS Eden Space", "PS Survivor Space", "PS Old Gen"], self.parallel_usage(heap)?)
            }
            "ZGC" if flags.has_coloured_pointers(self) => {
                let sizes @ [used, committed] = self.zgc_sizes(heap, flags)?;
                let Ok(old) = self.zgc_old_bytes(heap) else { return Ok(whole(None, sizes)) };
                let old = old.min(used).min(committed);
                let usages = [usage([used - old, committed - old], max), usage([old, old], max)];
                pools(["ZGC Young Generation", "ZGC Old Generation"], usages)
            }
            "ZGC" => whole(Some("ZHeap"), self.zgc_sizes(heap, flags)?),
            // The VM does not export the sizes of Shenandoah's generations.
            "Shenandoah" => {
                let mode = flags.text(self, "ShenandoahGCMode");
                let has_one_pool = mode.as_deref() != Some("generational");
                whole(has_one_pool.then_some("Shenandoah"), self.shenandoah_sizes(heap)?)
            }
            "Epsilon" => {
                whole(Some("Epsilon Heap"), self.space_sizes(self.pointer(heap, &["EpsilonHeap::_space"])?)?)
            }
            // CMS has no pointer to the end of the used space, and its JDKs all keep their counters current.
            "CMS" => pools(generations(true, "CMS Old Gen"), self.perf_data_heap()?),
            _ => pools(generations(false, "Tenured Gen"), self.serial_usage(heap, flags)?),
        })
    }

    /// The size of a `MemRegion` in an object.
    fn region_bytes(&self, object: Address, field: &str) -> Option<u64> {
        let region = object.plus(self.offset(&[field]).ok()?);
        self.word(region, &["MemRegion::_word_size"]).ok()?.checked_mul(WORD_BYTES)
    }

    fn pointer(&self, object: Address, names: &[&str]) -> Result<Address> {
        self.memory.read(object.plus(self.offset(names)?))
    }

    fn word(&self, object: Address, names: &[&str]) -> Result<u64> {
        self.pointer(object, names).map(|word| word.0)
    }

    fn g1_usage(&self, heap: Address, max: Option<u64>) -> Result<[MemoryUsage; 3]> {
        let support =
            self.pointer(heap, &["G1CollectedHeap::_monitoring_support", "G1CollectedHeap::_g1mm"])?;
        let size = |names: [&str; 2], kind: &str| {
            let names = names.map(|name| format!("G1MonitoringSupport::_{name}_{kind}"));
            self.word(support, &[&names[0], &names[1]])
        };
        let pools = [["eden_space", "eden"], ["survivor_space", "survivor"], ["old_gen", "old"]];
        let [eden, survivor, old] =
            pools.map(|names| anyhow::Ok([size(names, "used")?, size(names, "committed")?]));
        Ok([usage(eden?, None), usage(survivor?, None), usage(old?, max)])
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
    fn serial_usage(&self, heap: Address, flags: &Flags) -> Result<[MemoryUsage; 3]> {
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
        let [eden, survivor, tenured] = spaces.map(|space| self.space_sizes(space?));
        let [young_max, old_max] = [young, old].map(|each| self.region_bytes(each, "Generation::_reserved"));
        // The flag's width differs between JDKs.
        let ratio = flags.size(self, "SurvivorRatio").map(|ratio| u64::from(ratio as u32));
        let survivor_max = young_max
            .zip(ratio)
            .map(|(young_max, ratio)| (young_max / (ratio + 2) / SPACE_ALIGNMENT).max(1) * SPACE_ALIGNMENT);
        let eden_max = young_max.zip(survivor_max).and_then(|(all, one)| all.checked_sub(2 * one));
        Ok([usage(eden?, eden_max), usage(survivor?, survivor_max), usage(tenured?, old_max)])
    }

    fn parallel_usage(&self, heap: Address) -> Result<[MemoryUsage; 3]> {
        let generation = |name: &str| match self.is_static(name) {
            true => self.static_value(&[name]),
            false => self.pointer(heap, &[name]),
        };
        let (young, old) =
            (generation("ParallelScavengeHeap::_young_gen")?, generation("ParallelScavengeHeap::_old_gen")?);
        let spaces = [
            self.pointer(young, &["PSYoungGen::_eden_space"]),
            self.pointer(young, &["PSYoungGen::_from_space"]),
            self.pointer(young, &["PSYoungGen::_to_space"]),
            self.pointer(old, &["PSOldGen::_object_space"]),
        ];
        let [eden, from, to, tenured] =
            spaces.map(|space| self.bounded_sizes(space?, ["MutableSpace", "ImmutableSpace"]));
        let (from, young_max) = (from?, self.word(young, &["PSYoungGen::_max_gen_size"]).ok());
        let eden_max = young_max.and_then(|all| all.checked_sub(from[1])?.checked_sub(to.ok()?[1]));
        let old_max = self.word(old, &["PSOldGen::_max_gen_size"]).ok();
        Ok([usage(eden?, eden_max), usage(from, Some(from[1])), usage(tenured?, old_max)])
    }

    /// `_used_generations` is not exported. It follows `_used`, which from JDK 25 is not exported either, and follows
    /// `_max_capacity`.
    fn zgc_old_bytes(&self, heap: Address) -> Result<u64> {
        ensure!(KNOWN_RELEASES.contains(&self.release()?), "this JDK's layout is not known");
        let used = (self.offset(&["ZPageAllocator::_used"])).or_else(|_| {
            self.offset(&["ZPageAllocator::_max_capacity"]).map(|at| at.wrapping_add(WORD_BYTES))
        })?;
        let allocator = heap
            .plus(self.offset(&["ZCollectedHeap::_heap"])?)
            .plus(self.offset(&["ZHeap::_page_allocator"])?);
        let [_all, _young, old]: [u64; 3] = self.memory.read(allocator.plus(used))?;
        Ok(old)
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
