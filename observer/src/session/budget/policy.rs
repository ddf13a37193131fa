//! Decides when each family of a JVM's probes is attached. It reads no clock and touches no process.
//!
//! A family stays attached while the JVM can afford it, bursts included. After that it alternates between a window
//! and a gap that lasts until the window is paid for, and it stays attached again once a window pays for itself.

use observer_events::event::coverage::Family;

use super::allocator_windows::{Affordable, AllocatorWindows, Costs};

/// What may be spent at once, as a time for which the allowance has been saved up.
const BURST_NS: f64 = 1e9;
const MIN_BURST_NS: f64 = 100e6;
const LONGEST_REPAYMENT_NS: f64 = 1.5e9;
/// Costs that cannot be cut leave this part of the budget to those that can.
const RESERVED_PART: f64 = 0.25;
/// Windows aim at this part of their share, since costs are measured only roughly.
const MARGIN: f64 = 0.5;
const WINDOW_NS: u64 = 50_000_000;
/// Attaching is not free either.
const SHORTEST_GAP_NS: u64 = 200_000_000;
/// Over about this time, costs are compared.
const RECENT_NS: f64 = 250e6;

/// A gap in one of these families leaves the fate of all earlier memory in doubt. So they have the first claim on the
/// budget, and may save it up for a storm.
const UNBROKEN: [Family; 2] = [Family::Free, Family::Mmap];
const LONGEST_SAVING_NS: f64 = 60e9;
const FIRST_SAVINGS_NS: f64 = MIN_BURST_NS / 2.0;
/// A window is of no use to the probes on `mmap` but to see whether the storm is over.
const TRIAL_NS: u64 = 10_000_000;
/// What is allocated or thrown changes quickly, so those windows end early once they would take this long to pay for.
const LONGEST_SAMPLED_GAP_NS: f64 = 0.5e9;
/// These share their windows, since a block can be followed only while its free would be seen.
const ALLOCATOR: [Family; 2] = [Family::Free, Family::Malloc];
/// A JVM calls its allocator some 10,000 times as it starts, which is more than a burst. Without this credit, the
/// program's first seconds would only be estimates.
const START_UP_CREDIT_NS: u64 = 500_000_000;
const CREDITED: [Family; 3] = [Family::Free, Family::Mmap, Family::Malloc];

/// What a JVM has done since the last step.
#[derive(Default)]
pub struct Usage {
    pub elapsed_ns: u64,
    /// This includes what tracing added. It may be 0 for less than one core.
    pub cpu_ns: u64,
    /// The cost of probes that are never detached.
    pub kept_ns: u64,
    pub agent_ns: u64,
    pub family_ns: [u64; Family::ALL.len()],
}

impl Usage {
    pub fn cost_ns(&self) -> u64 {
        self.kept_ns + self.agent_ns + self.family_ns.iter().sum::<u64>()
    }

    /// The CPU time that the budget is a share of.
    pub fn base_ns(&self) -> u64 {
        self.cpu_ns.saturating_sub(self.cost_ns()).max(self.elapsed_ns)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    BeginWindow,
    Detach,
    /// This is repeated at each step until [`Policy::attached`].
    Attach,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Attached,
    Window,
    Gap,
}

#[derive(Clone, Copy, Default)]
struct Account {
    phase: Phase,
    in_phase_ns: u64,
    in_phase_cost_ns: f64,
    recent_ns: f64,
    debt_ns: f64,
}

impl Account {
    fn enter(&mut self, phase: Phase) {
        (self.phase, self.in_phase_ns, self.in_phase_cost_ns) = (phase, 0, 0.0);
    }
}

pub struct Policy {
    share: f64,
    /// What the families that are attached all the time may still spend.
    balance_ns: f64,
    /// What the [`UNBROKEN`] families may still spend.
    savings_ns: f64,
    /// What the [`CREDITED`] families may still spend before they are charged at all.
    credit_ns: u64,
    accounts: [Account; Family::ALL.len()],
    allocator_windows: AllocatorWindows,
}

impl Policy {
    pub fn new(share: f64) -> Self {
        Self {
            share,
            balance_ns: burst_ns(share),
            savings_ns: FIRST_SAVINGS_NS,
            credit_ns: 0,
            accounts: Default::default(),
            allocator_windows: AllocatorWindows::default(),
        }
    }

