//! The kernel's ids.

use std::fmt;

/// A process id as jvmscope's own pid namespace sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub u32);

/// A thread id as jvmscope's own pid namespace sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tid(pub u32);

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Tid {
    /// The id of what stands for many threads.
    pub const NONE: Self = Self(0);
}
