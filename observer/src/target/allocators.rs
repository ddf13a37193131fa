//! Finds the libraries of a process that hand out native memory: libc, and any allocator that replaces its own.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use procfs::process::{MMapPath, MemoryMap};

use super::lookup::mapped_code;
use super::{LIBJVM, Library, Process};

/// Which allocator a call binds to is not known from outside, so this gives each one. One that is unused costs nothing.
pub fn find_allocators(process: &Process) -> Result<Vec<Library>> {
    let mut allocators = Vec::new();
    for (path, map) in mapped_code(process)?.iter().filter(|(path, _)| !path.ends_with(LIBJVM)) {
        match Library::of_code(process, map) {
            Ok(library) if library.symbol("malloc").and(library.symbol("free")).is_some() => {
                allocators.push(library)
            }
            Ok(_) => {}
            // A JVM maps other files than libraries as code, but an allocator that is passed over would hide every leak.
            Err(error) if path.to_string_lossy().contains("malloc") => {
                return Err(error).with_context(|| format!("cannot read {}", path.display()));
            }
            Err(error) => tracing::debug!("{} is no allocator: {error:#}", path.display()),
        }
    }
    Ok(allocators)
}

/// The addresses of libjvm's code, by which its own calls of `mmap` are known.
pub fn libjvm_code(process: &Process) -> Result<Range<u64>> {
    let is_libjvm = |map: &MemoryMap| match &map.pathname {
        MMapPath::Path(path) => {
            path.file_name().is_some_and(|name| name.as_bytes().starts_with(LIBJVM.as_bytes()))
        }
        _ => false,
    };
    let maps = process.proc.maps().with_context(|| process.no_access())?;
    let ranges = maps.into_iter().filter(is_libjvm).map(|map| map.address.0..map.address.1);
    ranges.reduce(|first, last| first.start..last.end).context("it has unmapped its libjvm.so")
}
