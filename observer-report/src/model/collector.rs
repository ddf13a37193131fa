//! Builds a profile from the stream.

use std::rc::Rc;

use observer_events::event::coverage::Change;
use observer_events::event::sample::{SampleType, SampleTypes, ThreadRole};
use observer_events::event::wait::{UnendedWait, WaitKind};
use observer_events::event::{Event, Method, Origin, Thread, Tid, Time, Update};
use observer_events::probe::{Alias, Meaning};
use rustc_hash::FxHashMap;

use super::estimates::Windows;
use super::from_events::WeightedEvents;
use super::from_samples::{self, LastSamples};
use super::from_values::ValueSamples;
use super::names;
use super::profile::{Profile, Source};
use super::samples::Sample;
use super::spans::SpanKind;
use super::stacks::{MAX_STACKS, Stacks};
use super::stalls::Stalls;
use super::threads::Threads;
use crate::calltree::{self, Aggregate, Builder, Call, Listener, Options, SelfTime, Tree};
use crate::cost::Measure;
use crate::range::{Bounds, Interval};

const MAX_JVMS: usize = 10_000;
const MAX_DEADLOCKS: usize = 100;
/// A shorter outermost call gets no span.
const LONG_CALL_NS: u64 = 1_000_000;
/// A loss is reported with its thread's next event, so it may lie this much earlier.
const LOSS_DELAY_NS: u64 = 1_000_000_000;

/// What a profile is to be made of.
pub enum Input {
    /// The timer's samples. A report also collects those of the given types.
    Samples(SampleTypes),
    /// The samples of this type.
    Values(SampleType),
    Calls(calltree::Probes),
    Events(Measure),
}

/// What a report needs besides totals. Each of these takes time and memory when there are millions of calls.
#[derive(Clone, Copy)]
pub struct Needs {
    /// The calls of all threads are merged into a tree of at most this many nodes.
    pub merged_calls: Option<usize>,
    /// The slowest calls keep their trees, of at most this many nodes.
    pub slowest_calls: Option<usize>,
    pub method_totals: bool,
    pub timeline: bool,
    /// A range will be chosen later, so a thread's samples must not overlap.
    pub exact_ranges: bool,
}

enum SourceState {
    Samples(LastSamples),
    Values(ValueSamples),
    Calls(Box<Builder>),
    Events(WeightedEvents),
}

pub struct Collector {
    listener: CallListener,
    source_state: SourceState,
    bounds: Bounds,
    /// They are in the order of their probe ids.
    aliases: Vec<Alias>,
    /// The role of a thread that fires each probe, where the probe tells it.
    roles: Vec<Option<ThreadRole>>,
    windows: Windows,
    stalls: Stalls,
}

/// Adds the calls that the tree builder reports to the profile.
struct CallListener {
    profile: Profile,
    needs: Needs,
    frames: FxHashMap<Rc<Method>, u32>,
}

fn role_of(alias: &Alias) -> Option<ThreadRole> {
    match &*alias.group {
        "method" | "alloc" | "monitor" | "wait" | "jni" => Some(ThreadRole::Java),
        _ => None,
    }
}

impl Collector {
    /// `aliases` are in the order of their probe ids, and each has its fields as its values.
    pub fn new(input: Input, aliases: &[&Alias], needs: Needs, bounds: Bounds) -> Self {
        let is_sampled = matches!(input, Input::Samples(_) | Input::Values(_));
        let measure = match input {
            Input::Values(sample_type) => sample_type.into(),
            Input::Events(measure) => measure,
            Input::Samples(_) | Input::Calls(_) => Measure::Elapsed,
        };
        let (source, source_state) = match input {
            Input::Samples(_) => (Source::Samples, SourceState::Samples(LastSamples::default())),
            Input::Values(sample_type) => {
                (Source::Events, SourceState::Values(ValueSamples::new(sample_type)))
            }
            Input::Events(measure) => {
                (Source::Events, SourceState::Events(WeightedEvents::new(aliases, measure)))
            }
            Input::Calls(probes) => {
                let max_nodes = needs.merged_calls.unwrap_or(Options::DEFAULT_NODES);
                let options =
                    Options { finds_recursion: needs.method_totals, max_nodes, ..Options::default() };
                (Source::Calls, SourceState::Calls(Box::new(Builder::new(probes, options))))
            }
        };
        let mut profile =
            Profile { source, is_sampled, measure, threads: Threads::new(is_sampled), ..Profile::default() };
        profile.event_counts = aliases.iter().map(|alias| (alias.name.clone(), 0)).collect();
        profile.calls.merged = needs.merged_calls.filter(|_| source == Source::Calls).map(Aggregate::new);
        profile.samples.slice_ns = if needs.timeline || source == Source::Samples { 0 } else { u64::MAX };
        let (listener, aliases) =
            (CallListener { profile, needs, frames: FxHashMap::default() }, aliases.iter().copied().cloned());
        Self {
            roles: aliases.clone().map(|alias| role_of(&alias)).collect(),
            listener,
            source_state,
            bounds,
            aliases: aliases.collect(),
            windows: Windows::default(),
            stalls: Stalls::default(),
        }
    }

