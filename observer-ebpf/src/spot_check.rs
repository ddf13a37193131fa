//! Finds the object at a random byte of a TLAB that a thread has filled.
//!
//! The object at a TLAB's end is a fair sample only if the program's work varies. A loop that repeats exactly keeps in
//! step with its TLABs, and always ends them at the same few objects. A random byte has no stack, but shows when that is so.
//!
//! Walking a TLAB from its start would take a millisecond, so the search goes back from the byte to the nearest header.
//! That is slow in a large object, where it takes turns with a walk from the start, which is quick among large objects.
//!
//! The objects just before it are found too, since they tell apart the places in a loop that make the same kind of object.

use bytemuck::{Pod, Zeroable};

use crate::native::mix;
use crate::walk::Memory;

pub const CHUNK_WORDS: usize = 32;
const CHUNK_BYTES: u64 = 8 * CHUNK_WORDS as u64;
/// The walk from the start begins after this many steps back, and the search for an object of a context ends.
const NEAR_STEPS: u64 = 32;
/// The walk from the start is given up after this many, since the TLAB then has many small objects.
const MOST_STEPS_IN_TURN: u64 = 1024;
/// This reaches 16 MB back. Each word that only looks like a header takes a step too.
pub const MAX_STEPS: u32 = 1 << 16;
/// The tag of an object whose header is too far back for a context.
const FAR_TAG: u64 = 255;

/// A search of more steps than this must be paid for by a time with no checks, in which it is 1% of a core.
const FREE_STEPS: u64 = 128;
const STEP_DEBT_NS: u64 = 12_000;
const MOST_SAVINGS_NS: u64 = 4_000_000_000;

/// Gives the time before which a JVM can afford no other check, after one of so many steps.
#[inline(always)]
pub fn next_check_ns(last_ns: u64, now_ns: u64, steps: u64) -> u64 {
    last_ns
        .max(now_ns.saturating_sub(MOST_SAVINGS_NS))
        .wrapping_add(steps.saturating_sub(FREE_STEPS).wrapping_mul(STEP_DEBT_NS))
}

/// An object's context has a tag for each of this many objects before it. Each takes five reads.
const CONTEXT_OBJECTS: u64 = 2;

/// Arrays of one class are told apart by their sizes, to within a quarter.
#[inline(always)]
pub fn size_class(size: u64) -> u64 {
    let low_bits = (size | 4).ilog2() - 2;
    size >> low_bits << low_bits
}

/// The size that stands for a check that was not made, since a collection has emptied the TLAB, or checks have cost too much.
pub const NOT_CHECKED: u64 = 0;
/// The size that stands for an object whose header was not found.
pub const NOT_FOUND: u64 = 1;
/// The size that stands for no check, since the sample is of its own bytes alone.
pub const EXACT: u64 = 2;

/// A new object's mark word has an age of 0, and ends in the bits for unlocked. It may have a hash or a bias.
const AGE_AND_LOCK_BITS: u64 = 0x7b;
const UNLOCKED: u64 = 1;
/// No hash or bias reaches these bits, though the class in a compact header does.
const HIGH_BITS: u64 = 0x7fff << 48;
/// A compact header has no bias. The word after it can look like one, with an array's length and stale padding.
const BIAS_BIT: u64 = 0b100;

/// Where objects and classes have their fields, packed for one register.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Format {
    pub class_offset: u8,
    /// The bits above the class in its word, and then those below it.
    pub class_high_bits: u8,
    pub class_low_bits: u8,
    pub class_shift: u8,
    pub array_length: u8,
    /// These are offsets in a `Klass`.
    pub layout_helper: u8,
    pub primary_supers: u8,
    pub padding: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SpotCheck {
    pub format: Format,
    pub class_base: u64,
    /// The `Klass` and the size of the object that was found. The class stays as it was if none was read.
    pub class: u64,
    pub size: u64,
    /// A byte for that object's class and size, and higher ones for the objects before it. A byte is 0 if there was none.
    pub tags: u64,
    tag_bits: u64,
    /// The steps that the search for that object took, and how many it may take.
    pub first_steps: u64,
    most_steps: u64,
    start: u64,
    /// The `Klass` of `Object`, which is the first superclass of every class.
    root_class: u64,
    /// An object begins at `floor`. The words from `cursor` up to the one at `spot` have no header.
    floor: u64,
    cursor: u64,
    spot: u64,
    steps: u64,
    chunk: [u64; CHUNK_WORDS],
}

