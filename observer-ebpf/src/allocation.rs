//! Says how many bytes a sampled allocation stands for, from the thread's own count of all that it has allocated.
//!
//! HotSpot reports only the objects that do not fit in a thread's TLAB. The first of those is a fair sample of the bytes
//! in it, since an object's chance to cross the TLAB's end grows with its size. The one that gets the next TLAB is not:
//! a large object is put outside, and small ones then fill what is left.

use bytemuck::{Pod, Zeroable};

/// The registers of [`Step::WEIGH_ALLOCATION`](crate::spec::Step::WEIGH_ALLOCATION).
pub mod register {
    use crate::spec::STEP_REGISTERS;

    pub const SIZE: u8 = STEP_REGISTERS.end;
    /// What the thread has allocated, besides what is in its current TLAB.
    pub const RETIRED_BYTES: u8 = SIZE + 1;
    pub const TLAB_START: u8 = SIZE + 2;
    pub const TLAB_TOP: u8 = SIZE + 3;
    pub const TLAB_WORDS: u8 = SIZE + 4;
    /// The number of TLABs that the thread has taken since the last collection.
    pub const REFILLS: u8 = SIZE + 5;
    /// The step writes 1 here if nothing says what the bytes were for, and else 0.
    pub const IS_UNSAMPLED: u8 = SIZE + 6;
    /// A [`Format`](crate::spot_check::Format), and the base of compressed class pointers.
    pub const FORMAT: u8 = SIZE + 7;
    pub const CLASS_BASE: u8 = SIZE + 8;
    /// This has the object's `Klass`. The step writes what its [spot check](crate::spot_check) has found here and in the next.
    pub const FOUND_CLASS: u8 = SIZE + 9;
    pub const FOUND_SIZE: u8 = SIZE + 10;
    /// The step then writes the tags of the objects before the sample here, and above them those before the one that it found.
    pub const CONTEXTS: u8 = FORMAT;
}

/// The values of that step's operand.
pub mod place {
    pub const IN_NEW_TLAB: u64 = 0;
    pub const OUTSIDE_TLAB: u64 = 1;
    pub const AT_EXIT: u64 = 2;
}

/// An object that did not fit in its thread's TLAB.
#[derive(Clone, Copy)]
pub struct SlowAllocation {
    pub size: u64,
    /// All that the thread has allocated, with this object.
    pub total: u64,
    /// The usual size of the thread's TLABs, or 0 if it has none.
    pub tlab_size: u64,
    /// Where its next object will be.
    pub tlab_top: u64,
    pub is_outside_tlab: bool,
    /// A collection has taken the thread's last TLAB, perhaps almost unused.
    pub follows_collection: bool,
}

/// An object is a sample of its own TLAB. More than this many TLABs' worth has gone by unseen.
const MOST_TLABS: u64 = 4;

#[derive(Debug, PartialEq, Eq)]
pub enum Weight {
    Sampled(u64),
    /// Nothing says what these bytes were for. The thread has exited, or JDK 8's C1 code has refilled TLABs by itself.
    Unsampled(u64),
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct AllocationWeights {
    /// The part of the thread's total that samples stand for, and the stretch without gaps in which that holds.
    counted: u64,
    stretch: u64,
    /// Non-zero if an object has already been the sample for the current TLAB.
    is_tlab_sampled: u64,
    tlab_size: u64,
    /// Half of a sample lies past its TLAB's end, on average. That part goes to the next TLAB's sample, since large
    /// objects would otherwise be both likelier samples and heavier ones.
    carried: u64,
    /// Where the objects begin that no sample stands for yet, or 0 if that is not known.
    uncounted_from: u64,
    /// The bytes that the latest sample stands for, besides its own. `start` is 0 if they can no longer be read.
    pub filled: Filled,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Filled {
    pub start: u64,
    pub bytes: u64,
}

impl AllocationWeights {
    /// `stretch` is never 0. It changes with each gap of the overhead budget, for which there is an estimate.
    #[inline(always)]
    pub fn weigh(&mut self, allocation: SlowAllocation, stretch: u64) -> Weight {
        let SlowAllocation { size, total, tlab_size, tlab_top, is_outside_tlab, follows_collection } =
            allocation;
        let before = total.saturating_sub(size);
        if self.stretch != stretch {
            let counted = before.saturating_sub(if follows_collection { 0 } else { tlab_size });
            (self.counted, self.stretch, self.is_tlab_sampled) = (counted, stretch, 0);
            (self.carried, self.uncounted_from) = (0, 0);
        }
        let (counted, is_tlab_sampled) = (self.counted, self.is_tlab_sampled != 0);
        // An object that fits in no TLAB is always seen, and says nothing of the others.
        let is_sample = size < tlab_size && !(is_outside_tlab && is_tlab_sampled);
        let is_first_sample = is_sample && !is_tlab_sampled;
        self.is_tlab_sampled = (is_outside_tlab && (is_sample || is_tlab_sampled)).into();
        let weight = size.saturating_add(if is_sample { before.saturating_sub(counted) } else { 0 });
        self.counted = counted.saturating_add(weight);
        let is_readable = !follows_collection && weight - size <= self.tlab_size;
        self.filled =
            Filled { start: if is_readable { self.uncounted_from } else { 0 }, bytes: weight - size };
        if is_sample || !is_outside_tlab {
            self.uncounted_from = if is_sample { tlab_top } else { 0 };
        }
        // A collection may have changed the size of TLABs.
        if (weight - size) / MOST_TLABS > tlab_size.max(core::mem::replace(&mut self.tlab_size, tlab_size)) {
            return Weight::Unsampled(weight);
        }
        if !is_first_sample {
            return Weight::Sampled(weight);
        }
        Weight::Sampled((weight - size / 2).saturating_add(core::mem::replace(&mut self.carried, size / 2)))
    }

    /// What an exiting thread has allocated since its last sample. Many threads never fill their first TLAB.
    #[inline(always)]
    pub fn remainder(&mut self, total: u64, tlab_used: u64, stretch: u64) -> Weight {
        let remainder = match self.stretch == stretch {
            true => total.saturating_sub(self.counted).saturating_add(self.carried),
            false => tlab_used,
        };
        (self.counted, self.stretch, self.carried) = (total, stretch, 0);
        Weight::Unsampled(remainder)
    }
}
