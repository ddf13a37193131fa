//! Measures what tracing costs one JVM, and detaches and attaches its probes as the policy says.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use observer_events::event::coverage::{Change, Estimate, Family};
use observer_events::notice;

use super::estimate::{self, Progress};
use super::policy::{self, Action, Policy, Usage};
use super::report::Report;
use super::tally::Counted;
use crate::agent::HookMeter;
use crate::capture::{StateHandle, UprobeSet};
use crate::clock::{monotonic_ns, thread_cpu_ns};
use crate::hotspot::{Exports, PoolBytes, Totals, Vm};
use crate::session::probes::account_of;
use crate::target::Process;

/// The cost of named probes is reported once it has been over the budget for this long.
const NOTICE_AFTER_NS: u64 = 1_000_000_000;

/// A trap is timed in a tight loop. Amid other work it takes about twice as long, and slows what follows it.
pub const COLD_TRAP_FACTOR: u64 = 2;
/// Some probes fire while a contended lock is held, and a thread that waits for it spins meanwhile.
const SPINNING_FACTOR: u64 = 2;
/// Threads' counts are read again after this many times the CPU time that reading them took.
const THREAD_POLL_FACTOR: u64 = 30;

/// The parts of a JVM that the governor's thread can use.
pub struct JvmHandle {
    pub instance: u32,
    pub process: Arc<Process>,
    pub state: StateHandle,
    pub exports: Exports,
    pub is_launched: bool,
}

struct FamilyProbes {
    family: Family,
    uprobe_sets: Vec<UprobeSet>,
    window: Progress,
    /// This is set while the family is detached.
    gap: Option<Progress>,
    /// For exceptions, this is what each pool of threads allocated in the last window.
    window_bytes: PoolBytes,
    last_estimate: Option<Estimate>,
}

/// A stretch of time in which the probes that are never detached have cost more than the budget.
#[derive(Default)]
struct Overrun {
    elapsed_ns: u64,
    base_ns: u64,
    cost_ns: u64,
    is_reported: bool,
}

pub struct JvmBudget {
    jvm: JvmHandle,
    share: f64,
    trap_ns: u64,
    policy: Policy,
    families: Vec<FamilyProbes>,
    pub agent_meter: Option<Arc<HookMeter>>,
    /// The JVM's own counts are read only once there is a gap to estimate.
    jvm_totals: Option<Totals>,
    poll_at_ns: u64,
    stepped_ns: u64,
    /// The totals at the last step.
    last: Usage,
    last_cpu_ns: Option<u64>,
    overrun: Overrun,
    /// At the last step, the probes that can be shed had cost a small part of the budget.
    is_cheap: bool,
}

impl JvmBudget {
    pub fn new(jvm: JvmHandle, share: f64, trap_ns: u64) -> Self {
        Self {
            last_cpu_ns: jvm.process.cpu_ns(),
            policy: if jvm.is_launched { Policy::for_launched(share) } else { Policy::new(share) },
            jvm,
            share,
            trap_ns,
            families: Vec::new(),
            agent_meter: None,
            jvm_totals: None,
            poll_at_ns: 0,
            stepped_ns: monotonic_ns(),
            last: Usage::default(),
            overrun: Overrun::default(),
            is_cheap: false,
        }
    }

    pub fn add(&mut self, family: Family, uprobes: UprobeSet) {
        match self.families.iter_mut().find(|probes| probes.family == family) {
            Some(probes) => probes.uprobe_sets.push(uprobes),
            None => self.families.push(FamilyProbes {
                family,
                uprobe_sets: vec![uprobes],
                window: Progress::default(),
                gap: None,
                window_bytes: PoolBytes::default(),
                last_estimate: None,
            }),
        }
    }

    pub fn is_cycling(&self) -> bool {
        self.policy.is_cycling()
    }

    pub fn is_cheap(&self) -> bool {
        self.is_cheap
    }

    pub fn is_over(&self) -> bool {
        self.jvm.state.is_silent()
    }

    fn totals(&self) -> Usage {
        let cost_ns = |family: Option<Family>| {
            let cost = &self.jvm.state.get().costs[account_of(family)];
            let own_ns =
                cost.traps.load(Relaxed) * self.trap_ns * COLD_TRAP_FACTOR + cost.program_ns.load(Relaxed);
            if family == Some(Family::Locks) { own_ns * SPINNING_FACTOR } else { own_ns }
        };
        Usage {
            kept_ns: cost_ns(None),
            agent_ns: self.agent_meter.as_ref().map_or(0, |agent_meter| agent_meter.spent_ns.load(Relaxed)),
            family_ns: Family::ALL.map(|family| cost_ns(Some(family))),
            ..Usage::default()
        }
    }

