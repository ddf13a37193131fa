//! Decides, at the end of a run, what was not freed, and tells the user what the run could not see.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use observer_ebpf::native::MAX_BLOCKS;
use observer_ebpf::state::{FREE_ACCOUNT, JvmState, MMAP_ACCOUNT};
use observer_events::event::sample::{FunctionKind, SampleType, SampleValue};
use observer_events::event::{escape_controls, java_type};
use observer_events::notice;
use rustc_hash::{FxHashMap, FxHashSet};

use super::coverage::Coverage;
use super::rechecks::recurring_stacks;
use super::{Allocation, Kind, NativeMemory, Origin};

/// Memory is taken to be still in use for at most a twentieth of the run, within these limits.
const IN_USE_NS: RangeInclusive<u64> = 250_000_000..=1_000_000_000;
const MAPPED_FILE: &str = "<mapped_file>";
/// The last frame of a stack for which the budget allows only a lower bound.
const AT_LEAST: &str = "<probably_at_least>";
const JDK_PACKAGES: [&str; 5] = ["java/", "javax/", "jdk/", "sun/", "com/sun/"];
const REMEDY: &str = "raise --max-overhead, or give it `off`";

impl NativeMemory {
    /// `is_unfreed` says whether the kernel still has the block with this address and time.
    pub fn finish(
        self,
        state: &JvmState,
        now_ns: u64,
        is_unfreed: impl Fn(u64, u64) -> bool,
    ) -> Vec<(Rc<Origin>, SampleValue)> {
        let Self { mut blocks, mappings, mut coverage, mut rechecks, unfollowed_mappings, .. } = self;
        coverage.end_stretch(now_ns);
        for (_, block) in blocks.extract_if(|address, block| !is_unfreed(*address, block.time_ns)) {
            block.note_gone(&coverage);
        }
        let gaps = [FREE_ACCOUNT, MMAP_ACCOUNT].map(|account| state.gaps[account].load(SeqCst));
        let was_followed = |memory: &Allocation| memory.gaps == gaps[usize::from(memory.kind != Kind::Block)];
        for (address, block) in blocks.iter_mut().filter(|(_, block)| !was_followed(block)) {
            rechecks.read(*address, block);
        }
        let rechecked = rechecks.leaking_stacks(blocks.values(), &coverage);
        let mappings = mappings.into_parts().map(|(range, mapping)| Allocation {
            bytes: mapping.bytes.min(range.end - range.start),
            ..mapping
        });
        let in_use_ns =
            (now_ns.saturating_sub(coverage.began_ns) / 20).clamp(*IN_USE_NS.start(), *IN_USE_NS.end());
        let is_in_use = |memory: &Allocation| {
            now_ns.saturating_sub(memory.time_ns) < in_use_ns && memory.origin.would_still_use(memory.time_ns)
        };
        let (mut unfreed, unknown): (Vec<_>, Vec<_>) = (blocks.into_values().chain(mappings))
            .filter(|memory| memory.bytes > 0 && !is_in_use(memory))
            .partition(|memory| {
                was_followed(memory)
                    || memory.kind == Kind::Block && rechecked.contains(&memory.origin.code_id())
            });
        unfreed.sort_by_key(|memory| memory.time_ns);
        warn_of_gaps(&coverage, now_ns);
        warn_of_unknown(&coverage, &unknown);
        let pid = coverage.pid;
        if rechecks.has_exited && !rechecked.is_empty() {
            notice::warn(format_args!(
                "pid {pid} exited before its blocks could be read again, so those under {AT_LEAST} include any that it freed in its last gap"
            ));
        }
        if let lost @ 1.. = state.lost_native_calls.load(SeqCst) {
            notice::warn(format_args!(
                "{lost} allocations of pid {pid} were lost because the ring buffer was full, so its unfreed memory is too low; raise --ring-size"
            ));
        }
        if let unended @ 1.. = state.unended_native_calls.load(SeqCst) {
            notice::warn(format_args!(
                "{unended} calls of the allocator of pid {pid} threw or left by a jump that cannot be followed, so leaks may be missing; try it with libc's allocator"
            ));
        }
        if unfollowed_mappings > 0 {
            notice::warn(format_args!(
                "{unfollowed_mappings} mappings of pid {pid} are left out, since at most {MAX_BLOCKS} are followed; take a shorter profile"
            ));
        }
        values(&unfreed, &coverage, now_ns)
    }
}

