//! Each command's overhead budget.

use super::args::Overhead;
use crate::session::{Budget, Sheddable, Target};

const TRACE_SHARE: f64 = 0.10;
/// This is for commands that are left running beside a service.
const BACKGROUND_SHARE: f64 = 0.02;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The stream, `calls` and `record`.
    Trace,
    Script,
    Tool,
    Profile,
    /// `top` and `serve`.
    Watch,
}

pub fn choose(kind: Kind, target: &Target, given: Option<Overhead>) -> Budget {
    let default = match (kind, target) {
        (Kind::Profile, _) => Some(BACKGROUND_SHARE),
        (_, Target::Launch { .. }) => None,
        (Kind::Watch, _) => Some(BACKGROUND_SHARE),
        _ => Some(TRACE_SHARE),
    };
    let sheddable = match kind {
        Kind::Trace => Sheddable::Defaults,
        Kind::Script => Sheddable::None,
        Kind::Tool | Kind::Profile | Kind::Watch => Sheddable::All,
    };
    Budget { share: given.map_or(default, |Overhead(share)| share), sheddable }
}
