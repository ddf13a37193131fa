//! The constant pool. Entries are only ever added at its end, so every index in the class stays good.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::bytes::{Reader, Write};
use super::{Refusal, Result};

const UTF8: u8 = 1;
const CLASS: u8 = 7;
pub const FIELD: u8 = 9;
pub const METHOD: u8 = 10;
const INTERFACE_METHOD: u8 = 11;
const NAME_AND_TYPE: u8 = 12;

pub struct Constants<'a> {
    /// Each with its tag. Index 0, and the one after a long or a double, are empty.
    entries: Vec<&'a [u8]>,
}

impl<'a> Constants<'a> {
    pub fn none() -> Self {
        Self { entries: [&[][..]].into() }
    }

    pub fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let (count, mut constants) = (reader.u16()?, Self::none());
        while constants.entries.len() < count.into() {
            let start = reader.clone();
            let tag = reader.u8()?;
            let length = match tag {
                UTF8 => reader.u16()?.into(),
                7 | 8 | 16 | 19 | 20 => 2,
                15 => 3,
                3 | 4 | 9..=12 | 17 | 18 => 4,
                5 | 6 => 8,
                _ => return Err(Refusal::Malformed),
            };
            reader.take(length)?;
            constants.entries.push(reader.since(&start));
            constants.entries.extend(matches!(tag, 5 | 6).then_some(&[][..]));
        }
        Ok(constants)
    }

    fn entry(&self, index: u16, tag: u8) -> Result<Reader<'a>> {
        let body = self.entries.get(usize::from(index)).and_then(|entry| entry.strip_prefix(&[tag]));
        body.map(Reader).ok_or(Refusal::Malformed)
    }

    pub fn text(&self, index: u16) -> Result<&'a [u8]> {
        let mut entry = self.entry(index, UTF8)?;
        entry.u16().map(|_| entry.0)
    }

    pub fn class(&self, index: u16) -> Result<&'a [u8]> {
        self.text(self.entry(index, CLASS)?.u16()?)
    }

    /// The class that a call of this method names.
    pub fn owner(&self, index: u16) -> Option<&'a [u8]> {
        let mut method = self.entry(index, METHOD).or_else(|_| self.entry(index, INTERFACE_METHOD)).ok()?;
        self.class(method.u16().ok()?).ok()
    }

    /// The class whose constructor this is, if it is one.
    pub fn constructed(&self, index: u16) -> Option<&'a [u8]> {
        let mut method = self.entry(index, METHOD).ok()?;
        let (class, name) = (method.u16().ok()?, method.u16().ok()?);
        let name = self.text(self.entry(name, NAME_AND_TYPE).ok()?.u16().ok()?).ok()?;
        self.class(class).ok().filter(|_| name == b"<init>")
    }
}

/// Entries for the end of a pool.
pub struct Additions<'a> {
    before: &'a Constants<'a>,
    indexes: BTreeMap<Vec<u8>, u16>,
    bytes: Vec<u8>,
}

impl<'a> Additions<'a> {
    pub fn to(before: &'a Constants<'a>) -> Self {
        Self { before, indexes: BTreeMap::new(), bytes: Vec::new() }
    }

    fn count(&self) -> usize {
        self.before.entries.len() + self.indexes.len()
    }

    fn add(&mut self, entry: Vec<u8>) -> Result<u16> {
        if let Some(index) = self.indexes.get(&entry) {
            return Ok(*index);
        }
        let index = u16::try_from(self.count()).ok().filter(|index| *index < u16::MAX);
        let index = index.ok_or(Refusal::TooManyConstants)?;
        self.bytes.extend_from_slice(&entry);
        self.indexes.insert(entry, index);
        Ok(index)
    }

    fn add_indexes(&mut self, tag: u8, indexes: &[u16]) -> Result<u16> {
        self.add([tag].into_iter().chain(indexes.iter().flat_map(|index| index.to_be_bytes())).collect())
    }

    pub fn text(&mut self, text: &[u8]) -> Result<u16> {
        let mut entry = Vec::from([UTF8]);
        entry.fitted(text.len())?;
        entry.extend_from_slice(text);
        self.add(entry)
    }

    pub fn class(&mut self, name: &[u8]) -> Result<u16> {
        let name = self.text(name)?;
        self.add_indexes(CLASS, &[name])
    }

    /// `tag` is [`FIELD`] or [`METHOD`].
    pub fn member(&mut self, tag: u8, class: &[u8], name: &[u8], descriptor: &[u8]) -> Result<u16> {
        let (class, name, descriptor) = (self.class(class)?, self.text(name)?, self.text(descriptor)?);
        let name_and_type = self.add_indexes(NAME_AND_TYPE, &[name, descriptor])?;
        self.add_indexes(tag, &[class, name_and_type])
    }

    /// The whole pool.
    pub fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        out.fitted(self.count())?;
        self.before.entries.iter().for_each(|entry| out.extend_from_slice(entry));
        out.extend_from_slice(&self.bytes);
        Ok(())
    }
}
