//! The parser's place among the tokens. It never moves past the end, and it bounds the parser's recursion.

use super::ast::{Bytes, Name};
use super::lexer::{Kind, Token};
use crate::script::diagnostic::{Diagnostic, Result};
use crate::script::limits;
use crate::script::source::Span;

const KEYWORDS: &[&str] = &[
    "break", "catch", "continue", "delete", "else", "for", "foreach", "function", "global", "if", "in",
    "limit", "long", "next", "private", "probe", "return", "string", "try", "while",
];

pub struct Cursor<'a> {
    tokens: &'a [Token<'a>],
    position: usize,
    nesting: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(tokens: &'a [Token<'a>]) -> Self {
        Self { tokens, position: 0, nesting: 0 }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn peek(&self) -> &'a Token<'a> {
        &self.tokens[self.position]
    }

    /// The text of the next token if it is a word or a symbol, and else nothing.
    pub fn peek_text(&self) -> &'a str {
        match self.peek().kind {
            Kind::Word(text) | Kind::Symbol(text) => text,
            _ => "",
        }
    }

    pub fn advance(&mut self) -> Span {
        let span = self.peek().span;
        self.position = (self.position + 1).min(self.tokens.len() - 1);
        span
    }

    /// From `start` to the last token taken.
    pub fn span_from(&self, start: Span) -> Span {
        start.to(self.tokens[self.position.saturating_sub(1)].span)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.peek_text() == text;
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// Takes the name of a variable or a function.
    pub fn name(&mut self, expected: &str) -> Result<Name> {
        match self.peek().kind {
            Kind::Word(word) if !KEYWORDS.contains(&word) && !word.starts_with(['$', '@']) => {
                Ok(Name { text: word.into(), span: self.advance() })
            }
            _ => Err(self.expected(expected)),
        }
    }

    /// Takes adjacent string literals as one. As in C, a NUL ends the string.
    pub fn string(&mut self) -> Result<Bytes> {
        let mut bytes = Vec::new();
        while let Kind::String(part) = &self.peek().kind {
            bytes.extend_from_slice(part);
            let span = self.advance();
            if bytes.len() > limits::STRING_BYTES {
                return Err(limits::string_too_long(span));
            }
        }
        Ok(bytes.split(|byte| *byte == 0).next().unwrap_or_default().into())
    }

    /// Every recursion of the parser passes through here.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == limits::NESTING {
            let message = format!("this is nested deeper than the limit of {} levels", limits::NESTING);
            return Err(Diagnostic::new(self.peek().span, message));
        }
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        let found = match self.peek().kind {
            Kind::Word(text) | Kind::Symbol(text) => format!("`{text}`"),
            Kind::Number(_) => "a number".into(),
            Kind::String(_) => "a string".into(),
            Kind::End => "the end of the script".into(),
        };
        Diagnostic::new(self.peek().span, format!("expected {what}, found {found}"))
    }

    /// Refuses the construct that the next token begins.
    pub fn unsupported(&self, construct: &str) -> Diagnostic {
        Diagnostic::unsupported(self.peek().span, construct)
    }
}
