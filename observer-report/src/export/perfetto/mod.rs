//! A timeline for Perfetto. A profile becomes a flame chart, and events are written as they are read.

mod events;
mod samples;
mod schema;
mod writer;

pub use events::EventTrace;
pub use samples::push;
