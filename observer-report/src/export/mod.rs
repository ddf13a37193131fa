//! Profiles in the formats of other tools.

pub mod folded;
pub mod perfetto;
mod periods;
pub mod pprof;