fn values(unfreed: &[Allocation], coverage: &Coverage, now_ns: u64) -> Vec<(Rc<Origin>, SampleValue)> {
    let blocks = unfreed.iter().filter(|memory| memory.kind == Kind::Block);
    let share_of_gaps = |block: &Allocation| coverage.share_of_gaps(block.time_ns);
    // What a stack left behind in only one window may have happened once, so it does not stand for a gap.
    let recurring = recurring_stacks(blocks.clone(), coverage);
    // Probes slow a thread in a storm of frees, so that it may leak less in a window than in a gap.
    let is_bound = |block: &&Allocation| {
        share_of_gaps(block) > 0.0
            && (coverage.free_gaps_ns.is_some() || !recurring.contains(&block.origin.code_id()))
    };
    let bounded: FxHashSet<_> = blocks.filter(is_bound).map(|block| block.origin.code_id()).collect();
    let value = |memory: &Allocation| {
        let code = memory.origin.code_id();
        let (share, class) = match memory.kind {
            Kind::Block => (share_of_gaps(memory), bounded.contains(&code).then_some(AT_LEAST)),
            Kind::File => (0.0, Some(MAPPED_FILE)),
            Kind::MappedBlock | Kind::Anonymous => (0.0, None),
        };
        let scale = if recurring.contains(&code) { 1.0 + share } else { 1.0 };
        SampleValue {
            sample_type: SampleType::Nativemem,
            amount: (memory.bytes.saturating_mul(memory.weight) as f64 * scale) as u64,
            class: class.map(Into::into),
            age_ns: now_ns.saturating_sub(memory.time_ns),
            is_estimate: share > 0.0,
        }
    };
    unfreed.iter().map(|memory| (memory.origin.clone(), value(memory))).collect()
}

fn warn_of_gaps(coverage: &Coverage, now_ns: u64) {
    let (pid, seconds) = (coverage.pid, |ns: u64| format!("{:.1} s", ns as f64 / 1e9));
    let run = seconds(now_ns.saturating_sub(coverage.began_ns));
    match coverage.watched_ns().map(seconds) {
        Some(followed) if coverage.free_gaps_ns.is_some() => notice::warn(format_args!(
            "this profile cannot rule out a native leak in pid {pid}: within the overhead budget, malloc and free were followed for only {followed} of {run}, so a rare leak may be missing, and the sizes of steady ones are rough; {REMEDY}"
        )),
        Some(followed) => notice::warn(format_args!(
            "within the overhead budget, pid {pid} had its calls of malloc followed for {followed} of {run}, so the sizes of steady leaks are estimates, and a rare leak may be missing; {REMEDY}"
        )),
        None => {}
    }
    if let Some(since_ns) = coverage.mappings_resumed_ns {
        notice::warn(format_args!(
            "this profile cannot rule out a leak of mappings or large blocks in pid {pid}: within the overhead budget, mmap was followed for only the last {} of {run}; {REMEDY}",
            seconds(now_ns.saturating_sub(since_ns))
        ));
    }
}

/// What had not been freed when a gap began is no proven leak, but it is where to look first.
fn warn_of_unknown(coverage: &Coverage, unknown: &[Allocation]) {
    let mut by_code = FxHashMap::<usize, (u64, &Origin)>::default();
    for memory in unknown {
        let (bytes, _) = by_code.entry(memory.origin.code_id()).or_insert((0, &memory.origin));
        *bytes = bytes.saturating_add(memory.bytes.saturating_mul(memory.weight));
    }
    let Some((most, origin)) = by_code.values().max_by_key(|(bytes, _)| *bytes) else { return };
    let total = by_code.values().fold(0, |total: u64, (bytes, _)| total.saturating_add(*bytes));
    notice::warn(format_args!(
        "{} kB that pid {} allocated are left out, because their frees may have gone unseen; the largest part, {} kB, is from {}",
        total.div_ceil(1000),
        coverage.pid,
        most.div_ceil(1000),
        escape_controls(&describe(origin)),
    ));
}

/// Names the innermost method outside the JDK, or else the thread.
fn describe(origin: &Origin) -> String {
    let mut functions = origin.sample.frames.iter().map(|frame| &frame.function.names);
    let method = functions.find(|names| {
        names.kind == FunctionKind::Java
            && !JDK_PACKAGES.iter().any(|package| names.owner.starts_with(package))
    });
    match method {
        Some(method) => format!("{}.{}", java_type(&method.owner), method.name),
        None => format!("the thread {}", origin.thread.name()),
    }
}
