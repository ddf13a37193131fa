//! What jvmscope and the agent share for `profile --live`, which samples allocations and reports those that survive.

pub mod interval;
pub mod protocol;
pub mod stride;
pub mod weight;

/// The limit on the samples that have survived a collection, and also on those that are waiting for one.
pub const MAX_SAMPLES: usize = 16 << 10;
