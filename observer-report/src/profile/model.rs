//! A whole run. Stacks share their nodes, and a node comes after its parent.

use std::rc::Rc;

use observer_events::event::facts::JvmInfo;
use observer_events::event::sample::{Code, Function, FunctionKind, FunctionName, ThreadRole};
use observer_events::event::stack::{FrameKind, Stack};
use observer_events::event::{Pid, Tid};
use rustc_hash::FxHashMap;

use crate::calltree::Cost;

#[derive(Default)]
pub struct Profile {
    pub began_unix_ns: u64,
    pub length_ns: u64,
    pub jvms: Vec<JvmInfo>,
    pub functions: Vec<Rc<Function>>,
    pub versions: Vec<Version>,
    pub spots: Vec<Frame>,
    /// The first stands above all stacks.
    pub nodes: Vec<Node>,
    /// What generated functions are called in their JVMs. `functions` has their stable names.
    pub real_names: Vec<FunctionName>,
    /// A thread that was renamed is here under each name, and counts once in `thread_count`.
    pub threads: Vec<Thread>,
    pub thread_count: usize,
    /// In the order of their times.
    pub samples: Vec<Sample>,
    pub spans: Vec<Span>,
    /// By [`SpanKind`], with those past the limit too. `None` for a kind that was not recorded.
    pub span_totals: [Option<SpanTotal>; SpanKind::ALL.len()],
    /// Virtual threads' waits for monitors whose ends were not seen.
    pub unmeasured_lock_waits: i64,
    pub lost: u64,
    /// Past the limit.
    pub dropped_samples: u64,
    /// Java threads' samples on a CPU, and those of them that were cut at the limit, and that lost their way.
    pub java_samples: u64,
    pub cut_samples: u64,
    pub broken_samples: u64,
    pub has_blocked: bool,
    /// For a recording of calls, whose own times stand in for samples.
    pub call_trees: Option<Vec<serde_json::Value>>,
    pub warnings: Vec<String>,
}

/// One piece of a function's machine code.
pub struct Version {
    pub function: u32,
    pub code: Rc<Code>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: u32,
    pub kind: FrameKind,
    pub line: Option<u32>,
    pub bytecode_index: Option<u32>,
    /// A position in [`Profile::real_names`].
    pub real_names: Option<u32>,
    /// With an offset in it.
    pub version: Option<(u32, u32)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub parent: u32,
    pub spot: u32,
}

pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    pub name: Rc<str>,
    pub role: ThreadRole,
}

#[derive(Clone, Copy)]
pub struct Sample {
    /// From the start of the run.
    pub time_ns: u64,
    pub elapsed_ns: u64,
    pub cpu_ns: u64,
    pub node: u32,
    pub thread: u32,
    pub work: Work,
}

impl Sample {
    pub fn cost(&self) -> Cost {
        Cost { calls: 1, elapsed_ns: self.elapsed_ns, cpu_ns: self.cpu_ns }
    }
}

/// What a sample's thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Compiled,
    Interpreted,
    Native,
    Vm,
    Collector,
    Compiler,
    Kernel,
    Blocked,
    /// In a traced call.
    Traced,
}

impl Work {
    pub const ALL: [Self; 9] = [
        Self::Compiled,
        Self::Interpreted,
        Self::Native,
        Self::Vm,
        Self::Collector,
        Self::Compiler,
        Self::Kernel,
        Self::Blocked,
        Self::Traced,
    ];

