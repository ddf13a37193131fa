//! What an agent has hooked, and what it has not and why.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use observer_agent::record::Note;
use observer_agent::rewrite::Refusal;
use observer_events::event::{Method, Pid, decode_name};
use observer_events::notice;
use observer_events::stream::Patterns;
use rustc_hash::{FxHashMap, FxHashSet};

use super::near;

/// Of all the names that are kept, with an allowance for each.
const MAX_BYTES: usize = 256 << 20;
const BYTES_A_NAME: usize = 64;
const MAX_CANDIDATES: usize = 1 << 17;
const MAX_CANDIDATE_BYTES: usize = 256;
const NAMES_SHOWN: usize = 8;

/// The class that a thread's notes are about.
#[derive(Default)]
pub struct Subject {
    class: Option<Rc<str>>,
    hooked: Hooked,
}

#[derive(Clone, Copy, Default)]
struct Hooked {
    methods: usize,
    intrinsics: usize,
}

/// An `--include` that has selected no method yet.
struct Unmatched {
    text: String,
    patterns: Patterns,
    matches_a_name: bool,
    was_said: bool,
}

pub struct Ledger {
    pub pid: Pid,
    pub is_ready: bool,
    /// Some selected classes are hooked only once they have been seen on a stack.
    pub is_sampled: bool,
    pub failure: Option<Rc<str>>,
    /// By the agent's numbers.
    methods: Vec<Option<Rc<Method>>>,
    changed: FxHashMap<Rc<str>, Hooked>,
    /// Whether each has been said.
    left_alone: BTreeMap<Refusal, BTreeMap<String, bool>>,
    /// Those that have not been said.
    unhooked: Vec<String>,
    said_intrinsics: usize,
    unmatched: Vec<Unmatched>,
    candidates: FxHashSet<String>,
    bytes: usize,
}

pub fn counted(count: usize, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// For a message. The caller logs them all.
pub fn first_of(names: &[&str]) -> String {
    let shown = names[..names.len().min(NAMES_SHOWN)].join(", ").replace('\n', "\\n");
    match names.len().saturating_sub(NAMES_SHOWN) {
        0 => shown,
        more => format!("{shown}, and {more} more that -v lists"),
    }
}

fn reason(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::Native => "native methods have no bytecode",
        Refusal::Exempt => "the JVM depends on them as they are",
        Refusal::TooLarge => "with hooks, their code or their jumps would be too long for a class file",
        Refusal::TooManyConstants => "their classes have no room for more constants",
        Refusal::TooManyMethods => "one run hooks at most 1,048,576 methods",
        Refusal::OddConstructor => "these constructors have no single call of super(...) or this(...)",
        Refusal::Malformed => "their class files could not be understood",
        Refusal::Unreachable => "their class loaders do not give out the classes of java.lang",
        Refusal::Rejected => "the JVM would not take the rewritten classes",
        Refusal::Huge => "with hooks they would pass 8,000 bytes, and HotSpot would no longer compile them",
        Refusal::BusyLoop => {
            "a thread is in a long-running loop of theirs that does work of its own, and would stay interpreted for good"
        }
        Refusal::Patched => {
            "another agent has changed them since an earlier run, and before JDK 20 that would be undone"
        }
        Refusal::Debugged => "changing them would clear a debugger's breakpoints",
        Refusal::NoRoom => "the JVM is too near a limit on its memory",
    }
}

impl Ledger {
    pub fn new(pid: Pid, include: &[String]) -> Self {
        let unmatched = BTreeSet::from_iter(include).into_iter().map(|text| Unmatched {
            text: text.clone(),
            patterns: Patterns::new([text]),
            matches_a_name: false,
            was_said: false,
        });
        Self {
            pid,
            is_ready: false,
            is_sampled: false,
            unhooked: Vec::new(),
            failure: None,
            methods: Vec::new(),
            changed: FxHashMap::default(),
            left_alone: BTreeMap::new(),
            said_intrinsics: 0,
            unmatched: unmatched.collect(),
            candidates: FxHashSet::default(),
            bytes: 0,
        }
    }

    #[inline]
    pub fn method(&self, number: u32) -> Option<&Rc<Method>> {
        self.methods.get(number as usize)?.as_ref()
    }

    /// `None` for a note that makes no sense, or is past the limit.
    pub fn take(&mut self, note: Note, text: &[u8], subject: &mut Subject) -> Option<()> {
        let mut names = text.split(|byte| *byte == 0).map(|name| decode_name(name, Some(name.len())));
        let (name, signature) = (names.next()?, names.next().unwrap_or_default());
        match note {
            Note::Ready => self.is_ready = true,
            Note::Failed => self.failure = Some(name),
            Note::Class => {
                self.pass(&name, None);
                *subject = Subject { class: Some(name), hooked: Hooked::default() };
            }
            Note::Passed => self.pass(subject.class.as_ref()?, Some(&name)),
            Note::Hooked { method, is_intrinsic } => {
                let class = self.select(subject, &name, text.len())?;
                subject.hooked.methods += 1;
                subject.hooked.intrinsics += usize::from(is_intrinsic);
                self.methods.resize(self.methods.len().max(method as usize + 1), None);
                self.methods[method as usize] = Some(Method::new([class, name, signature], true));
            }
            Note::LeftAlone(refusal) => {
                let class = self.select(subject, &name, text.len())?;
                if name.is_empty() {
                    self.unmatched.retain(|pattern| !pattern.patterns.reaches(class.as_bytes()));
                }
                let what =
                    if name.is_empty() { class.to_string() } else { format!("{class}.{name}{signature}") };
                self.left_alone.entry(refusal).or_default().entry(what).or_default();
                if refusal == Refusal::Rejected {
                    self.changed.remove(&class);
                }
            }
            Note::Changed => {
                let class = self.select(subject, "", 0)?;
                // Its later versions may have fewer hooks.
                let most = self.changed.entry(class).or_default();
                *most = if subject.hooked.methods >= most.methods { subject.hooked } else { *most };
            }
        }
        Some(())
    }

