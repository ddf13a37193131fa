//! Call trees, profiles and their reports.

pub mod calltree;
pub mod profile;
pub mod report;
