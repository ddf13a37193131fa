//! A fleet's statistics as a live table, or as periodic snapshots of that table.

mod columns;
mod screen;
mod snapshots;
mod view;

pub use self::columns::{Order, column_keys};
pub use self::screen::Screen;
pub use self::snapshots::snapshots;
