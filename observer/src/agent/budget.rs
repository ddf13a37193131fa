//! Keeps the agent's hooks within the overhead budget, by choosing the methods to unhook.
//!
//! The shortest and most frequent methods go first: they cost the most, and their times say the least.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use observer_agent::record::Step;
use observer_events::event::captured::Captured;

use super::meter::HookMeter;

const REVIEW_EVERY_NS: u64 = 25_000_000;
/// The JVM can fill the agent's buffers within one review interval, so a count of events also triggers a review.
const REVIEW_EVERY_EVENTS: u64 = 100_000;
/// A burst may spend the allowance of this much time at once. The agent's buffers hold more than that.
const BURST_NS: f64 = 0.5e9;
const MAX_BURST_NS: f64 = 100e6;
/// A reader that is this many calls behind could lose events before it had seen a whole burst.
const MAX_UNREAD_CALLS: f64 = 200_000.0;
/// Muting aims at this part of the allowance. Calls come several times faster once the JVM has compiled them again.
const MARGIN: f64 = 0.15;
/// A muted hook still leaves Java code, at about this part of its cost.
const MUTED_COST: f64 = 0.5;
/// Removing hooks makes the JVM recompile, which is worth it once they cost this part of the allowance.
const WORTH_UNHOOKING: f64 = 0.2;
/// Named methods leave this part of the allowance to the rest.
const RESERVED_PART: f64 = 0.25;
/// Methods are compared by their calls over about this much time.
const RECENT_NS: f64 = 100e6;

#[derive(Clone, Copy, Default)]
struct MethodStats {
    /// These count from the last review. `time_ns` is the sum of the return times less the sum of the entry times.
    entries: u64,
    returns: u64,
    time_ns: i64,
    /// The values that were read. Each costs about as much as a call.
    reads: u64,
    has_values: bool,
    /// These sums decay exponentially.
    recent_calls: f64,
    recent_reads: f64,
    recent_time_ns: f64,
    /// This is `None` until the method has been called.
    priority: Option<Priority>,
}

#[derive(Clone, Copy, PartialEq)]
enum Priority {
    /// A wildcard or a class selects the method, so it may be muted.
    Optional,
    /// The user named the method, so it stays hooked.
    Named,
    Muted,
}

pub struct HookBudget {
    pub meter: Arc<HookMeter>,
    call_cost_ns: f64,
    /// The index is the agent's method id.
    methods: Vec<MethodStats>,
    /// The methods that have been called.
    called: Vec<u32>,
    reviewed_ns: u64,
    unreviewed_events: u64,
    recent_ns: f64,
    balance_ns: f64,
    /// What the muted methods that still have hooks are thought to cost.
    muted_cores: f64,
    lost_events: u64,
}

impl HookBudget {
    /// `share` is the budget, as a share of one core.
    pub fn new(share: f64, call_cost_ns: u64, now_ns: u64) -> Self {
        Self {
            meter: Arc::new(HookMeter::new(share)),
            call_cost_ns: call_cost_ns as f64,
            methods: Vec::new(),
            called: Vec::new(),
            reviewed_ns: now_ns,
            unreviewed_events: 0,
            recent_ns: 0.0,
            muted_cores: 0.0,
            lost_events: 0,
            balance_ns: burst_ns(share),
        }
    }

    #[inline]
    pub fn count(&mut self, method: u32, step: Step, time_ns: u64, is_named: impl FnOnce() -> bool) {
        if self.methods.get(method as usize).is_none_or(|stats| stats.priority.is_none()) {
            self.add(method, is_named());
        }
        self.unreviewed_events += 1;
        let (stats, since_ns) =
            (&mut self.methods[method as usize], time_ns.wrapping_sub(self.reviewed_ns) as i64);
        if step == Step::Entry {
            (stats.entries, stats.time_ns) = (stats.entries + 1, stats.time_ns.wrapping_sub(since_ns));
        } else {
            (stats.returns, stats.time_ns) = (stats.returns + 1, stats.time_ns.wrapping_add(since_ns));
        }
    }

    /// The call must have been counted.
    pub fn count_reads(&mut self, method: u32, captured: &Captured) {
        let stats = &mut self.methods[method as usize];
        stats.reads += u64::from(captured.reads());
        stats.has_values |= captured.has_values();
    }

    #[cold]
    fn add(&mut self, method: u32, is_named: bool) {
        self.methods.resize(self.methods.len().max(method as usize + 1), MethodStats::default());
        self.methods[method as usize].priority =
            Some(if is_named { Priority::Named } else { Priority::Optional });
        self.called.push(method);
    }

