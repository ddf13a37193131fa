//! The source for `profile --live`: the sampled objects that have survived a collection, and are there at the end.

mod frames;
mod heap_watch;
mod pace;
mod source;
mod summary;
mod survivors;
mod threads;

pub use self::source::LiveSource;
