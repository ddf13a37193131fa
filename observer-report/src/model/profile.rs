//! A whole run, or the part of it that lies in a time range.

use std::collections::BTreeSet;

use observer_events::event::jvm::JvmInfo;
use observer_events::event::sample::{self, SampleType, ThreadRole};
use observer_events::event::stack::Stack;
use observer_events::event::wait::Deadlock;
use observer_events::event::{self, Pid, Start, Time};
use observer_events::probe::Sampling;

use super::calls::{CallTotals, Totals};
use super::gaps::Gaps;
use super::samples::{Category, Root, Sample, Samples};
use super::spans::{Span, SpanKind, Spans};
use super::stacks::Stacks;
use super::symbols::Symbols;
use super::threads::{Thread, Threads};
use crate::cost::{Cost, Measure};
use crate::range::Interval;

/// Where a profile's stacks come from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Source {
    /// A timer sampled them.
    #[default]
    Samples,
    /// They are the open calls between method events.
    Calls,
    /// They belong to allocations, waits or exceptions.
    Events,
}

#[derive(Default)]
pub struct Profile {
    pub source: Source,
    /// `jvmscope profile` took it, so its frames have their lines and their code.
    pub is_sampled: bool,
    /// What the costs are of, where the source is events.
    pub measure: Measure,
    /// Some costs make up for what the overhead budget's gaps hid.
    pub is_estimate: bool,
    /// The profiles of the run's other measures, with totals but perhaps no timeline.
    pub others: Vec<Profile>,
    /// The time of one sample at `--frequency`. Where that was not recorded, it is the first CPU sample's.
    pub sample_ns: Option<u64>,
    /// It was taken with `--wall`, though it may have met no blocked thread.
    pub is_wall: bool,
    pub start: Start,
    pub end_unix_ns: u64,
    /// All else has been clipped to this range.
    pub range: Interval,
    /// Only the first JVMs are described.
    pub jvms: Vec<JvmInfo>,
    pub jvm_count: u64,
    pub symbols: Symbols,
    pub stacks: Stacks,
    pub threads: Threads,
    /// They are in the order of their times.
    pub samples: Samples,
    /// The samples, merged regardless of their times.
    pub totals: Vec<Sample>,
    /// The frame of each traced method, with totals that are exact however the stacks were pruned.
    pub method_totals: Vec<(u32, Totals)>,
    pub spans: Spans,
    pub deadlocks: Vec<(Pid, Deadlock)>,
    pub gaps: Gaps,
    /// See [`Request::patterns`](crate::Request::patterns).
    pub patterns: Vec<(String, String)>,
    pub calls: CallTotals,
    /// Each probe's name and its number of events.
    pub event_counts: Vec<(String, u64)>,
    pub lost: u64,
    /// The families of probes that the overhead budget detached for a time.
    pub shed: BTreeSet<&'static str>,
}

impl Profile {
    /// The part of the run that lies in the time range.
    pub fn covered(&self) -> Interval {
        Interval::new(
            self.start.time.unix_ns.max(self.range.start_ns),
            self.end_unix_ns.min(self.range.end_ns),
        )
    }

    /// The length of that part, less the times at which nothing was recorded. Rates are over this.
    pub fn recorded_ns(&self) -> u64 {
        self.covered().length_ns().saturating_sub(self.gaps.of_all_ns())
    }

    pub fn set_sampling(&mut self, sampling: Option<Sampling>) {
        if let Some(sampling) = sampling {
            (self.sample_ns, self.is_wall) = (Some(sampling.period_ns()), sampling.wall);
        }
    }

    /// The time that one sample stands for, in an export that counts samples.
    pub fn period_ns(&self) -> u64 {
        self.sample_ns.unwrap_or_else(|| Sampling::default().period_ns()).max(1)
    }

