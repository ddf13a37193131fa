//! A process's directory in `/proc`. The names in it are any bytes, while `procfs` takes only UTF-8, and panics at a
//! mapped file called `/SYSV`. Even a plain thread name is no UTF-8 once the kernel has cut it inside a character.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;

use procfs::process::{MMapPath, MemoryMap, MemoryMaps, Status};
use procfs::{FromBufRead, FromRead, ProcResult};

/// A mapping with a longer path counts as having no file.
const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;

/// Wraps `procfs`'s process, and replaces the methods that would fail on such names.
pub struct Proc(pub(super) procfs::process::Process);

impl Deref for Proc {
    type Target = procfs::process::Process;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Parses a file after replacing any bytes that are not UTF-8.
pub(super) struct Lossy<T>(pub T);

impl<T: FromBufRead> FromRead for Lossy<T> {
    fn from_read<R: Read>(mut file: R) -> ProcResult<Self> {
        let mut bytes = Vec::with_capacity(2048);
        file.read_to_end(&mut bytes)?;
        T::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes()).map(Self)
    }
}

impl Proc {
    pub(super) fn new(number: i32) -> ProcResult<Self> {
        procfs::process::Process::new(number).map(Self)
    }

    pub fn status(&self) -> ProcResult<Status> {
        self.read("status").map(|Lossy(status)| status)
    }

    pub fn cmdline(&self) -> ProcResult<Vec<String>> {
        let mut bytes = Vec::new();
        self.open_relative("cmdline")?.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes)
            .split('\0')
            .filter(|word| !word.is_empty())
            .map(Into::into)
            .collect())
    }

    /// Lists the mappings of files, and those in which the kernel has code.
    pub fn maps(&self) -> ProcResult<Vec<MemoryMap>> {
        let mut maps = Vec::new();
        for line in BufReader::new(self.open_relative("maps")?).split(b'\n') {
            let line = line?;
            let Some(name_at) = memchr::memchr2(b'/', b'[', &line) else { continue };
            let (numbers, name) = line.split_at(name_at);
            let pathname = match name {
                b"[vdso]" => MMapPath::Vdso,
                b"[uprobes]" | b"[uprobes-trampoline]" => MMapPath::Other("[uprobes]".into()),
                [b'/', ..] if name.len() <= MAX_PATH_BYTES => MMapPath::Path(OsStr::from_bytes(name).into()),
                _ => continue,
            };
            let parsed = MemoryMaps::from_buf_read(numbers)?.0.pop();
            maps.extend(parsed.map(|map| MemoryMap { pathname, ..map }));
        }
        Ok(maps)
    }
}
