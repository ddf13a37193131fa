//! Profiles in the formats of other tools.

pub(crate) mod folded;
mod frames;
pub(crate) mod jfr;
pub mod otlp;
pub(crate) mod perfetto;
pub(crate) mod periods;
mod pool;
pub(crate) mod pprof;
mod strings;