    /// A word for programs, and a phrase for people.
    pub fn describe(self) -> (&'static str, &'static str) {
        [
            ("compiled", "compiled Java"),
            ("interpreted", "interpreted Java"),
            ("native", "native code"),
            ("vm", "the JVM's runtime"),
            ("collector", "garbage collection"),
            ("compiler", "JIT compilation"),
            ("kernel", "the kernel"),
            ("blocked", "blocked"),
            ("traced", "traced calls"),
        ][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpanKind {
    Pause,
    Safepoint,
    Compile,
    Lock,
    Call,
}

impl SpanKind {
    pub const ALL: [Self; 5] = [Self::Pause, Self::Safepoint, Self::Compile, Self::Lock, Self::Call];

    /// A word for programs, and a phrase for people.
    pub fn describe(self) -> (&'static str, &'static str) {
        [
            ("gc", "collection pauses"),
            ("safepoint", "safepoints"),
            ("compile", "compilations"),
            ("lock", "lock waits"),
            ("call", "calls of 1 ms or more"),
        ][self as usize]
    }
}

pub struct Span {
    pub kind: SpanKind,
    pub thread: u32,
    pub time_ns: u64,
    pub duration_ns: u64,
    pub label: String,
    /// For a pause, that of the thread that asked for it.
    pub stack: Option<Box<Stack>>,
    /// It had not ended when the run did.
    pub is_open: bool,
}

impl Span {
    pub fn description(&self) -> String {
        if self.is_open {
            format!("{} (not ended)", self.label).trim_start().into()
        } else {
            self.label.clone()
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct SpanTotal {
    pub count: u64,
    pub duration_ns: u64,
    pub longest_ns: u64,
    /// The count and the duration include what gaps are thought to have held.
    pub is_estimate: bool,
}

impl Profile {
    /// Each JVM has its own `main`.
    pub fn thread_title(&self, thread: &Thread) -> String {
        match self.jvms.len() {
            0 | 1 => thread.name.to_string(),
            _ => format!("{}/{}", thread.pid.0, thread.name),
        }
    }

    pub fn spot(&self, node: u32) -> &Frame {
        &self.spots[self.nodes[node as usize].spot as usize]
    }

    pub fn names(&self, function: u32) -> &FunctionName {
        &self.functions[function as usize].names
    }

    /// By function. One of a library that shares its name with another also has its library's: `read [libc.so.6]`.
    pub fn titles(&self) -> Vec<String> {
        let mut bearers = FxHashMap::<String, u32>::default();
        self.functions.iter().for_each(|function| *bearers.entry(title(&function.names)).or_default() += 1);
        let distinct = |names: &FunctionName| match title(names) {
            shared if bearers[&shared] > 1 => shared + &library_suffix(names),
            own => own,
        };
        self.functions.iter().map(|function| distinct(&function.names)).collect()
    }

    /// Innermost first.
    pub fn path(&self, node: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(node), |node| Some(self.nodes[*node as usize].parent))
            .take_while(|node| *node != 0)
    }

    pub fn total(&self) -> Cost {
        self.samples.iter().fold(Cost::default(), |mut total, sample| {
            total.add(sample.cost());
            total
        })
    }
}

pub const KERNEL_SUFFIX: &str = " [kernel]";

/// What tells a native function from its namesakes: ` [libc.so.6]`.
pub fn library_suffix(names: &FunctionName) -> String {
    if names.kind.is_java() || names.owner.is_empty() {
        return String::new();
    }
    format!(" [{}]", names.owner.trim_matches(['[', ']']))
}

/// Such as `com.acme.Db.query(String, int)`. It is not escaped.
pub fn title(names: &FunctionName) -> String {
    if !names.kind.is_java() {
        return format!(
            "{}{}",
            names.name,
            if names.kind == FunctionKind::Kernel && !names.name.starts_with('<') {
                KERNEL_SUFFIX
            } else {
                ""
            }
        );
    }
    let (mut rest, mut parameters) = (names.signature.strip_prefix('(').unwrap_or_default(), Vec::new());
    while let element = rest.trim_start_matches('[')
        && let Some(letter) = element.chars().next().filter(|letter| *letter != ')')
    {
        let primitives = ["boolean", "byte", "char", "short", "int", "long", "float", "double"];
        let (name, after) = match "ZBCSIJFD".find(letter) {
            Some(position) => (primitives[position], &element[1..]),
            None => element[letter.len_utf8()..].split_once(';').unwrap_or_default(),
        };
        parameters.push(format!(
            "{}{}",
            name.rsplit('/').next().unwrap_or(name),
            "[]".repeat(rest.len() - element.len())
        ));
        rest = after;
    }
    format!("{}.{}({})", names.owner.replace('/', "."), names.name, parameters.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_has_short_parameters_whatever_the_signature() {
        let title = |signature: &str| {
            title(&FunctionName {
                kind: FunctionKind::Java,
                owner: "a/B".into(),
                name: "c".into(),
                signature: signature.into(),
            })
        };
        assert_eq!(title("([[JLjava/util/Map$Entry;Z)V"), "a.B.c(long[][], Map$Entry, boolean)");
        assert_eq!(["", "(", "([", "()I"].map(title), ["a.B.c()"; 4]);
        assert!(title("(éLunended").starts_with("a.B.c("));
    }
}
