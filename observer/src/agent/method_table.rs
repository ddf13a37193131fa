//! The table of the methods that an agent has hooked, and of those that it has skipped and why.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use observer_agent::record::Note;
use observer_agent::rewrite::SkipReason;
use observer_events::event::{Method, Pid, decode_name};
use observer_events::notice;
use observer_events::stream::Patterns;
use rustc_hash::{FxHashMap, FxHashSet};

use super::suggest;

/// The limit on all the names that are kept, with an allowance for each name's overhead.
const MAX_BYTES: usize = 256 << 20;
const BYTES_PER_NAME: usize = 64;
const MAX_CANDIDATES: usize = 1 << 17;
const MAX_CANDIDATE_BYTES: usize = 256;
const NAMES_SHOWN: usize = 8;

/// A record that a working agent cannot have written.
pub struct InvalidRecord;

/// The class that a thread's notes are about.
#[derive(Default)]
pub struct CurrentClass {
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
    was_reported: bool,
}

pub struct MethodTable {
    pub pid: Pid,
    pub is_ready: bool,
    /// Some selected classes are hooked only after a stack sample has shown them.
    pub is_sampled: bool,
    /// False if the user has been told already what no agent can see.
    pub lists_the_unseen: bool,
    pub failure: Option<Rc<str>>,
    /// The index is the agent's method id.
    methods: Vec<Option<Rc<Method>>>,
    changed: FxHashMap<Rc<str>, Hooked>,
    /// The flag says whether the name has been reported.
    skipped: BTreeMap<SkipReason, BTreeMap<String, bool>>,
    /// The unhooked methods that have not been reported yet.
    unhooked: Vec<String>,
    reported_intrinsics: usize,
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

/// Lists the first few names for a message. The caller logs all of them.
pub fn first_of(names: &[&str]) -> String {
    let shown = names[..names.len().min(NAMES_SHOWN)].join(", ").replace('\n', "\\n");
    match names.len().saturating_sub(NAMES_SHOWN) {
        0 => shown,
        more => format!("{shown}, and {more} more that -v lists"),
    }
}

fn explain(reason: SkipReason) -> &'static str {
    match reason {
        SkipReason::Native => "native methods have no bytecode",
        SkipReason::Exempt => "the JVM depends on them as they are",
        SkipReason::TooLarge => "with hooks, their code or their jumps would be too long for a class file",
        SkipReason::TooManyConstants => "their classes' constant pools are full",
        SkipReason::TooManyMethods => "one run hooks at most 1,048,576 methods",
        SkipReason::UnusualConstructor => "these constructors have no single call of super(...) or this(...)",
        SkipReason::Malformed => "their class files could not be understood",
        SkipReason::HooksNotVisible => "their class loaders do not give out the classes of java.lang",
        SkipReason::Rejected => "the JVM would not take the rewritten classes",
        SkipReason::TooLargeToCompile => {
            "with hooks they would pass 8,000 bytes, and HotSpot would no longer compile them"
        }
        SkipReason::BusyLoop => {
            "a thread is in a long-running loop of theirs that does work of its own, and would stay interpreted for good"
        }
        SkipReason::RedefinedByOtherAgent => {
            "another agent has changed them since an earlier run, and before JDK 20 that would be undone"
        }
        SkipReason::HasBreakpoint => "changing them would clear a debugger's breakpoints",
        SkipReason::LowMemory => "the JVM is too near a limit on its memory",
    }
}

impl MethodTable {
    pub fn new(pid: Pid, include: &[String]) -> Self {
        let unmatched = BTreeSet::from_iter(include).into_iter().map(|text| Unmatched {
            text: text.clone(),
            patterns: Patterns::new([text]),
            matches_a_name: false,
            was_reported: false,
        });
        Self {
            pid,
            is_ready: false,
            is_sampled: false,
            unhooked: Vec::new(),
            lists_the_unseen: true,
            failure: None,
            methods: Vec::new(),
            changed: FxHashMap::default(),
            skipped: BTreeMap::new(),
            reported_intrinsics: 0,
            unmatched: unmatched.collect(),
            candidates: FxHashSet::default(),
            bytes: 0,
        }
    }

    #[inline]
    pub fn method(&self, number: u32) -> Option<&Rc<Method>> {
        self.methods.get(number as usize)?.as_ref()
    }

