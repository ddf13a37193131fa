//! The changes that noise does not explain, in plain sentences.
//!
//! When a load or a machine differs, all functions change together. When one function takes more of a busy thread, all
//! the others get less. So a function is found only if it has changed both for each second and against the rest.

use observer_events::event::sample::FunctionKind;
use rustc_hash::FxHashMap;

use super::comparison::{Comparison, Function};
use super::noise::{Amount, variance_between};
use super::summary::{quantity, subject};
use crate::cost::Measure;
use crate::model::{Source, StackId};

/// A change of less than this share of the larger total is never a finding. That leaves at most 200 candidates, however
/// many functions there are.
const LEAST_SHARE: f64 = 0.01;
/// Chance gives one of 200 candidates this many standard deviations in about one comparison in a hundred.
const SURE: f64 = 4.0;
/// This many are enough for what only supports or weakens a finding.
const LIKELY: f64 = 2.0;
/// The rest is no yardstick if it has less than this share of the total.
const LEAST_REST: f64 = 0.05;
/// With no yardstick, a busier machine cannot be ruled out, so drift counts this many times.
const UNCHECKED_DRIFT: f64 = 2.0;
/// A function with this share of the total's change is the cause of it.
const DOMINANT_SHARE: f64 = 0.8;
/// Between two runs of H2, a method gains or loses up to about this share of the time of those compiled with it.
const MISPLACED_SHARE: f64 = 0.4;
/// A heap that grows in one run, or a late compilation, can take this share of all CPU time.
const HOUSEKEEPING_SHARE: f64 = 0.05;

pub struct Findings {
    /// Each has its function. What grew comes first, and the larger change before the smaller.
    pub all: Vec<(usize, String)>,
    /// Tells of a change in the total that no function accounts for.
    pub note: Option<String>,
}

/// A difference between the runs.
#[derive(Clone, Copy)]
struct Change {
    value: f64,
    variance: f64,
    drift: f64,
}

impl Change {
    /// How many times it is as large as this many standard deviations and the drift together.
    fn margin(self, deviations: f64) -> f64 {
        self.value.abs() / (deviations * self.variance.sqrt()).hypot(self.drift)
    }

    fn exceeds(self, deviations: f64) -> bool {
        self.margin(deviations) > 1.0
    }
}

struct Judge<'a> {
    comparison: &'a Comparison<'a>,
    /// How much more a sample weighs before than after.
    coarseness: f64,
    least_change: f64,
    /// The functions that have not been found to change.
    unchanged: [Amount; 2],
}

pub fn findings(comparison: &Comparison<'_>) -> Findings {
    let Comparison { functions, totals, scales, .. } = comparison;
    let periods = comparison.period_ns(0).zip(comparison.period_ns(1));
    let mut judge = Judge {
        comparison,
        coarseness: scales[0] * periods.map_or(1.0, |(before, after)| before / after),
        least_change: LEAST_SHARE * totals[0].value.max(totals[1].value),
        unchanged: [0, 1].map(|side| functions.iter().map(|function| function.own[side]).sum()),
    };
    let mut candidates = comparison.by_change();
    candidates.retain(|at| !functions[*at].is_distorted);
    let mut found = Vec::new();
    // A change in each call's time is the surest, so it is the first to be taken out of the yardstick.
    candidates.retain(|at| {
        let Some((grew, sentence)) = judge.changed_calls(*at) else { return true };
        judge.unchanged = judge.rest_beside(&functions[*at]);
        found.push((*at, grew, sentence));
        false
    });
    candidates.retain(|at| functions[*at].change().abs() >= judge.least_change);
    // While a function that has changed is in the yardstick, the others seem to have changed too, but less surely.
    while let Some((at, change, factor)) = judge.surest(&candidates) {
        candidates.retain(|other| *other != at);
        let left = (change.value.abs() - judge.misplaced(at, factor, change.value)).max(0.0);
        if (Change { value: left, ..change }).exceeds(SURE) {
            judge.unchanged = judge.rest_beside(&functions[at]);
            found.push((at, change.value > 0.0, judge.describe(at)));
        }
    }
    let size = |at: usize| functions[at].change().abs();
    found.sort_by(|first, second| second.1.cmp(&first.1).then(size(second.0).total_cmp(&size(first.0))));
    let mut findings =
        Findings { all: found.into_iter().map(|(at, _, sentence)| (at, sentence)).collect(), note: None };
    match judge.changed_total().filter(|_| findings.all.is_empty()) {
        Some((_, Some(at))) => findings.all.push((at, judge.describe(at))),
        Some((total, None)) => {
            findings.note = Some(format!(
                "{total} No one function accounts for that, so the load or the machine may have differed."
            ))
        }
        None => {}
    }
    findings
}

