//! Two runs in one table of functions and one tree of stacks. Each pair of figures is before and after.

use observer_events::event::sample::FunctionKind;
use observer_events::event::site::{SiteRank, site_among};
use rustc_hash::FxHashMap;

use super::inlining::Neighbours;
use super::noise::{Amount, CallTimes, Tally};
use super::run::Run;
use crate::cost::Measure;
use crate::model::names::{dotted, title};
use crate::model::{Entry, Mode, Projection, ShownStack, Source, StackId, Stacks, generated};

/// The position of the function that has the stacks with no frame of their own.
const NO_FUNCTION: u32 = 0;

pub struct Function {
    pub name: String,
    /// Its name in folded stacks, which overloads share.
    pub short_name: String,
    pub kind: FunctionKind,
    pub site_rank: SiteRank,
    /// Its self time, or what the stacks whose site it is have of another measure. A class has nothing.
    pub own: [Amount; 2],
    pub calls: [CallTimes; 2],
    /// The overhead budget has moved some of its time to its caller, or some of a callee's to it.
    pub is_distorted: bool,
}

impl Function {
    pub fn is_application(&self) -> bool {
        self.site_rank == SiteRank::Application
    }

    pub fn change(&self) -> f64 {
        self.own[1].value - self.own[0].value
    }
}

pub struct Comparison<'a> {
    pub runs: &'a [Run; 2],
    pub measure: Measure,
    /// What each run's figures have been multiplied by.
    pub scales: [f64; 2],
    pub functions: Vec<Function>,
    pub totals: [Amount; 2],
    /// The frames are positions in `functions`.
    pub stacks: Stacks,
    /// Each stack's own value.
    pub values: Vec<[f64; 2]>,
    /// The function that each stack's value counts for.
    pub owners: Vec<u32>,
    pub neighbours: Neighbours,
    positions: FxHashMap<String, u32>,
}

impl<'a> Comparison<'a> {
    pub fn new(runs: &'a [Run; 2], measure: Measure, mode: Mode) -> Self {
        let unnamed = Function {
            name: "<no frames>".into(),
            short_name: "<no frames>".into(),
            kind: FunctionKind::Unknown,
            site_rank: SiteRank::Other,
            own: Default::default(),
            calls: Default::default(),
            is_distorted: false,
        };
        let mut comparison = Self {
            runs,
            measure,
            scales: [runs[1].length_ns() as f64 / runs[0].length_ns() as f64, 1.0],
            functions: vec![unnamed],
            totals: Default::default(),
            stacks: Stacks::default(),
            values: Vec::new(),
            owners: Vec::new(),
            neighbours: Neighbours::default(),
            positions: FxHashMap::default(),
        };
        for (side, run) in runs.iter().enumerate() {
            comparison.add_run(side, &Projection::new(&run.profile, mode));
        }
        comparison.values.resize(comparison.stacks.count(), [0.0; 2]);
        comparison.owners.resize(comparison.stacks.count(), NO_FUNCTION);
        comparison.mark_callers_of_unhooked();
        comparison
    }

    pub fn source(&self) -> Source {
        self.runs[1].profile.source
    }

    /// The mean time that one of a run's samples stands for, if a timer took them.
    pub fn period_ns(&self, side: usize) -> Option<f64> {
        let profile = &self.runs[side].profile;
        let weighed = profile.totals.iter().filter(|total| self.measure.of(total.cost) > 0);
        let count: f64 = weighed.map(|total| total.cost.count as f64).sum();
        (profile.source == Source::Samples && count > 0.0)
            .then(|| self.measure.of(profile.total()) as f64 / count)
    }

    /// The positions of the functions that have a value of their own. The largest change comes first.
    pub fn by_change(&self) -> Vec<usize> {
        let has_value = |at: &usize| self.functions[*at].own.iter().any(|own| own.value > 0.0);
        let mut all = Vec::from_iter((0..self.functions.len()).filter(has_value));
        all.sort_by(|first, second| {
            let [first, second] = [first, second].map(|at| &self.functions[*at]);
            second.change().abs().total_cmp(&first.change().abs()).then(first.name.cmp(&second.name))
        });
        all
    }

    /// A stack's functions, innermost first.
    pub fn functions_of(&self, stack: StackId) -> impl Iterator<Item = (usize, &Function)> {
        self.stacks.frames(stack).map(|at| (at as usize, &self.functions[at as usize]))
    }

