//! The conversation between jvmscope and an agent that samples the heap.
//!
//! jvmscope greets the agent, which says [`Record::Ready`] once the JVM is up, and gets its [`Config`]. The agent then
//! reports each change to the set of survivors, so that jvmscope has a result even if the JVM is killed. Any further
//! message asks for the last report. However the socket closes, the agent stops and frees everything.

use alloc::vec::Vec;

/// This comes before the socket's path in the agent's option, and is the message that wakes an agent on standby.
pub const MODE_PREFIX: &str = "live:";
/// A packet holds whole records.
pub const MAX_PACKET_BYTES: usize = 64 << 10;
/// Longer names of classes and threads are cut.
pub const MAX_NAME_BYTES: usize = 1024;
const FRAME_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Config {
    pub depth: u16,
    /// The share of the JVM's CPU time that the agent may take.
    pub share: f64,
    /// The size of G1's regions, or 0 if jvmscope does not watch humongous objects.
    pub region_bytes: u64,
    pub thread_offsets: ThreadOffsets,
}

/// Where HotSpot's `Thread` has the words for steering its samples. They are all 0 for a JVM that needs no steering.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ThreadOffsets {
    /// What the thread has allocated, besides what is in its current TLAB.
    pub retired_bytes: u64,
    pub tlab_start: u64,
    pub tlab_top: u64,
    pub tlab_end: u64,
    /// The bytes until the next `SampledObjectAlloc` event.
    pub countdown: u64,
}

impl ThreadOffsets {
    pub fn to_words(self) -> [u64; 5] {
        [self.retired_bytes, self.tlab_start, self.tlab_top, self.tlab_end, self.countdown]
    }
}

impl Config {
    pub fn encode(&self) -> Vec<u8> {
        let words = [self.depth.into(), self.share.to_bits(), self.region_bytes];
        words.into_iter().chain(self.thread_offsets.to_words()).flat_map(u64::to_le_bytes).collect()
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let [depth, share, region_bytes] = take_words(&mut bytes)?;
        let [retired_bytes, tlab_start, tlab_top, tlab_end, countdown] = take_words(&mut bytes)?;
        let thread_offsets = ThreadOffsets { retired_bytes, tlab_start, tlab_top, tlab_end, countdown };
        Some(Self {
            depth: depth.try_into().ok()?,
            share: f64::from_bits(share),
            region_bytes,
            thread_offsets,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    OldJdk,
    /// HotSpot lets only one agent sample allocations.
    OtherAgent,
    Failed,
}

/// What was known when an object was sampled.
#[derive(Debug, PartialEq, Eq)]
pub struct Allocation<'a> {
    /// The thread's id in the JVM's own pid namespace.
    pub tid: u32,
    /// The Java id of a virtual thread, or 0.
    pub virtual_id: u64,
    /// The address and the identity hash code of a humongous object, which jvmscope must watch. Otherwise both are 0.
    pub address: u64,
    pub hash: u32,
    /// This is empty for a virtual thread.
    pub thread: &'a [u8],
    pub class: &'a [u8],
    /// The frames as [`encode_frame`] gives them, innermost first. There is one more than the depth if the stack is cut.
    pub frames: &'a [u8],
}

pub fn encode_frame(method_id: u64, location: i64) -> [u8; FRAME_BYTES] {
    let [frame @ .., _, _, _, _] =
        (u128::from(location as u32) << u64::BITS | u128::from(method_id)).to_le_bytes();
    frame
}

impl<'a> Allocation<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let [thread, class, frames] = [self.thread, self.class, self.frames].map(|text| text.len() as u64);
        let words = [self.tid.into(), self.virtual_id, self.address, self.hash.into(), thread, class, frames];
        [words.map(u64::to_le_bytes).as_flattened(), self.thread, self.class, self.frames].concat()
    }

    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let [tid, virtual_id, address, hash, thread, class, frames] = take_words(&mut bytes)?;
        let [thread, class, frames] =
            [thread, class, frames].map(|length| bytes.split_off(..length as usize));
        let (tid, hash) = (tid as u32, hash as u32);
        Some(Self { tid, virtual_id, address, hash, thread: thread?, class: class?, frames: frames? })
    }

    /// Gives each frame's `jmethodID` and bytecode index. A native method has no index.
    pub fn frames(&self) -> impl ExactSizeIterator<Item = (u64, Option<u32>)> {
        self.frames.as_chunks::<FRAME_BYTES>().0.iter().map(|frame| {
            let [method @ .., a, b, c, d] = *frame;
            (u64::from_le_bytes(method), i32::from_le_bytes([a, b, c, d]).try_into().ok())
        })
    }
}