impl Judge<'_> {
    fn rest_beside(&self, function: &Function) -> [Amount; 2] {
        [0, 1].map(|side| self.unchanged[side].plus(function.own[side], -1.0))
    }

    /// The change that is left when the earlier amount is multiplied by `factor`.
    fn change(&self, [before, after]: [Amount; 2], factor: f64) -> Change {
        let before = before.scaled(factor);
        Change {
            value: after.value - before.value,
            variance: variance_between([before, after], self.coarseness * factor),
            drift: (before.drift + after.drift) / 2.0,
        }
    }

    fn is_yardstick(&self, rest: [Amount; 2]) -> bool {
        let [before, after] = self.comparison.totals.map(|total| total.value);
        rest.iter().all(|rest| rest.value > 0.0)
            && rest[0].value + rest[1].value >= LEAST_REST * (before + after)
    }

    /// Gives the candidate whose change is the most beyond its noise, with what `changed_function` says of it.
    fn surest(&self, candidates: &[usize]) -> Option<(usize, Change, f64)> {
        let changed = candidates
            .iter()
            .filter_map(|at| self.changed_function(*at).map(|(change, factor)| (*at, change, factor)));
        changed.max_by(|first, second| first.1.margin(SURE).total_cmp(&second.1.margin(SURE)))
    }

    /// Gives its change against the rest, and the factor by which the rest has changed, if noise does not explain it.
    fn changed_function(&self, at: usize) -> Option<(Change, f64)> {
        let function = &self.comparison.functions[at];
        let (plain, rest) = (self.change(function.own, 1.0), self.rest_beside(function));
        let (change, factor) = if self.is_yardstick(rest) {
            let factor = rest[1].value / rest[0].value;
            let error: f64 = rest.iter().map(|rest| rest.variance / rest.value.powi(2)).sum();
            let change = self.change(function.own, factor);
            let common = (function.own[0].value * factor).min(function.own[1].value);
            (Change { variance: change.variance + error * common * common, ..change }, factor)
        } else {
            (Change { drift: plain.drift * UNCHECKED_DRIFT, ..plain }, 1.0)
        };
        let agrees = change.value * plain.value > 0.0 && (Change { drift: 0.0, ..plain }).exceeds(LIKELY);
        (agrees && change.exceeds(SURE)).then_some((change, factor))
    }

    /// How much of a function's change in `direction` may be only the JVM's other choices in this run.
    fn misplaced(&self, at: usize, factor: f64, direction: f64) -> f64 {
        let Comparison { functions, neighbours, totals, .. } = self.comparison;
        if self.comparison.source() != Source::Samples {
            return 0.0;
        }
        if matches!(functions[at].kind, FunctionKind::Vm | FunctionKind::Kernel) {
            let cpu_ns = self.comparison.runs[1].profile.total().cpu_ns as f64;
            return HOUSEKEEPING_SHARE * cpu_ns.min(totals[1].value);
        }
        let (mut traded, mut near, mut all) = (0.0, 0.0, 0.0);
        for other in (0..functions.len()).filter(|other| *other != at && neighbours.has(*other)) {
            let change = Change { drift: 0.0, ..self.change(functions[other].own, factor) };
            let mean = functions[other].own[1].value - change.value / 2.0;
            all += mean;
            if neighbours.can_trade(at, other) {
                near += mean;
                if change.value * direction < 0.0 && change.exceeds(LIKELY) {
                    traded += change.value.abs();
                }
            }
        }
        // Time may also come from many neighbours, a little from each. Where they are all the program, a regression would
        // look the same, and is the likelier cause.
        f64::max(traded, if near > 0.0 { MISPLACED_SHARE * near * (1.0 - near / all) } else { 0.0 })
    }

    /// The time of one call depends neither on the run's length nor on the number of calls. Gives whether it grew.
    fn changed_calls(&self, at: usize) -> Option<(bool, String)> {
        let Function { name, calls, own, .. } = &self.comparison.functions[at];
        let (before, after) = (calls[0].mean()?, calls[1].mean()?);
        let change = Change {
            value: after.value - before.value,
            variance: before.variance + after.variance,
            drift: (before.drift + after.drift) / 2.0,
        };
        let share = change.value.abs() / before.value.max(after.value);
        let matters = share * own[0].value.max(own[1].value) >= self.least_change;
        (matters && change.exceeds(SURE)).then(|| {
            let what = if self.comparison.measure == Measure::Cpu { "Self CPU time" } else { "Self time" };
            let movement = self.movement([before, after]);
            let counts = format!("There were {} calls before and {} after.", calls[0].count, calls[1].count);
            (change.value > 0.0, format!("{what} for each call of {name} {movement}. {counts}"))
        })
    }

    /// Gives the sentence, and the function that has most of the change, if one does.
    fn changed_total(&self) -> Option<(String, Option<usize>)> {
        let Comparison { totals, functions, measure, .. } = self.comparison;
        let change = self.change(*totals, 1.0);
        if !(Change { drift: change.drift * UNCHECKED_DRIFT, ..change }).exceeds(SURE) {
            return None;
        }
        let is_most = |at: &usize| {
            functions[*at].change() / change.value > DOMINANT_SHARE && !functions[*at].is_distorted
        };
        let sentence = format!("{} as a whole {}.", subject(*measure), self.movement(*totals));
        Some((sentence, self.comparison.by_change().first().copied().filter(is_most)))
    }

    fn movement(&self, [before, after]: [Amount; 2]) -> String {
        let [from, to] = [before, after].map(|amount| quantity(self.comparison.measure, amount.value));
        match after.value / before.value {
            _ if before.value == 0.0 => format!("is new, with {to}"),
            _ if after.value == 0.0 => format!("is gone, from {from}"),
            ratio @ 2.0.. => format!("grew {ratio:.1} times, from {from} to {to}"),
            ratio @ 1.0.. => format!("grew by {:.0}%, from {from} to {to}", 100.0 * (ratio - 1.0)),
            ratio => format!("shrank by {:.0}%, from {from} to {to}", (100.0 * (1.0 - ratio)).min(99.0)),
        }
    }

    fn describe(&self, at: usize) -> String {
        let (function, measure) = (&self.comparison.functions[at], self.comparison.measure);
        let mut sentence =
            format!("{} in {} {}.", subject(measure), function.name, self.movement(function.own));
        let (mut classes, mut callers) = (FxHashMap::default(), FxHashMap::default());
        for (stack, [before, after]) in self.comparison.values.iter().enumerate() {
            let mut frames = self.comparison.functions_of(stack as StackId).peekable();
            let class = frames.next_if(|(_, frame)| frame.kind == FunctionKind::Class);
            if before == after || self.comparison.owners[stack] as usize != at {
                continue;
            }
            let caller =
                frames.find(|(_, frame)| frame.is_application()).filter(|_| !function.is_application());
            for (sums, frame) in [(&mut classes, class), (&mut callers, caller)] {
                if let Some((_, frame)) = frame {
                    *sums.entry(&*frame.name).or_insert(0.0) += (after - before) / function.change();
                }
            }
        }
        let parts = [("for", classes), ("under", callers)].into_iter().filter_map(|(word, sums)| {
            let (name, share) = sums.into_iter().max_by(|first, second| first.1.total_cmp(&second.1))?;
            (share > 0.5).then(|| format!(" {word} {name}"))
        });
        let detail = String::from_iter(parts);
        if !detail.is_empty() {
            sentence += &format!(" Most of the change is{detail}.");
        }
        sentence
    }
}