    #[inline]
    pub fn event(&mut self, event: &Event<'_>) {
        let profile = &mut self.listener.profile;
        let is_counted = !profile.is_sampled && !matches!(event.origin, Origin::Unwound | Origin::Unmatched);
        if is_counted && profile.range.contains(event.time.unix_ns) {
            profile.event_counts[event.probe.index()].1 += 1;
            profile.threads.row(event.thread, self.roles[event.probe.index()]).1.events += 1;
        }
        if event.method.is_none() {
            self.follow_span(event);
        }
        match (&mut self.source_state, event.sample) {
            (SourceState::Samples(last), Some(sample)) if sample.value.is_none() => {
                from_samples::add(&mut self.listener.profile, last, event.time, event.thread, sample)
            }
            (SourceState::Values(values), Some(sample)) => {
                values.add(event.time, event.thread, sample, &mut self.listener.profile)
            }
            (SourceState::Samples(_) | SourceState::Values(_), _) => {}
            (SourceState::Calls(builder), _) => builder.event(event, &mut self.listener),
            (SourceState::Events(events), _) => events.event(event, &mut self.listener.profile),
        }
    }

    fn follow_span(&mut self, event: &Event<'_>) {
        let (profile, alias) = (&mut self.listener.profile, &self.aliases[event.probe.index()]);
        if let Some(sample) = event.sample.filter(|_| profile.start.is_flight()) {
            return profile.add_sampled_lock_wait(event.thread, event.time, sample);
        }
        let Some(kind) = SpanKind::of(alias.meaning) else { return };
        let ends = matches!(alias.meaning, Meaning::Ends(_));
        if kind == SpanKind::Lock && event.thread.virtual_id.is_some() {
            profile.spans.unmeasured_lock_waits += if ends { -1 } else { 1 };
        }
        if kind == SpanKind::Safepoint && ends {
            self.stalls.end(event, profile);
        }
        let Some(duration_ns) = event.duration_ns.filter(|_| ends) else { return };
        self.windows.add(event.thread.pid, kind, event.time, duration_ns);
        let words =
            alias.subject.iter().filter_map(|at| Some(event.values.get(*at)?.text()?.replace('/', ".")));
        let label = match &Vec::from_iter(words)[..] {
            [compiler, class, method] => format!("{compiler} {class}.{method}"),
            words => words.join(", "),
        };
        let stack = event.stack.filter(|_| kind == SpanKind::Pause);
        profile.add_span(
            kind,
            event.thread,
            Interval::ending(event.time.unix_ns, duration_ns),
            label,
            stack,
            false,
        );
    }

    /// Adds a wait that has no pair of events.
    fn add_wait(&mut self, thread: &Thread, wait: &UnendedWait, is_open: bool) {
        let profile = &mut self.listener.profile;
        if let SourceState::Events(events) = &mut self.source_state {
            events.wait(thread, wait, wait.stack.as_deref(), profile);
        }
        let kind = match wait.kind {
            WaitKind::Safepoint => SpanKind::Safepoint,
            _ if wait.is_for_lock() => SpanKind::Lock,
            _ => return,
        };
        let was_probed = thread.virtual_id.is_some() && thread.tid != Tid::NONE;
        profile.spans.unmeasured_lock_waits -=
            i64::from(is_open && wait.kind == WaitKind::Lock && was_probed);
        let label = wait.class.as_deref().unwrap_or_default().replace('/', ".");
        profile.add_span(
            kind,
            thread,
            Interval::ending(wait.time.unix_ns, wait.elapsed_ns),
            label,
            wait.stack.as_deref(),
            is_open,
        );
    }