    #[inline]
    pub fn is_due(&self, time_ns: u64) -> bool {
        time_ns.saturating_sub(self.reviewed_ns) >= REVIEW_EVERY_NS
            || self.unreviewed_events >= REVIEW_EVERY_EVENTS
    }

    /// Returns the methods to mute. All calls up to `time_ns` must have been counted.
    pub fn review(&mut self, time_ns: u64, now_ns: u64, lost_events: u64) -> Vec<u32> {
        let elapsed_ns = time_ns.saturating_sub(std::mem::replace(&mut self.reviewed_ns, time_ns)) as f64;
        self.unreviewed_events = 0;
        let decay = (-elapsed_ns / RECENT_NS).exp();
        self.recent_ns = self.recent_ns * decay + elapsed_ns.min(RECENT_NS);
        let (mut all_ns, mut named_ns, mut optional_ns) = (0.0, 0.0, 0.0);
        for method in &self.called {
            let stats = &mut self.methods[*method as usize];
            // A call that is still open has lasted until now.
            let open_ns = stats.entries.saturating_sub(stats.returns) as f64 * elapsed_ns;
            stats.recent_time_ns = stats.recent_time_ns * decay + (stats.time_ns as f64 + open_ns).max(0.0);
            stats.recent_calls = stats.recent_calls * decay + stats.entries as f64;
            stats.recent_reads = stats.recent_reads * decay + stats.reads as f64;
            let cost_ns = (stats.entries + stats.reads) as f64 * self.call_cost_ns;
            (stats.entries, stats.returns, stats.time_ns, stats.reads) = (0, 0, 0, 0);
            all_ns += cost_ns;
            match stats.priority {
                Some(Priority::Named) => named_ns += cost_ns,
                Some(Priority::Optional) => optional_ns += cost_ns,
                _ => {}
            }
        }
        // Lost calls cost the JVM too, and are taken to be like those that were seen.
        let lost_ns =
            lost_events.saturating_sub(std::mem::replace(&mut self.lost_events, lost_events)) as f64 / 2.0
                * self.call_cost_ns;
        named_ns += lost_ns * named_ns / f64::max(all_ns, 1.0);
        all_ns += lost_ns;
        self.meter.spent_ns.fetch_add((all_ns + self.muted_cores * elapsed_ns) as u64, Relaxed);
        self.meter.named_ns.fetch_add(named_ns as u64, Relaxed);
        let whole = self.meter.allowance();
        let allowance = (whole - self.cores(Priority::Named) - self.muted_cores).max(whole * RESERVED_PART);
        let calls_per_ns = all_ns / self.call_cost_ns.max(1.0) / elapsed_ns.max(1.0);
        if now_ns.saturating_sub(time_ns) as f64 * calls_per_ns > MAX_UNREAD_CALLS {
            self.balance_ns = 0.0;
        }
        self.balance_ns = (self.balance_ns + allowance * elapsed_ns - optional_ns).min(burst_ns(whole));
        if self.balance_ns >= 0.0 {
            return Vec::new();
        }
        self.balance_ns = 0.0;
        let cores = self.cores(Priority::Optional);
        tracing::debug!(cores, allowance, call_cost_ns = self.call_cost_ns, "hooks are over the budget");
        // Values are what the user came for, so their methods go last, and only if they alone are over the budget.
        let mut shed = self.shed(cores - MARGIN * allowance, false);
        shed.extend(self.shed(self.cores(Priority::Optional) - allowance, true));
        shed
    }

    pub fn take_need_to_unhook(&mut self) -> bool {
        let is_needed = self.muted_cores > WORTH_UNHOOKING * self.meter.allowance();
        if is_needed {
            self.muted_cores = 0.0;
        }
        is_needed
    }

    fn with_priority(&self, priority: Priority) -> impl Iterator<Item = (u32, &MethodStats)> {
        let methods = self.called.iter().map(|method| (*method, &self.methods[*method as usize]));
        methods.filter(move |(_, stats)| stats.priority == Some(priority))
    }

    /// What the hooks of some methods have lately cost.
    fn cores(&self, priority: Priority) -> f64 {
        self.with_priority(priority).map(|(_, stats)| self.cores_of(stats)).sum()
    }

    fn cores_of(&self, stats: &MethodStats) -> f64 {
        (stats.recent_calls + stats.recent_reads) * self.call_cost_ns / self.recent_ns.max(1.0)
    }

