//! The first pass of the preprocessor: `@define`. As in SystemTap, it runs before conditionals are decided.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::lexer::Token;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::source::Span;

struct Macro<'a> {
    parameters: Vec<&'a str>,
    body: Vec<Token<'a>>,
}

/// Macros by name, without the `@`.
#[derive(Clone, Default)]
pub struct Macros<'a>(FxHashMap<&'a str, Rc<Macro<'a>>>);

/// The parameters of the macro being expanded, with their values.
type Arguments<'a> = [(&'a str, Vec<Token<'a>>)];

impl<'a> Macros<'a> {
    /// Expands one file, and keeps what it defines.
    pub fn expand(&mut self, tokens: &[Token<'a>]) -> Result<Vec<Token<'a>>> {
        let mut expansion = Expansion { macros: self, own: Macros::default(), depth: 0, work: 0 };
        let mut out = Vec::with_capacity(tokens.len());
        expansion.tokens(tokens, &[], &mut out)?;
        let own = expansion.own;
        self.0.extend(own.0);
        Ok(out)
    }
}

struct Expansion<'m, 'a> {
    macros: &'m Macros<'a>,
    /// This file's macros, which shadow a library's.
    own: Macros<'a>,
    depth: usize,
    /// Tokens looked at. Counting only those produced would miss macros that expand to nothing.
    work: usize,
}

impl<'a> Expansion<'_, 'a> {
    fn tokens(
        &mut self,
        mut rest: &[Token<'a>],
        arguments: &Arguments<'a>,
        out: &mut Vec<Token<'a>>,
    ) -> Result<()> {
        while let Some(token) = rest.split_off_first() {
            self.spend(1, token.span)?;
            let Some(name) = token.text().strip_prefix('@') else {
                out.push(token.clone());
                continue;
            };
            let first = out.len();
            if name == "define" {
                self.define(token.span, &mut rest)?;
            } else if let Some((_, value)) = arguments.iter().find(|(parameter, _)| *parameter == name) {
                self.spend(value.len(), token.span)?;
                out.extend_from_slice(value);
            } else if let Some(called) = self.own.0.get(name).or(self.macros.0.get(name)).cloned() {
                self.invoke(&called, token, &mut rest, arguments, out)?;
            } else {
                out.push(token.clone());
            }
            if let Some(first) = out.get_mut(first) {
                first.joined = token.joined;
            }
        }
        Ok(())
    }

    fn spend(&mut self, tokens: usize, span: Span) -> Result<()> {
        self.work += tokens;
        if self.work > limits::TOKENS + 1 {
            return Err(limits::expands_too_far(span, limits::TOKENS, "tokens"));
        }
        Ok(())
    }

    fn define(&mut self, span: Span, rest: &mut &[Token<'a>]) -> Result<()> {
        let malformed = || {
            Diagnostic::new(span, "this `@define` is malformed")
                .help("write `@define name %( ... %)` or `@define name(a, b) %( ... @a ... %)`")
        };
        let is_name =
            |text: &&str| text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        let mut next = || rest.split_off_first().map_or("", Token::text);
        let name = Some(next()).filter(is_name).ok_or_else(malformed)?;
        let (mut parameters, mut after) = (Vec::new(), next());
        if after == "(" {
            while after == "," || parameters.is_empty() {
                parameters.push(Some(next()).filter(is_name).ok_or_else(malformed)?);
                after = next();
            }
            if parameters.len() > limits::MACRO_PARAMETERS {
                let message =
                    format!("there are more parameters than the limit of {}", limits::MACRO_PARAMETERS);
                return Err(Diagnostic::new(span, message));
            }
            after = if after == ")" { next() } else { "" };
        }
        if after != "%(" {
            return Err(malformed());
        }
        let (body, _) = take_until(rest, &["%("], &["%)"], &["%)"]).ok_or_else(malformed)?;
        self.spend(body.len(), span)?;
        match self.own.0.insert(name, Rc::new(Macro { parameters, body: body.into() })) {
            Some(_) => Err(Diagnostic::new(span, format!("the macro `@{name}` is defined twice"))),
            None => Ok(()),
        }
    }

    fn invoke(
        &mut self,
        called: &Macro<'a>,
        name: &Token<'a>,
        rest: &mut &[Token<'a>],
        outer: &Arguments<'a>,
        out: &mut Vec<Token<'a>>,
    ) -> Result<()> {
        if self.depth == limits::NESTING {
            return Err(limits::nested_too_deep(name.span).help("a macro cannot use itself"));
        }
        self.depth += 1;
        let count = called.parameters.len();
        let miscounted = || {
            let message = format!("`{}` takes ({})", name.text(), called.parameters.join(", "));
            Diagnostic::new(name.span, message)
        };
        if count > 0 && rest.split_off_first().map(Token::text) != Some("(") {
            return Err(miscounted());
        }
        let mut arguments = Vec::new();
        for parameter in &called.parameters {
            let (written, closing) =
                take_until(rest, &["(", "[", "{"], &[")", "]", "}"], &[",", ")"]).ok_or_else(miscounted)?;
            if (closing == ")") != (arguments.len() + 1 == count) {
                return Err(miscounted());
            }
            let mut value = Vec::new();
            self.tokens(written, outer, &mut value)?;
            arguments.push((*parameter, value));
        }
        self.tokens(&called.body, &arguments, out)?;
        self.depth -= 1;
        Ok(())
    }
}

/// Takes the tokens before the first of `ends` that no bracket encloses, and that end itself.
pub fn take_until<'t, 'a>(
    rest: &mut &'t [Token<'a>],
    opening: &[&str],
    closing: &[&str],
    ends: &[&str],
) -> Option<(&'t [Token<'a>], &'a str)> {
    let mut depth = 0_isize;
    let length = rest.iter().map(Token::text).position(|text| {
        let found = depth == 0 && ends.contains(&text);
        depth += isize::from(opening.contains(&text)) - isize::from(closing.contains(&text));
        found
    })?;
    let taken = (&rest[..length], rest[length].text());
    *rest = &rest[length + 1..];
    Some(taken)
}
