//! The thread that writes a flight recorder's files. A slow or full disk stops the recording, and nothing else.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::folder::{Appended, Folder, Limits};
use super::names::{Content, FileName};
use super::status::Status;
use crate::clock::is_due;
use crate::fleet::SharedFleet;

pub const MIN_MAX_BYTES: u64 = 1 << 20;
/// Each JVM adds a chunk of a few kilobytes every four seconds.
const MAX_QUEUED: usize = 2048;
const EXPIRE_EVERY: Duration = Duration::from_secs(1);
const RESCAN_EVERY: Duration = Duration::from_secs(60);
/// The daemon's exit waits this long for a disk.
const LAST_WRITES: Duration = Duration::from_secs(5);

/// A file that is being written.
pub struct OpenFile {
    pub name: FileName,
    /// A chunk is missing or the file is gone, so later chunks would be of no use.
    is_lost: AtomicBool,
}

impl OpenFile {
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }
}

enum Command {
    Append(Arc<OpenFile>, Vec<u8>),
    /// The sender is dropped once all before it has been written.
    Flush {
        _done: SyncSender<()>,
    },
}

#[derive(Clone)]
pub struct Store {
    commands: SyncSender<Command>,
    pub status: Status,
    pub limits: Limits,
    pub path: PathBuf,
    folder_id: u32,
}

impl Store {
    pub fn open(path: &Path, limits: Limits, fleet: SharedFleet) -> Result<Self> {
        let folder =
            Folder::open(path, limits).with_context(|| format!("cannot record in {}", path.display()))?;
        let (commands, inbox) = sync_channel(MAX_QUEUED);
        let store =
            Self { commands, status: Status::new(fleet), limits, path: path.into(), folder_id: folder.id };
        let writer = FileWriter { folder, status: store.status.clone(), open: BTreeMap::new() };
        std::thread::Builder::new().name("recorder".into()).spawn(move || writer.run(&inbox))?;
        Ok(store)
    }

    /// The file is made at its first bytes, and closed once this has been dropped.
    pub fn new_file(&self, unix_ns: u64, pid: u32, number: u32, content: Content) -> Arc<OpenFile> {
        let name = FileName { unix_ms: unix_ns / 1_000_000, pid, number, folder_id: self.folder_id, content };
        Arc::new(OpenFile { name, is_lost: AtomicBool::new(false) })
    }

    pub fn append(&self, file: &Arc<OpenFile>, bytes: Vec<u8>) {
        if !file.is_lost() && self.commands.try_send(Command::Append(file.clone(), bytes)).is_err() {
            file.is_lost.store(true, Relaxed);
            self.status.has_failed(&anyhow!("the disk of {} does not keep up", self.path.display()));
        }
    }

    pub fn flush(&self) {
        let (_done, awaited) = sync_channel(0);
        if self.commands.try_send(Command::Flush { _done }).is_ok() {
            _ = awaited.recv_timeout(LAST_WRITES);
        }
    }
}

struct FileWriter {
    folder: Folder,
    status: Status,
    open: BTreeMap<FileName, Arc<OpenFile>>,
}

impl FileWriter {
    fn run(mut self, inbox: &Receiver<Command>) {
        let (mut expired_at, mut scanned_at) = (Instant::now(), Instant::now());
        let mut done = self.folder.expire();
        loop {
            if let Err(error) = done {
                self.open.values().for_each(|file| file.is_lost.store(true, Relaxed));
                self.status.has_failed(&error);
            }
            self.status.set_bytes(self.folder.bytes);
            done = match inbox.recv_timeout(EXPIRE_EVERY) {
                Ok(Command::Append(file, bytes)) if !file.is_lost() => self.append(file, &bytes),
                Ok(_) | Err(RecvTimeoutError::Timeout) => Ok(()),
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if is_due(&mut expired_at, EXPIRE_EVERY) {
                // A file that only this thread still holds gets no more bytes.
                for (name, _) in self.open.extract_if(.., |_, file| Arc::strong_count(file) == 1) {
                    self.folder.close(name);
                }
                done = done.and(self.folder.restore()).and(self.folder.expire());
            }
            if is_due(&mut scanned_at, RESCAN_EVERY) {
                done = done.and(self.folder.rescan());
            }
        }
    }

    fn append(&mut self, file: Arc<OpenFile>, bytes: &[u8]) -> Result<()> {
        let is_first = self.open.insert(file.name, file.clone()).is_none();
        match self.folder.append(file.name, bytes, is_first)? {
            Appended::Written => self.status.has_written(),
            Appended::FileIsGone => file.is_lost.store(true, Relaxed),
        }
        Ok(())
    }
}
