//! `jvmscope calls`: prints each tree that passes, or all of them merged.

use std::time::Duration;

use observer_events::event::wait::PolledWaits;
use observer_events::event::{Event, Flow, Sink, Time, Update};
use observer_events::notice;

use super::aggregate::Aggregate;
use super::builder::Builder;
use super::call_stack::Call;
use super::earlier_waits;
use super::outline::Style;
use super::text::millis;
use super::tree::Flags;
use crate::cost::Cost;

/// A shorter call is mostly overhead, however it is traced.
const NOTABLE_TRACING_NS: u64 = 100_000;

#[derive(Clone, Copy, Default)]
pub struct Thresholds {
    pub elapsed: Option<Duration>,
    pub cpu: Option<Duration>,
}

impl Thresholds {
    fn pass(self, cost: Cost) -> bool {
        let over = |limit: Option<Duration>, ns: u64| limit.map(|limit| u128::from(ns) > limit.as_nanos());
        match (over(self.elapsed, cost.elapsed_ns), over(self.cpu, cost.cpu_ns)) {
            (None, None) => true,
            (elapsed, cpu) => elapsed == Some(true) || cpu == Some(true),
        }
    }
}

pub struct Printer {
    builder: Builder,
    selector: Selector,
}

struct Selector {
    thresholds: Thresholds,
    style: Style,
    aggregate: Option<Aggregate>,
    trees: u64,
    passed: u64,
    /// The greatest times among the trees that did not pass.
    most: Cost,
    /// The number of trees that may have passed, if all their CPU time were known.
    undecided: u64,
    has_losses: bool,
    /// The suggestion is made only once.
    suggests_agent: bool,
}

impl Selector {
    #[inline]
    fn offer(&mut self, call: &Call<'_>, out: &mut Vec<u8>) {
        if call.level > 0 {
            return;
        }
        self.trees += 1;
        if !self.thresholds.pass(call.cost) {
            self.most.elapsed_ns = self.most.elapsed_ns.max(call.cost.elapsed_ns);
            self.most.cpu_ns = self.most.cpu_ns.max(call.cost.cpu_ns);
            let at_most = Cost { cpu_ns: call.cost.elapsed_ns, ..call.cost };
            self.undecided +=
                u64::from(call.flags.contains(Flags::CPU_UNKNOWN) && self.thresholds.pass(at_most));
            return;
        }
        self.passed += 1;
        let tracing_ns = call.hits.saturating_mul(self.style.start.hit_ns);
        // Elapsed time is only the upper bound, which a busy machine stretches.
        let knows_cpu = self.style.start.has_cpu && !call.flags.contains(Flags::CPU_UNKNOWN);
        let cpu_ns = if knows_cpu { call.cost.cpu_ns } else { call.cost.elapsed_ns };
        if self.suggests_agent && tracing_ns > (cpu_ns / 2).max(NOTABLE_TRACING_NS) {
            self.suggests_agent = false;
            notice::warn(
                "most of a tree's CPU time is tracing, as every method hits a probe, shown or not; with --instrument only the included ones cost anything",
            );
        }
        match &mut self.aggregate {
            Some(aggregate) => aggregate.add(call),
            None => self.style.print_call(call, out),
        }
    }

    fn summary(&self) -> String {
        let busiest = self
            .thresholds
            .cpu
            .map(|_| format!(", and the busiest used {} ms of CPU", millis(self.most.cpu_ns)));
        match (self.trees, self.passed) {
            (0, _) => {
                "no trees, as no call was seen to begin; those under way before tracing, or before their class was hooked, are not seen".into()
            }
            (1, 1) => "1 tree".into(),
            (trees, passed) if trees == passed => format!("{trees} trees"),
            (trees, passed) => format!(
                "{passed} of {trees} trees passed; the slowest of the others took {} ms{}",
                millis(self.most.elapsed_ns),
                busiest.unwrap_or_default()
            ),
        }
    }
}

impl Printer {
    pub fn new(builder: Builder, thresholds: Thresholds, style: Style, aggregate: Option<Aggregate>) -> Self {
        let most = Cost::default();
        Self {
            builder,
            selector: Selector {
                thresholds,
                style,
                aggregate,
                trees: 0,
                passed: 0,
                most,
                undecided: 0,
                has_losses: false,
                suggests_agent: false,
            },
        }
    }

    /// Only for calls that come live from USDT probes.
    pub fn suggest_agent(&mut self) {
        self.selector.suggests_agent = true;
    }
}

impl Sink for Printer {
    fn reads_method_values(&self) -> bool {
        false
    }

    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
        self.builder.event(event, &mut |call: &Call<'_>| self.selector.offer(call, out));
        Flow::Continue
    }

    fn update(&mut self, update: Update<'_>, out: &mut Vec<u8>) -> Flow {
        match update {
            Update::Begin(start) => self.selector.style.start = start,
            Update::Loss(_) => self.selector.has_losses = true,
            Update::Unhooking(unhooking) => self.selector.style.unhooked.add(unhooking.method),
            Update::UnendedWait(thread, wait)
            | Update::PolledWaits(thread, PolledWaits { longest: wait, .. })
                if !self.builder.has_tree(thread) =>
            {
                let (has_ended, offer) =
                    (matches!(update, Update::PolledWaits(..)), &mut |call: &Call<'_>| {
                        self.selector.offer(call, out)
                    });
                earlier_waits::report(thread, wait, has_ended, self.builder.roots(), offer);
            }
            _ => {}
        }
        self.builder.update(update, &mut |call: &Call<'_>| self.selector.offer(call, out));
        Flow::Continue
    }

    fn end(&mut self, now: Time, out: &mut Vec<u8>) -> anyhow::Result<()> {
        self.builder.end(now, &mut |call: &Call<'_>| self.selector.offer(call, out));
        if let Some(aggregate) = &self.selector.aggregate {
            aggregate.print(&self.selector.style, out);
        }
        if let trees @ 1.. = self.selector.undecided {
            notice::warn(format_args!(
                "--cpu-over left out {trees} of the trees still open, whose CPU time is known only up to their last event; --slower-than shows them"
            ));
        }
        if self.selector.has_losses {
            notice::warn(
                "events were lost: the trees that they touched are marked, and any that began among them is missing",
            );
        }
        Ok(())
    }

    fn summary(&self) -> Option<String> {
        Some(self.selector.summary())
    }
}
