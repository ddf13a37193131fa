//! The stream's types. Their consumers never touch a process.
//!
//! Events arrive in time order, and every gap among them is a [`Loss`] or a change of [`coverage::Coverage`].

mod by_thread;
pub mod captured;
pub mod coverage;
pub mod idle;
mod ids;
mod java_names;
pub mod jvm;
pub mod lock_site;
mod memo;
mod open_calls;
mod pool;
pub mod sample;
mod sample_value;
mod sink;
pub mod site;
pub mod stack;
mod text;
mod time;
pub mod wait;

use std::cell::OnceCell;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;

use observer_agent::selection::Patterns;
use rustc_hash::FxBuildHasher;

pub use self::by_thread::ByThread;
use self::captured::Captured;
pub use self::ids::{Pid, Tid};
pub use self::java_names::{java_type, parameter_types, simple_name};
pub use self::open_calls::OpenCalls;
use self::sample::Sample;
pub(crate) use self::sink::OnTick;
pub use self::sink::{Flow, Sink, Update};
use self::stack::Stack;
pub use self::text::{decode_name, escape_controls};
pub use self::time::Time;
pub use pool::pool_of;

/// The position of a probe in the run's capture plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProbeId(pub u16);

impl ProbeId {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Int(i64),
    /// The text is decoded but not escaped, so it may hold any character.
    Text(Rc<str>),
    /// The value's address could not be read. A null string pointer gives an empty string instead.
    Unreadable,
}

/// How [`Value::Unreadable`] is shown.
pub const UNREADABLE: &str = "<unreadable>";

impl Value {
    pub fn text(&self) -> Option<&Rc<str>> {
        match self {
            Self::Text(text) => Some(text),
            Self::Int(_) | Self::Unreadable => None,
        }
    }
}

#[derive(Clone, Debug, Eq)]
pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    pub uid: u32,
    pub gid: u32,
    /// The Java id of the mounted virtual thread. The other fields then describe the carrier thread.
    pub virtual_id: Option<u64>,
    /// The thread's full Java name, if it could be read.
    pub java_name: Option<Rc<str>>,
    /// The kernel's name, of at most 15 bytes.
    pub kernel_name: Rc<str>,
}

/// Sinks compare a thread with its own copy at every event, so names are compared by address first.
impl PartialEq for Thread {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let Self { pid, tid, uid, gid, virtual_id, ref java_name, ref kernel_name } = *self;
        let same = |ours: &Rc<str>, theirs: &Rc<str>| Rc::ptr_eq(ours, theirs) || ours == theirs;
        (pid, tid, uid, gid, virtual_id) == (other.pid, other.tid, other.uid, other.gid, other.virtual_id)
            && same(kernel_name, &other.kernel_name)
            && match (java_name, &other.java_name) {
                (Some(ours), Some(theirs)) => same(ours, theirs),
                (ours, theirs) => ours == theirs,
            }
    }
}

impl Thread {
    /// What the launcher's thread is called once `main` has returned.
    pub const AFTER_MAIN: &str = "DestroyJavaVM";

    /// A virtual thread that is on no carrier. Without an id, it stands for all such threads of the JVM.
    pub fn unmounted(pid: Pid, virtual_id: Option<u64>) -> Self {
        Self::without_tid(pid, virtual_id, "<unmounted virtual threads>".into())
    }

    /// The threads that the kernel is still tearing down, and whose ids it has already released.
    pub fn exited(pid: Pid) -> Self {
        Self::without_tid(pid, None, "<exited threads>".into())
    }

    /// Stands for a JVM in what concerns all of its threads.
    pub fn whole_jvm(pid: Pid) -> Self {
        Self::without_tid(pid, None, "<JVM>".into())
    }

    fn without_tid(pid: Pid, virtual_id: Option<u64>, name: Rc<str>) -> Self {
        let (java_name, kernel_name) = (Some(name.clone()), name);
        Self { pid, tid: Tid::NONE, uid: 0, gid: 0, virtual_id, java_name, kernel_name }
    }

    pub fn is_all_unmounted(&self) -> bool {
        self.tid == Tid::NONE && self.virtual_id.is_none()
    }