/// Times are those of the JVM's monotonic clock.
#[derive(Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Ready,
    Started,
    Refused(Refusal),
    /// A sampled object has survived a collection. `allocation` is an encoded [`Allocation`].
    Survived {
        id: u64,
        time_ns: u64,
        weight: u64,
        allocation: &'a [u8],
    },
    Died {
        id: u64,
    },
    /// Thinning has given a survivor this weight, or has dropped it if that is 0.
    Thinned {
        id: u64,
        weight: u64,
    },
    /// A report is complete. Collections have examined every object that was allocated up to `examined_ns`.
    Swept {
        examined_ns: u64,
    },
    /// These are running totals: the agent's CPU time, its samples, and those that it had no room for.
    Progress {
        spent_ns: u64,
        samples: u64,
        lost: u64,
        /// The agent steers the JVM's choice of samples.
        is_steering: bool,
        /// The percentage of the sampled bytes for which the JVM had no event.
        missed_percent: u64,
    },
    /// Sampling has stopped. A JVM that is exiting waits a little for jvmscope to hang up.
    Ended,
}

/// The first byte of each kind of [`Record`].
mod tag {
    pub const READY: u8 = 0;
    pub const STARTED: u8 = 1;
    pub const REFUSED: u8 = 2;
    pub const SURVIVED: u8 = 3;
    pub const DIED: u8 = 4;
    pub const THINNED: u8 = 5;
    pub const SWEPT: u8 = 6;
    pub const PROGRESS: u8 = 7;
    pub const ENDED: u8 = 8;
}

impl<'a> Record<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let (tag, words, tail): (u8, &[u64], &[u8]) = match *self {
            Self::Ready => (tag::READY, &[], &[]),
            Self::Started => (tag::STARTED, &[], &[]),
            Self::Refused(why) => (tag::REFUSED, &[why as u64], &[]),
            Self::Survived { id, time_ns, weight, allocation } => {
                (tag::SURVIVED, &[id, time_ns, weight, allocation.len() as u64], allocation)
            }
            Self::Died { id } => (tag::DIED, &[id], &[]),
            Self::Thinned { id, weight } => (tag::THINNED, &[id, weight], &[]),
            Self::Swept { examined_ns } => (tag::SWEPT, &[examined_ns], &[]),
            Self::Progress { spent_ns, samples, lost, is_steering, missed_percent } => {
                (tag::PROGRESS, &[spent_ns, samples, lost, is_steering.into(), missed_percent], &[])
            }
            Self::Ended => (tag::ENDED, &[], &[]),
        };
        let mut bytes =
            Vec::from_iter([tag].into_iter().chain(words.iter().flat_map(|word| word.to_le_bytes())));
        bytes.extend_from_slice(tail);
        bytes
    }

    /// Takes the first record off a packet.
    pub fn take(packet: &mut &'a [u8]) -> Option<Self> {
        Some(match *packet.split_off_first()? {
            tag::READY => Self::Ready,
            tag::STARTED => Self::Started,
            tag::REFUSED => {
                let [why] = take_words(packet)?;
                Self::Refused(*[Refusal::OldJdk, Refusal::OtherAgent, Refusal::Failed].get(why as usize)?)
            }
            tag::SURVIVED => {
                let [id, time_ns, weight, length] = take_words(packet)?;
                Self::Survived { id, time_ns, weight, allocation: packet.split_off(..length as usize)? }
            }
            tag::DIED => take_words(packet).map(|[id]| Self::Died { id })?,
            tag::THINNED => take_words(packet).map(|[id, weight]| Self::Thinned { id, weight })?,
            tag::SWEPT => take_words(packet).map(|[examined_ns]| Self::Swept { examined_ns })?,
            tag::PROGRESS => {
                take_words(packet).map(|[spent_ns, samples, lost, is_steering, missed_percent]| {
                    Self::Progress { spent_ns, samples, lost, is_steering: is_steering != 0, missed_percent }
                })?
            }
            tag::ENDED => Self::Ended,
            _ => return None,
        })
    }
}

fn take_words<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    let words = bytes.split_off(..N * size_of::<u64>())?.as_chunks().0;
    Some(words.first_chunk::<N>()?.map(u64::from_le_bytes))
}
