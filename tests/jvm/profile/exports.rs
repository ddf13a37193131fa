//! The exports, as their own readers see them.
