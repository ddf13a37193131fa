//! Why the rewriter or the agent skips something.

/// Why a selected method or class is not hooked. Instrumented jars hold these numbers, so add only at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    Native,
    Exempt,
    TooLarge,
    TooManyConstants,
    TooManyMethods,
    UnusualConstructor,
    Malformed,
    /// The class loader would not supply the classes that the hooks refer to.
    HooksNotVisible,
    /// The JVM rejected the rewritten class.
    Rejected,
    /// With hooks the method would exceed `HugeMethodLimit`, and never be compiled.
    TooLargeToCompile,
    /// A frame of the class is in a busy loop, and would be interpreted for as long as the loop lasts.
    BusyLoop,
    /// Another agent has redefined the class, and this JVM would undo that.
    RedefinedByOtherAgent,
    /// A debugger has a breakpoint in the class.
    HasBreakpoint,
    /// The JVM is too near a limit on its memory.
    LowMemory,
    /// A method reference implements the selected interface, and its method has other callers too.
    MethodReference,
}

impl SkipReason {
    pub const ALL: [Self; 15] = [
        Self::Native,
        Self::Exempt,
        Self::TooLarge,
        Self::TooManyConstants,
        Self::TooManyMethods,
        Self::UnusualConstructor,
        Self::Malformed,
        Self::HooksNotVisible,
        Self::Rejected,
        Self::TooLargeToCompile,
        Self::BusyLoop,
        Self::RedefinedByOtherAgent,
        Self::HasBreakpoint,
        Self::LowMemory,
        Self::MethodReference,
    ];
}

pub type Result<T> = core::result::Result<T, SkipReason>;
