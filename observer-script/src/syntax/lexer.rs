//! From text to tokens. The last token is always [`Kind::End`].
//!
//! Command-line arguments are substituted here, as in SystemTap: `@1` is a string, and `$1` is pasted in as
//! tokens, which all take the place of the `$1`.

use std::rc::Rc;

use super::ast::Bytes;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::source::{SourceId, Span};

#[derive(Clone, Debug)]
pub enum Kind<'a> {
    /// A keyword or a name, with any leading `$` or `@`.
    Word(&'a str),
    Number(i64),
    String(Bytes),
    Symbol(&'static str),
    /// An error, unless the preprocessor drops it.
    Refused(Rc<Diagnostic>),
    End,
}

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub kind: Kind<'a>,
    pub span: Span,
    /// No white space separates the token from the previous one, as with the `*` of `gc_*`.
    pub joined: bool,
    /// The inside of a `/** */` comment before it.
    pub doc: Option<&'a str>,
}

impl<'a> Token<'a> {
    /// The text of a word or a symbol, and else nothing.
    pub fn text(&self) -> &'a str {
        match self.kind {
            Kind::Word(text) | Kind::Symbol(text) => text,
            _ => "",
        }
    }
}

/// Longest first, so that the first match is the right one.
const SYMBOLS: &[&str] = &[
    "<<<", "<<=", ">>=", "==", "!=", "<=", ">=", "=~", "!~", "&&", "||", "<<", ">>", "++", "--", "+=", "-=",
    "*=", "/=", "%=", "&=", "^=", "|=", ".=", "->", "%(", "%?", "%:", "%)", "(", ")", "{", "}", "[", "]",
    ",", ";", ".", "=", "?", ":", "+", "-", "*", "/", "%", "<", ">", "!", "~", "&", "^", "|",
];

pub fn tokenize<'a>(source: SourceId, text: &'a str, arguments: &'a [String]) -> Result<Vec<Token<'a>>> {
    if text.len() > limits::SOURCE_BYTES {
        let message = format!("the script is longer than the limit of {} bytes", limits::SOURCE_BYTES);
        return Err(Diagnostic::new(Span::new(source, 0..0), message));
    }
    let mut tokens = Vec::new();
    Lexer { source, text, position: 0, arguments, pasted_at: None }.run(&mut tokens)?;
    // An error at the end is clearest just after the last thing written.
    let end = tokens.last().map_or(0, |token| token.span.range().end);
    tokens.push(Token { kind: Kind::End, span: Span::new(source, end..end), joined: false, doc: None });
    Ok(tokens)
}

struct Lexer<'a> {
    source: SourceId,
    text: &'a str,
    position: usize,
    arguments: &'a [String],
    /// The position of the `$1` whose value is being tokenised.
    pasted_at: Option<Span>,
}

