//! The constant pool. Entries are only ever appended, so every index in the class stays valid.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::bytes::{Reader, Write};
use super::{Result, SkipReason};

// The tags of constants, from section 4.4 of the JVM specification.
const UTF8: u8 = 1;
const INTEGER: u8 = 3;
const FLOAT: u8 = 4;
const LONG: u8 = 5;
const DOUBLE: u8 = 6;
const CLASS: u8 = 7;
const STRING: u8 = 8;
pub const FIELD_REF: u8 = 9;
pub const METHOD_REF: u8 = 10;
pub const INTERFACE_METHOD_REF: u8 = 11;
const NAME_AND_TYPE: u8 = 12;
const METHOD_HANDLE: u8 = 15;
const METHOD_TYPE: u8 = 16;
const DYNAMIC: u8 = 17;
const INVOKE_DYNAMIC: u8 = 18;
const MODULE: u8 = 19;
const PACKAGE: u8 = 20;

pub struct ConstantPool<'a> {
    /// Each entry starts with its tag. Entry 0 and the entry after a long or a double are empty.
    entries: Vec<&'a [u8]>,
}

impl<'a> ConstantPool<'a> {
    pub fn empty() -> Self {
        Self { entries: [&[][..]].into() }
    }

    pub fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let (count, mut constants) = (reader.u16()?, Self::empty());
        while constants.entries.len() < count.into() {
            let start = reader.clone();
            let tag = reader.u8()?;
            let length = match tag {
                UTF8 => reader.u16()?.into(),
                CLASS | STRING | METHOD_TYPE | MODULE | PACKAGE => 2,
                METHOD_HANDLE => 3,
                INTEGER | FLOAT | FIELD_REF | METHOD_REF | INTERFACE_METHOD_REF | NAME_AND_TYPE | DYNAMIC
                | INVOKE_DYNAMIC => 4,
                LONG | DOUBLE => 8,
                _ => return Err(SkipReason::Malformed),
            };
            reader.take(length)?;
            constants.entries.push(reader.since(&start));
            if matches!(tag, LONG | DOUBLE) {
                constants.entries.push(&[]);
            }
        }
        Ok(constants)
    }

    fn entry(&self, index: u16, tag: u8) -> Result<Reader<'a>> {
        let body = self.entries.get(usize::from(index)).and_then(|entry| entry.strip_prefix(&[tag]));
        body.map(Reader).ok_or(SkipReason::Malformed)
    }

    pub fn text(&self, index: u16) -> Result<&'a [u8]> {
        let mut entry = self.entry(index, UTF8)?;
        entry.u16().map(|_| entry.0)
    }

    pub fn texts(&self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.entries.len() as u16).filter_map(|index| self.text(index).ok())
    }

    pub fn class(&self, index: u16) -> Result<&'a [u8]> {
        self.text(self.entry(index, CLASS)?.u16()?)
    }

    /// Returns the class, the name and the descriptor of a method reference.
    fn method(&self, index: u16) -> Result<[&'a [u8]; 3]> {
        let mut method =
            self.entry(index, METHOD_REF).or_else(|_| self.entry(index, INTERFACE_METHOD_REF))?;
        let (class, [name, descriptor]) = (self.class(method.u16()?)?, self.name_and_type(method.u16()?)?);
        Ok([class, name, descriptor])
    }

    fn name_and_type(&self, index: u16) -> Result<[&'a [u8]; 2]> {
        let mut entry = self.entry(index, NAME_AND_TYPE)?;
        Ok([self.text(entry.u16()?)?, self.text(entry.u16()?)?])
    }

    /// Returns the class of a method reference.
    pub fn owner(&self, index: u16) -> Option<&'a [u8]> {
        self.method(index).ok().map(|[class, ..]| class)
    }

    /// Returns the class of a method reference, if the method is a constructor.
    pub fn constructed(&self, index: u16) -> Option<&'a [u8]> {
        self.method(index).ok().filter(|[_, name, _]| *name == b"<init>").map(|[class, ..]| class)
    }

    /// Returns the class, the name and the descriptor of a method handle's method.
    pub fn handled_method(&self, index: u16) -> Result<[&'a [u8]; 3]> {
        let mut handle = self.entry(index, METHOD_HANDLE)?;
        let _kind = handle.u8()?;
        self.method(handle.u16()?)
    }

    pub fn method_type(&self, index: u16) -> Result<&'a [u8]> {
        self.text(self.entry(index, METHOD_TYPE)?.u16()?)
    }

    /// Gives the position of each `invokedynamic`'s bootstrap method, and its name and descriptor.
    pub fn call_sites(&self) -> impl Iterator<Item = (u16, [&'a [u8]; 2])> {
        (0..self.entries.len() as u16).filter_map(|index| {
            let mut site = self.entry(index, INVOKE_DYNAMIC).ok()?;
            Some((site.u16().ok()?, self.name_and_type(site.u16().ok()?).ok()?))
        })
    }
}

/// The entries to append to a constant pool.
pub struct PoolAdditions<'a> {
    before: &'a ConstantPool<'a>,
    indexes: BTreeMap<Vec<u8>, u16>,
    bytes: Vec<u8>,
}

impl<'a> PoolAdditions<'a> {
    pub fn to(before: &'a ConstantPool<'a>) -> Self {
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
        let index = index.ok_or(SkipReason::TooManyConstants)?;
        self.bytes.extend_from_slice(&entry);
        self.indexes.insert(entry, index);
        Ok(index)
    }

    fn add_indexes(&mut self, tag: u8, indexes: &[u16]) -> Result<u16> {
        self.add([tag].into_iter().chain(indexes.iter().flat_map(|index| index.to_be_bytes())).collect())
    }

    pub fn text(&mut self, text: &[u8]) -> Result<u16> {
        let mut entry = Vec::from([UTF8]);
        entry.checked_u16(text.len())?;
        entry.extend_from_slice(text);
        self.add(entry)
    }

    pub fn class(&mut self, name: &[u8]) -> Result<u16> {
        let name = self.text(name)?;
        self.add_indexes(CLASS, &[name])
    }

    pub fn string(&mut self, text: &[u8]) -> Result<u16> {
        let text = self.text(text)?;
        self.add_indexes(STRING, &[text])
    }

    /// `tag` is [`FIELD_REF`] or [`METHOD_REF`].
    pub fn member(&mut self, tag: u8, class: &[u8], name: &[u8], descriptor: &[u8]) -> Result<u16> {
        let class = self.class(class)?;
        self.member_of(tag, class, [name, descriptor])
    }

    /// `class` is the index of a class constant.
    pub fn member_of(&mut self, tag: u8, class: u16, [name, descriptor]: [&[u8]; 2]) -> Result<u16> {
        let (name, descriptor) = (self.text(name)?, self.text(descriptor)?);
        let name_and_type = self.add_indexes(NAME_AND_TYPE, &[name, descriptor])?;
        self.add_indexes(tag, &[class, name_and_type])
    }

    /// Writes the whole pool: the original entries, and then the new ones.
    pub fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        out.checked_u16(self.count())?;
        for entry in &self.before.entries {
            out.extend_from_slice(entry);
        }
        out.extend_from_slice(&self.bytes);
        Ok(())
    }
}
