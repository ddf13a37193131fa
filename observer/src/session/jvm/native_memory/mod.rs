//! The native memory that one JVM has allocated during the run, and has not freed.
//!
//! Memory counts as unfreed if the probes that would have seen its free have had no gap since it was allocated.
//! After a gap, it counts only if [`rechecks`] finds that it is still there.

mod coverage;
mod glibc_chunk;
mod mappings;
mod origins;
mod rechecks;
mod unfreed;

use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use observer_ebpf::native::{MAX_BLOCKS, NativeCall};
use observer_events::event::coverage::{Change, Family};
use observer_events::notice;
use rustc_hash::FxHashMap;

use self::coverage::Coverage;
use self::glibc_chunk::Chunks;
use self::mappings::Mappings;
pub use self::origins::Origin;
use self::origins::Origins;
use self::rechecks::Rechecks;
use super::attached_probes::AttachedProbes;
use crate::capture::{Attachment, Capture};
use crate::clock::monotonic_ns;
use crate::session::budget::COLD_TRAP_FACTOR;
use crate::session::probes::Allocator;
use crate::target::{Process, libjvm_code};

/// A sampled block, or a mapping.
#[derive(Clone)]
struct Allocation {
    kind: Kind,
    bytes: u64,
    /// The number of calls that it stands for.
    weight: u64,
    time_ns: u64,
    /// See [`NativeCall::gaps`].
    gaps: u64,
    /// What the block held when it was first found to have lasted through a gap.
    fingerprint: Option<u64>,
    origin: Rc<Origin>,
}

