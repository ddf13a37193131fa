//! Several sinks on one stream.
//!
//! Each sink is written against its own [`Plan`]. The run captures the union of the plans, and [`Fanout`] translates
//! every event back, so that a sink sees the probe ids, values, stacks, depths and durations that it would see alone.
//!
//! The sinks still share one JVM and one ring buffer. So they share the [`Filter`], the cost of all probes, the lost
//! events and the overhead budget's gaps. They also share the output buffer, so each should write whole lines.

use anyhow::{Context, Result, ensure};

use super::filter::{Filter, ThreadFilter};
use crate::event::coverage::Family;
use crate::event::jvm::JvmInfo;
use crate::event::wait::{UnendedWait, WaitKind};
use crate::event::{
    Event, Flow, Loss, OnTick, Origin, Pid, ProbeId, Sink, Start, Thread, Time, Update, Value,
};
use crate::probe::{Activity, Catalog, Mark, Meaning, Plan, Sampling, Timing};

/// A sink, and the plan that it was written against.
pub struct Consumer {
    pub plan: Plan,
    pub sink: Box<dyn Sink>,
}

impl Consumer {
    /// Makes a consumer that needs no probes, and calls `tick` with the time and the output buffer.
    pub fn on_tick(tick: impl FnMut(Time, &mut Vec<u8>) + 'static) -> Self {
        Self { plan: Plan::default(), sink: Box::new(OnTick(tick)) }
    }

    /// Combines `consumers` into one, which stops once all of them have. A single consumer is returned as it is.
    ///
    /// `filter` must be the one that the run uses.
    pub fn combine(mut consumers: Vec<Self>, catalog: &Catalog, filter: &Filter) -> Result<Self> {
        if let [_] = consumers[..] {
            return Ok(consumers.remove(0));
        }
        let mut plan = Plan::default();
        let mut positions = Vec::new();
        for consumer in &consumers {
            if let Some(((_, ours), (_, theirs))) = plan.timer().zip(consumer.plan.timer()) {
                ensure!(
                    (ours.hertz, ours.depth) == (theirs.hertz, theirs.depth),
                    "one run cannot sample at two frequencies or stack depths; give both outputs the same"
                );
            }
            let merged = plan.merge(&consumer.plan);
            positions.push(merged.with_context(|| {
                format!("the outputs together need more than the limit of {} probes", Plan::MAX_PROBES)
            })?);
        }
        let branches = consumers
            .into_iter()
            .zip(positions)
            .map(|(consumer, positions)| Branch::new(consumer, positions, &plan, catalog))
            .collect();
        Ok(Self { plan, sink: Box::new(Fanout { branches, threads: filter.threads.clone() }) })
    }
}

struct Fanout {
    branches: Vec<Branch>,
    threads: ThreadFilter,
}

/// One sink, and what its own plan asked for.
struct Branch {
    sink: Box<dyn Sink>,
    flow: Flow,
    /// Indexed by the merged plan's probe ids.
    routes: Vec<Option<Route>>,
    /// A buffer for an event's values, in the sink's order.
    values: Vec<Value>,
    timing: Timing,
    sampling: Sampling,
    has_method_entries: bool,
    /// Without returns the stream keeps no shadow stack, and every depth is 0.
    has_method_returns: bool,
    families: Vec<Family>,
    unended_waits: Vec<WaitKind>,
    wants_unmounted_waits: bool,
    /// The names of the probes that only other sinks asked for.
    other_probes: Vec<String>,
}

/// How the events of one probe of the merged plan appear to one sink.
struct Route {
    probe: ProbeId,
    /// For each of the sink's values, its position in the merged event.
    positions: Vec<usize>,
    /// The sink's values are the merged event's first ones, and need no copy.
    is_prefix: bool,
    stack_depth: usize,
    /// False for an end whose beginning the sink did not ask for.
    has_duration: bool,
    /// `--thread` hides these events from this sink, although another sink gets them from every thread.
    needs_thread_check: bool,
}

