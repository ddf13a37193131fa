//! A run-time error in a handler. The machine adds the source position.

use crate::diagnostic::Diagnostic;
use crate::source::Span;

pub type Result<T> = std::result::Result<T, RuntimeError>;

/// The details are boxed, which keeps results small on the hot path.
pub struct RuntimeError(Box<Details>);

struct Details {
    message: String,
    help: Option<String>,
    catchable: bool,
}

impl RuntimeError {
    #[cold]
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), help: None, catchable: true }))
    }

    /// Reports a limit that `-D name` changes.
    #[cold]
    pub fn over_limit(message: String, name: &str) -> Self {
        Self::new(message).help(format!("-D {name}=N changes the limit"))
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// No `try` may hide that a handler has run away.
    pub fn uncatchable(mut self) -> Self {
        self.0.catchable = false;
        self
    }

    /// The message for a `catch`.
    pub fn caught(&self) -> Option<&str> {
        self.0.catchable.then_some(&self.0.message)
    }

    pub fn at(self, span: Span) -> Diagnostic {
        let error = Diagnostic::new(span, self.0.message);
        match self.0.help {
            Some(help) => error.help(help),
            None => error,
        }
    }
}
