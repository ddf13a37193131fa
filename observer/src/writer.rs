//! Standard output or `-o FILE`, written in whole lines.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use observer_events::recording::{RecordingOutput, ReplayOutput};
use tempfile::TempPath;

use crate::sudo::SudoUser;

/// An incomplete line is buffered only up to this length.
const MAX_BUFFERED_BYTES: usize = 1 << 20;
/// Traced data may be secret, so only the owner may read a new file.
const OWNER_ONLY_MODE: u32 = 0o600;

pub struct Writer {
    file: File,
    path: Option<PathBuf>,
    /// This run created the file, and removes it if the run never starts.
    created: bool,
    /// The most bytes in one write.
    write_limit: usize,
    /// The reader of the pipe has closed it.
    pub closed: bool,
    pub failed: bool,
    /// Bytes written since the last line ended.
    unfinished: u64,
    /// A report replaces the file only once it is complete.
    is_report: bool,
    /// The temporary file that holds a report until it is complete.
    temp_file: Option<TempPath>,
}

impl Writer {
    /// An existing file keeps its contents until [`Writer::start`].
    pub fn open(path: Option<&Path>, launches: bool) -> Result<Self> {
        let (file, created) = match path {
            None => (io::stdout().as_fd().try_clone_to_owned()?.into(), false),
            Some(path) => create(path).with_context(|| format!("cannot write to {}", path.display()))?,
        };
        let kind = File::metadata(&file)?.file_type();
        // The command may write to the same pipe, and only writes up to this size are never interleaved.
        let write_limit =
            if launches && (kind.is_fifo() || kind.is_socket()) { libc::PIPE_BUF } else { usize::MAX };
        Ok(Self {
            file,
            path: path.map(Path::to_owned),
            created,
            write_limit,
            closed: false,
            failed: false,
            unfinished: 0,
            is_report: false,
            temp_file: None,
        })
    }

    pub fn for_report(mut self) -> Self {
        self.is_report = self.is_own_file();
        self
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// Whether the output is a regular file that `-o` named.
    pub fn is_own_file(&self) -> bool {
        self.path.is_some() && self.file.metadata().is_ok_and(|file| file.is_file())
    }

    pub fn display_name(&self) -> String {
        self.path.as_ref().map_or("standard output".into(), |path| path.display().to_string())
    }

    pub fn wants_colour(&self) -> bool {
        let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        self.file.is_terminal() && set("NO_COLOR").is_none() && set("TERM").is_none_or(|term| term != "dumb")
    }

    pub fn start(&mut self) -> Result<()> {
        self.created &= self.is_report;
        // On ext4, closing a file that was truncated allocates all of its blocks, which takes a while after a long trace.
        if self.is_own_file() && !self.is_report && self.file.metadata().is_ok_and(|file| file.len() > 0) {
            self.file.set_len(0).with_context(|| self.failure())?;
        }
        Ok(())
    }

    /// Writes and removes the whole lines of `buffer`.
    pub fn write_lines(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        let whole = memchr::memrchr(b'\n', buffer).map_or(0, |last| last + 1);
        let length = if buffer.len() - whole > MAX_BUFFERED_BYTES { buffer.len() } else { whole };
        let written = self.write_all(&buffer[..length]);
        buffer.drain(..length);
        written
    }

    /// Renames a report over its file. An empty report replaces the file only if its run `succeeded`.
    pub fn finish(&mut self, succeeded: bool) -> Result<()> {
        if succeeded {
            self.ensure_temp_file()?;
        }
        if let Some((temp_file, path)) = self.temp_file.take().zip(self.path.as_ref()) {
            let replaced = self.file.sync_data().and_then(|()| Ok(temp_file.persist(path.canonicalize()?)?));
            replaced.with_context(|| format!("cannot replace {}", path.display()))?;
            self.created = false;
        }
        Ok(())
    }

    fn ensure_temp_file(&mut self) -> Result<()> {
        match self.path.as_ref().filter(|_| self.is_report && self.temp_file.is_none()).cloned() {
            Some(path) => self
                .create_temp_file(&path)
                .with_context(|| format!("cannot create a file beside {}, to replace it", path.display())),
            None => Ok(()),
        }
    }

    /// Creates the temporary file beside the target of any symbolic link, with the target's owner.
    fn create_temp_file(&mut self, path: &Path) -> Result<()> {
        let (target, old) = (path.canonicalize()?, self.file.metadata()?);
        let temp_file =
            tempfile::Builder::new().prefix(".jvmscope").tempfile_in(target.parent().unwrap_or(&target))?;
        // Only root can change a file's owner.
        let _ = fchown(temp_file.as_file(), Some(old.uid()), Some(old.gid()));
        let (file, temp_file) = temp_file.into_parts();
        (self.file, self.temp_file) = (file, Some(temp_file));
        Ok(())
    }

    pub fn write_all(&mut self, mut bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.ensure_temp_file()?;
        }
        while !bytes.is_empty() && !self.closed {
            let length = match bytes.get(..self.write_limit) {
                Some(limited) => memchr::memrchr(b'\n', limited).map_or(limited.len(), |last| last + 1),
                None => bytes.len(),
            };
            match self.file.write(&bytes[..length]) {
                Ok(written) => {
                    let (done, rest) = bytes.split_at(written);
                    let line_ended = memchr::memrchr(b'\n', done).map(|last| (written - last - 1) as u64);
                    self.unfinished = line_ended.unwrap_or(self.unfinished + written as u64);
                    bytes = rest;
                }
                Err(error) => match error.kind() {
                    ErrorKind::BrokenPipe => self.closed = true,
                    ErrorKind::Interrupted => {}
                    // Whatever shares the descriptor may have made it non-blocking.
                    ErrorKind::WouldBlock => {
                        let _ = poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
                    }
                    _ => {
                        self.mark_failed();
                        return Err(error).with_context(|| self.failure());
                    }
                },
            }
        }
        Ok(())
    }

