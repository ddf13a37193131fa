//! Profiles in the formats of other tools.

pub mod folded;
mod frames;
pub mod jfr;
pub mod perfetto;
pub mod periods;
mod pool;
pub mod pprof;
