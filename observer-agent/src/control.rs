//! What jvmscope and the agent say over their socket: the orders, and then the [`crate::message`]s.
//!
//! The socket is also the lifeline. However it closes, the agent puts the original code back.

use alloc::vec::Vec;

use crate::selection::{Patterns, Selection};

/// The most bytes of the orders, and so of all the patterns.
pub const MAX_ORDER_BYTES: usize = 64 << 10;

/// What loading the agent returns, besides 0.
pub mod refusal {
    /// It is working for another jvmscope.
    pub const BUSY: i32 = 11;
    /// It is still restoring the last one's classes, or the JVM is still starting.
    pub const NOT_YET: i32 = 12;
    pub const NO_SOCKET: i32 = 13;
    pub const NO_JVMTI: i32 = 14;
    pub const NO_THREAD: i32 = 15;
}

/// The empty functions that the agent calls for jvmscope's uprobes.
pub mod probe {
    /// Before a thread's first record. It takes the thread's name or null, and its Java id or 0.
    pub const THREAD: &str = "jvmscope_thread";
    /// Before a record that is to have a stack.
    pub const STACK: &str = "jvmscope_stack";
    /// There is no room, and the JVM is to be paused until there is.
    pub const FULL: &str = "jvmscope_full";
    /// The JVM is about to stop for a batch of classes if its argument is 1, and runs again if it is 0.
    pub const STOP: &str = "jvmscope_stop";
}

/// The processor's time stamp counter, which takes a third as long to read as the clock that the kernel makes of it.
#[inline]
pub fn counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has it.
    return unsafe { core::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// They come with the descriptor of the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    pub blocks: u32,
    /// Rather than lose events.
    pub pauses: bool,
    /// Times are readings of [`counter`], and not of the monotonic clock.
    pub reads_counter: bool,
    pub entry_stacks: bool,
    pub return_stacks: bool,
    /// There is a budget, so of a wide pattern's classes, only those that are seen on a stack are to be hooked.
    pub may_sample: bool,
    /// A launched JVM's first classes are not to be offered, since it could not then use its archive of classes.
    pub keeps_archive: bool,
    /// CPU time is measured, so virtual threads' mounts are to be recorded.
    pub follows_mounts: bool,
    /// That of `Method::_method_data`, or 0 where a method's id does not lead to it.
    pub profile_offset: u16,
}

impl Orders {
    /// No pattern holds a NUL.
    pub fn encode(&self, include: &[Vec<u8>], exclude: &[Vec<u8>]) -> Vec<u8> {
        let mut bytes = Vec::from(self.blocks.to_le_bytes());
        bytes.extend(self.profile_offset.to_le_bytes());
        let Self {
            pauses,
            reads_counter,
            entry_stacks,
            return_stacks,
            may_sample,
            keeps_archive,
            follows_mounts,
            ..
        } = *self;
        bytes.extend(
            [pauses, reads_counter, entry_stacks, return_stacks, may_sample, keeps_archive, follows_mounts]
                .map(u8::from),
        );
        for (sign, patterns) in [(b"+", include), (b"-", exclude)] {
            patterns.iter().for_each(|pattern| bytes.extend([&sign[..], pattern, b"\0"].concat()));
        }
        bytes
    }

    /// Also gives each included pattern by itself.
    pub fn decode(bytes: &[u8]) -> Option<(Self, Selection, Vec<&[u8]>)> {
        let (blocks, rest) = bytes.split_first_chunk()?;
        let (profile_offset, rest) = rest.split_first_chunk()?;
        let (switches, patterns) = rest.split_first_chunk::<7>()?;
        let [pauses, reads_counter, entry_stacks, return_stacks, may_sample, keeps_archive, follows_mounts] =
            switches.map(|switch| switch != 0);
        let [include, exclude] = [b"+", b"-"].map(|sign| {
            Vec::from_iter(patterns.split(|byte| *byte == 0).filter_map(|pattern| pattern.strip_prefix(sign)))
        });
        let (blocks, profile_offset) = (u32::from_le_bytes(*blocks), u16::from_le_bytes(*profile_offset));
        Some((
            Self {
                blocks,
                pauses,
                reads_counter,
                entry_stacks,
                return_stacks,
                may_sample,
                keeps_archive,
                follows_mounts,
                profile_offset,
            },
            Selection { include: Patterns::new(&include), exclude: Patterns::new(exclude) },
            include,
        ))
    }
}