    /// Truncates a file that `-o` named to its last complete line.
    fn mark_failed(&mut self) {
        self.failed = true;
        if let (Some(_), Ok(end)) = (&self.path, self.file.stream_position()) {
            let _ = self.file.set_len(end.saturating_sub(self.unfinished));
        }
    }

    fn failure(&self) -> String {
        format!("cannot write to {}, so the trace ends there", self.display_name())
    }
}

/// Only a new file is given to the sudo user, so that a symbolic link cannot give them another file.
fn create(path: &Path) -> Result<(File, bool)> {
    match File::options().write(true).create_new(true).mode(OWNER_ONLY_MODE).open(path) {
        Ok(file) => {
            if let Some(sudo_user) = SudoUser::from_environment()? {
                fchown(&file, Some(sudo_user.uid.into()), Some(sudo_user.gid.into()))?;
            }
            Ok((file, true))
        }
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Ok((File::options().write(true).open(path)?, false))
        }
        Err(error) => Err(error.into()),
    }
}

impl ReplayOutput for Writer {
    fn start(&mut self) -> Result<()> {
        Writer::start(self)
    }

    fn write_lines(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        Writer::write_lines(self, buffer)
    }

    fn finish(&mut self, rest: &[u8], succeeded: bool) -> Result<()> {
        self.write_all(rest)?;
        Writer::finish(self, succeeded)
    }

    fn is_terminal(&self) -> bool {
        Writer::is_terminal(self)
    }

    fn is_closed(&self) -> bool {
        self.closed
    }

    fn has_failed(&self) -> bool {
        self.failed
    }
}

impl RecordingOutput for Writer {
    fn file(&self) -> &File {
        &self.file
    }

    fn name(&self) -> String {
        self.display_name()
    }

    fn can_rewind(&self) -> bool {
        self.is_own_file()
    }

    fn start(&mut self) -> Result<()> {
        if self.is_own_file() {
            // An existing file may be readable by others. Only its owner can change that, so a failure is ignored.
            let _ = self.file.set_permissions(Permissions::from_mode(OWNER_ONLY_MODE));
        }
        Writer::start(self)
    }
}

impl AsFd for Writer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some(path) = self.path.as_ref().filter(|_| self.created) {
            let _ = std::fs::remove_file(path);
        }
    }
}
