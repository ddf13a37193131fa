//! The source for profiles: samples from the CPU timers and, with `--wall`, samples of blocked threads.

mod ledger;
mod reasons;
mod source;
mod threads;
mod unmounted;
mod wall_clock;

pub use self::source::SampleSource;
