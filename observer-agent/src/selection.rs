//! Matches `--include` and `--exclude` against bytes: UTF-8 in jvmscope, and the JVM's modified UTF-8 in the agent.

use alloc::vec::Vec;

/// The packages of the JDK's own classes.
const JDK_PACKAGES: [&[u8]; 3] = [b"java/", b"jdk/", b"sun/"];

pub fn is_jdk_class(class: &[u8]) -> bool {
    JDK_PACKAGES.iter().any(|package| class.starts_with(package))
}

/// Only `*` is special.
pub fn glob(pattern: &[u8], mut text: &[u8]) -> bool {
    let mut pieces = pattern.split(|byte| *byte == b'*');
    let Some(rest) = pieces.next().and_then(|first| text.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    text = rest;
    for piece in pieces.filter(|piece| !piece.is_empty()) {
        let found = text.windows(piece.len()).position(|window| window == piece);
        let Some(rest) = found.and_then(|at| text.get(at + piece.len()..)) else { return false };
        text = rest;
    }
    text.ends_with(last)
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub class: Vec<u8>,
    /// `None` matches the class itself, with all its methods.
    pub method: Option<Vec<u8>>,
    /// The class ended in `+`.
    pub has_subtypes: bool,
    /// The rule names a method of one class, which may be an abstract or an inherited one.
    pub names_member: bool,
}

impl Rule {
    /// `is_certain` is false if what is taken for the method may be the end of the class's name.
    fn new(class: &[u8], method: Option<&[u8]>, is_certain: bool) -> Self {
        let (class, method) = (class.trim_ascii(), method.map(<[u8]>::trim_ascii));
        let stem = class.strip_suffix(b"+").unwrap_or(class);
        Self {
            class: stem.iter().map(|byte| if *byte == b'.' { b'/' } else { *byte }).collect(),
            method: method.map(Into::into),
            has_subtypes: stem.len() < class.len(),
            names_member: !stem.contains(&b'*')
                && method.is_some_and(|method| is_certain || !method.contains(&b'*')),
        }
    }

    pub fn follows_hierarchy(&self) -> bool {
        self.has_subtypes || self.names_member
    }

    pub fn takes_method(&self, method: &[u8]) -> bool {
        self.method.as_ref().is_none_or(|wanted| glob(wanted, method))
    }

    fn matches(&self, class: &[u8], aliases: &[impl AsRef<[u8]>], method: Option<&[u8]>) -> bool {
        let is_it = |(class, renamed): (&[u8], Option<&[u8]>)| {
            renamed.or(method).map_or(self.method.is_none(), |method| self.takes_method(method))
                && glob(&self.class, class)
        };
        is_it((class, None))
            || self.follows_hierarchy() && aliases.iter().any(|alias| is_it(split_alias(alias.as_ref())))
    }
}

/// Returns an alias's type, and for a lambda's body the name of that type's method.
pub fn split_alias(alias: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = alias.split(|byte| *byte == b'.');
    (parts.next().unwrap_or_default(), parts.next())
}

/// For a lambda's body, returns the descriptor of the method that it implements.
pub fn implemented_descriptor(aliases: &[impl AsRef<[u8]>]) -> Option<&[u8]> {
    aliases.iter().find_map(|alias| alias.as_ref().split(|byte| *byte == b'.').nth(2))
}

const NO_ALIASES: &[&[u8]] = &[];

/// Patterns of classes and methods, of which any may match.
#[derive(Debug, Default)]
pub struct Patterns(Vec<Rule>);

impl Patterns {
    pub fn new(texts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut rules = Vec::new();
        for text in texts {
            let text = text.as_ref();
            let split = |separator: &[u8], at: Option<usize>| {
                Some(Rule::new(
                    text.get(..at?)?,
                    Some(text.get(at? + separator.len()..)?),
                    separator == b"::",
                ))
            };
            match split(b"::", text.windows(2).position(|pair| pair == b"::")) {
                Some(rule) => match rule.class.strip_prefix(b"**/") {
                    // The class is in any package, or in none.
                    Some(simple) => {
                        rules.push(Rule {
                            class: simple.into(),
                            names_member: !simple.contains(&b'*'),
                            ..rule.clone()
                        });
                        rules.push(rule);
                    }
                    None => rules.push(rule),
                },
                None => {
                    rules.push(Rule::new(text, None, false));
                    rules.extend(split(b".", text.iter().rposition(|byte| *byte == b'.')));
                }
            }
        }
        Self(rules)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, class: &[u8], method: Option<&[u8]>) -> bool {
        self.matches_as(class, NO_ALIASES, method)
    }

    /// `aliases` are the other types that the method belongs to: see [`crate::hierarchy`].
    pub fn matches_as(&self, class: &[u8], aliases: &[impl AsRef<[u8]>], method: Option<&[u8]>) -> bool {
        self.0.iter().any(|rule| rule.matches(class, aliases, method))
    }

    pub fn rules(&self) -> &[Rule] {
        &self.0
    }

    /// Whether a pattern with no wildcard names this very method, and not just its class.
    pub fn names(&self, class: &[u8], method: &[u8]) -> bool {
        self.0.iter().any(|rule| rule.class == class && rule.method.as_deref() == Some(method))
    }

    /// Whether some method of the class might match.
    pub fn reaches(&self, class: &[u8]) -> bool {
        self.0.iter().any(|rule| glob(&rule.class, class))
    }

    pub fn reaches_jdk(&self) -> bool {
        JDK_PACKAGES.iter().any(|package| self.reaches_package(package))
    }

    /// Whether a class whose name starts with `prefix` might match.
    fn reaches_package(&self, prefix: &[u8]) -> bool {
        self.0.iter().any(|rule| {
            let fixed = rule.class.split(|byte| *byte == b'*').next().unwrap_or_default();
            fixed.starts_with(prefix) || fixed.len() < rule.class.len() && prefix.starts_with(fixed)
        })
    }
}

#[derive(Default)]
pub struct Selection {
    pub include: Patterns,
    pub exclude: Patterns,
}

impl Selection {
    pub fn selects(&self, class: &[u8], method: Option<&[u8]>) -> bool {
        self.selects_as(class, NO_ALIASES, method)
    }

    pub fn selects_as(&self, class: &[u8], aliases: &[impl AsRef<[u8]>], method: Option<&[u8]>) -> bool {
        (self.include.is_empty() || self.include.matches_as(class, aliases, method))
            && !self.exclude.matches_as(class, aliases, method)
    }

    /// Whether some method of the class might be selected.
    pub fn reaches(&self, class: &[u8]) -> bool {
        self.include.reaches(class) && !self.exclude.matches(class, None)
    }
}
