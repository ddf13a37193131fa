//! The place in the program where a thread waits for a lock. It is the first frame of the stacks of that lock's holder.

use super::sample::{FunctionKind, FunctionName, Sample};
use super::site::{SiteRank, site_among};

/// The default is a place that is not known.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct LockSite(Option<(FunctionName, Option<u32>)>);

impl LockSite {
    pub fn new(function: &FunctionName, line: Option<u32>) -> Self {
        Self(Some((function.clone(), line)))
    }

    /// Only Java frames count, since a wait's native ones differ with the moment at which it was sampled.
    pub fn of(wait: &Sample) -> Self {
        let java = wait.frames.iter().filter(|frame| frame.function.names.kind == FunctionKind::Java);
        site_among(java, |frame| SiteRank::of(&frame.function.names))
            .map_or_else(Self::default, |frame| Self::new(&frame.function.names, frame.line))
    }

    pub fn frame_name(&self) -> String {
        let Some((FunctionName { owner, name, .. }, line)) = &self.0 else {
            return "<awaited in an unknown place>".into();
        };
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("<awaited in {}.{name}{line}>", owner.replace('/', "."))
    }
}
