//! The memory pools outside the heap, as their MXBeans have them: metaspace and the code heaps.
//!
//! The VM's tables export few of these fields, so they are read only in the releases whose layout is known. The JVM's
//! counters are no substitute, since it updates those of metaspace only at a collection.

use anyhow::{Context, Result, ensure};
use observer_events::event::jvm::{MemoryPool, MemoryUsage};

use super::memory::{Address, Memory};
use super::{Flags, KNOWN_RELEASES, Vm};

const WORD_BYTES: u64 = 8;
/// `MaxMetaspaceSize` says "no limit" with a number.
const NO_LIMIT: u64 = 1 << 60;
const MAX_NAME_BYTES: usize = 64;

/// Each pair is for class space and then for the rest. JDK 16 rewrote metaspace (JEP 387).
const OLD_LISTS: [&str; 2] = ["_ZN9Metaspace17_class_space_listE", "_ZN9Metaspace11_space_listE"];
const CONTEXTS: [&str; 2] = [
    "_ZN9metaspace16MetaspaceContext20_class_space_contextE",
    "_ZN9metaspace16MetaspaceContext23_nonclass_space_contextE",
];
/// From JDK 24 these counters are in the contexts.
const USED_COUNTERS: [&str; 2] = [
    "_ZN9metaspace15RunningCounters19_used_class_counterE",
    "_ZN9metaspace15RunningCounters22_used_nonclass_counterE",
];
/// An array of such a pair, by its names in JDK 8 and 11.
const OLD_USED_WORDS: [&str; 2] = ["_ZN12MetaspaceAux11_used_wordsE", "_ZN14MetaspaceUtils11_used_wordsE"];
pub(super) const SYMBOLS: [[&str; 2]; 4] = [OLD_LISTS, CONTEXTS, USED_COUNTERS, OLD_USED_WORDS];

const OLD_LIST_COMMITTED_AT: u64 = 32;
const LIST_COMMITTED_AT: u64 = 48;
const CONTEXT_LIST_AT: u64 = 8;
const CONTEXT_USED_AT: u64 = 24;

/// The positions, in words after `CodeHeap::_log2_segment_size`, of its next segment, free segments and name.
const NEXT_SEGMENT: usize = 1;
const FREE_SEGMENTS_AND_NAME: [usize; 2] = [4, 7];
/// Before JDK 11.0.7 there was no `_last_insert_point`.
const OLD_FREE_SEGMENTS_AND_NAME: [usize; 2] = [3, 6];

fn pool(name: &str, [used, committed]: [u64; 2], max: Option<u64>) -> Result<MemoryPool> {
    ensure!(used <= committed, "{name} uses {used} of {committed} bytes");
    Ok(MemoryPool { name: Some(name.into()), usage: MemoryUsage { used, committed, max } })
}

impl Vm {
    /// A pool that cannot be read is left out.
    pub fn non_heap_pools(&self, flags: &Flags) -> Vec<MemoryPool> {
        if !self.release().is_ok_and(|release| KNOWN_RELEASES.contains(&release)) {
            return Vec::new();
        }
        let code_heaps = self.code_heaps().unwrap_or_default();
        let code_pools = code_heaps.into_iter().filter_map(|heap| self.code_pool(heap).ok());
        self.metaspace_pools(flags).unwrap_or_default().into_iter().chain(code_pools).collect()
    }

    /// Metaspace includes the class space.
    fn metaspace_pools(&self, flags: &Flags) -> Result<Vec<MemoryPool>> {
        let (classes, rest) = (self.metaspace_part(0)?, self.metaspace_part(1)?.context("no metaspace yet")?);
        let whole = [0, 1].map(|at| rest[at].saturating_add(classes.unwrap_or_default()[at]));
        let limit = |flag| flags.size(self, flag).filter(|limit| *limit < NO_LIMIT);
        let class_pool =
            classes.map(|sizes| pool("Compressed Class Space", sizes, limit("CompressedClassSpaceSize")));
        [pool("Metaspace", whole, limit("MaxMetaspaceSize"))].into_iter().chain(class_pool).collect()
    }

    /// The bytes used and committed. `None` for the class space of a JVM without compressed class pointers.
    fn metaspace_part(&self, part: usize) -> Result<Option<[u64; 2]>> {
        let symbol = |name| self.private_static(name).context("its libjvm has no symbols for metaspace");
        let owner: Address =
            self.memory.read(symbol(CONTEXTS[part]).or_else(|_| symbol(OLD_LISTS[part]))?)?;
        if owner.is_null() {
            return Ok(None);
        }
        let [used, committed] = match OLD_USED_WORDS.into_iter().find_map(|name| symbol(name).ok()) {
            Some(array) => [array.element(part as u64, WORD_BYTES), owner.plus(OLD_LIST_COMMITTED_AT)],
            None => [
                symbol(USED_COUNTERS[part]).unwrap_or(owner.plus(CONTEXT_USED_AT)),
                self.memory.read::<Address>(owner.plus(CONTEXT_LIST_AT))?.plus(LIST_COMMITTED_AT),
            ],
        };
        let bytes = |words| self.memory.read::<u64>(words).map(|words| words.saturating_mul(WORD_BYTES));
        Ok(Some([bytes(used)?, bytes(committed)?]))
    }

    fn code_pool(&self, heap: Address) -> Result<MemoryPool> {
        let words: [u64; 8] = self.field(heap, "CodeHeap::_log2_segment_size")?;
        let named = |[free, name]: [usize; 2]| {
            let name = self.memory.c_string(Address(words[name]), MAX_NAME_BYTES).ok()?;
            name.starts_with("Code").then_some((words[free], name))
        };
        let (free_segments, name) = match self.release()? {
            8 => (words[OLD_FREE_SEGMENTS_AND_NAME[0]], "Code Cache".into()),
            _ => (named(FREE_SEGMENTS_AND_NAME).or_else(|| named(OLD_FREE_SEGMENTS_AND_NAME)))
                .context("a code heap has no name")?,
        };
        let segments = words[NEXT_SEGMENT].checked_sub(free_segments);
        let used =
            segments.and_then(|count| count.checked_shl(words[0] as u32)).context("a torn code heap")?;
        let space = heap.plus(self.offset(&["CodeHeap::_memory"])?);
        let committed = self.span(space, ["VirtualSpace::_low", "VirtualSpace::_high"])?;
        let reserved = self.span(space, ["VirtualSpace::_low_boundary", "VirtualSpace::_high_boundary"])?;
        pool(&name, [used, committed], Some(reserved))
    }
}
