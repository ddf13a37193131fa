//! Finds from outside what no probe reports: deadlocks, waits from before the attach, and unmounted virtual threads.

use std::time::Duration;

use observer_events::event::sample::SampleType;
use observer_events::event::{Thread, Update, escape_controls};
use observer_events::notice;
use observer_events::probe::Plan;
use observer_events::stream::EventPipeline;

use super::sampler::SampleSource;
use crate::session::jvm::{Pace, Registry, Stage};
use crate::session::request::Purpose;

const TRACE_PACE: Pace = Pace { shortest_interval: Duration::from_secs(1), cost_factor: 200 };
/// A profile shows its deadlocks only at the end, where there is a last search.
const BATCHED_PACE: Pace = Pace { shortest_interval: Duration::from_secs(2), cost_factor: 10_000 };
const WATCH_PACE: Pace = Pace { shortest_interval: Duration::from_secs(5), cost_factor: 1000 };
/// All JVMs together then take about a thousandth of a core.
const RESOURCE_PACE: Pace = Pace { shortest_interval: Duration::from_secs(10), cost_factor: 1000 };
const SCAN_AT_ATTACH: Duration = Duration::from_millis(250);

pub struct Polling {
    purpose: Purpose,
    pace: Pace,
    finds_deadlocks: bool,
    reads_resources: bool,
    reports_unmounted: bool,
    samples_unmounted: bool,
    measures_locks: bool,
    /// The lock waits of unmounted threads are reported one by one, unless they are already counted by stack.
    follows_unmounted_locks: bool,
}

impl Polling {
    pub fn new(plan: &Plan, purpose: Purpose) -> Self {
        Self {
            purpose,
            pace: match purpose {
                Purpose::Watch => WATCH_PACE,
                Purpose::Trace if plan.may_be_batched => BATCHED_PACE,
                Purpose::Trace => TRACE_PACE,
            },
            finds_deadlocks: plan.wants_unended_waits || purpose == Purpose::Watch,
            reads_resources: plan.wants_resources,
            reports_unmounted: plan.wants_unmounted_waits,
            follows_unmounted_locks: plan.wants_unended_waits && !plan.wants_unmounted_waits,
            measures_locks: plan
                .timer()
                .is_some_and(|(_, sampling)| sampling.types.contains(SampleType::Lock)),
            samples_unmounted: plan
                .timer()
                .is_some_and(|(_, sampling)| sampling.wall || sampling.types.contains(SampleType::Lock)),
        }
    }

    /// A wait that began before the attach may end before the first regular scan.
    pub fn find_earlier_waits(&self, instance: u32, registry: &mut Registry, pipeline: &mut EventPipeline) {
        let Some(jvm) = registry.jvms.get_mut(&instance) else { return };
        jvm.lock_waiters.is_at_attach = true;
        jvm.scan_for_lock_waiters(registry.clock.now(), SCAN_AT_ATTACH, pipeline);
    }

    /// `is_last` is for a JVM that will not be polled again.
    pub fn find_deadlocks(
        &self,
        instance: u32,
        is_last: bool,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) {
        let (jvms, is_watch) = (registry.jvms.len() as u32, self.purpose == Purpose::Watch);
        let Some(jvm) =
            registry.jvms.get_mut(&instance).filter(|jvm| jvm.stage == Stage::Traced && !jvm.has_ended())
        else {
            return;
        };
        let is_due = if is_last { !is_watch } else { jvm.deadlocks.is_due() };
        let Some(reader) = jvm.reader.as_mut().filter(|_| self.finds_deadlocks && is_due) else { return };
        let (pid, pace) = (jvm.process.pid, self.pace);
        let pace = Pace { cost_factor: pace.cost_factor.saturating_mul(jvms), ..pace };
        for deadlock in jvm.deadlocks.search(reader, &jvm.process, pace).iter().filter(|_| !is_watch) {
            notice::warn(format_args!("pid {pid} has a deadlock: {}", escape_controls(&deadlock.describe())));
            pipeline.update(Update::Deadlock(registry.clock.latest(&jvm.pauses), pid, deadlock));
        }
    }

    pub fn read_resources(&self, instance: u32, registry: &mut Registry) {
        let cost_factor = RESOURCE_PACE.cost_factor.saturating_mul(registry.jvms.len() as u32);
        if self.reads_resources
            && let Some(jvm) = registry.jvms.get_mut(&instance).filter(|jvm| jvm.stage == Stage::Traced)
            && let Some(reader) = &jvm.reader
        {
            jvm.resources.poll(reader, &jvm.process, Pace { cost_factor, ..RESOURCE_PACE });
        }
    }

    pub fn sample_unmounted(
        &self,
        is_last: bool,
        mut sampler: Option<&mut SampleSource>,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) {
        for jvm in registry.jvms.values_mut().filter(|jvm| jvm.stage == Stage::Traced && !jvm.has_ended()) {
            let (locks, pid) = (&mut jvm.unmounted_locks, jvm.process.pid);
            let is_wanted = self.reports_unmounted
                || self.samples_unmounted
                || self.follows_unmounted_locks && locks.needs_a_pass();
            let Some(reader) = jvm.reader.as_mut().filter(|_| is_wanted) else { continue };
            let (time, thread) = (registry.clock.latest(&jvm.pauses), || Thread::unmounted(pid, None));
            jvm.unmounted_waiters.follows_signals = self.measures_locks;
            let pass = jvm.unmounted_waiters.poll(reader, time, is_last, |thread, kind| {
                if self.follows_unmounted_locks {
                    locks.add(thread, kind, time, self.samples_unmounted);
                }
            });
            let Some(pass) = pass else { continue };
            locks.end_pass(pid, pipeline);
            for waits in pass {
                if self.reports_unmounted {
                    pipeline.polled_waits(&thread(), &waits);
                }
                if let Some(sampler) = sampler.as_mut().filter(|_| self.samples_unmounted) {
                    sampler.add_unmounted(thread(), &waits, pipeline);
                }
            }
        }
    }
}
