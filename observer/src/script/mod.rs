//! SystemTap's script language, and the tapsets that are written in it.
//!
//! No script can cause a panic: every depth and size is bounded in [`limits`].

mod catalog;
mod diagnostic;
mod limits;
mod marks;
mod source;
mod suggest;
mod syntax;
mod tapset;

pub use catalog::catalog;
pub use diagnostic::ScriptError;
pub use suggest::nearest;