    fn measure(&mut self) -> Usage {
        let (now_ns, totals) = (monotonic_ns(), self.totals());
        let mut usage = Usage {
            elapsed_ns: now_ns - std::mem::replace(&mut self.stepped_ns, now_ns),
            cpu_ns: 0,
            kept_ns: totals.kept_ns - self.last.kept_ns,
            agent_ns: totals.agent_ns.wrapping_sub(self.last.agent_ns),
            family_ns: std::array::from_fn(|at| totals.family_ns[at] - self.last.family_ns[at]),
        };
        self.last = totals;
        // Reading the process's CPU time makes the kernel add up every thread, so it is skipped for a quiet JVM.
        let matters = self.is_cycling()
            || self.agent_meter.is_some()
            || usage.cost_ns() as f64 > self.share * usage.elapsed_ns as f64 / 4.0;
        let cpu_ns = matters.then(|| self.jvm.process.cpu_ns()).flatten();
        if let Some((now, before)) = cpu_ns.zip(std::mem::replace(&mut self.last_cpu_ns, cpu_ns)) {
            usage.cpu_ns = now.saturating_sub(before);
        }
        usage
    }

    pub fn step(&mut self, report: &impl Fn(Report)) {
        let mut usage = self.measure();
        self.is_cheap =
            (usage.family_ns.iter().sum::<u64>() as f64) < self.share * usage.elapsed_ns as f64 / 4.0;
        self.policy.spend_credit(&mut usage);
        if let Some(agent_meter) = &self.agent_meter {
            agent_meter.approach(self.policy.agent_allowance_ns(&usage) / usage.elapsed_ns.max(1) as f64);
        }
        self.track_overrun(&usage);
        self.poll_thread_counts();
        for (family, action) in self.policy.step(&usage) {
            let Some(at) = self.families.iter().position(|probes| probes.family == family) else { continue };
            match action {
                Action::BeginWindow => {
                    self.families[at].window = self.progress(family);
                    // The first reading is slow, so there is a second: the window's bytes must begin as its events do.
                    self.take_pool_bytes(family);
                    self.take_pool_bytes(family);
                    self.report(family, Change::WindowBegins, Counted::default(), report);
                }
                Action::Detach => self.detach(at, report),
                Action::Attach => self.attach(at, report),
            }
        }
    }

    /// A thread's counts vanish when it exits, so they are also read during a gap.
    fn poll_thread_counts(&mut self) {
        let began_ns = monotonic_ns();
        let Some(totals) = self.jvm_totals.as_mut().filter(|_| began_ns >= self.poll_at_ns) else { return };
        let used_ns = thread_cpu_ns();
        for probes in self.families.iter().filter(|probes| self.policy.cycles(probes.family)) {
            estimate::count(totals, probes.family);
            if probes.family == Family::Exceptions {
                totals.read_pool_bytes();
            }
        }
        self.poll_at_ns = began_ns + (thread_cpu_ns() - used_ns) * THREAD_POLL_FACTOR;
    }

    fn progress(&mut self, family: Family) -> Progress {
        let JvmHandle { process, exports, .. } = &self.jvm;
        if self.jvm_totals.is_none() {
            self.jvm_totals =
                process.memory(false).and_then(|memory| Vm::read(memory, exports)).ok().map(Totals::new);
        }
        Progress {
            counted: self.jvm_totals.as_mut().and_then(|totals| estimate::count(totals, family)),
            work_ns: process.cpu_ns().map(|cpu_ns| cpu_ns.saturating_sub(self.totals().cost_ns())),
            time_ns: monotonic_ns(),
        }
    }

    fn take_pool_bytes(&mut self, family: Family) -> PoolBytes {
        let totals = self.jvm_totals.as_mut().filter(|_| family == Family::Exceptions);
        totals.map(Totals::take_pool_bytes).unwrap_or_default()
    }

    fn report(&self, family: Family, change: Change, counted: Counted, report: &impl Fn(Report)) {
        report(Report { instance: self.jvm.instance, time_ns: monotonic_ns(), family, change, counted });
    }

