//! Reads from outside whether glibc has a block allocated. A chunk's size is in the word before its block.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;

const WORD: u64 = 8;
const ALIGNMENT: u64 = 16;
const MIN_CHUNK_BYTES: u64 = 32;
/// These flags are in the low bits of a chunk's size.
const PREV_INUSE: u64 = 1;
const IS_MMAPPED: u64 = 2;
/// A free chunk in a fast bin or in a thread's cache keeps the flag of one that is in use.
const MAX_FAST_CHUNK_BYTES: u64 = 128;
const MAX_CACHED_CHUNK_BYTES: u64 = 1040;
/// From glibc 2.32, the link to the next such chunk is mixed with its own address, shifted by this.
const LINK_SHIFT: u32 = 12;
const MAX_FINGERPRINT_BYTES: usize = 256;

pub struct Chunks {
    memory: File,
    hasher: RandomState,
}

impl Chunks {
    pub fn new(memory: File) -> Self {
        Self { memory, hasher: RandomState::new() }
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; WORD as usize];
        self.memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_le_bytes(bytes))
    }

    /// A hash of the start of the block, or `None` unless a block of this size is allocated at this address.
    pub fn fingerprint(&self, address: u64, bytes: u64) -> Option<u64> {
        let header = self.word(address.wrapping_sub(WORD))?;
        let size = header & !(ALIGNMENT - 1);
        let needed = bytes.checked_add(WORD)?.checked_next_multiple_of(ALIGNMENT)?.max(MIN_CHUNK_BYTES);
        // A remainder that is too small for a chunk stays with the block.
        if header & IS_MMAPPED != 0
            || size.checked_sub(needed)? > MIN_CHUNK_BYTES
            || self.word(address.wrapping_add(size - WORD))? & PREV_INUSE == 0
            || self.is_cached(address, size)?
        {
            return None;
        }
        let mut start = [0; MAX_FINGERPRINT_BYTES];
        let start = &mut start[..(size - WORD).min(MAX_FINGERPRINT_BYTES as u64) as usize];
        self.memory.read_exact_at(start, address).ok()?;
        Some(self.hasher.hash_one(start))
    }

    fn is_cached(&self, address: u64, size: u64) -> Option<bool> {
        // A chunk in a thread's cache has a key in its second word, which `malloc` clears.
        if size > MAX_CACHED_CHUNK_BYTES
            || size > MAX_FAST_CHUNK_BYTES && self.word(address.wrapping_add(WORD))? == 0
        {
            return Some(false);
        }
        let link = self.word(address)? ^ address >> LINK_SHIFT;
        // A cache links its blocks, and a fast bin the starts of its chunks.
        let has_size = |at: u64| self.word(at).is_some_and(|header| header & !(ALIGNMENT - 1) == size);
        Some(link == 0 || link.is_multiple_of(ALIGNMENT) && (has_size(link - WORD) || has_size(link + WORD)))
    }
}