    /// This profile, and then those of the run's other measures.
    pub fn with_others(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.others)
    }

    /// Views show times as offsets from the start of the run, whatever the range.
    pub fn offset_ns(&self, unix_ns: u64) -> i64 {
        unix_ns.wrapping_sub(self.start.origin_ns()) as i64
    }

    pub fn total(&self) -> Cost {
        let mut total = Cost::default();
        for thread in &self.threads.all {
            total.add(thread.cost);
        }
        total
    }

    pub fn has_cpu(&self) -> bool {
        self.source == Source::Samples || self.source == Source::Calls && self.start.has_cpu
    }

    /// Whether elapsed time is measured, and not only CPU time.
    pub fn has_elapsed(&self) -> bool {
        self.source != Source::Samples
            || self.is_wall
            || self.totals.iter().any(|total| total.category == Category::Blocked)
    }

    /// Counts the samples of Java threads on a CPU: all, those that were cut, and those that were broken.
    pub fn java_samples(&self) -> [u64; 3] {
        let count = |root| {
            self.totals.iter().filter(|total| total.root == Some(root)).map(|total| total.cost.count).sum()
        };
        let [reached, cut, broken]: [u64; 3] = [Root::Reached, Root::Cut, Root::Broken].map(count);
        [reached + cut + broken, cut, broken]
    }

    /// Each JVM has its own `main`.
    pub fn thread_title(&self, thread: &Thread) -> String {
        match thread.pid.filter(|_| self.jvms.len() > 1) {
            Some(pid) => format!("{pid}/{}", thread.name),
            None => thread.name.to_string(),
        }
    }

    /// Adds the part of a span that lies in the time range.
    pub fn add_span(
        &mut self,
        kind: SpanKind,
        thread: &event::Thread,
        whole: Interval,
        label: String,
        stack: Option<&Stack>,
        is_open: bool,
    ) {
        let Some(interval) = self.range.overlap(whole) else { return };
        let role = match kind {
            SpanKind::Compile => Some(ThreadRole::Compiler),
            SpanKind::Lock | SpanKind::Call => Some(ThreadRole::Java),
            SpanKind::Pause | SpanKind::Safepoint => None,
        };
        let (thread, row) = self.threads.row(thread, role);
        if kind == SpanKind::Lock {
            row.lock_ns = row.lock_ns.saturating_add(interval.length_ns());
        }
        // A profile's events are not counted one by one, and a thread with none at all has no row in a view.
        row.events += u64::from(self.source == Source::Samples);
        let stack =
            stack.filter(|stack| is_open || !stack.frames.is_empty()).map(|stack| Box::new(stack.clone()));
        self.spans
            .add(Span { kind, thread, interval, label, stack, is_open }, self.range.contains(whole.start_ns));
    }

    /// A flight recorder has no events of lock waits, but only their samples.
    pub fn add_sampled_lock_wait(&mut self, thread: &event::Thread, time: Time, sample: &sample::Sample) {
        if let Some(wait) = sample.value.as_ref().filter(|value| value.sample_type == SampleType::Lock)
            && let waited_ns @ 1.. =
                self.range.share(wait.amount, Interval::ending(time.unix_ns, wait.age_ns))
        {
            let row = self.threads.row(thread, Some(sample.role)).1;
            row.lock_ns = row.lock_ns.saturating_add(waited_ns);
        }
    }

    /// Keeps the heaviest stacks, and gives the time of the rest to their callers. Returns how many were dropped.
    pub fn prune(&mut self, max_stacks: usize, measure: Measure) -> usize {
        let excess = (self.stacks.count() - 1).saturating_sub(max_stacks);
        if excess > 0 {
            let weights = self
                .stacks
                .total_weights(self.totals.iter().map(|total| (total.stack, measure.of(total.cost))));
            let new_ids = self.stacks.prune(&weights, max_stacks);
            for sample in self.samples.all.iter_mut().chain(&mut self.totals) {
                sample.stack = new_ids[sample.stack as usize];
            }
        }
        excess
    }
}
