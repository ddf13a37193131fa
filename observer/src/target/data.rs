//! Searches a library's data, for what no symbol leads to.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::LittleEndian as LE;
use object::elf::{self, ProgramHeader64};

use super::Library;

/// A libjvm has four segments, of under 20 MB each.
const MAX_SEARCHED_SEGMENTS: usize = 8;
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
const MAX_PLACES: usize = 64;

impl Library {
    /// The linked addresses of the initialised, writable data, in whole words.
    pub fn data_segments(&self) -> impl Iterator<Item = Range<u64>> {
        let writable = self.searched_segments().filter(|segment| segment.p_flags.get(LE) & elf::PF_W != 0);
        writable.map(|segment| {
            let start = segment.p_vaddr.get(LE) & !7;
            start..start.saturating_add(segment.p_filesz.get(LE) & !7)
        })
    }

    /// The linked addresses at which the read-only data has this text, and then a NUL.
    pub fn find_c_string(&self, text: &str) -> Vec<u64> {
        let mut found = Vec::new();
        for segment in self.searched_segments().filter(|segment| segment.p_flags.get(LE) & elf::PF_W == 0) {
            let mut bytes = vec![0; segment.p_filesz.get(LE) as usize];
            if self.file.read_exact_at(&mut bytes, segment.p_offset.get(LE)).is_ok() {
                let places = Vec::from_iter(
                    memchr::memmem::find_iter(&bytes, &[text, "\0"].concat()).take(MAX_PLACES),
                );
                found.extend(places.into_iter().map(|at| segment.p_vaddr.get(LE).wrapping_add(at as u64)));
            }
        }
        found
    }

    fn searched_segments(&self) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments
            .iter()
            .filter(|segment| segment.p_filesz.get(LE) <= MAX_SEARCHED_BYTES)
            .take(MAX_SEARCHED_SEGMENTS)
    }
}
