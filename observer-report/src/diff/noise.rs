//! How far a figure would differ if the same program were run again.

use observer_events::event::sample::FunctionKind;

use crate::cost::{Cost, Measure};
use crate::model::{Category, Profile, Sample};

/// A run is cut into this many slices of time, to see how unevenly a function's samples come.
const SLICES: usize = 32;
/// However long the runs, two JVMs differ by about this share, as they compile and lay out a program differently.
const DRIFT: f64 = 0.2;
/// Compilations, collections and the kernel's work depend on the moment, and on how the heap was sized.
const HOUSEKEEPING_DRIFT: f64 = 0.4;
/// A heap's pages fault when it grows, which one run may do and the next not. The two runs' drifts are averaged.
const FAULT_DRIFT: f64 = 2.0;
/// Traced calls also have the probes' cost, and the time for which other processes took their CPU.
const CALL_DRIFT: f64 = 0.3;
/// A few calls say little about their own spread, so each is taken to vary by at least this share.
const LEAST_CALL_SPREAD: f64 = 0.1;
/// One preemption or one collection can add this much to any method.
const STALL_NS: f64 = 4e6;
/// A block of memory larger than this is always sampled, so its size has no sampling error.
const ALWAYS_SAMPLED_BYTES: f64 = (1 << 20) as f64;

/// A figure, with its uncertainty.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub value: f64,
    /// The variance that chance gives it.
    pub variance: f64,
    /// The variance that it would have if its samples came independently. Over the value, that is one sample's weight.
    pub sampling_variance: f64,
    /// How much of it may differ between runs for no reason that more samples would average out.
    pub drift: f64,
}

impl Amount {
    pub fn scaled(self, factor: f64) -> Self {
        Self {
            value: self.value * factor,
            variance: self.variance * factor * factor,
            sampling_variance: self.sampling_variance * factor * factor,
            drift: self.drift * factor,
        }
    }

    /// Adds another amount, or with a `sign` of -1 takes out one that was added.
    pub fn plus(self, other: Self, sign: f64) -> Self {
        let sum = |own: f64, other: f64| (own + sign * other).max(0.0);
        Self {
            value: sum(self.value, other.value),
            variance: sum(self.variance, other.variance),
            sampling_variance: sum(self.sampling_variance, other.sampling_variance),
            drift: sum(self.drift, other.drift),
        }
    }

    fn weight(self) -> Option<f64> {
        (self.value > 0.0).then(|| self.sampling_variance / self.value)
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), |sum, amount| sum.plus(amount, 1.0))
    }
}

/// The variance of the difference between two amounts. `coarseness` is how much more a sample weighs before than after.
///
/// A function with no samples in a short run would seem to be known exactly. So the variance is at least what it would be
/// if both runs had the function at one common rate.
pub fn variance_between([before, after]: [Amount; 2], coarseness: f64) -> f64 {
    let weights = match (before.weight(), after.weight()) {
        (Some(before), Some(after)) => [before, after],
        (Some(before), None) => [before, before / coarseness],
        (None, Some(after)) => [after * coarseness, after],
        (None, None) => return 0.0,
    };
    (before.variance + after.variance).max(before.value * weights[1] + after.value * weights[0])
}

/// The samples of one function in one run.
#[derive(Default)]
pub struct Tally {
    sum: u64,
    /// The part of the sum that is no estimate for a gap.
    seen: f64,
    squares: f64,
    drift: f64,
    slices: [f64; SLICES],
}

impl Tally {
    pub fn add(&mut self, sample: &Sample, measure: Measure, profile: &Profile) {
        self.sum = self.sum.saturating_add(measure.of(sample.cost));
        let value = measure.of(sample.cost) as f64;
        if sample.cost.count > 0 {
            let most =
                if is_census(measure) && !profile.is_estimate { ALWAYS_SAMPLED_BYTES } else { f64::MAX };
            self.seen += value;
            self.squares += value * (value / sample.cost.count as f64).min(most);
        }
        let drift = match sample.category {
            Category::Kernel if is_page_fault(sample, profile) => FAULT_DRIFT,
            Category::Compiler | Category::Collector | Category::Kernel => HOUSEKEEPING_DRIFT,
            _ => DRIFT,
        };
        self.drift += value * drift;
        let run = profile.covered();
        let slice_at = |unix_ns: u64| {
            let share = unix_ns.saturating_sub(run.start_ns) as f64 / run.length_ns() as f64;
            ((share * SLICES as f64) as usize).min(SLICES - 1)
        };
        let slices = &mut self.slices[slice_at(sample.interval.start_ns)..=slice_at(sample.interval.end_ns)];
        let part = value / slices.len() as f64;
        slices.iter_mut().for_each(|slice| *slice += part);
    }

    pub fn amount(&self, measure: Measure) -> Amount {
        let value = self.sum as f64;
        // An estimate multiplies the samples of a window, and their error with them.
        let sampling_variance =
            if self.seen > 0.0 { self.squares * (value / self.seen).powi(2) } else { value * value };
        // Samples come in bursts. The steps from slice to slice show that, and are little affected by a program's phases.
        let steps: f64 = self.slices.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum();
        let of_bursts =
            if is_census(measure) { 0.0 } else { steps / 2.0 * SLICES as f64 / (SLICES - 1) as f64 };
        Amount { value, variance: sampling_variance.max(of_bursts), sampling_variance, drift: self.drift }
    }
}

fn is_page_fault(sample: &Sample, Profile { stacks, symbols, .. }: &Profile) -> bool {
    let names =
        stacks.frames(sample.stack).map(|frame| symbols.names(symbols.frames[frame as usize].function));
    names
        .take_while(|names| names.kind == FunctionKind::Kernel)
        .any(|names| names.name.ends_with("page_fault"))
}

/// Whether the measure counts what is left at the end, however suddenly it came.
fn is_census(measure: Measure) -> bool {
    matches!(measure, Measure::Live | Measure::Nativemem)
}

/// The self times of one method's calls in one run.
#[derive(Clone, Copy, Default)]
pub struct CallTimes {
    pub count: u64,
    sum_ns: f64,
    squares: f64,
}

impl CallTimes {
    /// `squares` are those of elapsed time and of CPU time.
    pub fn add(&mut self, own: Cost, squares: [f64; 2], measure: Measure) {
        self.count = self.count.saturating_add(own.count);
        self.sum_ns += measure.of(own) as f64;
        self.squares += squares[usize::from(measure == Measure::Cpu)];
    }

    /// The time of all the calls, whose number is a matter of chance too.
    pub fn amount(self) -> Amount {
        let variance = self.squares + if self.count > 0 { STALL_NS * STALL_NS } else { 0.0 };
        Amount {
            value: self.sum_ns,
            variance,
            sampling_variance: self.squares,
            drift: self.sum_ns * CALL_DRIFT,
        }
    }

    /// The time of the mean call.
    pub fn mean(self) -> Option<Amount> {
        let count = (self.count > 0).then_some(self.count as f64)?;
        let of_equal_calls = self.sum_ns * self.sum_ns / count;
        let spread = (self.squares - of_equal_calls).max(of_equal_calls * LEAST_CALL_SPREAD.powi(2));
        Some(Amount { variance: spread + STALL_NS * STALL_NS, ..self.amount() }.scaled(1.0 / count))
    }
}
