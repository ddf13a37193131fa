//! From text to a syntax tree. Nothing here knows what a name means.

pub mod ast;
mod cursor;
mod expression;
mod item;
mod lexer;
mod statement;

use super::diagnostic::Result;
use super::source::{SourceId, Sources};

/// Parses one source. `arguments` are the values of `$1`, `@1` and so on.
pub fn parse(sources: &Sources, source: SourceId, arguments: &[String]) -> Result<ast::File> {
    let tokens = lexer::tokenize(source, &sources.get(source).text, arguments)?;
    item::file(&mut cursor::Cursor::new(&tokens))
}
