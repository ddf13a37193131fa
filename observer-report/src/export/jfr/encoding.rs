//! JFR's encoding of numbers, strings and events.

const NULL_STRING: u8 = 0;
const EMPTY_STRING: u8 = 1;
const UTF8_STRING: u8 = 3;

/// Readers show these as "N/A".
pub const NO_LONG: u64 = i64::MIN as u64;
pub const NO_INT: u64 = i32::MIN as u32 as u64;

/// The fields of an event or a constant, in the order of its type.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Fields(pub Vec<u8>);

impl Fields {
    pub fn of<const N: usize>(numbers: [u64; N]) -> Self {
        numbers.into_iter().fold(Self::default(), Self::number)
    }

    /// Adds an integer, a boolean or the id of a constant. This is LEB128, but the ninth byte has all eight bits.
    pub fn number(mut self, mut number: u64) -> Self {
        for _ in 0..8 {
            if number < 0x80 {
                break;
            }
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    pub fn text(self, text: Option<&str>) -> Self {
        match text {
            None => self.bytes(&[NULL_STRING]),
            // JDK 25 may read no bytes of UTF-8 as null.
            Some("") => self.bytes(&[EMPTY_STRING]),
            Some(text) => self.bytes(&[UTF8_STRING]).number(text.len() as u64).bytes(text.as_bytes()),
        }
    }

    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    /// An event begins with its size, which counts its own bytes too.
    pub fn push_event(&self, type_id: u64, out: &mut Vec<u8>) {
        let type_id = Self::of([type_id]);
        let rest = (type_id.0.len() + self.0.len()) as u64;
        let width = (1..9).find(|width| rest + width < 1 << (7 * width)).unwrap_or(9);
        for part in [&Self::of([rest + width]), &type_id, self] {
            out.extend(&part.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_at_most_nine_bytes() {
        assert_eq!(Fields::of([0, 127, 300]).0, [0, 127, 0xac, 2]);
        assert_eq!(Fields::of([u64::MAX]).0, [0xff; 9]);
        assert_eq!(Fields::of([NO_LONG]).0, [0x80; 9]);
    }

    #[test]
    fn an_events_size_counts_itself() {
        for (length, size) in [(125, &[127][..]), (126, &[0x81, 1])] {
            let mut out = Vec::new();
            Fields(vec![0; length]).push_event(5, &mut out);
            assert!(out.starts_with(size) && out.len() == size.len() + 1 + length);
        }
    }
}
