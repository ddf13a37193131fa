//! The warnings about a script. Each place is warned about once.

use crate::diagnostic::Diagnostic;
use crate::limits;
use crate::source::{Sources, Span};

#[derive(Default)]
pub struct Warnings(Vec<Diagnostic>);

impl Warnings {
    /// Warns of a library that cannot be parsed.
    pub fn skipped(&mut self, error: Diagnostic) {
        self.add(error.span(), || error.help("this library is skipped"));
    }

    pub fn add(&mut self, span: Span, warning: impl FnOnce() -> Diagnostic) {
        if self.0.len() < limits::WARNINGS && self.0.iter().all(|known| known.span() != span) {
            self.0.push(warning());
        }
    }

    pub fn render(self, sources: &Sources) -> Vec<String> {
        self.0.into_iter().map(|warning| warning.into_warning(sources)).collect()
    }
}