    /// The credit is an amount and not a period, since start-up takes longer on a busy machine.
    pub fn for_launched(share: f64) -> Self {
        Self { credit_ns: START_UP_CREDIT_NS, ..Self::new(share) }
    }

    /// Takes out of `usage` what the credit for start-up still covers.
    pub fn spend_credit(&mut self, usage: &mut Usage) {
        for family in CREDITED {
            let covered_ns = usage.family_ns[family as usize].min(self.credit_ns);
            self.credit_ns -= covered_ns;
            usage.family_ns[family as usize] -= covered_ns;
            // It is still not the JVM's own work, so it earns no allowance.
            usage.cpu_ns = usage.cpu_ns.saturating_sub(covered_ns);
        }
    }

    pub fn is_cycling(&self) -> bool {
        Family::ALL.into_iter().any(|family| self.cycles(family))
    }

    pub fn cycles(&self, family: Family) -> bool {
        self.accounts[family as usize].phase != Phase::Attached
    }

    /// What the agent's instrumentation was allowed to cost. Families that are cycling make do with the rest.
    pub fn agent_allowance_ns(&self, usage: &Usage) -> f64 {
        let allowance_ns = self.share * usage.base_ns() as f64;
        let reserved_ns = if self.is_cycling() { allowance_ns * RESERVED_PART } else { 0.0 };
        remainder(allowance_ns, usage.kept_ns as f64 + self.steady_ns(usage) + reserved_ns)
    }

    fn steady_ns(&self, usage: &Usage) -> f64 {
        self.attached_ns(usage, &Family::ALL)
    }

    /// The cost of those of the families that are attached all the time.
    fn attached_ns(&self, usage: &Usage, families: &[Family]) -> f64 {
        let attached = families.iter().filter(|family| !self.cycles(**family));
        attached.map(|family| usage.family_ns[*family as usize] as f64).sum()
    }

    pub fn step(&mut self, usage: &Usage) -> Vec<(Family, Action)> {
        let allowance_ns = self.share * usage.base_ns() as f64;
        let (fixed_ns, unbroken_ns) =
            ((usage.kept_ns + usage.agent_ns) as f64, self.attached_ns(usage, &UNBROKEN));
        let earned_ns = remainder(allowance_ns, fixed_ns + unbroken_ns);
        let steady_ns = self.steady_ns(usage) - unbroken_ns;
        let max_burst_ns = burst_ns(allowance_ns / usage.elapsed_ns.max(1) as f64);
        self.balance_ns = (self.balance_ns + earned_ns - steady_ns).min(max_burst_ns.max(self.balance_ns));

        let cycling = self.accounts.iter().filter(|account| account.phase != Phase::Attached).count();
        let repaid_ns = MARGIN * remainder(earned_ns, steady_ns) / cycling.max(1) as f64;
        let others_ns = (steady_ns + repaid_ns * cycling as f64).min(allowance_ns * RESERVED_PART);
        let saved_ns = remainder(allowance_ns, fixed_ns + others_ns) - unbroken_ns;
        let max_savings_ns = (self.share * LONGEST_SAVING_NS).max(MIN_BURST_NS);
        self.savings_ns = (self.savings_ns + saved_ns).min(max_savings_ns);
        let fading = (-(usage.elapsed_ns as f64) / RECENT_NS).exp();
        let most_cost_ns = repaid_ns / usage.elapsed_ns.max(1) as f64 * LONGEST_SAMPLED_GAP_NS;
        let mut actions = Vec::new();
        for ((family, account), cost_ns) in
            Family::ALL.into_iter().zip(&mut self.accounts).zip(usage.family_ns)
        {
            account.in_phase_ns += usage.elapsed_ns;
            account.in_phase_cost_ns += cost_ns as f64;
            account.recent_ns = account.recent_ns * fading + cost_ns as f64;
            if ALLOCATOR.contains(&family) {
                continue;
            }
            if account.phase != Phase::Attached {
                account.debt_ns += cost_ns as f64 - repaid_ns;
            }
            let is_window_over = match family {
                // A window stands for its gap, so an earlier debt must not end it while it is still empty.
                Family::Allocations | Family::Exceptions if account.in_phase_cost_ns > most_cost_ns => true,
                Family::Mmap => account.in_phase_ns >= TRIAL_NS,
                _ => account.in_phase_ns >= WINDOW_NS,
            };
            match account.phase {
                Phase::Window if is_window_over && account.debt_ns > 0.0 => {
                    account.enter(Phase::Gap);
                    actions.push((family, Action::Detach));
                }
                Phase::Window if is_window_over => account.enter(Phase::Attached),
                Phase::Gap if account.in_phase_ns >= SHORTEST_GAP_NS && account.debt_ns <= 0.0 => {
                    actions.push((family, Action::Attach));
                }
                _ => {}
            }
        }
        self.step_allocator(usage, repaid_ns, &mut actions);
        if self.savings_ns < 0.0 {
            self.break_off(&mut actions);
        }
        if self.balance_ns < 0.0 {
            // The burst is paid for too, or a short run would be well over the budget.
            let debt_ns = max_burst_ns
                .min(MARGIN * allowance_ns / usage.elapsed_ns.max(1) as f64 * LONGEST_REPAYMENT_NS);
            actions.extend(self.begin_cycling(debt_ns).map(|family| (family, Action::BeginWindow)));
        }
        actions
    }