    /// A key that is unique among live threads. A virtual thread's key is its negated Java id.
    pub fn key(&self) -> i64 {
        self.virtual_id.map_or(self.tid.0.into(), |id| (id as i64).wrapping_neg())
    }

    /// A key that is unique among the live threads of all JVMs.
    pub fn identity(&self) -> (Pid, i64) {
        (self.pid, self.key())
    }

    /// The thread as the text trace shows it, without escaping.
    pub fn label(&self) -> String {
        let mounted = self.virtual_id.map(|id| format!("#{id}@")).unwrap_or_default();
        match &self.java_name {
            Some(name) => format!("{mounted}{name}({})", self.tid.0),
            None => format!("{mounted}[{}]({})", self.kernel_name, self.tid.0),
        }
    }

    /// A virtual thread's own name is not known, and [`Thread::name`] is its carrier's.
    pub fn own_name(&self) -> Rc<str> {
        match self.virtual_id {
            Some(id) => format!("virtual thread #{id}").into(),
            None => self.java_name.as_ref().unwrap_or(&self.kernel_name).clone(),
        }
    }

    pub fn name(&self) -> &str {
        self.java_name.as_ref().unwrap_or(&self.kernel_name)
    }
}

/// A Java method. The names are decoded but not escaped.
#[derive(Debug, Eq)]
pub struct Method {
    /// A hash of the names. It is compared first, so that unequal methods are quickly told apart.
    digest: u64,
    pub class: Rc<str>,
    pub name: Rc<str>,
    pub signature: Rc<str>,
    /// This is set only where the class's name does not tell it from another loader's.
    pub loader: Option<Rc<str>>,
    /// The other types through which patterns have selected it: supertypes, or subclasses that inherit it.
    pub aliases: Vec<String>,
    /// Whether `--include` and `--exclude` select the method.
    pub shown: bool,
    label: OnceCell<Box<str>>,
}

impl Method {
    pub fn new(names: [Rc<str>; 3], shown: bool) -> Rc<Self> {
        Self::with_details(names, None, Vec::new(), shown)
    }

    pub fn with_details(
        [class, name, signature]: [Rc<str>; 3],
        loader: Option<Rc<str>>,
        aliases: Vec<String>,
        shown: bool,
    ) -> Rc<Self> {
        let digest = FxBuildHasher.hash_one((&class, &name, &signature, &loader));
        Rc::new(Self { digest, class, name, signature, loader, aliases, shown, label: OnceCell::new() })
    }

    pub fn names(&self) -> [Rc<str>; 3] {
        [&self.class, &self.name, &self.signature].map(Rc::clone)
    }

    pub fn matches(&self, patterns: &Patterns) -> bool {
        patterns.matches_as(self.class.as_bytes(), &self.aliases, Some(self.name.as_bytes()))
    }

    /// The descriptor that callers see. A lambda's body also has a parameter for each value that it has captured.
    pub fn called_as(&self) -> &str {
        let implemented = observer_agent::selection::implemented_descriptor(&self.aliases);
        implemented.and_then(|descriptor| str::from_utf8(descriptor).ok()).unwrap_or(&self.signature)
    }

    /// What follows the method's name, if its loader is needed to identify it.
    pub fn loader_suffix(&self) -> String {
        self.loader.as_ref().map(|loader| format!(" [loader {loader}]")).unwrap_or_default()
    }

    /// The method as the text trace shows it, escaped.
    #[inline]
    pub fn label(&self) -> &str {
        self.label.get_or_init(|| {
            escape_controls(&format!(
                "{}.{}{}{}",
                self.class,
                self.name,
                self.signature,
                self.loader_suffix()
            ))
            .into()
        })
    }
}

impl PartialEq for Method {
    fn eq(&self, other: &Self) -> bool {
        (self.digest, &self.class, &self.name, &self.signature, &self.loader, self.shown)
            == (other.digest, &other.class, &other.name, &other.signature, &other.loader, other.shown)
    }
}

impl Hash for Method {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.digest);
    }
}

/// A thread's running totals, from an arbitrary start. They are measured only if the plan times calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadCounters {
    pub cpu_ns: u64,
    /// The number of probe hits, including those that the filter hides.
    pub hits: u64,
}

