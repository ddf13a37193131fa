//! `printf` formats. They are parsed at compile time, so a running handler only sees valid formats.

use std::io::Write;

use super::diagnostic::{Diagnostic, Result};
use super::limits;
use super::source::Span;

#[derive(Debug)]
pub enum Segment<'a> {
    Literal(&'a [u8]),
    Conversion(Conversion),
}

#[derive(Debug)]
pub struct Conversion {
    pub style: Style,
    pub width: Option<Size>,
    pub precision: Option<Size>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Fixed(usize),
    /// `*`: the size is taken from the arguments.
    Argument,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    Signed,
    Unsigned,
    Octal,
    LowerHex,
    UpperHex,
    Character,
    String,
    /// `%b`: the long's own bytes.
    Binary,
    /// `%m` and `%M`: the memory at an address, as it is or in hex.
    Memory {
        hex: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Flags {
    left: bool,
    zeros: bool,
    plus: bool,
    space: bool,
    alternate: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub notation: Notation,
    flags: Flags,
}

/// The sizes of one conversion, once any `*` is known.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// A negative width pads on the right.
    pub width: isize,
    pub precision: Option<usize>,
}

pub fn parse(mut format: &[u8], span: Span) -> Result<Vec<Segment<'_>>> {
    let mut segments = Vec::new();
    loop {
        let (segment, rest) = match format {
            [] => return Ok(segments),
            [b'%', b'%', rest @ ..] => (Segment::Literal(b"%"), rest),
            [b'%', rest @ ..] => {
                let mut rest = rest;
                (Segment::Conversion(conversion(&mut rest, span)?), rest)
            }
            _ => {
                let (text, rest) = format.split_at(memchr::memchr(b'%', format).unwrap_or(format.len()));
                (Segment::Literal(text), rest)
            }
        };
        segments.push(segment);
        format = rest;
    }
}

fn conversion(rest: &mut &[u8], span: Span) -> Result<Conversion> {
    let given = take_while(rest, |byte| b"-0+ #".contains(byte));
    let [left, zeros, plus, space, alternate] = b"-0+ #".map(|flag| given.contains(&flag));
    let mut flags = Flags { left, zeros, plus, space, alternate };
    let width = size(rest, span)?;
    let precision = if eat(rest, b'.') { size(rest, span)?.or(Some(Size::Fixed(0))) } else { None };
    // Every long has 64 bits, so C's `l` changes nothing.
    eat(rest, b'l');
    let notation = match rest.split_off_first() {
        Some(b'd' | b'i') => Notation::Signed,
        Some(b'u') => Notation::Unsigned,
        Some(b'o') => Notation::Octal,
        Some(b'x') => Notation::LowerHex,
        Some(b'X') => Notation::UpperHex,
        Some(b'p') => {
            flags.alternate = true;
            Notation::LowerHex
        }
        Some(b'c') => Notation::Character,
        Some(b's') => Notation::String,
        Some(b'b') => Notation::Binary,
        Some(&letter @ (b'm' | b'M')) => Notation::Memory { hex: letter == b'M' },
        other => {
            let message = match other {
                Some(letter) => format!("`%{}` is not a conversion", letter.escape_ascii()),
                None => "this format ends in the middle of a conversion".into(),
            };
            return Err(
                Diagnostic::new(span, message).help("use one of %d %i %u %x %X %o %c %s %p %b %m %M %%")
            );
        }
    };
    Ok(Conversion { style: Style { notation, flags }, width, precision })
}

fn size(rest: &mut &[u8], span: Span) -> Result<Option<Size>> {
    if eat(rest, b'*') {
        return Ok(Some(Size::Argument));
    }
    let digits = take_while(rest, u8::is_ascii_digit);
    let size = digits.iter().try_fold(0, |size, digit| {
        Some(size * 10 + usize::from(digit - b'0')).filter(|size| *size <= limits::FORMAT_WIDTH)
    });
    let size = size.ok_or_else(|| Diagnostic::new(span, limits::format_too_wide()))?;
    Ok((!digits.is_empty()).then_some(Size::Fixed(size)))
}

fn eat(rest: &mut &[u8], byte: u8) -> bool {
    rest.first() == Some(&byte) && rest.split_off_first().is_some()
}

fn take_while<'a>(rest: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (taken, after) = rest.split_at(rest.iter().take_while(|byte| wanted(byte)).count());
    *rest = after;
    taken
}