    fn position_of(&mut self, entry: &Entry) -> u32 {
        // Recorded calls come with their real names. A native function's title depends on what else its run has.
        let names = generated::stable_names(&entry.names).unwrap_or_else(|| entry.names.clone());
        *self.positions.entry(title(&names)).or_insert_with_key(|name| {
            let stable = Entry { title: name.clone(), names, function: None, version: None };
            self.functions.push(Function {
                name: name.clone(),
                short_name: dotted(&stable.method()),
                kind: stable.names.kind,
                site_rank: SiteRank::of(&stable.names),
                own: Default::default(),
                calls: Default::default(),
                is_distorted: false,
            });
            self.functions.len() as u32 - 1
        })
    }

    fn add_run(&mut self, side: usize, projection: &Projection<'_>) {
        let positions = Vec::from_iter(projection.entries.iter().map(|entry| self.position_of(entry)));
        let (profile, measure) = (projection.profile, self.measure);
        let mut owners = FxHashMap::default();
        projection.for_each_stack(|sample, shown| {
            let owner = self.add_stack(side, shown, &positions, measure.of(sample.cost));
            owners.insert((sample.stack, sample.category), owner);
        });
        if profile.source == Source::Samples {
            self.neighbours.add_run(projection, &positions);
        }
        if profile.source == Source::Calls {
            return self.add_calls(side, projection, &positions);
        }
        let (mut tallies, mut whole) = (FxHashMap::<u32, Tally>::default(), Tally::default());
        for sample in &profile.samples.all {
            tallies
                .entry(owners[&(sample.stack, sample.category)])
                .or_default()
                .add(sample, measure, profile);
            whole.add(sample, measure, profile);
        }
        for (owner, tally) in tallies {
            self.functions[owner as usize].own[side] = tally.amount(measure).scaled(self.scales[side]);
        }
        self.totals[side] = whole.amount(measure).scaled(self.scales[side]);
    }

    /// Gives the function whose own value this is.
    fn add_stack(&mut self, side: usize, shown: &ShownStack, positions: &[u32], value: u64) -> u32 {
        let mut frames = Vec::from_iter(shown.entries.iter().map(|entry| positions[*entry as usize]));
        let owner = self.owner(&frames, shown.ends_in_group);
        if owner == NO_FUNCTION {
            frames.insert(0, NO_FUNCTION);
        }
        let stack = self.stacks.add(frames);
        self.values.resize(self.stacks.count(), [0.0; 2]);
        self.values[stack as usize][side] += value as f64 * self.scales[side];
        self.owners.resize(self.stacks.count(), NO_FUNCTION);
        self.owners[stack as usize] = owner;
        owner
    }

    /// Time counts for the innermost function, and other measures for the site. Its line is left out, as an edit moves it.
    fn owner(&self, frames: &[u32], ends_in_group: bool) -> u32 {
        let function = |at: u32| &self.functions[at as usize];
        let leaf = frames
            .iter()
            .copied()
            .rfind(|at| function(*at).kind != FunctionKind::Class)
            .unwrap_or(NO_FUNCTION);
        if self.measure.is_time() {
            return leaf;
        }
        let real = frames.iter().copied().rev().skip(ends_in_group.into());
        site_among(real, |at| function(at).site_rank).unwrap_or(leaf)
    }

    /// The methods' totals are exact, even where the tree has been pruned.
    fn add_calls(&mut self, side: usize, projection: &Projection<'_>, positions: &[u32]) {
        let profile = projection.profile;
        for ((frame, totals), squares) in profile.method_totals.iter().zip(&profile.calls.own_squares) {
            let Some(entry) = projection.frames[*frame as usize].0 else { continue };
            let function = &mut self.functions[positions[entry as usize] as usize];
            function.calls[side].add(totals.own, *squares, self.measure);
            function.own[side] = function.calls[side].amount().scaled(self.scales[side]);
            function.is_distorted |=
                profile.calls.unhooked.has(&projection.entries[entry as usize].method().names());
        }
        self.totals[side] = self.functions.iter().map(|function| function.own[side]).sum();
    }

    fn mark_callers_of_unhooked(&mut self) {
        let unhooked = (1..self.stacks.count() as StackId)
            .filter(|stack| self.functions[self.stacks.frame(*stack) as usize].is_distorted);
        for caller in Vec::from_iter(unhooked.map(|stack| self.stacks.frame(self.stacks.parent(stack)))) {
            self.functions[caller as usize].is_distorted = true;
        }
    }
}
