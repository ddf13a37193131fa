//! What a probe stands for, as the tapsets' tags declare it. Consumers match on these types instead of on names.

use crate::event::wait::WaitKind;

/// Something that takes time, and has a probe at each end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Wait(WaitKind),
    Compile,
    /// A garbage collection, as one memory pool reports it.
    PoolGc,
}

/// The value of a `@means` tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Meaning {
    MethodEntry,
    MethodReturn,
    Begins(Activity),
    Ends(Activity),
    ClassLoad,
    ClassUnload,
    ThreadStart,
    AllocationSample,
    Exception,
    /// The alias has no such tag, and only traces and scripts use its events.
    #[default]
    Other,
}

/// The value of a `@scope` tag, which decides the options that select a probe's events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// Only `--thread` applies.
    #[default]
    Thread,
    /// `--include` and `--exclude` also apply, to the fields `class` and `method`.
    Class,
    /// `--lock-class` also applies, to the field `class`.
    Lock,
    /// The event affects every thread, although one of the JVM's own threads reports it.
    Jvm,
}

impl Activity {
    fn parse(name: &str) -> Option<Self> {
        match name {
            "compile" => Some(Self::Compile),
            "pool_gc" => Some(Self::PoolGc),
            _ => WaitKind::probed().find(|kind| kind.name() == name).map(Self::Wait),
        }
    }
}

impl Meaning {
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once(' ').unwrap_or((text, "")) {
            ("method_entry", "") => Some(Self::MethodEntry),
            ("method_return", "") => Some(Self::MethodReturn),
            ("begin", activity) => Activity::parse(activity).map(Self::Begins),
            ("end", activity) => Activity::parse(activity).map(Self::Ends),
            ("class_load", "") => Some(Self::ClassLoad),
            ("class_unload", "") => Some(Self::ClassUnload),
            ("thread_start", "") => Some(Self::ThreadStart),
            ("allocation_sample", "") => Some(Self::AllocationSample),
            ("exception", "") => Some(Self::Exception),
            _ => None,
        }
    }
}

impl Scope {
    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "class" => Some(Self::Class),
            "lock" => Some(Self::Lock),
            "jvm" => Some(Self::Jvm),
            _ => None,
        }
    }
}