impl Conversion {
    /// `%p`.
    pub fn pointer() -> Self {
        let flags = Flags { alternate: true, ..Flags::default() };
        Self { style: Style { notation: Notation::LowerHex, flags }, width: None, precision: None }
    }

    pub fn sized(notation: Notation, width: usize) -> Self {
        Self {
            style: Style { notation, flags: Flags::default() },
            width: Some(Size::Fixed(width)),
            precision: None,
        }
    }

    /// Whether this is a bare `%d` or `%s`.
    pub fn is_plain(&self) -> bool {
        matches!(self.style.notation, Notation::Signed | Notation::String)
            && (self.style.flags, self.width, self.precision) == (Flags::default(), None, None)
    }
}

impl Style {
    /// Whether the converted value is on the string stack.
    pub fn takes_text(self) -> bool {
        matches!(self.notation, Notation::String | Notation::Memory { .. })
    }

    pub fn may_give_nul(self) -> bool {
        matches!(self.notation, Notation::Character | Notation::Binary | Notation::Memory { hex: false })
    }

    pub fn append_long(self, value: i64, sizes: Sizes, out: &mut Vec<u8>) {
        let start = out.len();
        if self.notation == Notation::Binary {
            let size = sizes.precision.unwrap_or(sizes.width.unsigned_abs());
            return out
                .extend_from_slice(&value.to_le_bytes()[..if matches!(size, 1 | 2 | 4) { size } else { 8 }]);
        }
        if self.notation == Notation::Character {
            if self.flags.alternate {
                append_escaped(value as u8, out)
            } else {
                out.push(value as u8)
            }
            return self.pad(start, sizes, out);
        }
        let prefix = self.prefix(value);
        out.extend_from_slice(prefix.as_bytes());
        let digits = out.len();
        // Writing to a vector cannot fail.
        _ = match self.notation {
            Notation::Octal => write!(out, "{value:o}"),
            Notation::LowerHex => write!(out, "{value:x}"),
            Notation::UpperHex => write!(out, "{value:X}"),
            Notation::Unsigned => write!(out, "{}", value as u64),
            _ => write!(out, "{}", value.unsigned_abs()),
        };
        let least_digits = match sizes.precision {
            Some(precision) => precision,
            None if self.flags.zeros && !self.pads_right(sizes) => {
                sizes.width.unsigned_abs().saturating_sub(prefix.len())
            }
            None => 0,
        };
        insert(out, digits, b'0', least_digits.saturating_sub(out.len() - digits));
        self.pad(start, sizes, out);
    }

    /// Truncates and pads the string that `out` holds from `start` on.
    pub fn fit_string(self, start: usize, sizes: Sizes, out: &mut Vec<u8>) {
        if let Some(precision) = sizes.precision {
            out.truncate(start + precision);
        }
        if self.notation == (Notation::Memory { hex: true }) {
            for byte in out.split_off(start) {
                _ = write!(out, "{byte:02x}");
            }
        }
        self.pad(start, sizes, out);
    }

    fn prefix(self, value: i64) -> &'static str {
        match self.notation {
            Notation::Signed if value < 0 => "-",
            Notation::Signed if self.flags.plus => "+",
            Notation::Signed if self.flags.space => " ",
            Notation::Octal if self.flags.alternate && value != 0 => "0",
            // Unlike C, SystemTap gives zero its prefix too.
            Notation::LowerHex if self.flags.alternate => "0x",
            Notation::UpperHex if self.flags.alternate => "0X",
            _ => "",
        }
    }

    fn pads_right(self, sizes: Sizes) -> bool {
        self.flags.left || sizes.width < 0
    }

    fn pad(self, start: usize, sizes: Sizes, out: &mut Vec<u8>) {
        let missing = sizes.width.unsigned_abs().saturating_sub(out.len() - start);
        insert(out, if self.pads_right(sizes) { out.len() } else { start }, b' ', missing);
    }
}

/// Appends a printable ASCII character unchanged, and any other byte as a C escape.
pub fn append_escaped(byte: u8, out: &mut Vec<u8>) {
    match byte {
        0x07..=0x0d => out.extend([b'\\', b"abtnvfr"[usize::from(byte - 0x07)]]),
        b'\\' => out.extend(br"\\"),
        b' '..=b'~' => out.push(byte),
        _ => _ = write!(out, "\\{byte:03o}"),
    }
}

fn insert(out: &mut Vec<u8>, at: usize, byte: u8, count: usize) {
    if count > 0 {
        out.splice(at..at, std::iter::repeat_n(byte, count));
    }
}