    /// The sites go one by one, so they are muted first, and the window has a sharp end.
    fn detach(&mut self, at: usize, report: &impl Fn(Report)) {
        let family = self.families[at].family;
        // This is read first, since the threads speed up as soon as the probes are muted.
        self.families[at].window_bytes = self.take_pool_bytes(family);
        self.jvm.state.get().muted.fetch_or(1 << account_of(Some(family)), SeqCst);
        // What a thread remembers of a wait's beginning is not to be paired with an end after the gap.
        self.jvm.state.get().gaps[account_of(Some(family))].fetch_add(1, SeqCst);
        self.report(family, Change::GapBegins, Counted::default(), report);
        self.families[at].gap = Some(self.progress(family));
        self.families[at].uprobe_sets.iter_mut().for_each(UprobeSet::detach);
    }

    /// Probes that cannot be attached stay in their gap, and are tried again at the next step.
    fn attach(&mut self, at: usize, report: &impl Fn(Report)) {
        let FamilyProbes { family, ref mut uprobe_sets, .. } = self.families[at];
        if !uprobe_sets.iter().all(UprobeSet::is_detached) {
            return;
        }
        if uprobe_sets.iter_mut().try_for_each(UprobeSet::attach).is_err() {
            return uprobe_sets.iter_mut().for_each(UprobeSet::detach);
        }
        // A window has to stand for a whole gap, so it keeps all its samples.
        if family == Family::Allocations {
            self.jvm.state.get().recent_bytes.store(0, SeqCst);
        }
        // The report is queued before any event that follows it.
        self.end_gap(at, report);
        // The report may have woken the reader, which can take this thread's CPU. That time is no part of the window.
        self.take_pool_bytes(family);
        self.jvm.state.get().muted.fetch_and(!(1 << account_of(Some(family))), SeqCst);
        self.policy.attached(family);
    }

    fn end_gap(&mut self, at: usize, report: &impl Fn(Report)) {
        let Some(gap) = self.families[at].gap.take() else { return };
        let family = self.families[at].family;
        let (now, gap_bytes, probes) =
            (self.progress(family), self.take_pool_bytes(family), &mut self.families[at]);
        let moments = [probes.window, gap, now];
        let counted = Counted {
            allocated_bytes: now
                .counted
                .zip(probes.window.counted)
                .map(|(now, then)| now.saturating_sub(then)),
            pool_bytes: [std::mem::take(&mut probes.window_bytes), gap_bytes],
            by_time: estimate::by_time(moments),
        };
        let estimate = estimate::estimate(moments, probes.last_estimate);
        (probes.window, probes.last_estimate) = (now, Some(estimate));
        self.report(family, Change::GapEnds(estimate), counted, report);
    }

    fn track_overrun(&mut self, usage: &Usage) {
        let named_methods_ns = self.agent_meter.as_ref().map_or(0, |agent_meter| agent_meter.take_named_ns());
        let overrun = &mut self.overrun;
        overrun.elapsed_ns += usage.elapsed_ns;
        overrun.base_ns += usage.base_ns();
        overrun.cost_ns += usage.kept_ns + named_methods_ns;
        if overrun.elapsed_ns < NOTICE_AFTER_NS {
            return;
        }
        if overrun.cost_ns as f64 <= self.share * overrun.base_ns as f64 {
            *overrun = Overrun { is_reported: overrun.is_reported, ..Overrun::default() };
        } else {
            self.report_overrun();
        }
    }

    fn report_overrun(&mut self) {
        let Overrun { elapsed_ns, base_ns, cost_ns, is_reported } = self.overrun;
        let excess_ns = cost_ns as f64 - self.share * base_ns as f64;
        if !is_reported && excess_ns > policy::burst_ns(self.share) {
            self.overrun.is_reported = true;
            notice::say(format_args!(
                "what you asked for by name costs pid {} about {:.0}% of a core, which is over the budget of {}%; nothing is dropped for that",
                self.jvm.process.pid,
                100.0 * cost_ns as f64 / elapsed_ns as f64,
                percent(self.share),
            ));
        }
    }

    /// Accounts for the gaps that are under way, and detaches all probes.
    pub fn close(mut self, report: &impl Fn(Report)) {
        self.report_overrun();
        for at in 0..self.families.len() {
            self.end_gap(at, report);
        }
    }
}

/// Gives a share as the percentage that the user typed.
fn percent(share: f64) -> f64 {
    (share * 1e5).round() / 1e3
}