    /// `repaid_ns` is for each family that is cycling. Whenever that of `free` is, so is that of `malloc`.
    fn step_allocator(&mut self, usage: &Usage, repaid_ns: f64, actions: &mut Vec<(Family, Action)>) {
        let cycling = Vec::from_iter(ALLOCATOR.into_iter().filter(|family| self.cycles(*family)));
        if cycling.is_empty() {
            return;
        }
        let repaid_ns = repaid_ns * cycling.len() as f64;
        let costs = self.allocator_costs(|family| usage.family_ns[family as usize] as f64);
        self.allocator_windows.account(costs, repaid_ns);
        let accounts = cycling.iter().map(|family| (*family, self.accounts[*family as usize]));
        let in_gap = Vec::from_iter(accounts.clone().filter(|(_, account)| account.phase == Phase::Gap));
        if let Some((_, account)) = in_gap.last() {
            if self.allocator_windows.is_gap_over(account.in_phase_ns) {
                actions.extend(in_gap.iter().map(|(family, _)| (*family, Action::Attach)));
            }
            return;
        }
        let window_ns = accounts.map(|(_, account)| account.in_phase_ns).min().unwrap_or(0);
        if !self.allocator_windows.is_window_over(window_ns) {
            return;
        }
        let affordable =
            self.allocator_windows.end_window(window_ns, repaid_ns / usage.elapsed_ns.max(1) as f64);
        for family in cycling.into_iter().rev() {
            if affordable == Affordable::Both || (affordable, family) == (Affordable::Free, Family::Free) {
                self.accounts[family as usize].enter(Phase::Attached);
            } else {
                self.accounts[family as usize].enter(Phase::Gap);
                actions.push((family, Action::Detach));
            }
        }
    }

    /// The probes on `free` are paid for from the savings until they cycle.
    fn allocator_costs(&self, cost_ns: impl Fn(Family) -> f64) -> Costs {
        let free_ns = if self.cycles(Family::Free) { cost_ns(Family::Free) } else { 0.0 };
        Costs { malloc_ns: cost_ns(Family::Malloc), free_ns }
    }

    fn begin_allocator_windows(&mut self) {
        let recent = self.allocator_costs(|family| self.accounts[family as usize].recent_ns);
        self.allocator_windows = AllocatorWindows::new(recent, RECENT_NS);
    }

