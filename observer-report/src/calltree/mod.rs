//! Call trees: built from method events, reshaped and printed.

mod aggregate;
mod builder;
mod call_stack;
mod completer;
mod cycles;
mod earlier_waits;
mod json;
mod outline;
mod pauses;
mod print;
mod probes;
mod rows;
mod short_calls;
mod sink;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod unhooked;
mod waits;

pub use aggregate::Aggregate;
pub use builder::Builder;
pub use call_stack::{Call, Listener, Options, SelfTime};
pub use cycles::fold;
pub use json::push_nested;
pub use outline::Style;
pub use probes::{Probes, TREE_GROUPS};
pub use rows::{Row, heaviest_path, rows};
pub use sink::{Printer, Thresholds};
pub use text::{millis, signed_name, thrown_note};
pub use tree::{Flags, NodeId, Tree};
pub use unhooked::Unhooked;
