//! Call trees: built from the stream, reshaped and shown. Nothing here touches a process.

mod aggregate;
mod builder;
mod cycles;
mod json;
mod outline;
mod parts;
mod pauses;
mod printer;
mod strand;
#[cfg(test)]
mod tests;
mod text;
mod tree;
mod unhooked;

pub use aggregate::Aggregate;
pub use builder::{Builder, Options};
pub use cycles::fold;
pub use json::cost_fields;
pub use outline::{Measure, Row, Style, heaviest_path, rows};
pub use parts::{Parts, TREE_GROUPS};
pub use printer::{Printer, Thresholds};
pub use strand::Call;
pub use text::{millis, spell};
pub use tree::{Cost, Marks, NodeId, Tree};
pub use unhooked::Unhooked;
