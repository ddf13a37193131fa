//! Reads a HotSpot JVM from outside, through the tables that it exports for debuggers.
//!
//! The JVM runs on meanwhile and may be hostile, so any read can fail and every loop is bounded.

mod causes;
mod fields;
mod flags;
mod heap;
mod memory;
mod options;
mod structs;
mod threads;
mod zgc;

pub use flags::Flags;
pub use options::{EXTENDED_FLAG, PROBE_FLAGS, translate_extended_probes};
pub use structs::{Exports, Vm};
pub use threads::ThreadDirectory;
