//! The governor's reports, which tell the stream when a family of probes was detached or attached.

use observer_events::event::coverage::{Change, Coverage, Estimate, Family};
use observer_events::notice;
use observer_events::stream::EventPipeline;

use super::tally::Counted;
use crate::session::jvm::Registry;

pub struct Report {
    pub instance: u32,
    pub time_ns: u64,
    pub family: Family,
    pub change: Change,
    /// This is empty unless a gap ends.
    pub counted: Counted,
}

/// All events before the report's time must have been read.
pub fn deliver(report: &Report, registry: &mut Registry, pipeline: &mut EventPipeline) {
    let Report { instance, time_ns, family, mut change, ref counted } = *report;
    let Some(jvm) = registry.jvms.get_mut(&instance) else { return };
    let time = registry.clock.advance(time_ns, &jvm.pauses);
    let pid = jvm.process.pid;
    if let Some((_, detach_stats)) = jvm.probes.families.iter_mut().find(|(known, _)| *known == family) {
        detach_stats.now = change == Change::GapBegins;
        detach_stats.times += u64::from(detach_stats.now);
        match change {
            Change::GapEnds(estimate) => detach_stats.total_ns += estimate.gap_ns,
            Change::GapBegins if detach_stats.times == 1 => notice::warn(format_args!(
                "the probes for {} would cost pid {pid} more than its overhead budget, so they are shed for part of the time, and totals of them are estimates or lower bounds; --max-overhead raises the budget",
                family.name()
            )),
            _ => {}
        }
    }
    match &mut change {
        Change::WindowBegins => _ = jvm.window_tally.restart(family, counted, Estimate::default()),
        Change::GapEnds(estimate) => {
            estimate.count_scale =
                jvm.window_tally.restart(family, counted, *estimate).unwrap_or(estimate.count_scale)
        }
        Change::GapBegins => {}
    }
    if let Some(native_memory) = &mut jvm.native_memory {
        native_memory.follow_budget(family, change, time_ns);
    }
    if family == Family::Locks {
        jvm.unmounted_locks.set_in_gap(change == Change::GapBegins);
    }
    if let (Family::Locks, Change::GapEnds(estimate)) = (family, &mut change)
        && let Some(window) = pipeline.windows.get(&(pid, family))
    {
        *estimate = window.allow_for_unended(*estimate);
    }
    pipeline.coverage(&Coverage { time, pid, family, change });
    if let (Family::Pauses, Change::GapEnds(_)) = (family, change) {
        jvm.gc.reset();
    }
}
