//! The probes that reveal the kind and the cause of a garbage collection.

/// What a probe tells about collections. A `usize` is the position of a name among the event's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GcClue {
    Begin,
    End,
    /// A thread asks the VM thread for an operation.
    Request(usize),
    /// The VM thread begins an operation.
    Operation(usize),
    /// A memory manager begins a collection.
    Manager(usize),
    /// A collection or a concurrent cycle starts, and the only value is its cause.
    Start,
    /// G1 ends a pause, and the only value is its type.
    G1Type {
        mixed: u32,
    },
    Kind(&'static str),
    /// A thread calls `System.gc()`. Under a concurrent collector, another thread then requests the pauses.
    SystemGc,
}

/// The VM's functions that give clues, in one JDK or another, and the argument to read.
pub const FUNCTIONS: [(&str, u8, GcClue); 10] = [
    (
        "_ZN8GCTracer15report_gc_startEN7GCCause5CauseERK11TimeInstantI30CompositeCounterRepresentation29CompositeElapsedCounterSourceE",
        2,
        GcClue::Start,
    ),
    ("_ZN11G1NewTracer14report_yc_typeE8G1YCType", 2, GcClue::G1Type { mixed: 3 }),
    ("_ZN11G1NewTracer21report_young_gc_pauseE13G1GCPauseType", 2, GcClue::G1Type { mixed: 6 }),
    ("_ZN14ConcurrentMark20checkpointRootsFinalEb", 1, GcClue::Kind("remark")),
    ("_ZN14ConcurrentMark7cleanupEv", 1, GcClue::Kind("cleanup")),
    ("_ZN16G1ConcurrentMark6remarkEv", 1, GcClue::Kind("remark")),
    ("_ZN16G1ConcurrentMark7cleanupEv", 1, GcClue::Kind("cleanup")),
    // JDK 11 calls all three operations ZOperation.
    ("_ZN17ZMarkStartClosure12do_operationEv", 1, GcClue::Kind("mark start")),
    ("_ZN15ZMarkEndClosure12do_operationEv", 1, GcClue::Kind("mark end")),
    ("_ZN21ZRelocateStartClosure12do_operationEv", 1, GcClue::Kind("relocate start")),
];
