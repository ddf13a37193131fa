//! The named probes, as the tapsets define them.

use super::{Mark, Meaning, Read, Scope};
use crate::event::coverage::Family;

/// A tapset variable that is read straight from a mark's arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub read: Read,
}

/// Pairs an end event with its begin event, which gives it a duration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pairing {
    /// The full name of the alias that begins the span.
    pub begin: String,
    /// Fields that both events have, and that must be equal.
    pub keys: Vec<String>,
    /// The two events may come from different threads of one JVM.
    pub any_thread: bool,
}

/// Part of an event's line in the text trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TextPart {
    Literal(String),
    /// A position in [`Alias::fields`].
    Field {
        index: usize,
        hex: bool,
    },
    /// A field with its label, both left out if its value is an empty string.
    Optional {
        index: usize,
        label: String,
    },
}

#[derive(Clone, Debug)]
pub struct Alias {
    /// Such as `hotspot.method_entry`.
    pub name: String,
    pub summary: String,
    /// The `--events` group.
    pub group: String,
    pub mark: Mark,
    pub meaning: Meaning,
    pub scope: Scope,
    /// `None` if the overhead budget never detaches the probe.
    pub family: Option<Family>,
    /// The positions in `fields` of the values that label an event, such as a collection's kind and cause.
    pub subject: Vec<usize>,
    /// The JVM flag without which the mark never fires.
    pub flag: Option<String>,
    /// The first JDK that has the mark, if some lack it.
    pub since: Option<u32>,
    pub fields: Vec<Field>,
    pub pairing: Option<Pairing>,
    /// What the text trace shows after the probe's name.
    pub text: Vec<TextPart>,
}

impl Alias {
    /// Makes an alias with no fields and no optional tags.
    pub fn new(name: String, summary: String, group: &str, mark: Mark) -> Self {
        Self {
            name,
            summary,
            group: group.into(),
            mark,
            meaning: Meaning::Other,
            scope: Scope::Thread,
            family: None,
            subject: Vec::new(),
            flag: None,
            since: None,
            fields: Vec::new(),
            pairing: None,
            text: Vec::new(),
        }
    }

    pub fn subject_fields(&self) -> impl Iterator<Item = &Field> {
        self.subject.iter().map(|position| &self.fields[*position])
    }

    pub fn field_position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// The number of the mark's arguments. The alias's fields cover all of them.
    pub fn arguments(&self) -> u8 {
        self.fields.iter().map(|field| field.read.last_argument()).max().unwrap_or(0)
    }
}

#[derive(Clone, Debug)]
pub struct Catalog {
    /// One for each of libjvm's marks, in the tapsets' order.
    pub aliases: Vec<Alias>,
    pub profile: Alias,
}

impl Catalog {
    pub fn new(aliases: Vec<Alias>) -> Self {
        let summary =
            "A thread of the JVM is on a CPU; it fires 99 times a second for each, and has a stack.";
        let profile = Alias::new(Mark::profile().to_string(), summary.into(), "profile", Mark::profile());
        Self { aliases, profile }
    }

    pub fn named(&self, name: &str) -> Option<&Alias> {
        self.aliases.iter().chain([&self.profile]).find(|alias| alias.name == name)
    }

    /// Finds the one alias that has `meaning`.
    pub fn meaning(&self, meaning: Meaning) -> Option<&Alias> {
        self.aliases.iter().find(|alias| alias.meaning == meaning && meaning != Meaning::Other)
    }

    pub fn on_mark(&self, mark: &Mark) -> Option<&Alias> {
        self.aliases.iter().chain([&self.profile]).find(|alias| alias.mark == *mark)
    }
}
