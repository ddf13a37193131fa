//! A flight recorder's folder, which one daemon has locked. It keeps its own files within their limits of age and size.
//!
//! Every file is reached through the folder's descriptor, and made anew, so no link can lead root elsewhere.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::names::FileName;

/// An empty file's name holds the folder's id, so that it can be made on a full disk too.
const ID_PREFIX: &str = ".jvmscope-";
const BLOCK_BYTES: u64 = 4096;
const MAX_FILES: usize = 100_000;

#[derive(Clone, Copy)]
pub struct Limits {
    pub retain: Duration,
    pub max_bytes: u64,
}

struct Stored {
    bytes: u64,
    written: SystemTime,
    /// A window has this while it may grow.
    file: Option<File>,
}

pub struct Folder {
    /// As the user gave it.
    pub name: PathBuf,
    pub id: u32,
    lock: File,
    limits: Limits,
    files: BTreeMap<FileName, Stored>,
    /// This counts whole blocks.
    pub bytes: u64,
}

/// What has become of a write.
#[derive(Debug, PartialEq, Eq)]
pub enum Appended {
    Written,
    /// The file has been deleted, to make room or by someone else.
    FileIsGone,
}

fn on_disk(bytes: u64) -> u64 {
    bytes.next_multiple_of(BLOCK_BYTES)
}

fn create(path: &Path) -> std::io::Result<File> {
    File::options().append(true).create_new(true).mode(0o600).open(path)
}

fn make_and_lock(path: &Path) -> Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let lock = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!("another jvmscope is recording there; stop that one, or name another folder")
        }
        locked => locked?,
    }
    Ok(lock)
}

impl Folder {
    pub fn open(path: &Path, limits: Limits) -> Result<Self> {
        let lock = make_and_lock(path)?;
        let mut folder = Self { name: path.into(), id: 0, lock, limits, files: BTreeMap::new(), bytes: 0 };
        folder.id = folder.find_or_make_id()?;
        folder.rescan()?;
        Ok(folder)
    }

    fn path_of(&self, name: impl std::fmt::Display) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.lock.as_raw_fd()).into()
    }

    /// Another folder's id may have been copied here with its files, so the oldest counts.
    fn find_or_make_id(&self) -> Result<u32> {
        let ids = self.path_of("").read_dir()?.flatten().filter_map(|entry| {
            let id = u32::from_str_radix(entry.file_name().to_str()?.strip_prefix(ID_PREFIX)?, 16).ok()?;
            Some((entry.metadata().and_then(|file| file.created()).ok(), id))
        });
        if let Some((_, id)) = ids.min() {
            return Ok(id);
        }
        let id = super::random_number();
        create(&self.id_file(id))?;
        Ok(id)
    }

    fn id_file(&self, id: u32) -> PathBuf {
        self.path_of(format_args!("{ID_PREFIX}{id:08x}"))
    }

    /// Someone who needs room may delete the folder, or all that is in it.
    pub fn restore(&mut self) -> Result<()> {
        if self.id_file(self.id).symlink_metadata().is_ok() {
            return Ok(());
        }
        if self.lock.metadata()?.nlink() == 0 {
            self.lock = make_and_lock(&self.name).with_context(|| self.failure("make anew"))?;
        }
        create(&self.id_file(self.id)).with_context(|| self.failure("write to"))?;
        self.rescan()
    }

    /// Finds the files of earlier runs, and forgets those that someone has deleted or renamed.
    pub fn rescan(&mut self) -> Result<()> {
        let entries = self.path_of("").read_dir()?;
        let mut known = std::mem::take(&mut self.files);
        for entry in entries.flatten() {
            let name =
                entry.file_name().to_str().and_then(FileName::parse).filter(|name| name.folder_id == self.id);
            let find = |name| {
                let file = || entry.metadata().ok().filter(|file| file.is_file());
                let of_earlier_run = || {
                    file().and_then(|file| {
                        Some(Stored { bytes: file.len(), written: file.modified().ok()?, file: None })
                    })
                };
                Some((name, known.remove(&name).or_else(of_earlier_run)?))
            };
            self.files.extend(name.and_then(find));
        }
        self.bytes = self.files.values().map(|stored| on_disk(stored.bytes)).sum();
        Ok(())
    }

    /// A failed write leaves the file as it was, and closed.
    pub fn append(&mut self, name: FileName, bytes: &[u8], is_first: bool) -> Result<Appended> {
        let length = self.files.get(&name).map_or(0, |stored| stored.bytes);
        let more = on_disk(length + bytes.len() as u64) - on_disk(length);
        ensure!(more <= self.limits.max_bytes, "{name} is larger than --max-size");
        self.make_room(more)?;
        if is_first {
            let file = Some(create(&self.path_of(name)).with_context(|| self.failure("write to"))?);
            self.files.insert(name, Stored { bytes: 0, written: SystemTime::now(), file });
        }
        let is_there = |file: &&mut File| file.metadata().is_ok_and(|file| file.nlink() > 0);
        let Some(stored) = self.files.get_mut(&name) else { return Ok(Appended::FileIsGone) };
        let Some(file) = stored.file.as_mut().filter(is_there) else { return Ok(Appended::FileIsGone) };
        if let Err(error) = file.write_all(bytes) {
            _ = file.set_len(length);
            stored.file = None;
            if length == 0 {
                self.delete(name)?;
            }
            return Err(error).with_context(|| self.failure("write to"));
        }
        // This starts the write to the disk. To wait for it would force a journal commit on every program there.
        _ = posix_fadvise(&*file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
        (stored.bytes, stored.written) = (length + bytes.len() as u64, SystemTime::now());
        self.bytes += more;
        Ok(Appended::Written)
    }

    pub fn close(&mut self, name: FileName) {
        if let Some(stored) = self.files.get_mut(&name) {
            stored.file = None;
        }
    }

    /// Deletes the files in which everything is too old, and what a lower `--max-size` has no room for.
    pub fn expire(&mut self) -> Result<()> {
        let (now, retain) = (SystemTime::now(), self.limits.retain);
        let is_old = |time: SystemTime| now.duration_since(time).is_ok_and(|age| age > retain);
        let begun_long_ago = self
            .files
            .iter()
            .take_while(|(name, _)| is_old(SystemTime::UNIX_EPOCH + Duration::from_millis(name.unix_ms)));
        for name in
            Vec::from_iter(begun_long_ago.filter(|(_, stored)| is_old(stored.written)).map(|(name, _)| *name))
        {
            self.delete(name)?;
        }
        self.make_room(0)
    }

    fn make_room(&mut self, bytes: u64) -> Result<()> {
        while (self.bytes + bytes > self.limits.max_bytes || self.files.len() >= MAX_FILES)
            && let Some((&oldest, _)) = self.files.first_key_value()
        {
            self.delete(oldest)?;
        }
        Ok(())
    }

    fn delete(&mut self, name: FileName) -> Result<()> {
        match std::fs::remove_file(self.path_of(name)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            deleted => deleted.with_context(|| self.failure("delete old files of"))?,
        }
        self.bytes -= self.files.remove(&name).map_or(0, |stored| on_disk(stored.bytes));
        Ok(())
    }

    fn failure(&self, action: &str) -> String {
        format!("cannot {action} {}", self.name.display())
    }
}

