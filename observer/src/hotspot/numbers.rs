//! HotSpot's compressed numbers, UNSIGNED5: base 64, lowest digit first, and a byte below 192 ends one.

pub struct Numbers<'a> {
    bytes: &'a [u8],
    /// From JDK 20 no byte is 0, and each is one more than its digit.
    bias: u8,
}

impl<'a> Numbers<'a> {
    pub fn new(bytes: &'a [u8], release: u32) -> Self {
        Self { bytes, bias: (release >= 20).into() }
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for digit in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.bias)?) << (6 * digit));
            if byte < 192 {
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
