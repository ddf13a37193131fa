//! What a thread writes in its blocks. Each record is one word.

use crate::rewrite::Refusal;

/// The methods that one run can hook.
pub const MAX_METHODS: u32 = 1 << 20;
/// A call has the low bits of its time, and an [`Record::Era`] the rest.
pub const TIME_BITS: u32 = 40;
/// Three names, each of at most 65,535 bytes.
pub const MAX_NOTE_BYTES: usize = 3 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Entry,
    Return,
    /// The method was found to have ended, some time ago.
    Unwound,
    /// A virtual thread begins to run on this thread. This and the next have no method.
    Mount,
    Unmount,
}

impl Step {
    pub const fn is_switch(self) -> bool {
        matches!(self, Self::Mount | Self::Unmount)
    }
}

/// It goes with the [`Record::Text`] since the last note, in which a NUL parts the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// The name of a class that is loaded. The notes that follow are about it.
    Class,
    /// The name of a method that is not selected.
    Passed,
    /// A method's name and signature, and the number that its calls will have.
    Hooked { method: u32, is_intrinsic: bool },
    /// A selected method's name and signature, or nothing for the whole class.
    LeftAlone(Refusal),
    /// The class goes to the JVM with the hooks just noted.
    Changed,
    /// The classes that were already loaded have all been dealt with.
    Ready,
    /// Why the agent cannot work.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    Call {
        step: Step,
        method: u32,
        time: u64,
    },
    Era(u64),
    /// The virtual thread that the calls from here on belong to, or 0.
    Mounted(u64),
    Lost(u64),
    /// Frames from before the loss that ended in it, and those that began in it and outlast it.
    Frames {
        closed: u32,
        opened: u32,
    },
    /// Padded with NULs.
    Text([u8; 7]),
    Note(Note),
}

const fn low(word: u64, bits: u32) -> u64 {
    word & ((1 << bits) - 1)
}

impl Record {
    #[inline]
    pub fn encode(self) -> u64 {
        let (kind, payload) = match self {
            Self::Call { step: Step::Mount, time, .. } => (12, low(time, TIME_BITS)),
            Self::Call { step: Step::Unmount, time, .. } => (13, low(time, TIME_BITS)),
            Self::Call { step, method, time } => {
                return step as u64 | u64::from(method % MAX_METHODS) << 2 | time << (64 - TIME_BITS);
            }
            Self::Era(era) => (0, era),
            Self::Mounted(id) => (1, id),
            Self::Lost(events) => (2, events),
            Self::Frames { closed, opened } => (3, low(closed.into(), 28) | u64::from(opened) << 28),
            Self::Text([a, b, c, d, e, f, g]) => (4, u64::from_le_bytes([a, b, c, d, e, f, g, 0])),
            Self::Note(Note::Class) => (5, 0),
            Self::Note(Note::Passed) => (6, 0),
            Self::Note(Note::Hooked { method, is_intrinsic }) => {
                (7, u64::from(method) << 1 | u64::from(is_intrinsic))
            }
            Self::Note(Note::LeftAlone(refusal)) => (8, refusal as u64),
            Self::Note(Note::Changed) => (9, 0),
            Self::Note(Note::Ready) => (10, 0),
            Self::Note(Note::Failed) => (11, 0),
        };
        3 | kind << 2 | payload << 8
    }

    /// `None` for a word that the agent never writes.
    #[inline]
    pub fn decode(word: u64) -> Option<Self> {
        if let Some(step) = [Step::Entry, Step::Return, Step::Unwound].get(word as usize & 3) {
            let method = (word >> 2) as u32 % MAX_METHODS;
            return Some(Self::Call { step: *step, method, time: word >> (64 - TIME_BITS) });
        }
        let (payload, [_, text @ ..]) = (word >> 8, word.to_le_bytes());
        Some(match word as u8 >> 2 {
            0 => Self::Era(payload),
            1 => Self::Mounted(payload),
            2 => Self::Lost(payload),
            3 => Self::Frames { closed: low(payload, 28) as u32, opened: (payload >> 28) as u32 },
            4 => Self::Text(text),
            5 => Self::Note(Note::Class),
            6 => Self::Note(Note::Passed),
            7 => Self::Note(Note::Hooked {
                method: (payload >> 1) as u32 % MAX_METHODS,
                is_intrinsic: payload & 1 != 0,
            }),
            8 => Self::Note(Note::LeftAlone(*Refusal::ALL.get(payload as usize)?)),
            9 => Self::Note(Note::Changed),
            10 => Self::Note(Note::Ready),
            11 => Self::Note(Note::Failed),
            12 => Self::Call { step: Step::Mount, method: 0, time: low(payload, TIME_BITS) },
            13 => Self::Call { step: Step::Unmount, method: 0, time: low(payload, TIME_BITS) },
            _ => return None,
        })
    }
}