    pub fn update(&mut self, update: Update<'_>) {
        let profile = &mut self.listener.profile;
        match update {
            Update::Begin(start) => {
                (profile.start, profile.range) = (start, self.bounds.resolve(&start));
                profile.samples.origin_ns = if self.listener.needs.timeline { start.time.unix_ns } else { 0 };
                if let SourceState::Calls(builder) = &mut self.source_state {
                    builder.clip_to(profile.range);
                }
            }
            Update::JvmBegan(info) => {
                profile.jvm_count += 1;
                profile.jvms.extend((profile.jvms.len() < MAX_JVMS).then(|| info.clone()));
                let firing =
                    self.aliases.iter().filter(|alias| !info.unavailable_probes.contains(&alias.name));
                for kind in firing
                    .filter(|alias| matches!(alias.meaning, Meaning::Ends(_)))
                    .filter_map(|alias| SpanKind::of(alias.meaning))
                {
                    profile.spans.totals[kind as usize].get_or_insert_default();
                }
            }
            Update::Loss(loss)
                if profile.range.overlap(Interval::ending(loss.time.unix_ns, LOSS_DELAY_NS)).is_some() =>
            {
                profile.lost = profile.lost.saturating_add(loss.count);
                if let Some(thread) = loss.thread.filter(|_| !profile.is_sampled) {
                    let row = profile.threads.row(thread, None).1;
                    row.lost = row.lost.saturating_add(loss.count);
                }
            }
            Update::Coverage(coverage) => {
                if coverage.change == Change::GapBegins && coverage.time.unix_ns < profile.range.end_ns {
                    profile.shed.insert(coverage.family.name());
                }
                self.windows.follow(coverage, profile.range, &mut profile.spans);
                if let SourceState::Values(values) = &mut self.source_state {
                    values.follow(coverage, profile);
                }
            }
            Update::Unhooking(unhooking) if unhooking.time.unix_ns < profile.range.end_ns => {
                profile.calls.unhooked.add(unhooking.method)
            }
            Update::Unrecorded(gap) => {
                profile.gaps.add(gap, profile.range);
                if let SourceState::Samples(last) = &mut self.source_state {
                    last.pass_over(gap);
                }
            }
            Update::UnendedWait(thread, wait)
                if profile.start.is_flight() && wait.kind == WaitKind::Safepoint =>
            {
                self.stalls.note(thread, wait, profile)
            }
            Update::UnendedWait(thread, wait) => self.add_wait(thread, wait, true),
            Update::PolledWaits(thread, waits) if !thread.is_all_unmounted() => {
                self.add_wait(thread, &waits.longest, false)
            }
            Update::Deadlock(time, pid, deadlock) if time.unix_ns < profile.range.end_ns => {
                // Each of a flight recorder's windows has it again.
                let found = (pid, deadlock.clone());
                if profile.deadlocks.len() < MAX_DEADLOCKS && !profile.deadlocks.contains(&found) {
                    profile.deadlocks.push(found);
                }
            }
            Update::ThreadEnded(thread) => profile.threads.end(thread),
            _ => {}
        }
        if let SourceState::Calls(builder) = &mut self.source_state {
            builder.update(update, &mut self.listener);
        }
    }

    pub fn finish(&mut self, now: Time) -> Profile {
        let CallListener { profile, needs, .. } = &mut self.listener;
        profile.end_unix_ns = now.unix_ns;
        self.stalls.finish(profile);
        match &mut self.source_state {
            SourceState::Samples(_) => {
                let run = Interval::new(profile.start.time.unix_ns, now.unix_ns);
                from_samples::fit_into_run(
                    profile,
                    run,
                    needs.exact_ranges || profile.range != Interval::ALL,
                );
            }
            SourceState::Calls(builder) => {
                builder.end(now, &mut self.listener);
                self.listener.finish_calls();
            }
            SourceState::Events(_) | SourceState::Values(_) => {}
        }
        let mut profile = std::mem::take(&mut self.listener.profile);
        // A slice may reach beyond the time range, although what it holds does not.
        for sample in &mut profile.samples.all {
            sample.interval = profile.range.overlap(sample.interval).unwrap_or(sample.interval);
        }
        profile.samples.all.sort_by_key(|sample| sample.interval.start_ns);
        profile.spans.kept.sort_by_key(|span| span.interval.start_ns);
        profile.totals = profile.samples.totals();
        for total in profile.totals.iter().filter(|_| profile.source != Source::Calls) {
            profile.threads.all[total.thread as usize].cost.add(total.cost);
        }
        profile
    }
}

