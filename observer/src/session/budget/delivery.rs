//! Puts the governor's reports into the stream, in their place among the events.

use observer_events::event::coverage::{Change, Coverage, Family};
use observer_events::notice;

use super::Report;
use crate::session::resolve::Resolver;

impl Resolver {
    /// When the next report is due.
    #[inline]
    pub fn next_report_ns(&self) -> Option<u64> {
        self.governor.as_ref()?.next_time_ns()
    }

    pub fn deliver_next_report(&mut self) {
        if let Some(report) = self.governor.as_mut().and_then(|governor| governor.take_report()) {
            self.deliver(&report);
        }
    }

    pub fn deliver(&mut self, report: &Report) {
        let Report { instance, time_ns, family, mut change } = *report;
        let Some(jvm) = self.jvms.get_mut(&instance) else { return };
        let time = self.clock.advance(time_ns, &jvm.pauses);
        let pid = jvm.process.pid;
        if let Some((_, shedding)) = jvm.families.iter_mut().find(|(known, _)| *known == family) {
            shedding.now = change == Change::GapBegins;
            shedding.times += u64::from(shedding.now);
            match change {
                Change::GapEnds(estimate) => shedding.total_ns += estimate.gap_ns,
                Change::GapBegins if shedding.times == 1 => notice::warn(format_args!(
                    "the probes for {} would cost pid {pid} more than its overhead budget, so they are shed for part of the time, and totals of them are estimates; --max-overhead raises the budget",
                    family.name()
                )),
                _ => {}
            }
        }
        if let (Family::Locks, Change::GapEnds(estimate)) = (family, &mut change)
            && let Some(window) = self.pipeline.windows.get(&(pid, family))
        {
            *estimate = window.allow_for_unended(*estimate);
        }
        self.pipeline.coverage(&Coverage { time, pid, family, change });
        match (family, change) {
            (Family::Pauses, Change::GapEnds(_)) => jvm.collections.forget(),
            (Family::Locks, Change::GapEnds(_)) => {
                for thread in self.threads.values_mut().filter(|thread| thread.instance == instance) {
                    thread.doubts_monitor = true;
                }
            }
            _ => {}
        }
    }

    /// Puts a JVM under the budget, with any probes that it has gained since.
    pub fn govern(&mut self, instance: u32) {
        let (Some(governor), Some(jvm)) = (&self.governor, self.jvms.get_mut(&instance)) else { return };
        governor.admit(jvm.subject());
        for (family, bundle) in jvm.detachable.drain(..) {
            governor.add_probes(instance, family, bundle);
        }
        let agents = self.hooked.iter().flat_map(|hooked| &hooked.agents);
        for load in
            agents.filter(|(owner, _)| *owner == instance).filter_map(|(_, agent)| agent.load.as_ref())
        {
            governor.add_hooks(instance, load.meter.clone());
        }
    }
}