#[cfg(test)]
mod tests {
    use super::super::names::Content;
    use super::*;

    const LIMITS: Limits = Limits { retain: Duration::from_secs(3600), max_bytes: 3 * BLOCK_BYTES };

    fn window(folder: &Folder, unix_ms: u64) -> FileName {
        FileName { unix_ms, pid: 7, number: 0, folder_id: folder.id, content: Content::Window }
    }

    fn exists(folder: &Folder, name: FileName) -> bool {
        folder.name.join(name.to_string()).exists()
    }

    #[test]
    fn the_oldest_file_makes_room_even_if_it_is_open_and_no_other_folders_file_does() {
        let scratch = tempfile::tempdir().unwrap();
        let mut folder = Folder::open(scratch.path(), LIMITS).unwrap();
        let foreign = FileName { folder_id: !folder.id, ..window(&folder, 0) };
        std::fs::write(scratch.path().join(foreign.to_string()), [0; 99_999]).unwrap();
        folder.rescan().unwrap();
        let names = [1, 2, 3].map(|unix_ms| window(&folder, unix_ms));
        for name in names {
            assert_eq!(folder.append(name, &[0; 4000], true).unwrap(), Appended::Written);
        }
        assert_eq!(folder.append(names[2], &[0; 100], false).unwrap(), Appended::Written);
        assert_eq!(folder.append(names[0], &[0; 1], false).unwrap(), Appended::FileIsGone);
        assert_eq!(names.map(|name| exists(&folder, name)), [false, false, true]);
        assert!(exists(&folder, foreign) && folder.bytes == 2 * BLOCK_BYTES);
    }

    #[test]
    fn a_deleted_folder_is_made_anew_with_its_id() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("night");
        let mut folder = Folder::open(&path, LIMITS).unwrap();
        let names = [1, 2].map(|unix_ms| window(&folder, unix_ms));
        folder.append(names[0], b"chunk", true).unwrap();
        std::fs::remove_dir_all(&path).unwrap();
        folder.restore().unwrap();
        assert_eq!(folder.append(names[0], b"chunk", false).unwrap(), Appended::FileIsGone);
        assert_eq!(folder.append(names[1], b"chunk", true).unwrap(), Appended::Written);
        assert!(exists(&folder, names[1]) && Folder::open(&path, LIMITS).is_err());
        drop(folder);
        assert_eq!(Folder::open(&path, LIMITS).unwrap().bytes, BLOCK_BYTES);
    }

    #[test]
    fn a_restart_takes_over_the_files_and_deletes_those_that_are_too_old() {
        let scratch = tempfile::tempdir().unwrap();
        let mut folder = Folder::open(scratch.path(), LIMITS).unwrap();
        let names = [1, 2].map(|unix_ms| window(&folder, unix_ms));
        names.iter().for_each(|name| _ = folder.append(*name, b"chunk", true).unwrap());
        assert!(Folder::open(scratch.path(), LIMITS).is_err());
        File::open(folder.path_of(names[0]))
            .unwrap()
            .set_modified(SystemTime::now() - 2 * LIMITS.retain)
            .unwrap();
        drop(folder);
        let mut folder = Folder::open(scratch.path(), LIMITS).unwrap();
        folder.expire().unwrap();
        assert_eq!((names.map(|name| exists(&folder, name)), folder.bytes), ([false, true], BLOCK_BYTES));
    }
}
