//! The site of a stack is the frame that a user would change. Unrelated stacks end in the same `Unsafe.park` or `malloc`.

use super::idle::is_in_jdk;
use super::sample::{FunctionKind, FunctionName};

/// How good a site a function is, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SiteRank {
    /// It is Java, and no part of the JDK.
    Application,
    Other,
    Never,
}

impl SiteRank {
    pub fn of(names: &FunctionName) -> Self {
        match names.kind {
            FunctionKind::Java if !is_in_jdk(&names.owner) => Self::Application,
            FunctionKind::Class | FunctionKind::System => Self::Never,
            _ => Self::Other,
        }
    }
}

/// Picks the innermost of the best frames.
pub fn site_among<F: Copy>(
    innermost_first: impl Iterator<Item = F>,
    rank: impl Fn(F) -> SiteRank,
) -> Option<F> {
    let mut other = None;
    for frame in innermost_first {
        match rank(frame) {
            SiteRank::Application => return Some(frame),
            SiteRank::Other => other = other.or(Some(frame)),
            SiteRank::Never => {}
        }
    }
    other
}
