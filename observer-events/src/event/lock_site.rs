//! The place in the program where a thread waits for a lock. It is the first frame of the stacks of that lock's holder.

use super::idle::is_in_jdk;
use super::sample::{FunctionKind, FunctionName, Sample};

/// The default is a place that is not known.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct LockSite(Option<(FunctionName, Option<u32>)>);

impl LockSite {
    pub fn new(function: &FunctionName, line: Option<u32>) -> Self {
        Self(Some((function.clone(), line)))
    }

    /// Takes the innermost method outside the JDK, or else the innermost method.
    pub fn of(wait: &Sample) -> Self {
        let mut java = wait.frames.iter().filter(|frame| frame.function.names.kind == FunctionKind::Java);
        let own = java.clone().find(|frame| !is_in_jdk(&frame.function.names.owner));
        own.or_else(|| java.next())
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
