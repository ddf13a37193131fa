//! Finds the files that a script names in a target: by a path, by a bare name, or by a glob of either.
//!
//! Paths are followed inside the target's root. A file is given once, however many names lead to it, or its
//! probes would fire twice.

use std::collections::BTreeSet;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use procfs::process::{MMPermissions, MMapPath, MemoryMap};

use super::root::find_in_root;
use super::{LIBJVM, Library, Process};

/// The limit on the directories and their entries that one search may visit.
const MAX_ENTRIES: usize = 1 << 16;
/// The limits on the files that one name may match, and on the bytes that are read from all of them.
const MAX_FILES: usize = 256;
const MAX_BYTES: u64 = 1 << 30;

/// The result is empty if there is no such file. A glob skips the files that are not libraries.
pub fn find_libraries(process: &Process, name: &str) -> Result<Vec<Library>> {
    let mut search = Search { process, name, entries: 0, files: 0, found: Vec::new() };
    if !name.contains('/') {
        search.by_file_name()?;
    } else if name.starts_with('*') {
        // Such a glob starts at no directory, and searching the whole root would take too long.
        search.add_mapped(&mapped_code(process)?, |path| matches(name.as_ref(), path.as_os_str()))?;
    } else {
        search.by_path()?;
    }
    Ok(search.found)
}

struct Search<'a> {
    process: &'a Process,
    name: &'a str,
    entries: usize,
    files: usize,
    found: Vec<Library>,
}

impl Search<'_> {
    /// A launched JVM has loaded almost nothing yet, so this also looks where its later libraries will come from.
    fn by_file_name(&mut self) -> Result<()> {
        let (mapped, name) = (mapped_code(self.process)?, OsStr::new(self.name));
        self.add_mapped(&mapped, |path| path.file_name().is_some_and(|file| matches(name, file)))?;
        let paths = || mapped.iter().map(|(path, _)| path);
        if self.found.is_empty() || is_glob(name) {
            let libjvm = paths().find(|path| path.ends_with(LIBJVM));
            self.add_from(libjvm.into_iter().flat_map(|path| path.ancestors().skip(1).take(2)))?;
        }
        if self.found.is_empty() {
            self.add_from(BTreeSet::from_iter(paths().filter_map(|path| path.parent())))?;
        }
        Ok(())
    }

    fn by_path(&mut self) -> Result<()> {
        let mut paths = vec![PathBuf::new()];
        for component in &std::path::absolute(self.name)? {
            let mut longer = Vec::new();
            for directory in &paths {
                longer.extend(
                    self.names_in(directory, component)?.into_iter().map(|name| directory.join(name)),
                );
            }
            paths = longer;
        }
        paths.iter().try_for_each(|path| self.add_path(path))
    }

    fn add_mapped(
        &mut self,
        mapped: &[(PathBuf, MemoryMap)],
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        for (path, map) in mapped.iter().filter(|(path, _)| is_wanted(path)) {
            let mut library = Library::of_code(self.process, map);
            if let Ok(library) = &mut library {
                library.add_debug_file(self.process, false);
            }
            self.add(library.with_context(|| format!("cannot read {}", path.display())))?;
        }
        Ok(())
    }

    fn add_from<'p>(&mut self, directories: impl IntoIterator<Item = &'p Path>) -> Result<()> {
        for directory in directories {
            for name in self.names_in(directory, self.name.as_ref())? {
                let path = directory.join(name);
                if self.found.iter().all(|known| known.path != path) {
                    self.add_path(&path)?;
                }
            }
        }
        Ok(())
    }

    /// The names that one component of a path stands for. A directory that cannot be read has none.
    fn names_in(&mut self, directory: &Path, component: &OsStr) -> Result<Vec<OsString>> {
        self.count_entry()?;
        if !is_glob(component) {
            return Ok(vec![component.into()]);
        }
        let Ok(directory) = find_in_root(self.process, directory) else { return Ok(Vec::new()) };
        let mut names = Vec::new();
        for entry in
            std::fs::read_dir(format!("/proc/self/fd/{}", directory.as_raw_fd())).into_iter().flatten()
        {
            self.count_entry()?;
            names.extend(entry.map(|entry| entry.file_name()).ok().filter(|name| matches(component, name)));
        }
        names.sort();
        Ok(names)
    }

    fn count_entry(&mut self) -> Result<()> {
        self.entries += 1;
        ensure!(
            self.entries <= MAX_ENTRIES,
            "finding {} takes more than the limit of {MAX_ENTRIES} folder entries; give a narrower path",
            self.name
        );
        Ok(())
    }

    fn add_path(&mut self, path: &Path) -> Result<()> {
        let is_missing =
            |error: anyhow::Error| matches!(error.downcast_ref(), Some(Errno::ENOENT | Errno::ENOTDIR));
        if find_in_root(self.process, path).is_err_and(is_missing) {
            return Ok(());
        }
        self.add(Library::at(self.process, path))
    }

    fn add(&mut self, library: Result<Library>) -> Result<()> {
        self.files += 1;
        let name = self.name;
        ensure!(
            self.files <= MAX_FILES,
            "{name} matches more than the limit of {MAX_FILES} files; narrow it"
        );
        let library = match library {
            Err(error) if is_glob(name.as_ref()) => {
                tracing::debug!("{name} passes over a file: {error:#}");
                return Ok(());
            }
            library => library?,
        };
        let identity = |library: &Library| library.file.metadata().ok().map(|file| (file.dev(), file.ino()));
        if self.found.iter().all(|known| identity(known) != identity(&library)) {
            self.found.push(library);
        }
        ensure!(
            self.found.iter().map(Library::bytes_read).sum::<u64>() <= MAX_BYTES,
            "the symbols of the files that match {name} are over the limit of {MAX_BYTES} bytes; narrow it"
        );
        Ok(())
    }
}