/// What is known of a run as it begins.
#[derive(Clone, Copy, Debug, Default)]
pub struct Start {
    pub time: Time,
    /// The launched command, or the first attached JVM.
    pub target: Option<Pid>,
    pub is_replay: bool,
    pub has_cpu: bool,
    /// What a probe hit costs its thread, if the plan times calls.
    pub hit_ns: u64,
    /// See [`Sampling::wall_period_ns`](crate::probe::Sampling::wall_period_ns).
    pub wall_period_ns: u64,
    /// The Unix times that were chosen from a flight recorder's folder. The stream has a margin around them, since a
    /// sample or an estimate may stand for an earlier time than its own.
    pub range: Option<[u64; 2]>,
}

impl Start {
    /// The Unix time from which offsets count.
    pub fn origin_ns(&self) -> u64 {
        self.range.map_or(self.time.unix_ns, |[from_ns, _]| from_ns)
    }

    pub fn is_flight(&self) -> bool {
        self.wall_period_ns > 0
    }
}

/// Unix times between which a flight recorder has nothing of a JVM, or without a pid of any JVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Unrecorded {
    pub pid: Option<u32>,
    pub from_ns: u64,
    pub to_ns: u64,
}

/// How an event relates to what the JVM fired. Only method events are ever not `Fired`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Fired,
    /// jvmscope synthesised this return, for a frame that ended without firing one.
    Unwound,
    /// The return fired, but its entry was lost.
    EntryLost,
    /// The return fired, but matches no known entry.
    Unmatched,
    /// An entry from a part of a recording that is missing. Its duration is the time since the entry,
    /// and its counters are the thread's at the entry.
    Resumed,
}

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub time: Time,
    pub thread: &'a Thread,
    /// The thread's own id in Java, or 0 while that is unknown.
    pub java_id: i64,
    pub cpu: u16,
    pub probe: ProbeId,
    /// One value for each read that the plan lists for `probe`, in that order.
    pub values: &'a [Value],
    /// Set for a method entry or return.
    pub method: Option<&'a Rc<Method>>,
    /// What the agent captured at this entry or return.
    pub captured: Option<&'a Rc<Captured>>,
    /// For a return, what it captured at the call's entry.
    pub captured_at_entry: Option<&'a Rc<Captured>>,
    pub counters: ThreadCounters,
    /// Set if the plan asks for a stack. A synthesised return has none.
    pub stack: Option<&'a Stack>,
    /// Set for `timer.profile`.
    pub sample: Option<&'a Sample>,
    pub origin: Origin,
    /// The number of shown frames around the event.
    pub depth: u32,
    /// Time since the thread's outermost shown call began.
    pub in_call_ns: u64,
    /// Set for an end event whose begin event was seen.
    pub duration_ns: Option<u64>,
}

impl<'a> Event<'a> {
    /// `probe` is the sampling timer's.
    pub fn of_sample(time: Time, thread: &'a Thread, probe: ProbeId, sample: &'a sample::Sample) -> Self {
        Self {
            time,
            thread,
            java_id: 0,
            cpu: 0,
            probe,
            values: &[],
            method: None,
            captured: None,
            captured_at_entry: None,
            stack: None,
            sample: Some(sample),
            counters: ThreadCounters::default(),
            origin: Origin::Fired,
            depth: 0,
            in_call_ns: 0,
            duration_ns: None,
        }
    }
}

/// Events that fired and could not be delivered.
#[derive(Clone, Copy, Debug)]
pub struct Loss<'a> {
    pub time: Time,
    pub pid: Pid,
    /// `None` if the thread wrote no further record after the loss.
    pub thread: Option<&'a Thread>,
    pub depth: u32,
    pub in_call_ns: u64,
    pub count: u64,
}

/// The overhead budget has unhooked a method, so its later calls are not seen.
#[derive(Clone, Copy, Debug)]
pub struct Unhooking<'a> {
    pub time: Time,
    pub pid: Pid,
    pub method: &'a Rc<Method>,
}

/// jvmscope's agent has stopped a JVM to retransform classes, or has resumed it.
#[derive(Clone, Copy, Debug)]
pub struct Rewriting {
    pub time: Time,
    pub pid: Pid,
    pub is_stopped: bool,
}