    fn shed(&mut self, mut excess: f64, with_values: bool) -> Vec<u32> {
        // The rate of calls, divided by their mean length.
        let rank = |stats: &MethodStats| {
            (stats.recent_calls + stats.recent_reads) * stats.recent_calls
                / stats.recent_time_ns.max(stats.recent_calls).max(1.0)
        };
        let mut candidates = Vec::from_iter(self.with_priority(Priority::Optional));
        candidates.retain(|(_, stats)| stats.has_values == with_values);
        candidates.sort_by(|(_, one), (_, other)| rank(other).total_cmp(&rank(one)));
        let mut shed = Vec::new();
        for (method, stats) in candidates {
            if excess <= 0.0 {
                break;
            }
            excess -= self.cores_of(stats);
            shed.push(method);
        }
        for method in &shed {
            self.muted_cores += MUTED_COST * self.cores_of(&self.methods[*method as usize]);
            self.methods[*method as usize].priority = Some(Priority::Muted);
        }
        shed
    }
}

fn burst_ns(allowance: f64) -> f64 {
    (allowance * BURST_NS).min(MAX_BURST_NS)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For two seconds, a request calls method 1 once, which calls method 2 `inner_calls` times, for 50 ns each.
    fn unhooked(request_ns: u64, inner_calls: u64, named: &[u32]) -> Vec<u32> {
        let (mut budget, mut shed) = (HookBudget::new(0.1, 50, 0), Vec::new());
        for began_ns in (0..2_000_000_000).step_by(request_ns as usize) {
            let inner = (0..inner_calls).map(|call| (2, began_ns + 100 + 60 * call, 50));
            for (method, at_ns, length_ns) in
                [(0, began_ns, request_ns - 1), (1, began_ns + 10, request_ns / 2)].into_iter().chain(inner)
            {
                if !shed.contains(&method) {
                    budget.count(method, Step::Entry, at_ns, || named.contains(&method));
                    budget.count(method, Step::Return, at_ns + length_ns, || named.contains(&method));
                }
            }
            if budget.is_due(began_ns + request_ns) {
                shed.extend(budget.review(began_ns + request_ns, began_ns, 0));
                budget.take_need_to_unhook();
            }
        }
        shed
    }

    #[test]
    fn nothing_is_unhooked_at_an_ordinary_rate() {
        assert_eq!(unhooked(100_000, 150, &[]), [0; 0]);
    }

    #[test]
    fn the_shortest_go_first_and_no_more_than_must() {
        assert_eq!(unhooked(100_000, 500, &[]), [2]);
        assert_eq!(unhooked(5000, 20, &[]), [2, 1]);
    }

    #[test]
    fn a_method_is_muted_before_it_can_outrun_the_reader_by_the_default_buffers() {
        const BUFFERED_CALLS: u64 = 2 << 20;
        let (call_ns, reading_ns, hooked_ns) = (20, 140, 110_000_000);
        let mut budget = HookBudget::new(0.1, 15, 0);
        let read = (0..).find(|call| {
            let time_ns = hooked_ns + call * call_ns;
            budget.count(0, Step::Entry, time_ns, || false);
            budget.count(0, Step::Return, time_ns + 5, || false);
            budget.is_due(time_ns) && !budget.review(time_ns, hooked_ns + call * reading_ns, 0).is_empty()
        });
        assert!(read.unwrap() * (reading_ns / call_ns - 1) < BUFFERED_CALLS, "{read:?}");
    }

    #[test]
    fn a_method_with_values_outlasts_a_longer_one_without() {
        let (mut budget, mut shed) = (HookBudget::new(0.1, 50, 0), Vec::new());
        let captured = Captured([0, 1, observer_agent::value::item::ARGUMENTS].into());
        for began_ns in (0..2_000_000_000).step_by(1100) {
            for (method, length_ns) in [(0, 1000), (1, 100)].into_iter().filter(|(id, _)| !shed.contains(id))
            {
                budget.count(method, Step::Entry, began_ns, || false);
                budget.count(method, Step::Return, began_ns + length_ns, || false);
            }
            budget.count_reads(1, &captured);
            if budget.is_due(began_ns + 1100) {
                shed.extend(budget.review(began_ns + 1100, began_ns, 0));
                budget.take_need_to_unhook();
            }
        }
        assert_eq!(shed, [0]);
    }

    #[test]
    fn a_named_method_stays_whatever_it_costs() {
        assert_eq!(unhooked(100_000, 500, &[2]), [0; 0]);
    }
}
