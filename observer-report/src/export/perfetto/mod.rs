//! A timeline for Perfetto. A profile of time becomes a flame chart, and recorded events are written as they are read.

mod events;
mod samples;
mod schema;
mod values;
mod writer;

pub use events::EventTrace;
pub use samples::push;
