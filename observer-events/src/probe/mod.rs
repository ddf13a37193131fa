//! What can be traced, and what one run asks for.

mod catalog;
mod meaning;
mod plan;

pub use catalog::{Alias, Catalog, Field, Pairing, TextPart};
pub use meaning::{Activity, Meaning, Scope};
pub use plan::{Chain, Demand, Mark, MarkKind, PauseFact, Plan, PlannedProbe, Read, Sampling, Timing};
