//! An array's keys, encoded as one string of bytes: a long takes eight, and a string ends in a NUL, which no
//! string holds. Two encoded keys of the same type compare as their values do.

use crate::syntax::ast::Type;

const SIGN: u64 = 1 << 63;

pub fn encode_long(value: i64) -> [u8; 8] {
    (value as u64 ^ SIGN).to_be_bytes()
}

pub fn decode_long(part: &[u8]) -> i64 {
    (u64::from_be_bytes(part.try_into().unwrap_or_default()) ^ SIGN) as i64
}

/// Splits a key into its parts. A string comes without its NUL.
pub fn parts<'k>(
    mut key: &'k [u8],
    types: impl IntoIterator<Item = &'k Type>,
) -> impl Iterator<Item = &'k [u8]> {
    types.into_iter().map(move |value_type| {
        let (length, skipped) = match value_type {
            Type::String => (memchr::memchr(0, key).unwrap_or_default(), 1),
            _ => (8, 0),
        };
        let part = &key[..length];
        key = &key[length + skipped..];
        part
    })
}

pub fn part<'k>(key: &'k [u8], types: &'k [Type], position: usize) -> &'k [u8] {
    parts(key, types).nth(position).unwrap_or_default()
}

/// Whether `key` has the parts of `pattern` in the positions whose bits are set in `given`.
pub fn matches(key: &[u8], types: &[Type], pattern: &[u8], given: u32) -> bool {
    let is_given = |position: usize| given >> position & 1 == 1;
    let wanted =
        parts(pattern, types.iter().enumerate().filter(|(position, _)| is_given(*position)).map(|it| it.1));
    let found = parts(key, types).enumerate().filter(|(position, _)| is_given(*position)).map(|it| it.1);
    wanted.zip(found).all(|(wanted, found)| wanted == found)
}