impl CallListener {
    fn frame(&mut self, method: &Rc<Method>) -> u32 {
        *self
            .frames
            .entry(method.clone())
            .or_insert_with(|| self.profile.symbols.named(names::of_method(method)))
    }

    fn finish_calls(&mut self) {
        let mut methods = Vec::from_iter(std::mem::take(&mut self.profile.calls.methods));
        // Rows of equal weight come in this order.
        methods.sort_by_cached_key(|(method, _)| {
            [&method.class, &method.name, &method.signature].map(Rc::clone)
        });
        for (method, (totals, squares)) in methods {
            let frame = self.frame(&method);
            self.profile.method_totals.push((frame, totals));
            self.profile.calls.own_squares.push(squares);
        }
        // With no timeline, the merged tree gives the stacks. It knows no threads, which no such report asks for.
        if let Some(merged) = self.profile.calls.merged.take_if(|_| !self.needs.timeline) {
            let mut stacks = vec![Stacks::ROOT];
            for row in calltree::rows(&merged.tree, Tree::TOP, Some(Measure::Elapsed)).into_iter().skip(1) {
                let frame = self.frame(&row.node.method);
                let stack = self.profile.stacks.child(stacks[row.parent], frame);
                self.profile.samples.all.push(Sample::traced(self.profile.covered(), row.own, stack, 0));
                stacks.push(stack);
            }
            self.profile.calls.merged = Some(merged);
        }
    }
}

impl Listener for CallListener {
    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        let Profile { calls, threads, .. } = &mut self.profile;
        calls.flags |= call.flags;
        if self.needs.method_totals {
            calls.add_to_method(call);
        }
        let (thread, row) = threads.row(call.thread, Some(ThreadRole::Java));
        let Some(node) = call.node.filter(|_| call.level == 0) else {
            return row.cost.add(call.cost.count_only());
        };
        row.cost.add(call.cost);
        for (sum, ns) in row.waited_ns.iter_mut().zip(call.tree.waited_ns(node)) {
            *sum = sum.saturating_add(ns);
        }
        calls.hits = calls.hits.saturating_add(call.hits);
        if let Some(merged) = &mut calls.merged {
            merged.add(call);
        }
        if let Some(max_nodes) = self.needs.slowest_calls {
            calls.keep_if_slow(call, thread, max_nodes);
        }
        if let elapsed_ns @ LONG_CALL_NS.. = call.ended.running_ns.saturating_sub(call.began.running_ns) {
            let (interval, label) = (
                Interval::starting(call.began.unix_ns, elapsed_ns),
                names::title(&names::of_method(call.method)),
            );
            self.profile.add_span(SpanKind::Call, call.thread, interval, label, None, false);
        }
    }

    #[inline]
    fn self_time(&mut self, time: &SelfTime<'_>) {
        if !self.needs.timeline || time.calls.is_empty() || time.cost.is_zero() {
            return;
        }
        let known = time.calls.iter().rposition(|call| call.memo.get().is_some());
        let mut stack = known.and_then(|level| time.calls[level].memo.get()).unwrap_or(Stacks::ROOT);
        for call in &time.calls[known.map_or(0, |level| level + 1)..] {
            if self.profile.stacks.count() >= MAX_STACKS {
                self.profile.samples.dropped += 1;
                return;
            }
            let frame = self.frame(&call.method);
            stack = self.profile.stacks.child(stack, frame);
            call.memo.set(Some(stack));
        }
        let thread = self.profile.threads.row(time.thread, Some(ThreadRole::Java)).0;
        self.profile.samples.add(Sample::traced(time.interval, time.cost, stack, thread));
    }
}