    /// Accounts for a selected method, or with no name for a whole class, and returns the class.
    fn select(&mut self, subject: &Subject, method: &str, bytes: usize) -> Option<Rc<str>> {
        let class = subject.class.clone()?;
        self.bytes += bytes + class.len() + BYTES_A_NAME;
        self.unmatched.retain(|pattern| !pattern.patterns.matches(class.as_bytes(), Some(method.as_bytes())));
        if self.unmatched.is_empty() {
            self.candidates = FxHashSet::default();
        }
        (self.bytes <= MAX_BYTES).then_some(class)
    }

    fn pass(&mut self, class: &str, method: Option<&str>) {
        for pattern in &mut self.unmatched {
            pattern.matches_a_name |= pattern.patterns.matches(class.as_bytes(), method.map(str::as_bytes));
        }
        if !self.unmatched.is_empty() && self.candidates.len() < MAX_CANDIDATES {
            let name =
                method.map_or_else(|| class.into(), |method| format!("{class}.{method}")).replace('/', ".");
            self.candidates.extend((name.len() <= MAX_CANDIDATE_BYTES).then_some(name));
        }
    }

    pub fn is_unchanged(&self) -> bool {
        self.changed.is_empty()
    }

    pub fn has_changed(&self, class: &str) -> bool {
        self.changed.contains_key(class)
    }

    pub fn note_unhooked(&mut self, number: u32) {
        let name =
            self.method(number).map(|method| format!("{}.{}{}", method.class, method.name, method.signature));
        self.unhooked.extend(name);
    }

    /// Classes of one name count once.
    pub fn changes(&self) -> String {
        let methods = self.changed.values().map(|hooked| hooked.methods).sum();
        format!("{} of {}", counted(methods, "method"), counted(self.changed.len(), "class"))
    }

    /// For a run that ends before the agent has been through the loaded classes, any of which might have matched.
    pub fn forget_unmatched(&mut self) {
        self.unmatched.clear();
    }

    /// Says what is missing from the trace, and has not been said.
    pub fn warn(&mut self, is_last: bool) {
        let pid = self.pid;
        for (refusal, names) in &mut self.left_alone {
            let unsaid = names
                .iter_mut()
                .filter_map(|(name, said)| (!std::mem::replace(said, true)).then_some(name.as_str()));
            let unsaid =
                Vec::from_iter(unsaid.inspect(|name| tracing::debug!(?refusal, ?name, "left alone")));
            if !unsaid.is_empty() {
                notice::warn(format_args!(
                    "left alone in pid {pid}, as {}: {}",
                    reason(*refusal),
                    first_of(&unsaid)
                ));
            }
        }
        let unhooked = std::mem::take(&mut self.unhooked);
        if !unhooked.is_empty() {
            let names = Vec::from_iter(
                unhooked.iter().map(String::as_str).inspect(|name| tracing::debug!(?name, "unhooked")),
            );
            notice::warn(format_args!(
                "unhooked {} of pid {pid} as too short and frequent for the overhead budget, so later calls are missing from counts, and are their callers' own time: {}",
                counted(names.len(), "method"),
                first_of(&names)
            ));
        }
        if self.is_sampled {
            // Their classes exist, and may yet be seen.
            self.unmatched.retain(|pattern| !pattern.matches_a_name && !pattern.text.starts_with('*'));
        }
        let intrinsics = self.changed.values().map(|hooked| hooked.intrinsics).sum();
        if std::mem::replace(&mut self.said_intrinsics, intrinsics) == 0 && intrinsics > 0 {
            notice::warn(format_args!(
                "the JVM has its own code for {} selected in pid {pid}, and calls that run that code are not seen",
                counted(intrinsics, "method")
            ));
        }
        for pattern in self.unmatched.iter_mut().filter(|pattern| !pattern.was_said) {
            pattern.was_said = true;
            let near = near::suggestions(&pattern.text, self.candidates.iter().map(String::as_str));
            let hint = match near.join(" or ").replace('\n', "\\n") {
                _ if pattern.matches_a_name => {
                    "; what it matches is abstract or excluded, so name the classes that have the code".into()
                }
                near if near.is_empty() => near,
                near => format!("; did you mean {near}?"),
            };
            let so_far = if is_last { "" } else { " so far" };
            notice::warn(format_args!(
                "--include '{}' selects no method in pid {pid}{so_far}{hint}",
                pattern.text
            ));
        }
    }
}
