//! What is wrong with a script, and where. Every message about a script has a place in a source.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use observer_events::event::escape_controls;
use observer_events::suggest::nearest;

use super::source::{Sources, Span};

/// A huge expression is marked only at its start, so that its error still fits a screen.
const MAX_MARKED_BYTES: usize = 200;
/// The renderer takes seconds over a line of many megabytes.
const MAX_BYTES_AFTER: usize = 4096;

pub type Result<T> = std::result::Result<T, Diagnostic>;

/// The details are boxed, which keeps results small in the recursive stages.
#[derive(Clone, Debug)]
pub struct Diagnostic(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    span: Span,
    message: String,
    help: Option<String>,
}

impl Diagnostic {
    #[cold]
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self(Box::new(Details { span, message: message.into(), help: None }))
    }

    /// Reports a part of SystemTap's language that jvmscope lacks.
    pub fn unsupported(span: Span, construct: impl fmt::Display) -> Self {
        Self::new(span, format!("jvmscope does not support {construct}"))
    }

    pub fn span(&self) -> Span {
        self.0.span
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Offers the candidate nearest to `word` in place of any other help, if one is near.
    pub fn suggest<'a>(self, word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(word, candidates) {
            Some(candidate) => self.help(format!("did you mean `{candidate}`?")),
            None => self,
        }
    }

    pub fn into_error(self, sources: &Sources) -> ScriptError {
        ScriptError(self.render(Level::ERROR, sources))
    }

    pub fn into_warning(self, sources: &Sources) -> String {
        self.render(Level::WARNING, sources)
    }

    fn render(&self, level: Level<'_>, sources: &Sources) -> String {
        let Details { span, message, help } = &*self.0;
        let source = sources.get(span.source);
        let mut marked = span.range();
        marked.end = marked.end.min(source.text.floor_char_boundary(marked.start + MAX_MARKED_BYTES));
        let snippet =
            Snippet::source(&source.text[..source.text.floor_char_boundary(marked.end + MAX_BYTES_AFTER)])
                .path(escape_controls(&source.name))
                .annotation(AnnotationKind::Primary.span(marked));
        let report = level
            .primary_title(escape_controls(message))
            .element(snippet)
            .elements(help.iter().map(|help| Level::HELP.message(escape_controls(help))));
        Renderer::plain().render(&[report])
    }
}

/// A rendered diagnostic of several lines. It starts with `error: ` and has no final newline.
#[derive(Debug)]
pub struct ScriptError(String);

impl ScriptError {
    pub fn followed_by(self, warnings: &[String]) -> Self {
        Self([&[self.0], warnings].concat().join("\n"))
    }
}

impl fmt::Display for ScriptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ScriptError {}
