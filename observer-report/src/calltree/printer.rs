//! `jvmscope calls`: prints each tree that passes, or all of them merged.

use std::time::Duration;

use observer_events::event::coverage::Coverage;
use observer_events::event::wait::UnendedWait;
use observer_events::event::{
    Event, Flow, Loss, Pid, Rewriting, Sink, Start, Thread, ThreadCounters, Time, Unhooking, Update,
};
use observer_events::notice;

use super::{Aggregate, Builder, Call, Cost, Marks, Style};

/// A brief call is mostly tracing by any means.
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
    chooser: Chooser,
}

struct Chooser {
    thresholds: Thresholds,
    style: Style,
    aggregate: Option<Aggregate>,
    trees: u64,
    passed: u64,
    /// Of the trees that did not pass.
    most: Cost,
    /// Those of them that may have, if all their CPU time were known.
    undecided: u64,
    has_losses: bool,
    /// Until it has been given.
    suggests_agent: bool,
}

impl Chooser {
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
                u64::from(call.marks.contains(Marks::CPU_UNKNOWN) && self.thresholds.pass(at_most));
            return;
        }
        self.passed += 1;
        let tracing_ns = call.hits.saturating_mul(self.style.start.hit_ns);
        // Elapsed time is only the upper bound, which a busy machine stretches.
        let knows_cpu = self.style.start.has_cpu && !call.marks.contains(Marks::CPU_UNKNOWN);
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
            .map(|_| format!(", and the busiest used {} ms of CPU", super::millis(self.most.cpu_ns)));
        match (self.trees, self.passed) {
            (0, _) => {
                "no trees, as no call was seen to begin; those under way before tracing, or before their class was hooked, are not seen".into()
            }
            (1, 1) => "1 tree".into(),
            (trees, passed) if trees == passed => format!("{trees} trees"),
            (trees, passed) => format!(
                "{passed} of {trees} trees passed; the slowest of the others took {} ms{}",
                super::millis(self.most.elapsed_ns),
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
            chooser: Chooser {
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

    /// For calls that come live from USDT probes.
    pub fn suggest_agent(&mut self) {
        self.chooser.suggests_agent = true;
    }
}

impl Printer {
    fn on_begin(&mut self, start: Start) -> Flow {
        self.chooser.style.start = start;
        Flow::Continue
    }

    fn on_loss(&mut self, loss: &Loss<'_>) {
        self.chooser.has_losses = true;
        self.builder.loss(loss);
    }

    fn on_coverage(&mut self, coverage: &Coverage) {
        self.builder.coverage(coverage);
    }

    fn on_unended_wait(&mut self, thread: &Thread, wait: &UnendedWait) {
        self.builder.unended_wait(thread, wait);
    }

    fn on_unhooking(&mut self, unhooking: Unhooking<'_>) {
        self.chooser.style.unhooked.add(unhooking.method);
    }

    fn on_rewriting(&mut self, rewriting: Rewriting) {
        self.builder.rewriting(rewriting);
    }

    fn on_thread_leaving(
        &mut self,
        now: Time,
        thread: &Thread,
        counters: ThreadCounters,
        _: bool,
        out: &mut Vec<u8>,
    ) {
        self.builder.leave(now, thread, counters, |call| self.chooser.offer(call, out));
    }

    fn on_jvm_ended(&mut self, now: Time, pid: Pid, out: &mut Vec<u8>) {
        self.builder.leave_all(now, Some(pid), |call| self.chooser.offer(call, out));
    }
}

impl Sink for Printer {
    fn reads_method_values(&self) -> bool {
        false
    }

    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
        self.builder.event(event, |call| self.chooser.offer(call, out));
        Flow::Continue
    }

    fn update(&mut self, update: Update<'_>, out: &mut Vec<u8>) -> Flow {
        match update {
            Update::Begin(start) => return self.on_begin(start),
            Update::Loss(loss) => self.on_loss(loss),
            Update::Coverage(coverage) => self.on_coverage(coverage),
            Update::UnendedWait(thread, wait) => self.on_unended_wait(thread, wait),
            Update::Unhooking(unhooking) => self.on_unhooking(unhooking),
            Update::Rewriting(rewriting) => self.on_rewriting(rewriting),
            Update::ThreadLeaving { now, thread, counters, exiting } => {
                self.on_thread_leaving(now, thread, counters, exiting, out)
            }
            Update::JvmEnded(now, pid) => self.on_jvm_ended(now, pid, out),
            _ => {}
        }
        Flow::Continue
    }

    fn end(&mut self, now: Time, out: &mut Vec<u8>) -> anyhow::Result<()> {
        self.builder.leave_all(now, None, |call| self.chooser.offer(call, out));
        self.chooser.aggregate.iter().for_each(|aggregate| aggregate.print(&self.chooser.style, out));
        if let trees @ 1.. = self.chooser.undecided {
            notice::warn(format_args!(
                "--cpu-over left out {trees} of the trees still open, whose CPU time is known only up to their last event; --slower-than shows them"
            ));
        }
        if self.chooser.has_losses {
            notice::warn(
                "events were lost: the trees that they touched are marked, and any that began among them is missing",
            );
        }
        Ok(())
    }

    fn summary(&self) -> Option<String> {
        Some(self.chooser.summary())
    }
}
