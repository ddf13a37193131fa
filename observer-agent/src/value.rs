//! The encoding of the values of one entry or return. Recordings hold these bytes, so add tags and change none.
//!
//! There are [`HEADER_BYTES`], and then items. A number is a varint. A name is its length and modified UTF-8.

use alloc::vec::Vec;

/// The first byte is non-zero if a path names a field that does not exist. The second counts the values that were read, up to 255.
pub const HEADER_BYTES: usize = 2;
/// Past this size, further values are left out, visibly.
pub const FULL_BYTES: usize = 32 << 10;
/// What a value that is under way can add, and those that are left out, fits in this.
pub const MAX_BYTES: usize = 512 << 10;

/// Objects and collections that are nested deeper show only their class.
pub const MAX_DEPTH: usize = 3;
/// So do further ones, once this many values have been read for one argument, result or path.
pub const MAX_VALUES: usize = 128;
/// The limit on an object's fields, and on a collection's elements.
pub const MAX_MEMBERS: usize = 32;
pub const MAX_CHARS: usize = 4096;
/// A string that is longer than that has a hash of at most this many of its last characters.
pub const MAX_HASHED_CHARS: usize = 1 << 16;
pub const MAX_NESTED_CHARS: usize = 256;
pub const MAX_NAME_BYTES: usize = 512;

pub mod item {
    /// The arguments follow, though there may be none.
    pub const ARGUMENTS: u8 = 0;
    /// A value follows each of these two.
    pub const ARGUMENT: u8 = 1;
    pub const RESULT: u8 = 2;
    /// The path, as a name, and then a value.
    pub const PATH: u8 = 3;
    /// An exception's class.
    pub const THROWN: u8 = 4;
    /// That exception's message, as a value.
    pub const MESSAGE: u8 = 5;
}

pub mod tag {
    pub const NULL: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    /// A zigzag number.
    pub const INTEGER: u8 = 3;
    /// These two have their bits as a number.
    pub const FLOAT: u8 = 4;
    pub const DOUBLE: u8 = 5;
    pub const CHAR: u8 = 6;
    /// The whole length, the number of UTF-16 units that follow, and each unit as a number.
    pub const STRING: u8 = 7;
    /// The constant's name, as a value.
    pub const ENUM: u8 = 8;
    /// The class, the whole number of fields, the number that follow, and each one's name and value.
    pub const OBJECT: u8 = 9;
    /// The class, the whole number of elements, the number that follow, and each element.
    pub const LIST: u8 = 10;
    /// This is like a list, with a key and a value for each element.
    pub const MAP: u8 = 11;
    /// The class of an object that contains itself here.
    pub const CYCLE: u8 = 12;
    /// A value that is left out.
    pub const CUT: u8 = 13;
    /// A class, the field that it lacks, a number of its fields, and their names.
    pub const NO_FIELD: u8 = 14;
    /// A class, the index that it lacks, and its length plus 1, or 0 if it takes no index.
    pub const NO_INDEX: u8 = 15;
    /// A string that is encoded as a name.
    pub const NAME: u8 = 16;
    /// A hash as a number, and then the string that was cut, as a value.
    pub const HASHED: u8 = 17;
}

/// Writes postcard's varint, without a call to copy each number's one or two bytes.
#[inline(always)]
pub fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn put_integer(out: &mut Vec<u8>, number: i64) {
    out.push(tag::INTEGER);
    put_number(out, (number << 1 ^ number >> 63) as u64);
}

pub fn put_name(out: &mut Vec<u8>, name: &[u8]) {
    let name = name.get(..MAX_NAME_BYTES).unwrap_or(name);
    put_number(out, name.len() as u64);
    out.extend_from_slice(name);
}