    /// Detaches the dearer of the [`UNBROKEN`] families. Without frees, the probes on `malloc` are of no use either.
    fn break_off(&mut self, actions: &mut Vec<(Family, Action)>) {
        let recent_ns = |family: &Family| self.accounts[*family as usize].recent_ns;
        let attached = UNBROKEN.into_iter().filter(|family| !self.cycles(*family));
        let Some(dearest) = attached.max_by(|one, other| recent_ns(one).total_cmp(&recent_ns(other))) else {
            return;
        };
        // The gap also pays for new savings, without which the next hit would break off the other family.
        let new_savings_ns = FIRST_SAVINGS_NS * RESERVED_PART;
        self.accounts[dearest as usize].debt_ns = new_savings_ns - self.savings_ns;
        self.savings_ns = new_savings_ns;
        for family in [dearest].into_iter().chain((dearest == Family::Free).then_some(Family::Malloc)) {
            let account = &mut self.accounts[family as usize];
            actions.retain(|action| *action != (family, Action::Attach));
            if account.phase == Phase::Attached {
                actions.push((family, Action::BeginWindow));
                // What this family has overspent must not set another one cycling.
                self.balance_ns = self.balance_ns.max(MIN_BURST_NS * RESERVED_PART);
            }
            if account.phase != Phase::Gap {
                actions.push((family, Action::Detach));
                account.enter(Phase::Gap);
            }
        }
        if dearest == Family::Free {
            self.begin_allocator_windows();
        }
    }

    /// Picks the most expensive family. The cheap ones stay exact.
    fn begin_cycling(&mut self, debt_ns: f64) -> Option<Family> {
        let accounts = Family::ALL.into_iter().zip(&mut self.accounts);
        let (family, account) = accounts
            .filter(|(family, account)| account.phase == Phase::Attached && !UNBROKEN.contains(family))
            .max_by(|(_, one), (_, other)| one.recent_ns.total_cmp(&other.recent_ns))?;
        account.enter(Phase::Window);
        // With a balance of zero, the next hit of any other family would set that cycling too.
        (account.debt_ns, self.balance_ns) = (debt_ns, MIN_BURST_NS * RESERVED_PART);
        if family == Family::Malloc {
            self.begin_allocator_windows();
        }
        Some(family)
    }

