//! A fleet's figures as a live table, or as snapshots of it.

mod columns;
mod screen;
mod snapshots;
mod view;

pub use self::columns::{Order, column_keys};
pub use self::screen::Screen;
pub use self::snapshots::snapshots;
