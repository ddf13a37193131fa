//! Turns the stream into call trees and profiles, and shows those. Nothing here touches a process.
//!
//! A [`report`] collects one [`model::Profile`], and gives it to one of the `views`, an `export` or the `page`.

pub mod calltree;
pub mod cost;
pub mod diff;
pub mod export;
pub mod model;
mod page;
pub mod range;
pub mod report;
mod request;
#[cfg(test)]
mod tests;
mod views;

pub use request::{Output, Request, View};
