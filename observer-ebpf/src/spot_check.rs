//! Finds the object at a random byte of a TLAB that a thread has filled.
//!
//! The object at a TLAB's end is a fair sample only if the program's work varies. A loop that repeats exactly keeps in
//! step with its TLABs, and always ends them at the same few objects. A random byte has no stack, but shows when that is so.
//!
//! Walking a TLAB from its start would take a millisecond, so the search goes back from the byte to the nearest header.

use bytemuck::{Pod, Zeroable};

use crate::walk::Memory;

/// The search goes back this far. Objects of this size or more are not told apart.
pub const LARGE_BYTES: u64 = 32 << 10;
pub const CHUNK_WORDS: usize = 32;
const CHUNK_BYTES: u64 = 8 * CHUNK_WORDS as u64;
/// Each word that only looks like a header takes a step too.
pub const MAX_STEPS: u32 = (LARGE_BYTES / CHUNK_BYTES) as u32 + 32;

/// The size that stands for a check that was not made, since a collection has emptied the TLAB.
pub const NOT_CHECKED: u64 = 0;
/// The size that stands for an object whose header was not recognised, as that of a locked one is not.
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
    /// The `Klass` of `Object`, which is the first superclass of every class.
    root_class: u64,
    /// An object begins at `floor`. The words from `cursor` up to the one at `spot` have no header.
    floor: u64,
    cursor: u64,
    spot: u64,
    chunk: [u64; CHUNK_WORDS],
}

impl SpotCheck {
    /// `class` must be that of any object.
    #[inline(always)]
    pub fn begin(&mut self, memory: &impl Memory, floor: u64, spot: u64) {
        self.root_class = memory.get(self.class, self.format.primary_supers.into());
        (self.floor, self.spot, self.cursor, self.size) =
            (floor, spot, (spot & !7).wrapping_add(8), NOT_FOUND);
    }

    /// Returns false once the search is over.
    #[inline(always)]
    pub fn step(&mut self, memory: &impl Memory) -> bool {
        if self.cursor.wrapping_add(LARGE_BYTES) <= self.spot {
            self.size = LARGE_BYTES;
            return false;
        }
        let start = self.cursor.saturating_sub(CHUNK_BYTES).max(self.floor);
        if self.cursor <= start || !memory.read(bytemuck::bytes_of_mut(&mut self.chunk), start) {
            return false;
        }
        // This uses arithmetic, because each branch would add to the verifier's work.
        let unless_compact = 0u64.wrapping_sub((self.format.class_offset >> 3).into());
        let mask = AGE_AND_LOCK_BITS | HIGH_BITS & unless_compact | BIAS_BIT & !unless_compact;
        let is_mark = |word: &u64| (word & mask ^ UNLOCKED).wrapping_sub(1) >> 63;
        let marks = self.chunk.iter().rev().fold(0, |bits, word| bits << 1 | is_mark(word));
        let marks = marks & (1u64 << ((self.cursor - start) / 8 % 64)).wrapping_sub(1);
        self.cursor = start.wrapping_add(8 * u64::from((marks | 1).ilog2()));
        marks == 0 || !self.read_header(memory)
    }

    /// Returns whether an object begins at the cursor.
    #[inline(always)]
    fn read_header(&mut self, memory: &impl Memory) -> bool {
        let Format { class_offset, class_high_bits, class_low_bits, class_shift, .. } = self.format;
        let word = memory.get::<u64>(self.cursor, class_offset.into()) & u64::MAX >> (class_high_bits & 63);
        let class = self.class_base.wrapping_add(word >> (class_low_bits & 63) << (class_shift & 63));
        if self.root_class == 0
            || memory.get::<u64>(class, self.format.primary_supers.into()) != self.root_class
        {
            return false;
        }
        let layout: i32 = memory.get(class, self.format.layout_helper.into());
        let distance = self.spot.wrapping_sub(self.cursor);
        let size = if layout < 0 {
            let [log2_element_bytes, _, header_bytes, _] = layout.to_le_bytes();
            let length: u32 = memory.get(self.cursor, self.format.array_length.into());
            ((u64::from(length) << (log2_element_bytes & 7)) + u64::from(header_bytes) + 7) & !7
        } else if layout & 1 != 0 {
            // A `Class` or a virtual thread's stack is larger than its class says.
            (layout as u64 & !7).max(distance.wrapping_add(8))
        } else {
            layout as u64
        };
        if distance < size {
            (self.class, self.size) = (class, size);
        }
        true
    }
}