impl Branch {
    fn new(
        consumer: Consumer,
        positions: Vec<(ProbeId, Vec<usize>)>,
        merged: &Plan,
        catalog: &Catalog,
    ) -> Self {
        let Consumer { plan, sink } = consumer;
        let is_planned = |mark: &Mark| plan.find(mark).is_some();
        let has = |meaning| catalog.meaning(meaning).is_some_and(|alias| is_planned(&alias.mark));
        let mut routes = Vec::from_iter(merged.iter().map(|_| None));
        for ((probe, planned), (merged_id, positions)) in plan.iter().zip(positions) {
            let begin =
                catalog.on_mark(&planned.mark).and_then(|end| catalog.named(&end.pairing.as_ref()?.begin));
            routes[merged_id.index()] = Some(Route {
                probe,
                is_prefix: positions.iter().copied().eq(0..positions.len()),
                positions,
                stack_depth: planned.stack_depth.into(),
                has_duration: begin.is_none_or(|begin| is_planned(&begin.mark)),
                needs_thread_check: merged[merged_id].on_any_thread && !planned.on_any_thread,
            });
        }
        let has_wait =
            |kind| has(Meaning::Begins(Activity::Wait(kind))) && has(Meaning::Ends(Activity::Wait(kind)));
        // A profile has no probes for parks, but the session still looks for threads that are parked on locks.
        let finds_parks = plan.timer().is_some() && has_wait(WaitKind::Lock);
        let wants_unended = |kind: &WaitKind| {
            let is_explained = kind.family().is_none() && plan.timing == Timing::WithCpu;
            plan.wants_unended_waits
                && (has_wait(*kind) || is_explained || *kind == WaitKind::Park && finds_parks)
        };
        let name =
            |mark: &Mark| catalog.on_mark(mark).map_or_else(|| mark.to_string(), |alias| alias.name.clone());
        let own_probes = Vec::from_iter(plan.iter().map(|(_, probe)| name(&probe.mark)));
        Self {
            sink,
            flow: Flow::Continue,
            routes,
            values: Vec::new(),
            timing: plan.timing,
            sampling: plan.sampling,
            has_method_entries: has(Meaning::MethodEntry),
            has_method_returns: has(Meaning::MethodReturn),
            families: plan.iter().filter_map(|(_, probe)| catalog.on_mark(&probe.mark)?.family).collect(),
            unended_waits: WaitKind::ALL.into_iter().filter(wants_unended).collect(),
            wants_unmounted_waits: plan.wants_unmounted_waits,
            other_probes: merged
                .iter()
                .map(|(_, probe)| name(&probe.mark))
                .filter(|name| !own_probes.contains(name))
                .collect(),
        }
    }

    fn event(&mut self, event: &Event<'_>, threads: &ThreadFilter, out: &mut Vec<u8>) {
        let Some(Some(route)) = self.routes.get(event.probe.index()) else { return };
        if self.flow == Flow::Stop
            || route.needs_thread_check && !threads.shows(event.thread.name())
            || event.sample.is_some_and(|sample| !self.sampling.wants(sample))
        {
            return;
        }
        // A method event has no values at all if no sink reads them.
        let values = if route.is_prefix || event.values.is_empty() {
            event.values.get(..route.positions.len()).unwrap_or(event.values)
        } else {
            self.values.clear();
            self.values.extend(route.positions.iter().map_while(|at| event.values.get(*at).cloned()));
            &self.values
        };
        let stack = event.stack.filter(|_| route.stack_depth > 0);
        let truncated = stack.and_then(|stack| stack.truncated(route.stack_depth));
        let mut own = Event {
            probe: route.probe,
            values,
            stack: truncated.as_ref().or(stack),
            duration_ns: event.duration_ns.filter(|_| route.has_duration),
            ..*event
        };
        if !self.has_method_returns {
            own.depth = 0;
            own.in_call_ns = if event.origin == Origin::Resumed { event.duration_ns.unwrap_or(0) } else { 0 };
        }
        self.flow = self.sink.event(&own, out);
    }