    /// Applies a note. It is invalid if it is out of order or exceeds the limit on names.
    pub fn apply(
        &mut self,
        note: Note,
        text: &[u8],
        current_class: &mut CurrentClass,
    ) -> Result<(), InvalidRecord> {
        let mut names = text.split(|byte| *byte == 0).map(|name| decode_name(name, Some(name.len())));
        let (name, signature) = (names.next().ok_or(InvalidRecord)?, names.next().unwrap_or_default());
        match note {
            Note::Ready => self.is_ready = true,
            Note::Failed => self.failure = Some(name),
            Note::Class => {
                self.note_unselected(&name, None);
                *current_class = CurrentClass { class: Some(name), hooked: Hooked::default() };
            }
            Note::NotSelected => {
                self.note_unselected(current_class.class.as_ref().ok_or(InvalidRecord)?, Some(&name))
            }
            Note::Hooked { method, is_intrinsic } => {
                let class = self.select(current_class, &name, text.len())?;
                current_class.hooked.methods += 1;
                current_class.hooked.intrinsics += usize::from(is_intrinsic);
                self.methods.resize(self.methods.len().max(method as usize + 1), None);
                self.methods[method as usize] = Some(Method::new([class, name, signature], true));
            }
            Note::Skipped(reason) => {
                let class = self.select(current_class, &name, text.len())?;
                if name.is_empty() {
                    self.unmatched.retain(|pattern| !pattern.patterns.reaches(class.as_bytes()));
                }
                let what =
                    if name.is_empty() { class.to_string() } else { format!("{class}.{name}{signature}") };
                self.skipped.entry(reason).or_default().entry(what).or_default();
                if reason == SkipReason::Rejected {
                    self.changed.remove(&class);
                }
            }
            Note::Changed => {
                let class = self.select(current_class, "", 0)?;
                // Later versions of the class may have fewer hooks.
                let most = self.changed.entry(class).or_default();
                *most =
                    if current_class.hooked.methods >= most.methods { current_class.hooked } else { *most };
            }
        }
        Ok(())
    }

    /// Accounts for a selected method, or with no name for a whole class, and returns the class.
    fn select(
        &mut self,
        current_class: &CurrentClass,
        method: &str,
        bytes: usize,
    ) -> Result<Rc<str>, InvalidRecord> {
        let class = current_class.class.clone().ok_or(InvalidRecord)?;
        self.bytes += bytes + class.len() + BYTES_PER_NAME;
        self.unmatched.retain(|pattern| !pattern.patterns.matches(class.as_bytes(), Some(method.as_bytes())));
        if self.unmatched.is_empty() {
            self.candidates = FxHashSet::default();
        }
        if self.bytes <= MAX_BYTES { Ok(class) } else { Err(InvalidRecord) }
    }

    /// Remembers a name that was not selected, to explain a pattern that selects nothing.
    fn note_unselected(&mut self, class: &str, method: Option<&str>) {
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

    /// This is for a run that ends before the agent has seen every loaded class, any of which might have matched.
    pub fn forget_unmatched(&mut self) {
        self.unmatched.clear();
    }

    /// Warns about what is missing from the trace, except for what has been reported already.
    pub fn warn(&mut self, is_last: bool) {
        let pid = self.pid;
        for (reason, names) in &mut self.skipped {
            let unreported = names
                .iter_mut()
                .filter_map(|(name, reported)| (!std::mem::replace(reported, true)).then_some(name.as_str()));
            let unreported =
                Vec::from_iter(unreported.inspect(|name| tracing::debug!(?reason, ?name, "left alone")));
            let is_always_unseen = matches!(reason, SkipReason::Native | SkipReason::Exempt);
            if !unreported.is_empty() && (self.lists_the_unseen || !is_always_unseen) {
                notice::warn(format_args!(
                    "left alone in pid {pid}, as {}: {}",
                    explain(*reason),
                    first_of(&unreported)
                ));
            }
        }
        let unhooked = std::mem::take(&mut self.unhooked);
        if !unhooked.is_empty() {
            let names = Vec::from_iter(
                unhooked.iter().map(String::as_str).inspect(|name| tracing::debug!(?name, "unhooked")),
            );
            notice::warn(format_args!(
                "unhooked {} of pid {pid} as too short and frequent for the overhead budget, so later calls are missing from counts, and count as their callers' self time: {}",
                counted(names.len(), "method"),
                first_of(&names)
            ));
        }
        if self.is_sampled {
            // These patterns' classes exist, and a sample may yet show them.
            self.unmatched.retain(|pattern| !pattern.matches_a_name && !pattern.text.starts_with('*'));
        }
        let intrinsics = self.changed.values().map(|hooked| hooked.intrinsics).sum();
        if std::mem::replace(&mut self.reported_intrinsics, intrinsics) == 0
            && intrinsics > 0
            && self.lists_the_unseen
        {
            notice::warn(format_args!(
                "the JVM has intrinsics for {} selected in pid {pid}, and calls that run an intrinsic are not seen",
                counted(intrinsics, "method")
            ));
        }
        for pattern in self.unmatched.iter_mut().filter(|pattern| !pattern.was_reported) {
            pattern.was_reported = true;
            let suggestions = suggest::suggestions(&pattern.text, self.candidates.iter().map(String::as_str));
            let hint = match suggestions.join(" or ").replace('\n', "\\n") {
                _ if pattern.matches_a_name => {
                    "; what it matches is abstract or excluded, so name the classes that have the code".into()
                }
                suggestions if suggestions.is_empty() => suggestions,
                suggestions => format!("; did you mean {suggestions}?"),
            };
            let so_far = if is_last { "" } else { " so far" };
            notice::warn(format_args!(
                "--include '{}' selects no method in pid {pid}{so_far}{hint}",
                pattern.text
            ));
        }
    }
}
