//! From text to a syntax tree. Nothing here knows what a name means.

pub mod ast;
mod conditional;
mod cursor;
mod expression;
mod item;
mod lexer;
mod macros;
mod operator;
mod point;
mod statement;
mod walk;

use self::cursor::{Cursor, PrivateNames};
pub use self::lexer::number_in;
use self::lexer::{Kind, Token};
pub use self::macros::Macros;
pub use self::walk::VariableUse;
use super::diagnostic::Result;
use super::source::{SourceId, Sources};

/// Parses a source that has no use for the preprocessor. `arguments` are the values of `$1`, `@1` and so on.
pub fn parse(sources: &Sources, source: SourceId, arguments: &[String]) -> Result<ast::File> {
    let tokens = lexer::tokenize(source, &sources.get(source).text, arguments)?;
    item::file(&mut Cursor::new(&tokens, None))
}

/// Parses files that share the same arguments and libraries of macros.
pub struct Parser<'a> {
    pub sources: &'a Sources,
    pub arguments: &'a [String],
    pub kernel_release: &'a str,
    pub macros: Macros<'a>,
}

impl<'a> Parser<'a> {
    /// Loads the macros of a `.stpm` file. Conditionals are evaluated first there, so that they can choose among
    /// definitions.
    pub fn add_macros(&mut self, source: SourceId) -> Result<()> {
        let rest = self.macros.expand(&conditional::expand(&self.tokenize(source)?, self.kernel_release)?)?;
        let cursor = Cursor::new(&rest, None);
        if matches!(cursor.peek().kind, Kind::End) { Ok(()) } else { Err(cursor.expected("`@define`")) }
    }

    pub fn script(&self, source: SourceId) -> Result<ast::File> {
        item::file(&mut Cursor::new(&self.preprocess(source)?, None))
    }

    /// Parses a library. What it declares `private` gets names that no other file can use.
    pub fn library(&self, source: SourceId) -> Result<ast::File> {
        let tokens = self.preprocess(source)?;
        let file = item::file(&mut Cursor::new(&tokens, None))?;
        let private = PrivateNames {
            prefix: format!("{}:", self.sources.get(source).name),
            globals: file.globals.iter().filter(|it| it.private).map(|it| it.name.text.clone()).collect(),
            functions: file.functions.iter().filter(|it| it.private).map(|it| it.name.text.clone()).collect(),
        };
        if private.globals.is_empty() && private.functions.is_empty() {
            return Ok(file);
        }
        item::file(&mut Cursor::new(&tokens, Some(&private)))
    }

    fn tokenize(&self, source: SourceId) -> Result<Vec<Token<'a>>> {
        lexer::tokenize(source, &self.sources.get(source).text, self.arguments)
    }

    fn preprocess(&self, source: SourceId) -> Result<Vec<Token<'a>>> {
        conditional::expand(&self.macros.clone().expand(&self.tokenize(source)?)?, self.kernel_release)
    }
}
