//! Times the windows of the probes on `malloc`, and of those on `free` once they are over the budget too.
//!
//! A leak is estimated from these windows, wherever in the run it begins. So they are short and many, come at random
//! times, and follow the typical cost: if a busy window had a longer gap than an idle one, bursts would count too much.

use std::ops::RangeInclusive;

const WINDOW_NS: RangeInclusive<f64> = 10e6..=200e6;
/// Attaching is not free either. Each gap is from half to one and a half times its mean.
const SHORTEST_MEAN_GAP_NS: f64 = 200e6;
/// A window ends early at this cost.
const MAX_WINDOW_COST_NS: f64 = 20e6;
/// The part of a typical value that comes from the latest window.
const LATEST_PART: f64 = 0.25;

#[derive(Clone, Copy, Default)]
pub struct Costs {
    pub malloc_ns: f64,
    pub free_ns: f64,
}

impl Costs {
    fn total_ns(self) -> f64 {
        self.malloc_ns + self.free_ns
    }
}

/// The probes that can stay attached after a window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Affordable {
    Neither,
    Free,
    Both,
}

#[derive(Default)]
pub struct AllocatorWindows {
    typical: Costs,
    typical_window_ns: f64,
    /// What has been spent since the last window ended. Probes still cost something while they are being detached.
    spent: Costs,
    /// A gap lasts until this has been repaid, and for at least `gap_ns`.
    debt_ns: f64,
    gap_ns: f64,
    window_ns: f64,
}

impl AllocatorWindows {
    /// `recent` is what the probes have cost in the last `recent_ns`.
    pub fn new(recent: Costs, recent_ns: f64) -> Self {
        let window_ns = *WINDOW_NS.start();
        let [malloc_ns, free_ns] =
            [recent.malloc_ns, recent.free_ns].map(|cost_ns| cost_ns * window_ns / recent_ns);
        let typical = Costs { malloc_ns, free_ns };
        let mut windows = Self { typical, typical_window_ns: window_ns, window_ns, ..Self::default() };
        windows.draw_gap();
        windows
    }

    pub fn account(&mut self, costs: Costs, repaid_ns: f64) {
        self.spent.malloc_ns += costs.malloc_ns;
        self.spent.free_ns += costs.free_ns;
        self.debt_ns -= repaid_ns;
    }

    pub fn is_gap_over(&self, elapsed_ns: u64) -> bool {
        elapsed_ns as f64 >= self.gap_ns && self.debt_ns <= 0.0
    }

    pub fn is_window_over(&self, elapsed_ns: u64) -> bool {
        elapsed_ns as f64 >= self.window_ns || self.spent.total_ns() > MAX_WINDOW_COST_NS
    }

    /// `rate` is what is repaid in each nanosecond.
    pub fn end_window(&mut self, elapsed_ns: u64, rate: f64) -> Affordable {
        let spent = std::mem::take(&mut self.spent);
        for (typical, latest) in [
            (&mut self.typical.malloc_ns, spent.malloc_ns),
            (&mut self.typical.free_ns, spent.free_ns),
            (&mut self.typical_window_ns, elapsed_ns as f64),
        ] {
            *typical += (latest - *typical) * LATEST_PART;
        }
        let affordable_ns = rate * self.typical_window_ns;
        self.window_ns = (SHORTEST_MEAN_GAP_NS * affordable_ns / self.typical.total_ns().max(1.0))
            .clamp(*WINDOW_NS.start(), *WINDOW_NS.end());
        self.draw_gap();
        if self.typical.total_ns() <= affordable_ns {
            Affordable::Both
        } else if self.typical.free_ns <= affordable_ns {
            Affordable::Free
        } else {
            Affordable::Neither
        }
    }

    fn draw_gap(&mut self) {
        let factor = 0.5 + fastrand::f64();
        (self.debt_ns, self.gap_ns) = (factor * self.typical.total_ns(), factor * SHORTEST_MEAN_GAP_NS);
    }
}
