//! The source for uprobes and tracepoints, whose records come through the kernel's ring buffer.

mod allocations;
mod derived;
mod events;
mod exceptions;
mod gc_lookahead;
mod method_cache;
mod off_cpu;
mod sampled;
mod substitutes;
mod threads;

pub use self::events::{Lookahead, RingSource};
pub use self::sampled::SampledEvent;