impl<'a> Lexer<'a> {
    fn run(&mut self, tokens: &mut Vec<Token<'a>>) -> Result<()> {
        loop {
            let previous_end = self.position;
            let doc = self.skip_blanks()?;
            let start = self.position;
            let Some(first) = self.rest().chars().next() else { return Ok(()) };
            let joined = start == previous_end;
            let kind = match (first, self.rest().as_bytes().get(1)) {
                ('$' | '@', Some(b'#')) => self.argument_count(first),
                ('$' | '@', Some(b'0'..=b'9')) => match self.argument() {
                    Ok(text) if first == '$' => {
                        self.paste(text, start, joined, tokens)?;
                        continue;
                    }
                    Ok(text) => Kind::String(text.as_bytes().into()),
                    Err(missing) => Kind::Refused(missing.into()),
                },
                ('%', Some(b'{')) => self.embedded_c(),
                ('a'..='z' | 'A'..='Z' | '_' | '$' | '@', _) => Kind::Word(self.word()?),
                ('0'..='9', _) => self.number()?,
                ('"', _) => self.string()?,
                _ => self.symbol(first)?,
            };
            if tokens.len() == limits::TOKENS {
                return Err(self.error(start, format!("the script has over {} tokens", limits::TOKENS)));
            }
            tokens.push(Token { kind, span: self.span_from(start), joined, doc });
        }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.position..]
    }

    fn span_from(&self, start: usize) -> Span {
        self.pasted_at.unwrap_or(Span::new(self.source, start..self.position))
    }

    fn error(&self, start: usize, message: impl Into<String>) -> Diagnostic {
        let error = Diagnostic::new(self.span_from(start), message);
        match self.pasted_at {
            Some(_) => error.help("`$1` pastes an argument in as code; `@1` takes it as a string"),
            None => error,
        }
    }

    /// Skips white space and comments, and returns the last doc comment among them.
    fn skip_blanks(&mut self) -> Result<Option<&'a str>> {
        let mut doc = None;
        loop {
            let rest = self.rest();
            match rest.as_bytes() {
                [b' ' | b'\t'..=b'\r', ..] => self.position += 1,
                [b'#', ..] | [b'/', b'/', ..] => {
                    self.position += rest.find(['\n', '\r']).unwrap_or(rest.len())
                }
                [b'/', b'*', ..] => {
                    self.position += 2;
                    let Some((inside, _)) = self.rest().split_once("*/") else {
                        return Err(self.error(self.position - 2, "this comment has no closing `*/`"));
                    };
                    self.position += inside.len() + 2;
                    doc = inside.strip_prefix('*');
                }
                _ => return Ok(doc),
            }
        }
    }

    /// Takes the first character, which is ASCII, and all that may continue a name.
    fn word(&mut self) -> Result<&'a str> {
        let (start, rest) = (self.position, self.rest());
        let continues = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$');
        let length = 1 + rest.bytes().skip(1).take_while(continues).count();
        self.position += length;
        if length > limits::NAME_BYTES {
            let message = format!("this word is longer than the limit of {} bytes", limits::NAME_BYTES);
            return Err(self.error(start, message));
        }
        Ok(&rest[..length])
    }

    fn number(&mut self) -> Result<Kind<'a>> {
        let start = self.position;
        let word = self.word()?;
        number_in(word)
            .map(Kind::Number)
            .map_err(|radix| self.error(start, format!("`{word}` is not a 64-bit number in base {radix}")))
    }

    fn string(&mut self) -> Result<Kind<'a>> {
        let start = self.position;
        self.position += 1;
        let mut bytes = Vec::new();
        loop {
            match self.rest_bytes() {
                [] | [b'\n' | b'\r', ..] | [b'\\'] | [b'\\', b'\r' | b'\n', ..] => {
                    self.position = start + 1;
                    return Err(self.error(start, "this string has no closing quote on its line"));
                }
                [b'"', ..] => break,
                [b'\\', after @ ..] => {
                    let (byte, length) = unescape(after);
                    bytes.push(byte);
                    self.position += 1 + length;
                }
                [byte, ..] => {
                    bytes.push(*byte);
                    self.position += 1;
                }
            }
        }
        self.position += 1;
        Ok(Kind::String(bytes.into()))
    }

    /// Unlike [`Self::rest`], this may start inside a character.
    fn rest_bytes(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.position..]
    }

    fn symbol(&mut self, first: char) -> Result<Kind<'a>> {
        let (start, rest) = (self.position, self.rest_bytes());
        let matches = |symbol: &&&str| symbol.as_bytes()[0] == rest[0] && rest.starts_with(symbol.as_bytes());
        let Some(&symbol) = SYMBOLS.iter().find(matches) else {
            self.position += first.len_utf8();
            let error = self.error(start, format!("unexpected character {first:?}"));
            return Err(if first == '\'' { error.help("strings take double quotes") } else { error });
        };
        self.position += symbol.len();
        Ok(Kind::Symbol(symbol))
    }

    fn embedded_c(&mut self) -> Kind<'a> {
        self.position += 2;
        let error = self.error(self.position - 2, "embedded C cannot run: jvmscope builds no kernel module");
        self.position += self.rest().find("%}").map_or(self.rest().len(), |length| length + 2);
        Kind::Refused(error.into())
    }

    fn argument_count(&mut self, sigil: char) -> Kind<'a> {
        self.position += 2;
        match sigil {
            '$' => Kind::Number(self.arguments.len() as i64),
            _ => Kind::String(self.arguments.len().to_string().as_bytes().into()),
        }
    }

    fn argument(&mut self) -> Result<&'a str> {
        let start = self.position;
        let word = self.word()?;
        if self.pasted_at.is_some() {
            return Err(self.error(start, format!("an argument cannot refer to `{word}`")));
        }
        let index = word[1..].parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        index.and_then(|index| self.arguments.get(index)).map(String::as_str).ok_or_else(|| {
            let given = self.arguments.len();
            self.error(start, format!("there is no argument `{word}`: the script was given {given}"))
                .help("arguments follow the script on the command line, and count from 1")
        })
    }

    fn paste(&self, text: &'a str, start: usize, joined: bool, tokens: &mut Vec<Token<'a>>) -> Result<()> {
        let first = tokens.len();
        Lexer { text, position: 0, pasted_at: Some(self.span_from(start)), ..*self }.run(tokens)?;
        if let Some(token) = tokens.get_mut(first) {
            token.joined &= joined;
        }
        Ok(())
    }
}

/// Reads a number as C writes it. An error gives the base that was tried.
pub fn number_in(word: &str) -> std::result::Result<i64, u32> {
    let (digits, radix) = match word.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&word[2..], 16),
        [b'0', ..] => (word, 8),
        _ => (word, 10),
    };
    // Numbers from 2^63 up wrap, so that masks and the least long can be written.
    u64::from_str_radix(digits, radix).map(|number| number as i64).map_err(|_| radix)
}

/// Decodes one of C's escapes from what follows a backslash, giving the byte and the length taken.
fn unescape(text: &[u8]) -> (u8, usize) {
    let digits = |text: &[u8], radix: u32, most: usize| {
        let digits = text.iter().take(most).map_while(|byte| char::from(*byte).to_digit(radix));
        digits.fold((0, 0), |(value, length), digit| ((u32::from(value) * radix + digit) as u8, length + 1))
    };
    match text {
        [b'0'..=b'7', ..] => digits(text, 8, 3),
        [b'x', first, ..] if first.is_ascii_hexdigit() => {
            let (byte, length) = digits(&text[1..], 16, 2);
            (byte, length + 1)
        }
        [b'a', ..] => (0x07, 1),
        [b'b', ..] => (0x08, 1),
        [b't', ..] => (b'\t', 1),
        [b'n', ..] => (b'\n', 1),
        [b'v', ..] => (0x0b, 1),
        [b'f', ..] => (0x0c, 1),
        [b'r', ..] => (b'\r', 1),
        [other, ..] => (*other, 1),
        [] => (b'\\', 0),
    }
}
