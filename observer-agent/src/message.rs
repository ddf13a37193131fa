//! What the agent tells jvmscope over their socket as it changes classes, and the one answer that it gets.

use alloc::vec::Vec;

/// Of any message or answer.
pub const MAX_BYTES: usize = 16 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Message {
    /// The loaded classes that the patterns select, and how many of them are hooked only once seen on a stack.
    Matched { classes: u64, sampled: u64 },
    /// Comes before each batch, and is answered by a [`Clearance`].
    MayChange,
    /// The last clearance had room for no more classes, so none will be hooked from here on.
    OutOfRoom,
    /// A batch has been done. The figures for stops are running totals.
    Progress { classes_left: u64, stops: Stops },
    /// Classes that keep their hooks, since restoring them would leave a busy loop interpreted.
    Kept(Names),
    /// Classes that keep their hooks, since the JVM has no room for another version of them.
    Unfit(Names),
    /// The last word: the classes that the JVM would not restore.
    Unrestored(Names),
}

/// Times that the JVM was stopped to change classes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stops {
    pub count: u64,
    pub total_ns: u64,
    pub longest_ns: u64,
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        let of_words = |tag: u8, words: &[u64]| {
            [tag].into_iter().chain(words.iter().flat_map(|word| word.to_le_bytes())).collect()
        };
        match self {
            Self::Matched { classes, sampled } => of_words(0, &[*classes, *sampled]),
            Self::MayChange => of_words(1, &[]),
            Self::OutOfRoom => of_words(2, &[]),
            Self::Progress { classes_left, stops } => {
                of_words(3, &[*classes_left, stops.count, stops.total_ns, stops.longest_ns])
            }
            Self::Kept(names) => [of_words(4, &[names.count]), names.text.clone()].concat(),
            Self::Unfit(names) => [of_words(6, &[names.count]), names.text.clone()].concat(),
            Self::Unrestored(names) => [of_words(5, &[names.count]), names.text.clone()].concat(),
        }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (tag, body) = bytes.split_first()?;
        let word = |at: usize| Some(u64::from_le_bytes(*body.as_chunks().0.get(at)?));
        let names = || Some(Names { count: word(0)?, text: body.get(size_of::<u64>()..)?.into() });
        Some(match tag {
            0 => Self::Matched { classes: word(0)?, sampled: word(1)? },
            1 => Self::MayChange,
            2 => Self::OutOfRoom,
            3 => Self::Progress {
                classes_left: word(0)?,
                stops: Stops { count: word(1)?, total_ns: word(2)?, longest_ns: word(3)? },
            },
            4 => Self::Kept(names()?),
            5 => Self::Unrestored(names()?),
            6 => Self::Unfit(names()?),
            _ => return None,
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Clearance {
    /// The metadata that the JVM can safely take on, for this batch and for restoring all.
    pub room_bytes: u64,
    /// Changing these would clear a debugger's breakpoints.
    pub debugged: Names,
}

impl Clearance {
    pub fn encode(&self) -> Vec<u8> {
        [&self.room_bytes.to_le_bytes()[..], &self.debugged.text].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (room, text) = bytes.split_first_chunk()?;
        let mut debugged = Names { count: 0, text: text.into() };
        debugged.count = debugged.iter().count() as u64;
        Some(Self { room_bytes: u64::from_le_bytes(*room), debugged })
    }
}

/// Of classes. All are counted, and those that fit in a message are kept.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Names {
    pub count: u64,
    /// Each is ended by a NUL.
    text: Vec<u8>,
}

impl Names {
    const MAX_TEXT_BYTES: usize = MAX_BYTES - 16;

    pub fn add(&mut self, name: &[u8]) {
        self.count += 1;
        if self.text.len() + name.len() < Self::MAX_TEXT_BYTES {
            self.text.extend(name.iter().chain(&[0]));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.text.split(|byte| *byte == 0).filter(|name| !name.is_empty())
    }
}