/// One executable mapping of each file, with the path that the file had when it was mapped.
pub(super) fn mapped_code(process: &Process) -> Result<Vec<(PathBuf, MemoryMap)>> {
    let mut mapped = Vec::new();
    for map in process.proc.maps().with_context(|| process.no_access())? {
        if let MMapPath::Path(path) = &map.pathname
            && map.perms.contains(MMPermissions::EXECUTE)
        {
            let path = path.as_os_str().as_bytes();
            mapped.push((OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into(), map));
        }
    }
    mapped.dedup_by_key(|(_, map)| (map.dev, map.inode));
    Ok(mapped)
}

fn is_glob(name: &OsStr) -> bool {
    name.as_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// A name also matches itself, since a real one may hold brackets.
fn matches(glob: &OsStr, name: &OsStr) -> bool {
    let (Ok(glob), Ok(name)) = (CString::new(glob.as_bytes()), CString::new(name.as_bytes())) else {
        return false;
    };
    // SAFETY: both strings end in NUL, and outlive the call.
    glob == name || unsafe { libc::fnmatch(glob.as_ptr(), name.as_ptr(), 0) } == 0
}

#[cfg(test)]
mod tests {
    use observer_events::event::Pid;

    use super::*;

    fn find(name: &Path) -> Result<Vec<PathBuf>> {
        let found = find_libraries(&Process::open(Pid(std::process::id()))?, name.to_str().unwrap())?;
        Ok(found.into_iter().map(|library| library.path).collect())
    }

    #[test]
    fn a_glob_gives_each_library_once_and_passes_over_other_files() {
        let scratch = tempfile::tempdir().unwrap();
        let directory = scratch.path().join("v[1]");
        std::fs::create_dir(&directory).unwrap();
        std::fs::write(directory.join("libtext.so"), "text").unwrap();
        for name in ["liba.so", "libb.so"] {
            std::os::unix::fs::symlink(std::env::current_exe().unwrap(), directory.join(name)).unwrap();
        }
        for glob in ["*/lib*.so", "v???/lib[ab].so", "v[1]/liba.so"] {
            assert_eq!(find(&scratch.path().join(glob)).unwrap(), [directory.join("liba.so")], "{glob}");
        }
        for missing in ["liba.so", "*/*/liba.so", "none/*"] {
            assert!(find(&scratch.path().join(missing)).unwrap().is_empty(), "{missing}");
        }
    }

    #[test]
    fn a_glob_that_matches_too_many_files_is_refused() {
        let scratch = tempfile::tempdir().unwrap();
        for number in 0..=MAX_FILES {
            std::fs::write(scratch.path().join(number.to_string()), "").unwrap();
        }
        assert!(find(&scratch.path().join("*")).unwrap_err().to_string().contains("limit of 256 files"));
        assert!(format!("{:#}", find(&scratch.path().join("0")).unwrap_err()).contains("ELF"));
    }
}
