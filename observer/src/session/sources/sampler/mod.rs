//! The source for profiles: samples from the CPU timers and, with `--wall`, samples of blocked threads.

mod allocations;
mod event_copies;
mod java_frames;
mod ledger;
mod locks;
mod native_memory;
mod outside;
mod reasons;
mod source;
mod threads;
mod wall_clock;

pub use self::source::SampleSource;