    pub fn attached(&mut self, family: Family) {
        let account = &mut self.accounts[family as usize];
        account.enter(Phase::Window);
        account.debt_ns = 0.0;
    }
}

/// `rate` is the allowance for each nanosecond.
pub fn burst_ns(rate: f64) -> f64 {
    (rate * BURST_NS).max(MIN_BURST_NS)
}

fn remainder(allowance_ns: f64, spent_ns: f64) -> f64 {
    (allowance_ns - spent_ns).max(allowance_ns * RESERVED_PART)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP_NS: u64 = 10_000_000;
    const STEPS_A_SECOND: u64 = 100;

    /// Runs a JVM whose families cost these parts of a core while attached. Gives the cost, and each one's gaps.
    fn simulate(
        policy: &mut Policy,
        seconds: u64,
        cores: u64,
        kept: f64,
        loads: &[(Family, f64)],
    ) -> (f64, Vec<u32>) {
        let (mut gaps, mut spent_ns) = (vec![0; loads.len()], 0);
        for _ in 0..seconds * STEPS_A_SECOND {
            let kept_ns = (kept * STEP_NS as f64) as u64;
            let mut usage =
                Usage { elapsed_ns: STEP_NS, cpu_ns: cores * STEP_NS, kept_ns, ..Usage::default() };
            for (family, load) in loads {
                if policy.accounts[*family as usize].phase != Phase::Gap {
                    usage.family_ns[*family as usize] = (load * STEP_NS as f64) as u64;
                }
            }
            spent_ns += usage.cost_ns();
            policy.spend_credit(&mut usage);
            for (family, action) in policy.step(&usage) {
                match action {
                    Action::Attach => policy.attached(family),
                    Action::Detach => gaps[loads.iter().position(|load| load.0 == family).unwrap()] += 1,
                    _ => {}
                }
            }
        }
        (spent_ns as f64 / (seconds * 1_000_000_000) as f64, gaps)
    }

    #[test]
    fn ordinary_rates_and_short_bursts_have_no_gap() {
        let mut policy = Policy::new(0.1);
        assert_eq!(simulate(&mut policy, 60, 0, 0.0, &[(Family::Locks, 0.09)]).1, [0]);
        assert_eq!(simulate(&mut policy, 1, 0, 0.0, &[(Family::Locks, 0.18)]).1, [0]);
        assert_eq!(simulate(&mut Policy::new(0.1), 60, 16, 0.0, &[(Family::Locks, 1.0)]).1, [0]);
    }

    #[test]
    fn storms_stay_within_the_budget_and_cheap_families_stay_exact() {
        for share in [0.02, 0.1] {
            let loads = [(Family::Locks, 0.9), (Family::Waits, 0.3), (Family::Pauses, 0.001)];
            let (cost, gaps) = simulate(&mut Policy::new(share), 120, 1, 0.0, &loads);
            assert!(cost < share && cost > share / 4.0, "{cost} of {share}");
            assert!(gaps[0] > 10 && gaps[1] > 10 && gaps[2] == 0, "{gaps:?}");
        }
    }

    #[test]
    fn named_probes_over_the_budget_do_not_starve_cheap_families() {
        assert_eq!(simulate(&mut Policy::new(0.1), 60, 1, 0.8, &[(Family::Pauses, 0.01)]).1, [0]);
    }

    #[test]
    fn frees_stay_attached_while_they_alone_fit_the_budget() {
        let loads = [(Family::Malloc, 0.1), (Family::Free, 0.013), (Family::Mmap, 0.0001)];
        let (cost, gaps) = simulate(&mut Policy::new(0.02), 120, 1, 0.0, &loads);
        assert!(cost < 0.02 && gaps[0] > 200 && gaps[1..] == [0, 0], "{cost} {gaps:?}");
    }

    #[test]
    fn frees_are_paid_for_from_savings_through_a_brief_storm() {
        let (mut policy, storm) = (Policy::new(0.02), [(Family::Malloc, 0.6), (Family::Free, 0.3)]);
        simulate(&mut policy, 30, 1, 0.0, &[]);
        assert_eq!(simulate(&mut policy, 1, 1, 0.0, &storm).1[1], 0);
    }

    #[test]
    fn a_storm_of_frees_stays_within_the_budget_and_spares_mappings() {
        let mut policy = Policy::new(0.02);
        let loads =
            [(Family::Malloc, 0.6), (Family::Free, 0.3), (Family::Mmap, 0.001), (Family::Pauses, 0.001)];
        let (cost, gaps) = simulate(&mut policy, 120, 1, 0.0, &loads);
        assert!(cost < 0.02 && gaps[0] > 60 && gaps[1] > 60 && gaps[2..] == [0, 0], "{cost} {gaps:?}");
        simulate(&mut policy, 15, 1, 0.0, &[(Family::Malloc, 0.0), (Family::Free, 0.0)]);
        assert!(!policy.is_cycling());
    }

    #[test]
    fn only_the_allocator_of_a_launched_jvm_has_credit_and_only_once() {
        let (mut policy, start_up) =
            (Policy::for_launched(0.02), [(Family::Malloc, 0.3), (Family::Free, 0.1)]);
        assert_eq!(simulate(&mut policy, 1, 1, 0.0, &start_up).1, [0, 0]);
        assert_ne!(simulate(&mut policy, 1, 1, 0.0, &start_up).1, [0, 0]);
        assert_ne!(simulate(&mut Policy::new(0.02), 1, 1, 0.0, &start_up).1, [0, 0]);
        assert_ne!(simulate(&mut Policy::for_launched(0.02), 1, 1, 0.0, &[(Family::Locks, 0.3)]).1, [0]);
    }

    #[test]
    fn a_family_stays_attached_once_its_storm_is_over() {
        let mut policy = Policy::new(0.1);
        simulate(&mut policy, 10, 1, 0.0, &[(Family::Locks, 0.9)]);
        assert!(policy.is_cycling());
        simulate(&mut policy, 2, 1, 0.0, &[(Family::Locks, 0.01)]);
        assert!(!policy.is_cycling());
    }
}
