//! The string functions. Positions and lengths count bytes, as SystemTap's do.

use std::io::Write;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use memchr::memmem;

use super::error::{Result, RuntimeError};
use crate::format::append_escaped;

pub fn substring(text: &[u8], start: i64, length: i64) -> &[u8] {
    let rest = usize::try_from(start).ok().and_then(|start| text.get(start..)).unwrap_or_default();
    &rest[..rest.len().min(length.max(0) as usize)]
}

pub fn byte_at(text: &[u8], position: i64) -> Result<i64> {
    let byte = usize::try_from(position).ok().and_then(|position| text.get(position));
    byte.map(|byte| (*byte).into()).ok_or_else(|| {
        RuntimeError::new(format!("position {position} is outside a string of {} bytes", text.len()))
    })
}

/// Stops once the result is longer than `max`.
pub fn replace(text: &[u8], old: &[u8], new: &[u8], max: usize, out: &mut Vec<u8>) {
    let mut done = 0;
    for found in memmem::find_iter(text, old).take_while(|_| !old.is_empty()) {
        out.extend_from_slice(&text[done..found]);
        out.extend_from_slice(new);
        done = found + old.len();
        if out.len() > max {
            return;
        }
    }
    out.extend_from_slice(&text[done..]);
}

/// As in the kernel, no space or `+` may come first, and the first byte that is no digit ends the number.
pub fn parse_long(text: &[u8], base: i64) -> i64 {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest));
    let (base, digits) = match (base, text) {
        (0 | 16, [b'0', b'x' | b'X', digits @ ..]) => (16, digits),
        (0, [b'0', ..]) => (8, text),
        (0, _) => (10, text),
        _ => (base, text),
    };
    let digits = digits
        .iter()
        .map_while(|byte| char::from(*byte).to_digit(36).map(i64::from).filter(|digit| *digit < base));
    digits.fold(0, |value: i64, digit| value.wrapping_mul(base).wrapping_add(digit)).wrapping_mul(sign)
}

/// The position of `tokenize` in its string.
#[derive(Default)]
pub struct Tokenizer {
    text: Vec<u8>,
    position: usize,
}

impl Tokenizer {
    /// An empty `text` continues the last one.
    pub fn next(&mut self, text: &[u8], delimiters: &[u8]) -> &[u8] {
        if !text.is_empty() {
            text.clone_into(&mut self.text);
            self.position = 0;
        }
        let mut delimits = [false; 256];
        delimiters.iter().for_each(|byte| delimits[usize::from(*byte)] = true);
        let run = |from: usize, wanted| {
            from + self.text[from..].iter().take_while(|byte| delimits[usize::from(**byte)] == wanted).count()
        };
        let start = run(self.position, true);
        let end = run(start, false);
        self.position = self.text.len().min(end + 1);
        &self.text[start..end]
    }
}

/// `text_strn`: the result has at most `max` bytes, if that is positive.
pub fn escape(text: &[u8], max: i64, quoted: bool, out: &mut Vec<u8>) {
    let max = if max > 0 { max as usize } else { usize::MAX };
    let (quote, cut_ending): (&[u8], &[u8]) = if quoted { (b"\"", b"\"...") } else { (b"", b"") };
    out.extend_from_slice(quote);
    let mut fitting = out.len();
    for &byte in text {
        match byte {
            b'"' => out.extend_from_slice(b"\\\""),
            0x80.. => out.push(byte),
            _ => append_escaped(byte, out),
        }
        if out.len() + cut_ending.len() <= max {
            fitting = out.len();
        }
    }
    out.extend_from_slice(quote);
    if out.len() > max {
        out.truncate(fitting);
        out.extend_from_slice(cut_ending);
    }
}

/// With `local`, the time is in jvmscope's own time zone, and the zone's name follows.
pub fn ctime(seconds: i64, local: bool, out: &mut Vec<u8>) -> Result<()> {
    let time = Timestamp::from_second(seconds).ok().filter(|_| i32::try_from(seconds).is_ok());
    let time = time.ok_or_else(|| RuntimeError::new(format!("the time {seconds} is too far from 1970")))?;
    let (zone, format) = match local {
        true => (TimeZone::system(), "%a %b %e %H:%M:%S %Y %Z"),
        false => (TimeZone::UTC, "%a %b %e %H:%M:%S %Y"),
    };
    _ = write!(out, "{}", time.to_zoned_datetime(zone).strftime(format));
    Ok(())
}
