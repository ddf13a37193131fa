//! Reads and writes a `StackMapTable`. Its frames keep their types, and only their offsets change.

use alloc::vec::Vec;

use super::bytes::{Reader, Write};
use super::{Result, SkipReason};

// The tags of verification types, from section 4.7.4 of the JVM specification.
const ITEM_TOP: u8 = 0;
const ITEM_INTEGER: u8 = 1;
const ITEM_FLOAT: u8 = 2;
const ITEM_DOUBLE: u8 = 3;
const ITEM_LONG: u8 = 4;
const ITEM_UNINITIALIZED_THIS: u8 = 6;
const ITEM_OBJECT: u8 = 7;
const ITEM_UNINITIALIZED: u8 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VerificationType {
    /// A type that is only a tag.
    Plain(u8),
    /// Holds the index of a class constant.
    Object(u16),
    /// Holds the offset of the object's `new` instruction.
    Uninitialized(u16),
}

impl VerificationType {
    pub const TOP: Self = Self::Plain(ITEM_TOP);
    pub const INTEGER: Self = Self::Plain(ITEM_INTEGER);
    pub const FLOAT: Self = Self::Plain(ITEM_FLOAT);
    pub const DOUBLE: Self = Self::Plain(ITEM_DOUBLE);
    pub const LONG: Self = Self::Plain(ITEM_LONG);
    pub const UNINITIALIZED_THIS: Self = Self::Plain(ITEM_UNINITIALIZED_THIS);

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        match reader.u8()? {
            tag @ ITEM_TOP..=ITEM_UNINITIALIZED_THIS => Ok(Self::Plain(tag)),
            ITEM_OBJECT => reader.u16().map(Self::Object),
            ITEM_UNINITIALIZED => reader.u16().map(Self::Uninitialized),
            _ => Err(SkipReason::Malformed),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Plain(tag) => out.push(tag),
            Self::Object(class) => out.extend([ITEM_OBJECT].into_iter().chain(class.to_be_bytes())),
            Self::Uninitialized(at) => out.extend([ITEM_UNINITIALIZED].into_iter().chain(at.to_be_bytes())),
        }
    }
}

/// How a frame's `locals` relate to the previous frame's.
#[derive(Clone, Copy)]
pub enum LocalsChange {
    /// The locals replace this many at the end of the previous frame's.
    Chop(u8),
    Full,
}

pub struct StackMapFrame {
    pub at: usize,
    pub change: LocalsChange,
    pub locals: Vec<VerificationType>,
    pub stack: Vec<VerificationType>,
}

// The frame types, or the first of each range of types. The append frames lie between the last two.
const SAME_FRAME: u8 = 0;
const SAME_LOCALS_1_STACK_ITEM: u8 = 64;
const RESERVED: u8 = 128;
const SAME_LOCALS_1_STACK_ITEM_EXTENDED: u8 = 247;
const CHOP_FRAME: u8 = 248;
const SAME_FRAME_EXTENDED: u8 = 251;
const FULL_FRAME: u8 = 255;

pub fn read(table: &[u8]) -> Result<Vec<StackMapFrame>> {
    let mut earliest = 0;
    Reader(table).list(|reader| {
        let kind = reader.u8()?;
        let distance = match kind {
            SAME_FRAME..SAME_LOCALS_1_STACK_ITEM => kind.into(),
            SAME_LOCALS_1_STACK_ITEM..RESERVED => (kind - SAME_LOCALS_1_STACK_ITEM).into(),
            SAME_LOCALS_1_STACK_ITEM_EXTENDED.. => reader.u16()?,
            _ => return Err(SkipReason::Malformed),
        };
        let at = earliest + usize::from(distance);
        earliest = at + 1;
        let mut frame =
            StackMapFrame { at, change: LocalsChange::Chop(0), locals: Vec::new(), stack: Vec::new() };
        match kind {
            SAME_LOCALS_1_STACK_ITEM..=SAME_LOCALS_1_STACK_ITEM_EXTENDED => {
                frame.stack.push(VerificationType::read(reader)?)
            }
            CHOP_FRAME..SAME_FRAME_EXTENDED => frame.change = LocalsChange::Chop(SAME_FRAME_EXTENDED - kind),
            SAME_FRAME_EXTENDED..FULL_FRAME => {
                frame.locals = (SAME_FRAME_EXTENDED..kind)
                    .map(|_| VerificationType::read(reader))
                    .collect::<Result<_>>()?
            }
            FULL_FRAME => {
                frame.change = LocalsChange::Full;
                frame.locals = reader.list(VerificationType::read)?;
                frame.stack = reader.list(VerificationType::read)?;
            }
            _ => {}
        }
        Ok(frame)
    })
}

/// Writes each frame in the extended form of its type, which any offset delta fits.
pub fn write(frames: &[StackMapFrame]) -> Result<Vec<u8>> {
    let (mut out, mut earliest) = (Vec::new(), 0);
    out.checked_u16(frames.len())?;
    for frame in frames {
        out.push(match frame.change {
            LocalsChange::Full => FULL_FRAME,
            LocalsChange::Chop(_) if !frame.stack.is_empty() => SAME_LOCALS_1_STACK_ITEM_EXTENDED,
            LocalsChange::Chop(dropped) => SAME_FRAME_EXTENDED - dropped + frame.locals.len() as u8,
        });
        out.checked_u16(frame.at.checked_sub(earliest).ok_or(SkipReason::Malformed)?)?;
        earliest = frame.at + 1;
        for types in [&frame.locals, &frame.stack] {
            if matches!(frame.change, LocalsChange::Full) {
                out.checked_u16(types.len())?;
            }
            for item in types {
                item.write(&mut out);
            }
        }
    }
    Ok(out)
}

impl StackMapFrame {
    pub fn relocate(&mut self, relocate: impl Fn(usize) -> Result<usize>) -> Result<()> {
        self.at = relocate(self.at)?;
        for item in self.locals.iter_mut().chain(&mut self.stack) {
            if let VerificationType::Uninitialized(at) = item {
                *at = u16::try_from(relocate((*at).into())?).map_err(|_| SkipReason::TooLarge)?;
            }
        }
        Ok(())
    }
}
