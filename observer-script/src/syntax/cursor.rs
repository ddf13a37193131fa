//! The parser's place among the tokens. It never moves past the end, and it bounds the parser's recursion.

use rustc_hash::FxHashSet;

use super::ast::{Bytes, Literal, Name};
use super::lexer::{Kind, Token};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::source::Span;

const KEYWORDS: &[&str] = &[
    "break", "catch", "continue", "delete", "else", "for", "foreach", "function", "global", "if", "in",
    "limit", "long", "next", "private", "probe", "return", "string", "try", "while",
];

pub struct Cursor<'a> {
    tokens: &'a [Token<'a>],
    position: usize,
    nesting: usize,
    private: Option<&'a PrivateNames>,
    pub in_function: bool,
}

/// A library's `private` names. Each gets a prefix that no other file can write.
pub struct PrivateNames {
    pub prefix: String,
    pub globals: FxHashSet<String>,
    pub functions: FxHashSet<String>,
}

impl<'a> Cursor<'a> {
    pub fn new(tokens: &'a [Token<'a>], private: Option<&'a PrivateNames>) -> Self {
        Self { tokens, position: 0, nesting: 0, private, in_function: false }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn peek(&self) -> &'a Token<'a> {
        &self.tokens[self.position]
    }

    /// The text of the next token if it is a word or a symbol, and else nothing.
    pub fn peek_text(&self) -> &'a str {
        self.peek().text()
    }

    /// The text of a later token, as for [`Self::peek_text`].
    pub fn text_ahead(&self, by: usize) -> &'a str {
        self.tokens.get(self.position + by).map_or("", Token::text)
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

    pub fn variable(&mut self, expected: &str) -> Result<Name> {
        self.name(expected, |private| &private.globals)
    }

    pub fn function(&mut self) -> Result<Name> {
        self.name("the name of a function", |private| &private.functions)
    }

    fn name(&mut self, expected: &str, hidden: fn(&PrivateNames) -> &FxHashSet<String>) -> Result<Name> {
        match self.peek().kind {
            Kind::Word(word) if !KEYWORDS.contains(&word) && !word.starts_with(['$', '@']) => {
                let private = self.private.filter(|private| hidden(private).contains(word));
                let prefix = private.map_or("", |private| &private.prefix);
                Ok(Name { text: [prefix, word].concat(), span: self.advance() })
            }
            _ => Err(self.expected(expected)),
        }
    }

    pub fn number(&mut self) -> Result<i64> {
        let negative = self.eat("-");
        let Kind::Number(number) = self.peek().kind else { return Err(self.expected("a number")) };
        self.advance();
        Ok(if negative { number.wrapping_neg() } else { number })
    }

    pub fn literal(&mut self) -> Result<Literal> {
        match self.peek().kind {
            Kind::Number(_) | Kind::Symbol("-") => self.number().map(Literal::Long),
            Kind::String(_) => self.string().map(Literal::String),
            _ => Err(self.expected("a number or a string")),
        }
    }

    /// Takes items with commas between them, and then `closing`.
    pub fn list<T>(&mut self, closing: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while !self.eat(closing) {
            if !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{closing}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Takes adjacent string literals as one. As in C, a NUL ends the string.
    pub fn string(&mut self) -> Result<Bytes> {
        let mut bytes = Vec::new();
        while let Kind::String(part) = &self.peek().kind {
            bytes.extend_from_slice(part);
            let span = self.advance();
            if bytes.len() > limits::STRING_BYTES {
                return Err(Diagnostic::new(span, limits::string_too_long()));
            }
        }
        Ok(bytes.split(|byte| *byte == 0).next().unwrap_or_default().into())
    }

    /// Every recursion of the parser passes through here.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == limits::NESTING {
            return Err(limits::nested_too_deep(self.peek().span));
        }
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        let found = match &self.peek().kind {
            Kind::Refused(error) => return Diagnostic::clone(error),
            Kind::Word(text) | Kind::Symbol(text) => format!("`{text}`"),
            Kind::Number(_) => "a number".into(),
            Kind::String(_) => "a string".into(),
            Kind::End => "the end of the script".into(),
        };
        Diagnostic::new(self.peek().span, format!("expected {what}, found {found}"))
    }
}
