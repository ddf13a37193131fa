//! `--include`, `--exclude`, `--lock-class` and `--thread`.

pub use observer_agent::selection::Patterns;
use observer_agent::selection::Selection;
use wildmatch::WildMatchPattern;

/// Only `*` is special. An argument cannot hold the NUL that stands in for `?`.
pub type Glob = WildMatchPattern<'*', '\0'>;

pub fn class_glob(pattern: &str) -> Glob {
    Glob::new(&pattern.trim().replace('.', "/"))
}

#[derive(Default)]
pub struct Filter {
    /// The patterns as the user typed them.
    pub include: Vec<String>,
    /// The user gave no pattern, and jvmscope has included everything for its agent.
    pub is_implied: bool,
    pub exclude: Vec<String>,
    /// The patterns of the methods at which call trees begin.
    pub roots: Vec<String>,
    /// The patterns of a script's probes. They are among `include`, and the overhead budget unhooks none of their methods.
    pub probed: Vec<String>,
    /// Each is as `--values` takes it.
    pub values: Vec<String>,
    classes: Selection,
    locks: Vec<Glob>,
    pub(super) threads: ThreadFilter,
}

/// The patterns of `--thread`.
#[derive(Clone, Default)]
pub(super) struct ThreadFilter(Vec<Glob>);

impl ThreadFilter {
    pub fn shows(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|glob| glob.matches(name))
    }
}

impl Filter {
    pub fn new(include: &[String], exclude: &[String], locks: &[String], threads: &[String]) -> Self {
        Self {
            is_implied: false,
            include: include.into(),
            exclude: exclude.into(),
            roots: Vec::new(),
            probed: Vec::new(),
            values: Vec::new(),
            classes: Selection { include: Patterns::new(include), exclude: Patterns::new(exclude) },
            locks: locks.iter().map(|text| class_glob(text)).collect(),
            threads: ThreadFilter(threads.iter().map(|text| Glob::new(text)).collect()),
        }
    }

    pub fn selects_classes(&self) -> bool {
        !self.include.is_empty() || !self.exclude.is_empty()
    }

    pub fn has_patterns(&self) -> bool {
        self.selects_classes() || self.selects_locks() || self.selects_threads()
    }

    pub fn selects_threads(&self) -> bool {
        !self.threads.0.is_empty()
    }

    pub(crate) fn selects_locks(&self) -> bool {
        !self.locks.is_empty()
    }

    pub fn shows(&self, class: &str, method: Option<&str>) -> bool {
        self.classes.selects(class.as_bytes(), method.map(str::as_bytes))
    }

    pub(crate) fn shows_as(&self, class: &str, aliases: &[String], method: &str) -> bool {
        self.classes.selects_as(class.as_bytes(), aliases, Some(method.as_bytes()))
    }

    /// Whether a stack passes `--include` and `--exclude`. Each frame is a class and a method.
    pub(crate) fn shows_stack<'a>(&self, frames: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> bool {
        let matches = |patterns: &Patterns| {
            frames.clone().any(|(class, method)| patterns.matches(class.as_bytes(), Some(method.as_bytes())))
        };
        (self.include.is_empty() || matches(&self.classes.include))
            && (self.exclude.is_empty() || !matches(&self.classes.exclude))
    }

    pub(crate) fn shows_lock(&self, class: &str) -> bool {
        self.locks.is_empty() || self.locks.iter().any(|glob| glob.matches(class))
    }

    pub fn shows_thread(&self, name: &str) -> bool {
        self.threads.shows(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn includes(pattern: &str, class: &str, method: Option<&str>) -> bool {
        Filter::new(&[pattern.into()], &[], &[], &[]).shows(class, method)
    }

    #[test]
    fn patterns_take_dots_slashes_and_methods() {
        for pattern in [
            "com.acme.*",
            "com/acme/Db",
            "*Db",
            "com.acme.Db.query",
            "com/acme/Db::q*",
            "*::query",
            "*.query",
        ] {
            assert!(includes(pattern, "com/acme/Db", Some("query")), "{pattern}");
        }
        for pattern in
            ["com.acme", "Db", "com.acme.D?", "com.acme.Db::update", "com.acme.[D]b", "com.*.acme.Db"]
        {
            assert!(!includes(pattern, "com/acme/Db", Some("query")), "{pattern}");
        }
    }

    #[test]
    fn a_method_pattern_does_not_select_a_class_event() {
        assert!(includes("*.Db", "com/acme/Db", None));
        assert!(!includes("*.Db", "com/acme/Other", None));
    }

    #[test]
    fn the_agents_glob_agrees_with_the_librarys() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |letters: &[u8]| {
            String::from_iter((0..random.usize(..7)).map(|_| letters[random.usize(..letters.len())] as char))
        };
        for _ in 0..50_000 {
            let (pattern, class) = (text(b"ab/*"), text(b"ab/"));
            assert_eq!(
                includes(&pattern, &class, None),
                Glob::new(&pattern).matches(&class),
                "{pattern} on {class}"
            );
        }
    }

    #[test]
    fn exclude_wins() {
        let filter = Filter::new(&["com.*".into()], &["*::toString".into()], &[], &[]);
        assert!(filter.shows("com/A", Some("run")) && !filter.shows("com/A", Some("toString")));
    }
}