    /// Applies the same conditions as [`EventPipeline`](super::EventPipeline) would for this sink alone.
    fn update(&mut self, update: Update<'_>, threads: &ThreadFilter, out: &mut Vec<u8>) {
        match update {
            Update::Begin(start) => {
                let has_cpu = start.has_cpu && self.timing == Timing::WithCpu;
                self.flow = self.sink.update(Update::Begin(Start { has_cpu, ..start }), out);
            }
            Update::Tick(_) | Update::Loss(_) | Update::Coverage(_) | Update::Unhooking(_)
                if self.flow == Flow::Stop => {}
            Update::Tick(_) => self.flow = self.sink.update(update, out),
            Update::Loss(loss) if !self.has_method_returns => {
                self.sink.update(Update::Loss(&Loss { depth: 0, in_call_ns: 0, ..*loss }), out);
            }
            Update::Coverage(coverage) if !self.families.contains(&coverage.family) => {}
            Update::Unhooking(_) if !self.has_method_entries && !self.has_method_returns => {}
            Update::UnendedWait(thread, wait) if !self.wants_unended_wait(thread, wait, threads) => {}
            Update::PolledWaits(thread, _) if thread.is_all_unmounted() && !self.wants_unmounted_waits => {}
            Update::PolledWaits(thread, waits)
                if !thread.is_all_unmounted()
                    && !self.wants_unended_wait(thread, &waits.longest, threads) => {}
            Update::Deadlock(..) if self.unended_waits.is_empty() => {}
            Update::OffCpu(..) | Update::Wakeup(..) if self.timing != Timing::WithCpu => {}
            Update::JvmBegan(info) => {
                let mut info = JvmInfo::clone(info);
                info.unavailable_probes.retain(|name| !self.other_probes.contains(name));
                self.sink.update(Update::JvmBegan(&info), out);
            }
            _ => _ = self.sink.update(update, out),
        }
    }

    fn wants_unended_wait(&self, thread: &Thread, wait: &UnendedWait, threads: &ThreadFilter) -> bool {
        let needs_thread_check = self.routes.iter().flatten().any(|route| route.needs_thread_check);
        self.unended_waits.contains(&wait.kind) && (!needs_thread_check || threads.shows(thread.name()))
    }
}

impl Fanout {
    fn flow(&self) -> Flow {
        if self.branches.iter().any(|branch| branch.flow == Flow::Continue) {
            Flow::Continue
        } else {
            Flow::Stop
        }
    }
}

impl Sink for Fanout {
    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
        for branch in &mut self.branches {
            branch.event(event, &self.threads, out);
        }
        self.flow()
    }

    fn update(&mut self, update: Update<'_>, out: &mut Vec<u8>) -> Flow {
        for branch in &mut self.branches {
            branch.update(update, &self.threads, out);
        }
        self.flow()
    }

    /// Ends every sink, even after an error, and returns the first error.
    fn end(&mut self, now: Time, out: &mut Vec<u8>) -> Result<()> {
        let results = Vec::from_iter(self.branches.iter_mut().map(|branch| branch.sink.end(now, out)));
        results.into_iter().collect()
    }

    fn summary(&self) -> Option<String> {
        let summaries = self.branches.iter().filter_map(|branch| branch.sink.summary());
        summaries.reduce(|all, next| format!("{all}; {next}"))
    }

    fn reads_method_values(&self) -> bool {
        self.branches.iter().any(|branch| branch.sink.reads_method_values())
    }

    fn wants_threads(&self, pid: Pid) -> bool {
        self.branches.iter().any(|branch| branch.sink.wants_threads(pid))
    }
}
