//! A process's memory.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail};
use bytemuck::Pod;
use rustc_hash::FxHashMap;

const PAGE_BYTES: u64 = 4096;
/// A C string is read in aligned pieces of this size.
const STRING_STEP_BYTES: u64 = 64;
const MAX_CACHED_BYTES: u64 = 4 << 20;

/// An address in the target. Its arithmetic wraps, since a wrong address only makes a read fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    pub fn element(self, index: u64, stride: u64) -> Self {
        self.plus(index.wrapping_mul(stride))
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }
}

pub trait Memory {
    fn read_into(&self, address: Address, bytes: &mut [u8]) -> Result<()>;

    fn read<T: Pod>(&self, address: Address) -> Result<T> {
        let mut value = T::zeroed();
        self.read_into(address, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    fn bytes(&self, address: Address, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_into(address, &mut bytes)?;
        Ok(bytes)
    }

    /// The first `limit` bytes, at most, of a NUL-terminated string.
    fn c_string(&self, address: Address, limit: usize) -> Result<String> {
        let mut text = Vec::new();
        while text.len() < limit {
            // Stay within a page, since the next may not be mapped.
            let at = address.plus(text.len() as u64);
            let piece = self.bytes(at, (STRING_STEP_BYTES - at.0 % STRING_STEP_BYTES) as usize)?;
            let end = memchr::memchr(0, &piece);
            text.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                break;
            }
        }
        text.truncate(limit);
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

/// `/proc/PID/mem`, or in tests a snapshot of it. An offset in the file is an address.
pub trait MemorySource: FileExt + Send {
    /// The unit in which memory is either readable or not.
    fn page_bytes(&self) -> u64 {
        PAGE_BYTES
    }
}

impl MemorySource for File {}

impl Memory for dyn MemorySource + '_ {
    fn read_into(&self, address: Address, bytes: &mut [u8]) -> Result<()> {
        self.read_exact_at(bytes, address.0)
            .with_context(|| format!("cannot read the JVM's memory at {:#x}", address.0))
    }
}

/// Saves system calls in the many small reads of tables that do not change.
pub struct PageCache<'a> {
    memory: &'a dyn MemorySource,
    pages: RefCell<FxHashMap<u64, Vec<u8>>>,
}

impl<'a> PageCache<'a> {
    pub fn new(memory: &'a dyn MemorySource) -> Self {
        Self { memory, pages: RefCell::default() }
    }
}

impl Memory for PageCache<'_> {
    fn read_into(&self, address: Address, bytes: &mut [u8]) -> Result<()> {
        let page_bytes = self.memory.page_bytes();
        let inside = (address.0 % page_bytes) as usize;
        if inside + bytes.len() > page_bytes as usize {
            return self.memory.read_into(address, bytes);
        }
        let mut pages = self.pages.borrow_mut();
        if pages.len() as u64 * page_bytes > MAX_CACHED_BYTES {
            bail!("the JVM's tables are spread over more than {MAX_CACHED_BYTES} bytes");
        }
        let page = match pages.entry(address.0 - inside as u64) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(free) => {
                let page = self.memory.bytes(Address(*free.key()), page_bytes as usize)?;
                free.insert(page)
            }
        };
        bytes.copy_from_slice(&page[inside..][..bytes.len()]);
        Ok(())
    }
}
