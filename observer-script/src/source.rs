//! Script texts, and places in them. A span always lies on character boundaries of its own source.

use std::borrow::Cow;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub source: SourceId,
    start: u32,
    end: u32,
}

impl Span {
    pub fn new(source: SourceId, range: Range<usize>) -> Self {
        Self { source, start: range.start as u32, end: range.end as u32 }
    }

    /// From the start of this span to the end of a later one. A macro's tokens may lie anywhere else.
    pub fn to(self, last: Span) -> Self {
        if last.source == self.source { Self { end: last.end.max(self.end), ..self } } else { self }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub text: Cow<'static, str>,
}

#[derive(Debug, Default)]
pub struct Sources(Vec<Source>);

impl Sources {
    pub fn add(&mut self, name: &str, text: Cow<'static, str>) -> SourceId {
        self.0.push(Source { name: name.into(), text });
        SourceId(self.0.len() as u32 - 1)
    }

    /// Adds a user's file, without its byte order mark. A lone CR becomes LF, so that lines count right.
    pub fn add_file(&mut self, name: &str, text: &str) -> SourceId {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        self.add(name, text.replace("\r\n", "\n").replace('\r', "\n").into())
    }

    pub fn get(&self, id: SourceId) -> &Source {
        &self.0[id.0 as usize]
    }
}
