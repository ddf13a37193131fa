//! The event stream: its types, the probes that feed it, selection and pairing, recordings and the trace.
//!
//! Nothing here touches a process, so all of it works the same on a recording.

pub mod event;
pub mod notice;
pub mod output;
pub mod probe;
pub mod recording;
pub mod stream;
pub mod suggest;
