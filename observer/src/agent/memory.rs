//! The memory that jvmscope shares with one agent.

use std::fs::File;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::Result;
use memmap2::MmapRaw;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use observer_agent::pool::Pool;

pub struct Memory {
    mapping: MmapRaw,
    blocks: usize,
}

impl Memory {
    pub fn new(blocks: usize) -> Result<(Self, File)> {
        let file =
            File::from(memfd_create(c"jvmscope", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
        // Memory that is allocated here counts against jvmscope's memory limit and not the JVM's.
        fallocate(&file, FallocateFlags::empty(), 0, 8 * Pool::words(blocks) as i64)?;
        // If the JVM could truncate the file, reading the mapping would kill jvmscope with SIGBUS.
        fcntl(
            &file,
            FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL),
        )?;
        Ok((Self { mapping: memmap2::MmapOptions::new().populate().map_raw(&file)?, blocks }, file))
    }

    pub fn pool(&self) -> Pool<'_> {
        // SAFETY: the mapping is page-aligned, cannot shrink, and lives as long as `self`. Any bits are a valid word.
        let words = unsafe {
            std::slice::from_raw_parts(self.mapping.as_ptr().cast::<AtomicU64>(), self.mapping.len() / 8)
        };
        Pool::new(words, self.blocks).expect("it was made that large")
    }
}

/// Lets another thread stop every agent's recording at once.
#[derive(Default)]
pub struct Pools(Mutex<Vec<Weak<Memory>>>);

impl Pools {
    pub(super) fn add(&self, memory: &Arc<Memory>) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(memory));
    }

    pub fn stop(&self) {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for memory in all.iter().filter_map(Weak::upgrade) {
            memory.pool().stopped.store(1, SeqCst);
        }
    }
}
