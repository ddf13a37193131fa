//! A `StackMapTable`. Its frames keep their types, and only their offsets change.

use alloc::vec::Vec;

use super::bytes::{Reader, Write};
use super::{Refusal, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    /// By its tag, which is all there is to it.
    Plain(u8),
    /// By its class's constant.
    Object(u16),
    /// By the place of its `new`.
    Uninitialized(u16),
}

impl Type {
    pub const TOP: Self = Self::Plain(0);
    pub const UNINITIALIZED_THIS: Self = Self::Plain(6);

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        match reader.u8()? {
            tag @ 0..=6 => Ok(Self::Plain(tag)),
            7 => reader.u16().map(Self::Object),
            8 => reader.u16().map(Self::Uninitialized),
            _ => Err(Refusal::Malformed),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Plain(tag) => out.push(tag),
            Self::Object(class) => out.extend([7].into_iter().chain(class.to_be_bytes())),
            Self::Uninitialized(at) => out.extend([8].into_iter().chain(at.to_be_bytes())),
        }
    }
}

/// How a frame's `locals` relate to the last frame's.
#[derive(Clone, Copy)]
pub enum Change {
    /// They take the place of this many at the end.
    Drops(u8),
    Whole,
}

pub struct Frame {
    pub at: usize,
    pub change: Change,
    pub locals: Vec<Type>,
    pub stack: Vec<Type>,
}

const SAME_WITH_ITEM: u8 = 247;
const SAME: u8 = 251;
const FULL: u8 = 255;

pub fn read(table: &[u8]) -> Result<Vec<Frame>> {
    let mut earliest = 0;
    Reader(table).list(|reader| {
        let kind = reader.u8()?;
        let distance = match kind {
            0..=127 => (kind % 64).into(),
            SAME_WITH_ITEM.. => reader.u16()?,
            _ => return Err(Refusal::Malformed),
        };
        let at = earliest + usize::from(distance);
        earliest = at + 1;
        let mut frame = Frame { at, change: Change::Drops(0), locals: Vec::new(), stack: Vec::new() };
        match kind {
            64..=SAME_WITH_ITEM => frame.stack.push(Type::read(reader)?),
            248..SAME => frame.change = Change::Drops(SAME - kind),
            SAME..FULL => frame.locals = (SAME..kind).map(|_| Type::read(reader)).collect::<Result<_>>()?,
            FULL => {
                frame.change = Change::Whole;
                frame.locals = reader.list(Type::read)?;
                frame.stack = reader.list(Type::read)?;
            }
            _ => {}
        }
        Ok(frame)
    })
}

/// Each frame takes the long form of its kind, which any distance fits.
pub fn write(frames: &[Frame]) -> Result<Vec<u8>> {
    let (mut out, mut earliest) = (Vec::new(), 0);
    out.fitted(frames.len())?;
    for frame in frames {
        out.push(match frame.change {
            Change::Whole => FULL,
            Change::Drops(_) if !frame.stack.is_empty() => SAME_WITH_ITEM,
            Change::Drops(dropped) => SAME - dropped + frame.locals.len() as u8,
        });
        out.fitted(frame.at.checked_sub(earliest).ok_or(Refusal::Malformed)?)?;
        earliest = frame.at + 1;
        for types in [&frame.locals, &frame.stack] {
            if matches!(frame.change, Change::Whole) {
                out.fitted(types.len())?;
            }
            types.iter().for_each(|item| item.write(&mut out));
        }
    }
    Ok(out)
}

impl Frame {
    pub fn relocate(&mut self, moved: impl Fn(usize) -> Result<usize>) -> Result<()> {
        self.at = moved(self.at)?;
        for item in self.locals.iter_mut().chain(&mut self.stack) {
            if let Type::Uninitialized(at) = item {
                *at = u16::try_from(moved((*at).into())?).map_err(|_| Refusal::TooLarge)?;
            }
        }
        Ok(())
    }
}
