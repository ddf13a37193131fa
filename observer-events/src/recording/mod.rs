//! Records the stream to a file and replays it. `docs/recording-format.md` gives the format, which every later release
//! must read.

pub mod chunk;
pub mod encoding;
mod joined;
mod open_chunk;
mod output;
mod player;
mod progress;
mod reader;
mod recorded_thread;
mod recorder;
mod records;
mod replay;
mod replayed_thread;
mod routes;
mod samples;
mod scanner;
mod tables;
mod writer;

pub use joined::MARGIN_NS;
pub use output::{RecordingOutput, ReplayOutput};
pub use reader::Recording;
pub use recorder::Recorder;
pub use records::Selection;
pub use replay::{Replay, replay};
pub use writer::{ChunkWriter, MIN_MAX_BYTES};

/// What is said of a file that was made with `--values`.
pub const HOLDS_VALUES: &str = "holds values from the program, which may be secrets";
