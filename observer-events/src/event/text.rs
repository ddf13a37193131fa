//! Text from a JVM: decoded on the way in, and escaped on the way out.

use std::borrow::Cow;
use std::rc::Rc;

/// Decodes the JVM's modified UTF-8. `bytes` may be only the start of a name, whose `length` may be unknown.
pub fn decode_name(bytes: &[u8], length: Option<usize>) -> Rc<str> {
    let text = simd_cesu8::mutf8::decode_lossy(bytes);
    // Truncation may have split a character.
    let whole_characters = || text.trim_end_matches(char::REPLACEMENT_CHARACTER);
    match length {
        None => format!("{}…[cut]", whole_characters()).into(),
        Some(length) if length > bytes.len() => {
            format!("{}…[cut from {length} bytes]", whole_characters()).into()
        }
        Some(_) => text.into(),
    }
}

/// Makes text from a JVM safe for a terminal: controls, and characters that break or reorder a line, become escapes.
#[inline]
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if is_printable_ascii(text.as_bytes()) { Cow::Borrowed(text) } else { Cow::Owned(escape(text)) }
}

/// The fast path for nearly every name. It checks eight bytes at a time, and the last word may overlap another.
#[inline]
fn is_printable_ascii(bytes: &[u8]) -> bool {
    const EACH_BYTE: u64 = u64::MAX / 0xff;
    let Some(last) = bytes.last_chunk() else { return bytes.iter().all(|byte| (b' '..=b'~').contains(byte)) };
    let non_printable = |word: &[u8; 8]| {
        let word = u64::from_ne_bytes(*word);
        word | word.wrapping_sub(EACH_BYTE * 0x20) | word.wrapping_add(EACH_BYTE)
    };
    bytes.as_chunks().0.iter().fold(non_printable(last), |all, word| all | non_printable(word))
        & (EACH_BYTE * 0x80)
        == 0
}

#[cold]
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modified_utf8_is_decoded() {
        let bytes = b"a\xc0\x80\xc3\xa9\xed\xa0\x81\xed\xb0\x80";
        assert_eq!(&*decode_name(bytes, Some(11)), "a\0é𐐀");
        assert_eq!(&*decode_name(&bytes[..9], Some(11)), "a\0é…[cut from 11 bytes]");
    }

    #[test]
    fn any_stray_byte_is_seen_at_any_place() {
        for (length, at) in (1..20).flat_map(|length| (0..length).map(move |at| (length, at))) {
            for (byte, filler) in (0..=u8::MAX).flat_map(|byte| [(byte, b' '), (byte, b'~')]) {
                let mut bytes = vec![filler; length];
                bytes[at] = byte;
                assert_eq!(is_printable_ascii(&bytes), (b' '..=b'~').contains(&byte));
            }
        }
    }

    #[test]
    fn controls_are_escaped_and_letters_are_kept() {
        assert_eq!(escape_controls("Café 𐐀"), "Café 𐐀");
        assert_eq!(escape_controls("a\n\0\x1b[2J\u{9b}\u{202e}"), r"a\n\u{0}\u{1b}[2J\u{9b}\u{202e}");
    }
}
