//! Big-endian reading and writing.

use alloc::vec::Vec;

use super::{Result, SkipReason};

#[derive(Clone)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(SkipReason::Malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| SkipReason::Malformed)
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    /// Reads a four-byte length, and then that many bytes.
    pub fn length_prefixed(&mut self) -> Result<&'a [u8]> {
        let length = self.i32()? as u32;
        self.take(length as usize)
    }

    /// Reads a two-byte count, and then that many items.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.u16()?).map(|_| item(self)).collect()
    }

    /// Returns the bytes that have been read since this reader was at `earlier`.
    pub fn since(&self, earlier: &Self) -> &'a [u8] {
        earlier.0.get(..earlier.0.len().wrapping_sub(self.0.len())).unwrap_or_default()
    }
}

pub trait Write {
    fn u16(&mut self, value: u16);

    /// Writes a count, a size or an offset, and fails if it does not fit in two bytes.
    fn checked_u16(&mut self, value: usize) -> Result<()> {
        u16::try_from(value).map(|value| self.u16(value)).map_err(|_| SkipReason::TooLarge)
    }

    fn length_prefixed(&mut self, bytes: &[u8]);
}

impl Write for Vec<u8> {
    fn u16(&mut self, value: u16) {
        self.extend(value.to_be_bytes());
    }

    fn length_prefixed(&mut self, bytes: &[u8]) {
        self.extend((bytes.len() as u32).to_be_bytes());
        self.extend_from_slice(bytes);
    }
}