impl Allocation {
    /// If a block has gone after a gap, others of its stack may have gone in one.
    fn note_gone(&self, coverage: &Coverage) {
        if coverage.precedes_free_gap(self.time_ns) {
            self.origin.doubt();
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Block,
    /// glibc has mapped it for one large block. It is followed as a mapping, which works in a storm of small blocks too.
    MappedBlock,
    Anonymous,
    File,
}

pub struct NativeMemory {
    /// The key is the address.
    blocks: FxHashMap<u64, Allocation>,
    mappings: Mappings<Allocation>,
    origins: Origins,
    coverage: Coverage,
    rechecks: Rechecks,
    libjvm_code: Range<u64>,
    /// Each allocator's code, and what the mappings that it makes are.
    allocators: Vec<(Range<u64>, Option<Kind>)>,
    /// Counts the mappings that came after the limit.
    unfollowed_mappings: u64,
}

impl NativeMemory {
    /// Returns `None` unless the run follows native memory.
    pub fn attach(
        process: &Process,
        probes: &mut AttachedProbes,
        capture: &mut Capture,
        attachment: &mut Attachment,
    ) -> Result<Option<Self>> {
        let Some(step_traps) = capture.native_blocks.as_ref().map(|blocks| blocks.step_traps) else {
            return Ok(None);
        };
        // The budget allows for traps being slower amid other work, which a single step hardly is.
        let allocators = Allocator::all_of(process, step_traps.div_ceil(COLD_TRAP_FACTOR as u8))?;
        // Frees come first, so that no block is seen before its free can be.
        for family in [Family::Free, Family::Mmap, Family::Malloc] {
            for allocator in &allocators {
                let sites = Vec::from_iter(allocator.sites_of(family));
                capture.warn_if_slow(sites.len());
                probes.detachable.push((family, capture.attach(attachment, &allocator.library, &sites)?));
            }
        }
        let kind = |allocator: &Allocator| allocator.maps_single_blocks().then_some(Kind::MappedBlock);
        let libjvm_code = libjvm_code(process)?;
        Ok(Some(Self {
            rechecks: Rechecks::new(Chunks::new(process.memory(false)?), libjvm_code.start),
            blocks: FxHashMap::default(),
            mappings: Mappings::default(),
            origins: Origins::default(),
            coverage: Coverage::new(process.pid, monotonic_ns()),
            libjvm_code,
            allocators: allocators.iter().map(|allocator| (allocator.code(), kind(allocator))).collect(),
            unfollowed_mappings: 0,
        }))
    }

    pub fn follow_budget(&mut self, family: Family, change: Change, time_ns: u64) {
        match (family, change) {
            // The user may not want to wait for the end of a run that can only estimate.
            (Family::Free, Change::GapBegins) if self.coverage.free_gaps_ns.is_none() => {
                notice::say(format_args!(
                    "pid {} calls free too often for its overhead budget, so its small blocks are followed only in short windows; --max-overhead raises the budget",
                    self.coverage.pid
                ))
            }
            (Family::Free, Change::GapEnds(_)) => self.rechecks.after_gap(&mut self.blocks, &self.coverage),
            _ => {}
        }
        self.coverage.follow(family, change, time_ns);
    }

    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    pub fn add_block(&mut self, call: &NativeCall, time_ns: u64, origin: Origin) {
        if let Some((range, mapping)) = self.mappings.around(call.address)
            && mapping.kind == Kind::MappedBlock
        {
            if call.bytes >= (range.end - range.start) / 2 {
                (mapping.bytes, mapping.origin) = (call.bytes, self.origins.share(origin, time_ns));
                return;
            }
            // glibc maps an arena in this way if it cannot move the program break.
            self.mappings.remove(range, |_| {});
        }
        let block = self.allocation(Kind::Block, call, time_ns, origin);
        // Only glibc's blocks can be read.
        if !self.allocators.iter().any(|(code, kind)| kind.is_some() && code.contains(&call.entry)) {
            block.origin.doubt();
        }
        self.rechecks.count(&block, &self.coverage);
        if let Some(earlier) = self.blocks.insert(call.address, block) {
            earlier.note_gone(&self.coverage);
        }
    }

    pub fn free_block(&mut self, address: u64, time_ns: u64) {
        if let Some(block) = self.blocks.remove(&address) {
            block.origin.on_free(time_ns.saturating_sub(block.time_ns));
            block.note_gone(&self.coverage);
        }
    }

    /// Whether the result of this call of `mmap` or `mremap` could be a leak.
    pub fn counts_mapping(&self, call: &NativeCall) -> bool {
        self.kind_of_mapping(call).is_some()
    }

    fn kind_of_mapping(&self, call: &NativeCall) -> Option<Kind> {
        let has = |flag: i32| call.flags & flag as u64 != 0;
        let kind = if has(libc::MAP_ANONYMOUS) { Kind::Anonymous } else { Kind::File };
        match self.allocators.iter().find(|(code, _)| code.contains(&call.caller)) {
            _ if call.weight == 0 => None,
            Some((_, own_kind)) => own_kind.filter(|_| kind == Kind::Anonymous),
            // HotSpot commits parts of what it has reserved for the heap, for classes and for code.
            None if self.libjvm_code.contains(&call.caller)
                && (has(libc::MAP_FIXED) || kind == Kind::File) =>
            {
                None
            }
            None => Some(kind),
        }
    }

    /// What the mapping replaces must have been unmapped.
    pub fn add_mapping(&mut self, call: &NativeCall, time_ns: u64, origin: Origin) {
        if self.mappings.count() >= MAX_BLOCKS as usize {
            self.unfollowed_mappings += 1;
        } else if let Some(kind) = self.kind_of_mapping(call) {
            let mapping = self.allocation(kind, call, time_ns, origin);
            self.mappings.insert(pages(call), mapping);
        }
    }

    pub fn unmap(&mut self, call: &NativeCall, time_ns: u64) {
        self.mappings
            .remove(pages(call), |mapping| mapping.origin.on_free(time_ns.saturating_sub(mapping.time_ns)));
    }

    fn allocation(&mut self, kind: Kind, call: &NativeCall, time_ns: u64, origin: Origin) -> Allocation {
        let origin = self.origins.share(origin, time_ns);
        Allocation {
            kind,
            bytes: call.bytes,
            weight: call.weight,
            time_ns,
            gaps: call.gaps,
            fingerprint: None,
            origin,
        }
    }
}

/// The kernel rounds a length up to whole pages.
fn pages(call: &NativeCall) -> Range<u64> {
    let bytes = call.bytes.checked_next_multiple_of(procfs::page_size()).unwrap_or(0);
    call.address..call.address.saturating_add(bytes)
}
