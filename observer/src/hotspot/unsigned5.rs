//! HotSpot's compressed numbers, UNSIGNED5: base 64, lowest digit first.

pub const MAX_BYTES: usize = 5;
/// A smaller byte is a number's last.
const CONTINUED: u8 = 192;
const DIGIT_BITS: usize = 6;
const NO_ZERO_BYTES_SINCE: u32 = 20;

pub struct Unsigned5Reader<'a> {
    bytes: &'a [u8],
    /// From JDK 20 no byte is 0, and each is one more than its digit.
    bias: u8,
}

impl<'a> Unsigned5Reader<'a> {
    pub fn new(bytes: &'a [u8], release: u32) -> Self {
        Self { bytes, bias: (release >= NO_ZERO_BYTES_SINCE).into() }
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for digit in 0..MAX_BYTES {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.bias)?) << (DIGIT_BITS * digit));
            if byte < CONTINUED {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is the lowest bit.
    pub fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|folded| (folded >> 1) as i32 ^ -((folded & 1) as i32))
    }
}
