//! The flight recorder: a low-rate profile of every JVM, which `serve` keeps in a folder or sends to a collector.
//!
//! The stream is [thinned](thinning) to a bounded rate, and cut into [windows], each an ordinary recording of one JVM. A
//! thread of its own [stores](store) them, so that no disk holds up the stream. [`Archive`] reads such a folder.

mod archive;
mod dumps;
mod folder;
mod names;
mod status;
mod store;
mod thinning;
mod windows;

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result};
use observer_events::event::Sink;
use observer_events::event::coverage::Family;
use observer_events::event::sample::SampleType;
use observer_events::probe::{Alias, Catalog, Plan, Requirement, Sampling};
use observer_events::stream::Consumer;
use observer_report::model::SpanKind;

pub use self::archive::{Archive, Stretch};
pub use self::folder::Limits;
pub use self::store::{MIN_MAX_BYTES, Store};
use self::thinning::Thinner;
pub use self::windows::Windows;

/// A prime, so that it keeps step with no work that repeats each second.
const HERTZ: u32 = 19;
const WALL_PERIOD_NS: u64 = 10_000_000_000;
const PAUSE_FRAMES: u16 = 16;

pub fn random_number() -> u32 {
    RandomState::new().hash_one(()) as u32
}

/// What the flight recorder's sinks get.
pub struct FlightPlan<'a> {
    pub plan: Plan,
    /// They are in the order of their probe ids, and each has its fields as its values.
    pub aliases: Vec<&'a Alias>,
}

impl<'a> FlightPlan<'a> {
    pub fn new(catalog: &'a Catalog) -> Result<Self> {
        let types = [SampleType::Alloc, SampleType::Lock, SampleType::Holder].into_iter().collect();
        let sampling = Sampling {
            hertz: HERTZ,
            wall: true,
            types,
            wall_period_ns: WALL_PERIOD_NS,
            ..Sampling::default()
        };
        // Allocations and lock waits are too many to keep as events, so their probes only give samples.
        let is_span = |alias: &&Alias| SpanKind::of(alias.meaning).is_some_and(|kind| kind != SpanKind::Lock);
        let aliases =
            Vec::from_iter([&catalog.profile].into_iter().chain(catalog.aliases.iter().filter(is_span)));
        // A server's idle threads park all the time, so waits for `java.util.concurrent` locks are only polled.
        let sampled = catalog.aliases.iter().filter(|alias| {
            alias.family != Some(Family::Waits)
                && SampleType::taken_at(alias).is_some_and(|each| sampling.types.contains(each))
        });
        let mut plan = Plan::of_aliases(aliases.iter().copied().chain(sampled), Requirement::Default, 0)
            .context("too many probes")?;
        for id in Vec::from_iter(
            aliases
                .iter()
                .filter(|alias| SpanKind::Pause.is_ended_by(alias))
                .filter_map(|alias| plan.find(&alias.mark)),
        ) {
            plan.capture_stack(id, PAUSE_FRAMES);
        }
        plan.keep_pauses_on_any_thread(catalog);
        (plan.sampling, plan.may_be_batched) = (sampling, true);
        Ok(Self { plan, aliases })
    }

    /// All the sinks get the same samples, so their totals agree.
    pub fn consumer(self, sinks: Vec<Box<dyn Sink>>) -> Consumer {
        Consumer { sink: Box::new(Thinner::new(self.aliases.len(), sinks)), plan: self.plan }
    }
}
