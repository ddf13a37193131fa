//! The one profile model. Samples, recorded calls and weighted events all add to it, and every view and export reads it.

mod calls;
mod collector;
mod estimates;
mod from_events;
mod from_samples;
mod from_values;
mod gaps;
pub mod generated;
mod intervals;
pub mod names;
mod profile;
mod projection;
mod samples;
mod spans;
mod stacks;
mod stalls;
mod symbols;
mod threads;

pub use calls::{CallTotals, Totals};
pub use collector::{Collector, Input, Needs};
pub use from_events::has_weight;
pub use intervals::Intervals;
pub use profile::{Profile, Source};
pub use projection::{Entry, Mode, Projection, ShownStack, Visibility};
pub use samples::{Category, MAX_SAMPLES, Reason, Root, Sample, time_by_reason};
pub use spans::{Span, SpanKind};
pub use stacks::{MAX_STACKS, StackId, Stacks};
pub use symbols::Frame;
pub use threads::Thread;
