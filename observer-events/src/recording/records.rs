//! The records that are rare enough to be spelt out, in postcard's encoding. Their order and fields are the format.
//!
//! Add kinds and fields only at the end: a reader skips what it does not know. Numbers that stand for a text or a
//! method are positions among the chunk's own.

use serde::{Deserialize, Serialize};

use crate::event::coverage::{Change, Family};
use crate::event::facts::{Container, JvmInfo, without_secrets};
use crate::event::wait::WaitKind;
use crate::event::{Pid, Time};

#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    Opening(Box<Opening>),
    Closing(Closing),
    Text(String),
    /// Its class, name and signature.
    Method([u32; 3]),
    Stack(Stack),
    Thread(Thread),
    Frames(Frames),
    JvmBegan(Jvm),
    JvmEnded {
        pid: u32,
        time: Moment,
    },
    /// Of no known thread.
    Loss {
        pid: u32,
        time: Moment,
        count: u64,
    },
    Profile(super::samples::Part),
    Coverage {
        pid: u32,
        time: Moment,
        family: Family,
        change: Change,
    },
    Rewriting {
        pid: u32,
        time: Moment,
        is_stopped: bool,
    },
    Unhooking {
        pid: u32,
        time: Moment,
        method: u32,
    },
    /// Of the current thread.
    UnendedWait {
        time: Moment,
        kind: WaitKind,
        class: Option<u32>,
        elapsed_ns: u64,
        stack: Option<u32>,
    },
}

impl Record {
    pub const KINDS: u32 = 15;
}

/// Unix time, then running time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Moment(u64, u64);

impl From<Time> for Moment {
    fn from(time: Time) -> Self {
        Self(time.unix_ns, time.running_ns)
    }
}

impl From<Moment> for Time {
    fn from(Moment(unix_ns, running_ns): Moment) -> Self {
        Self { unix_ns, running_ns }
    }
}

/// A chunk's first record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Opening {
    pub run: Run,
    pub before: Tally,
    /// Those that had begun and not ended.
    pub jvms: Vec<Jvm>,
}

/// Its last.
#[derive(Debug, Serialize, Deserialize)]
pub struct Closing {
    pub after: Tally,
    pub warnings: Vec<String>,
    /// In the last chunk.
    pub end: Option<Moment>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub writer: String,
    pub began: Moment,
    pub target: Option<u32>,
    pub has_cpu: bool,
    pub hit_ns: u64,
    pub selection: Selection,
    pub probes: Vec<Probe>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// Empty, if none were named.
    pub groups: Vec<String>,
    /// Options such as `--include`, each with its pattern.
    pub patterns: Vec<(String, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub name: String,
    pub fields: Vec<String>,
    pub stack_depth: u16,
    /// It could not fire in any of the JVMs.
    pub silent: bool,
}

/// The events written up to a time, in all and by pid.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub unix_ns: u64,
    pub events: u64,
    pub by_pid: Vec<(u32, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Jvm {
    pub pid: u32,
    uid: u32,
    version: Option<String>,
    executable: String,
    main_class: String,
    collector: String,
    flags: Vec<String>,
    container: Option<String>,
    pod_uid: Option<String>,
}

impl From<JvmInfo> for Jvm {
    fn from(info: JvmInfo) -> Self {
        let JvmInfo { pid, uid, version, executable, main_class, collector, flags, container, .. } = info;
        let (executable, Container { id, pod_uid }) = (executable.display().to_string(), container);
        Self { pid: pid.0, uid, version, executable, main_class, collector, flags, container: id, pod_uid }
    }
}

impl From<Jvm> for JvmInfo {
    fn from(
        Jvm { pid, uid, version, executable, main_class, collector, flags, container, pod_uid }: Jvm,
    ) -> Self {
        Self {
            pid: Pid(pid),
            uid,
            version,
            executable: executable.into(),
            main_class,
            collector,
            // Earlier releases saved more.
            flags: flags.iter().map(|flag| without_secrets(flag)).collect(),
            silent_probes: Vec::new(),
            container: Container { id: container, pod_uid },
            has_probes: true,
        }
    }
}

/// The records that follow are this thread's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Thread {
    /// The next unused one, or its own again when the rest has changed.
    pub slot: u32,
    pub pid: u32,
    pub tid: u32,
    pub uid: u32,
    pub gid: u32,
    pub virtual_id: Option<u64>,
    pub java_id: i64,
    pub java_name: Option<u32>,
    pub kernel_name: u32,
}

/// A thread's open calls, outermost first. A depth that has no frame is a call whose entry was lost.
#[derive(Debug, Serialize, Deserialize)]
pub struct Frames {
    pub time: Moment,
    pub depth: u32,
    pub frames: Vec<OpenFrame>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenFrame {
    pub method: u32,
    pub depth: u32,
    /// At its entry: the running time, and the thread's CPU time and probe hits.
    pub began_ns: u64,
    pub cpu_ns: u64,
    pub hits: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stack {
    pub frames: Vec<StackFrame>,
    pub end: StackEnd,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum StackFrame {
    Java { names: [u32; 3], file: Option<u32>, line: Option<u32>, kind: u8, pc: u64, interpreted: bool },
    Unknown { reason: u32, pc: u64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum StackEnd {
    Complete,
    Cut,
    Continuation,
    Frozen,
    Broken(u32),
}

/// One of an event's values.
#[derive(Debug, Serialize, Deserialize)]
pub enum Field {
    Int(i64),
    Text(u32),
    Unreadable,
}
