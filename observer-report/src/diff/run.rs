//! One of the two runs, and whether it can be compared.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use observer_events::event::{Event, Flow, Sink, Time, Update};
use observer_events::notice;
use observer_events::probe::Alias;

use crate::calltree::Aggregate;
use crate::cost::Measure;
use crate::model::{Collector, Input, Needs, Profile, Source};
use crate::range::Bounds;

/// With fewer samples, only a change of a third of the total can be told from noise.
const FEW_SAMPLES: u64 = 100;

pub struct Run {
    /// What messages call it.
    pub name: String,
    pub profile: Profile,
}

/// Holds a run's profile, once its sink has ended.
#[derive(Clone, Default)]
pub struct Gathered(Rc<Cell<Option<Profile>>>);

struct Gatherer(Collector, Gathered);

impl Gathered {
    /// `aliases` are in the order of their probe ids.
    pub fn sink(&self, input: Input, aliases: &[&Alias]) -> Box<dyn Sink> {
        let needs = Needs {
            merged_calls: Some(Aggregate::DEFAULT_NODES),
            slowest_calls: None,
            method_totals: true,
            // The noise of samples is judged by how they vary over the run.
            timeline: !matches!(input, Input::Calls(_)),
            exact_ranges: false,
        };
        Box::new(Gatherer(Collector::new(input, aliases, needs, Bounds::default()), self.clone()))
    }

    pub fn take(&self, name: String) -> Option<Run> {
        self.0.take().map(|profile| Run { name, profile })
    }
}

impl Sink for Gatherer {
    fn reads_method_values(&self) -> bool {
        false
    }

    fn event(&mut self, event: &Event<'_>, _: &mut Vec<u8>) -> Flow {
        self.0.event(event);
        Flow::Continue
    }

    fn update(&mut self, update: Update<'_>, _: &mut Vec<u8>) -> Flow {
        self.0.update(update);
        Flow::Continue
    }

    fn end(&mut self, now: Time, _: &mut Vec<u8>) -> Result<()> {
        self.1.0.set(Some(self.0.finish(now)));
        Ok(())
    }
}

/// A profile has elapsed time only if it was taken with `--wall`.
pub fn common_measure(runs: &[Run; 2], asked: Option<Measure>) -> Result<Measure> {
    let measure = asked.unwrap_or_default();
    let (with, without): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.profile.has_elapsed());
    match (measure, with.first(), without.first()) {
        (Measure::Elapsed, Some(with), Some(without)) if asked.is_some() => bail!(
            "{} has blocked time and {} has none; take both with --wall, or compare them with --by cpu",
            with.name,
            without.name
        ),
        (Measure::Elapsed, with, Some(_)) => {
            if let Some(with) = with {
                notice::say(format_args!("only {} has blocked time, so CPU time is compared", with.name));
            }
            Ok(Measure::Cpu)
        }
        _ => Ok(measure),
    }
}

impl Run {
    pub fn length_ns(&self) -> u64 {
        self.profile.recorded_ns()
    }

    /// Says what the run lacks. A replay has told of a cut or damaged file already.
    pub(super) fn check_and_warn(&self) -> Result<()> {
        let Self { name, profile } = self;
        ensure!(self.length_ns() > 0, "{name} covers no time, so it cannot be scaled; record it again");
        ensure!(
            profile.samples.dropped == 0,
            "{name} has more samples than a report holds; choose fewer with --thread or --include, or take a shorter profile"
        );
        let warn = |applies: bool, what: &str| {
            if applies {
                notice::warn(format_args!("{name} {what}"))
            }
        };
        let count = profile.total().count;
        warn(profile.lost > 0, &format!("lost {} events, so some of its figures are wrong", profile.lost));
        warn(
            !profile.gaps.all().is_empty(),
            "has gaps in which nothing was recorded; it is scaled by the rest of its time",
        );
        warn(profile.is_estimate, "had gaps for the overhead budget, so its figures are estimates");
        warn(
            !profile.is_sampled && profile.source == Source::Events && !profile.shed.is_empty(),
            "had gaps for the overhead budget, so its figures may be too low",
        );
        warn(
            profile.calls.unhooked.count() > 0,
            "has methods that the overhead budget unhooked; they and their callers are left out of the findings",
        );
        warn(count == 0, "has nothing of this measure that was selected");
        warn(
            profile.source == Source::Samples && (1..FEW_SAMPLES).contains(&count),
            &format!("has only {count} samples, so only a large change can be found; profile for longer"),
        );
        Ok(())
    }
}
