//! What can be traced, and what one run asks for.

mod catalog;
mod mark;
mod meaning;
mod plan;

pub use catalog::{Alias, Catalog, Field, Pairing, TextPart};
pub use mark::{DerivedField, GcField, Mark, MarkKind, PointerChain, Read};
pub use meaning::{Activity, Meaning, Scope};
pub use plan::{Plan, PlannedProbe, Requirement, Sampling, Timing};
