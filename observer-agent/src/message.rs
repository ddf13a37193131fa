//! The messages that the agent sends to jvmscope while it retransforms classes, and jvmscope's one reply.

use alloc::vec::Vec;

/// The limit on the size of a message or a reply.
pub const MAX_BYTES: usize = 16 << 10;

/// The first byte of each kind of [`Message`].
mod tag {
    pub const MATCHED: u8 = 0;
    pub const REQUEST_BATCH: u8 = 1;
    pub const OUT_OF_MEMORY: u8 = 2;
    pub const PROGRESS: u8 = 3;
    pub const KEPT_FOR_BUSY_LOOP: u8 = 4;
    pub const RESTORE_REJECTED: u8 = 5;
    pub const KEPT_FOR_MEMORY: u8 = 6;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Message {
    /// Counts the loaded classes that the patterns select, and how many of them wait for a stack sample.
    Matched { classes: u64, sampled: u64 },
    /// The agent sends this before each batch, and jvmscope replies with a [`BatchPermit`].
    RequestBatch,
    /// The last permit left no memory for another class, so the agent hooks no more classes.
    OutOfMemory,
    /// A batch is done. The safepoint figures are running totals.
    Progress { classes_left: u64, safepoints: SafepointStats },
    /// These classes keep their hooks, because restoring them would leave a busy loop interpreted.
    KeptForBusyLoop(ClassNames),
    /// These classes keep their hooks, because the JVM has no memory for another version of them.
    KeptForMemory(ClassNames),
    /// The JVM refused to restore these classes. This is the last message of a session.
    RestoreRejected(ClassNames),
}

/// The safepoints at which the JVM retransformed classes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SafepointStats {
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
            Self::Matched { classes, sampled } => of_words(tag::MATCHED, &[*classes, *sampled]),
            Self::RequestBatch => of_words(tag::REQUEST_BATCH, &[]),
            Self::OutOfMemory => of_words(tag::OUT_OF_MEMORY, &[]),
            Self::Progress { classes_left, safepoints } => of_words(
                tag::PROGRESS,
                &[*classes_left, safepoints.count, safepoints.total_ns, safepoints.longest_ns],
            ),
            Self::KeptForBusyLoop(names) => {
                [of_words(tag::KEPT_FOR_BUSY_LOOP, &[names.count]), names.text.clone()].concat()
            }
            Self::KeptForMemory(names) => {
                [of_words(tag::KEPT_FOR_MEMORY, &[names.count]), names.text.clone()].concat()
            }
            Self::RestoreRejected(names) => {
                [of_words(tag::RESTORE_REJECTED, &[names.count]), names.text.clone()].concat()
            }
        }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (tag, body) = bytes.split_first()?;
        let word = |at: usize| Some(u64::from_le_bytes(*body.as_chunks().0.get(at)?));
        let names = || Some(ClassNames { count: word(0)?, text: body.get(size_of::<u64>()..)?.into() });
        Some(match *tag {
            tag::MATCHED => Self::Matched { classes: word(0)?, sampled: word(1)? },
            tag::REQUEST_BATCH => Self::RequestBatch,
            tag::OUT_OF_MEMORY => Self::OutOfMemory,
            tag::PROGRESS => Self::Progress {
                classes_left: word(0)?,
                safepoints: SafepointStats { count: word(1)?, total_ns: word(2)?, longest_ns: word(3)? },
            },
            tag::KEPT_FOR_BUSY_LOOP => Self::KeptForBusyLoop(names()?),
            tag::RESTORE_REJECTED => Self::RestoreRejected(names()?),
            tag::KEPT_FOR_MEMORY => Self::KeptForMemory(names()?),
            _ => return None,
        })
    }
}

/// jvmscope's reply to [`Message::RequestBatch`].
#[derive(Debug, PartialEq, Eq)]
pub struct BatchPermit {
    /// How much class metadata the JVM can safely add, for this batch and for restoring every class.
    pub headroom_bytes: u64,
    /// Retransforming these classes would clear a debugger's breakpoints.
    pub debugged: ClassNames,
}

impl BatchPermit {
    pub fn encode(&self) -> Vec<u8> {
        [&self.headroom_bytes.to_le_bytes()[..], &self.debugged.text].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (headroom, text) = bytes.split_first_chunk()?;
        let mut debugged = ClassNames { count: 0, text: text.into() };
        debugged.count = debugged.iter().count() as u64;
        Some(Self { headroom_bytes: u64::from_le_bytes(*headroom), debugged })
    }
}

/// A list of class names. Every name is counted, but only those that fit in one message are kept.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ClassNames {
    pub count: u64,
    /// A NUL ends each name.
    text: Vec<u8>,
}

impl ClassNames {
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
