//! Big-endian reading and writing.

use alloc::vec::Vec;

use super::{Refusal, Result};

#[derive(Clone)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(Refusal::Malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| Refusal::Malformed)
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

    /// Bytes that follow their four-byte length.
    pub fn sized(&mut self) -> Result<&'a [u8]> {
        let length = self.i32()? as u32;
        self.take(length as usize)
    }

    /// Items that follow their two-byte count.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.u16()?).map(|_| item(self)).collect()
    }

    /// What has been read since this was `earlier`.
    pub fn since(&self, earlier: &Self) -> &'a [u8] {
        earlier.0.get(..earlier.0.len().wrapping_sub(self.0.len())).unwrap_or_default()
    }
}

pub trait Write {
    fn u16(&mut self, value: u16);

    /// A count, a size or an offset, which has two bytes to fit in.
    fn fitted(&mut self, value: usize) -> Result<()> {
        u16::try_from(value).map(|value| self.u16(value)).map_err(|_| Refusal::TooLarge)
    }

    fn sized(&mut self, bytes: &[u8]);
}

impl Write for Vec<u8> {
    fn u16(&mut self, value: u16) {
        self.extend(value.to_be_bytes());
    }

    fn sized(&mut self, bytes: &[u8]) {
        self.extend((bytes.len() as u32).to_be_bytes());
        self.extend_from_slice(bytes);
    }
}
