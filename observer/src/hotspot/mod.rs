//! Reads a HotSpot JVM from outside, through the tables that it exports for debuggers.
//!
//! The JVM runs on meanwhile and may be hostile, so any read can fail and every loop is bounded.

mod blob;
mod breakpoints;
mod bytecode;
mod causes;
mod compiled;
mod corrections;
mod counters;
mod fields;
mod flags;
mod frames;
mod heap;
mod identity;
mod layout;
mod memory;
mod methods;
mod numbers;
mod options;
mod prelude;
mod safepoint;
mod structs;
mod stubs;
mod substitutes;
mod threads;
mod totals;
mod usage;
mod witness;
mod zgc;

pub use blob::{Blob, Compiled};
pub use corrections::{
    RIGHT_ALLOCATION_SIZES_SINCE, allocated_bytes, can_size_allocations, monitor_result_sites,
    sized_allocation_sites,
};
pub use flags::Flags;
pub use frames::{FrameNames, end_of};
#[cfg(test)]
pub use memory::MemorySource;
pub use memory::{Address, Memory};
pub use methods::Method;
pub use options::{EXTENDED_FLAG, OwnOptions, PROBE_FLAGS, add_option, translate_extended_probes};
pub use safepoint::SafepointState;
pub use structs::{Exports, Vm};
pub use stubs::Piece;
pub use substitutes::Substitute;
pub use threads::ThreadDirectory;
pub use totals::Totals;

/// The releases that jvmscope is tested on lie in this range.
pub const KNOWN_RELEASES: std::ops::RangeInclusive<u32> = 8..=27;

/// What to do about a JDK whose structures are not known.
pub fn use_known_release() -> String {
    format!(
        "use a HotSpot JDK from {} to {}, or a newer jvmscope",
        KNOWN_RELEASES.start(),
        KNOWN_RELEASES.end()
    )
}