impl SpotCheck {
    /// `class` must be that of any object. With `is_for_context`, the byte is the last before an object that is known.
    #[inline(always)]
    pub fn begin(&mut self, memory: &impl Memory, start: u64, spot: u64, is_for_context: bool) {
        self.root_class = memory.get(self.class, self.format.primary_supers.into());
        (self.start, self.size, self.tags, self.tag_bits) =
            (start, NOT_FOUND, 0, if is_for_context { 8 } else { 0 });
        (self.first_steps, self.most_steps) = (0, if is_for_context { NEAR_STEPS } else { u64::MAX });
        self.look_for(spot);
    }

    #[inline(always)]
    fn look_for(&mut self, spot: u64) {
        (self.floor, self.spot, self.cursor, self.steps) = (self.start, spot, (spot & !7).wrapping_add(8), 0);
    }

    /// Returns false once the search is over.
    #[inline(always)]
    pub fn step(&mut self, memory: &impl Memory) -> bool {
        self.steps = self.steps.wrapping_add(1);
        self.first_steps = self.first_steps.wrapping_add((self.tag_bits == 0).into());
        if self.steps > self.most_steps {
            self.tags |= FAR_TAG << (self.tag_bits & 63);
            return false;
        }
        let have_met = self.cursor <= self.floor;
        let is_forward =
            have_met || (NEAR_STEPS + 1..MOST_STEPS_IN_TURN).contains(&self.steps) && self.steps & 3 == 0;
        if !is_forward && !self.step_back(memory) {
            return true;
        }
        let address = if is_forward { self.floor } else { self.cursor };
        let Some((class, size, may_be_larger)) = self.read_header(memory, address) else { return !have_met };
        let distance = self.spot.wrapping_sub(address);
        // The mark of a locked object is not recognised, so the walk goes on from the end of the one before it.
        if distance >= size && !may_be_larger {
            self.floor = address.wrapping_add(size);
            return true;
        }
        if distance >= size && self.cursor > address {
            return true;
        }
        if self.tag_bits == 0 {
            (self.class, self.size) = (class, size);
        }
        self.tags |= (mix(class ^ size_class(size) << 32) % (FAR_TAG - 1) + 1) << (self.tag_bits & 63);
        (self.tag_bits, self.most_steps) = (self.tag_bits.wrapping_add(8), NEAR_STEPS);
        self.look_for(address.wrapping_sub(1));
        address > self.start && self.tag_bits <= 8 * CONTEXT_OBJECTS
    }

    /// Returns whether the cursor has come to a word that looks like a mark.
    #[inline(always)]
    fn step_back(&mut self, memory: &impl Memory) -> bool {
        let start = self.cursor.saturating_sub(CHUNK_BYTES).max(self.floor);
        if !memory.read(bytemuck::bytes_of_mut(&mut self.chunk), start) {
            self.cursor = self.floor;
            return false;
        }
        // This uses arithmetic, because each branch would add to the verifier's work.
        let unless_compact = 0u64.wrapping_sub((self.format.class_offset >> 3).into());
        let mask = AGE_AND_LOCK_BITS | HIGH_BITS & unless_compact | BIAS_BIT & !unless_compact;
        let is_mark = |word: &u64| (word & mask ^ UNLOCKED).wrapping_sub(1) >> 63;
        let marks = self.chunk.iter().rev().fold(0, |bits, word| bits << 1 | is_mark(word));
        let marks = marks & (1u64 << (self.cursor.wrapping_sub(start) / 8 % 64)).wrapping_sub(1);
        self.cursor = start.wrapping_add(8 * u64::from((marks | 1).ilog2()));
        marks != 0
    }

    /// Gives the object's class and size, and whether it may be larger, as a `Class` or a virtual thread's stack is.
    #[inline(always)]
    fn read_header(&self, memory: &impl Memory, address: u64) -> Option<(u64, u64, bool)> {
        let Format { class_offset, class_high_bits, class_low_bits, class_shift, .. } = self.format;
        let word = memory.get::<u64>(address, class_offset.into()) & u64::MAX >> (class_high_bits & 63);
        let class = self.class_base.wrapping_add(word >> (class_low_bits & 63) << (class_shift & 63));
        if self.root_class == 0
            || memory.get::<u64>(class, self.format.primary_supers.into()) != self.root_class
        {
            return None;
        }
        let layout: i32 = memory.get(class, self.format.layout_helper.into());
        if layout >= 0 {
            return Some((class, layout as u64 & !7, layout & 1 != 0));
        }
        let [log2_element_bytes, _, header_bytes, _] = layout.to_le_bytes();
        let length: u32 = memory.get(address, self.format.array_length.into());
        let size = (u64::from(length) << (log2_element_bytes & 7)) + u64::from(header_bytes);
        Some((class, (size + 7) & !7, false))
    }
}
