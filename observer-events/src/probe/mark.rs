//! Where a probe fires, and what can be read there.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MarkKind {
    Usdt,
    /// The entry of a native function.
    Function,
    /// Each return instruction of a native function.
    FunctionReturn,
    Syscall,
    SyscallReturn,
    Tracepoint,
    /// The profiler's sampling timer.
    Timer,
}

impl MarkKind {
    pub fn is_in_kernel(self) -> bool {
        !matches!(self, Self::Usdt | Self::Function | Self::FunctionReturn)
    }
}

/// A place where a probe can fire. Only a USDT probe has a provider.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mark {
    pub kind: MarkKind,
    /// `None` means the target's libjvm. Otherwise this is a path in the target's root or a library's bare name, and
    /// may be a glob.
    pub library: Option<String>,
    /// Outside libjvm, `*` stands for any.
    pub provider: String,
    pub name: String,
    /// If this is not empty, the mark is a fallback, and is not attached in a JVM that has any of these marks.
    pub unless: Vec<Mark>,
}

impl Mark {
    /// The argument that holds the result, at the return of a system call or a function.
    pub const RESULT: u8 = 7;
    /// The argument that holds a function's stack pointer, which is the same at its entry and its return.
    pub const STACK_POINTER: u8 = 8;

    pub fn new(provider: &str, name: &str) -> Self {
        let (provider, name) = (provider.into(), name.into());
        Self { kind: MarkKind::Usdt, library: None, provider, name, unless: Vec::new() }
    }

    pub fn io() -> Self {
        Self::new("jvmscope", "io")
    }

    pub fn profile() -> Self {
        Self { kind: MarkKind::Timer, ..Self::new("", "profile") }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match self.kind {
            MarkKind::Usdt => write!(f, "{}:{name}", self.provider),
            MarkKind::Function => write!(f, "function({name:?})"),
            MarkKind::FunctionReturn => write!(f, "function({name:?}).return"),
            MarkKind::Syscall => write!(f, "syscall.{name}"),
            MarkKind::SyscallReturn => write!(f, "syscall.{name}.return"),
            MarkKind::Tracepoint => write!(f, "kernel.trace({name:?})"),
            MarkKind::Timer => write!(f, "timer.{name}"),
        }?;
        match &self.library {
            Some(library) => write!(f, " in {library}"),
            None => Ok(()),
        }
    }
}

/// One value, taken while the probe fires. Arguments count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    Int {
        arg: u8,
    },
    /// The value that HotSpot should have passed in an argument that it passes wrongly.
    Corrected {
        arg: u8,
    },
    Text {
        pointer: u8,
        length: u8,
    },
    NulTerminated {
        pointer: u8,
    },
    /// An integer of 1, 2, 4 or 8 bytes in memory.
    IntAt {
        address: PointerChain,
        bytes: u8,
        signed: bool,
    },
    /// A NUL-terminated string that no argument points straight at.
    TextAt {
        address: PointerChain,
    },
    /// A string that is available only at the marks `gc__begin` and `gc__end`.
    Pause(GcField),
    /// A string that user space makes from a record that comes ahead of the event.
    Derived(DerivedField),
}

impl Read {
    /// The highest argument number that the read uses, or 0 if it uses none.
    pub fn last_argument(self) -> u8 {
        match self {
            Self::Int { arg } | Self::Corrected { arg } | Self::NulTerminated { pointer: arg } => arg,
            Self::Text { pointer, length } => pointer.max(length),
            Self::IntAt { address, .. } | Self::TextAt { address } => address.arg,
            Self::Pause(_) | Self::Derived(_) => 0,
        }
    }

    pub fn is_text(self) -> bool {
        !matches!(self, Self::Int { .. } | Self::Corrected { .. } | Self::IntAt { .. })
    }
}

/// A pointer chain: start with an argument plus the first offset, then for each load, dereference and add the next
/// offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PointerChain {
    pub arg: u8,
    pub loads: u8,
    pub offsets: [i32; Self::MAX_LOADS + 1],
}

impl PointerChain {
    pub const MAX_LOADS: usize = 3;
}

/// What other probes reveal about a collection pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GcField {
    Collector,
    Kind,
    Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DerivedField {
    BlockerClass,
    BlockerOwner,
    IoKind,
    IoDetail,
    IoOperation,
}

impl DerivedField {
    pub const ALL: [Self; 5] =
        [Self::BlockerClass, Self::BlockerOwner, Self::IoKind, Self::IoDetail, Self::IoOperation];

    /// The function by which a tapset reads it.
    pub const fn function(self) -> &'static str {
        ["__blocker_class", "__blocker_owner", "__io_kind", "__io_detail", "__io_operation"][self as usize]
    }

    pub fn is_of_blocker(self) -> bool {
        matches!(self, Self::BlockerClass | Self::BlockerOwner)
    }

    /// The only mark that has it.
    pub fn mark(self) -> Mark {
        if self.is_of_blocker() { Mark::new("hotspot", "thread__park__begin") } else { Mark::io() }
    }
}
