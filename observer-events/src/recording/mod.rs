//! The stream in a file, and back. `docs/recording-format.md` is the format, which every later release must read.

pub mod chunk;
mod coverage;
mod lanes;
mod output;
mod player;
mod progress;
mod reader;
mod recorder;
mod records;
mod replay;
mod samples;
mod scanner;
pub mod stamp;
mod tables;
mod writer;

pub use output::{RecordingOutput, ReplayOutput};
pub use reader::Recording;
pub use recorder::Recorder;
pub use records::Selection;
pub use replay::{Replay, replay};
pub use writer::{ChunkWriter, MIN_MAX_BYTES};
