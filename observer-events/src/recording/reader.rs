//! Opens a recording, and gives its good chunks, oldest first.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::DeflateDecoder;

use super::chunk::{HEADER_BYTES, Header, MAGIC, MAX_BYTES, VERSION};
use super::records::{Opening, Record, Selection};
use super::scanner::Scanner;
use super::stamp::{kind, take_record};

const OTHER_KINDS: [(&[u8], &str); 10] = [
    (b"FLR\0", "a Java Flight Recorder file"),
    (b"JAVA PROFILE", "a heap dump"),
    (b"PERFILE", "a perf.data file"),
    (b"\x1f\x8b", "a gzip file; unpack it, if it holds one"),
    (b"\x28\xb5\x2f\xfd", "a zstd file; unpack it, if it holds one"),
    (b"PK\x03\x04", "a zip or jar file"),
    (b"\x7fELF", "a program or a core dump"),
    (b"\xca\xfe\xba\xbe", "a class file"),
    (b"\x89PNG", "a picture"),
    (b"{\"", "JSON"),
];

pub(super) struct Chunk {
    pub header: Header,
    pub opening: Opening,
    /// After the opening.
    pub records: Vec<u8>,
}

pub struct Recording {
    pub name: String,
    /// `None` for a pipe.
    pub bytes: Option<u64>,
    pub(super) first: Chunk,
    /// Its oldest part has been written over.
    pub(super) wrapped: bool,
    pub(super) chunks: Chunks,
}

pub(super) struct Chunks {
    scanner: Scanner,
    /// In a wrapped file, the newer chunks are those before this offset.
    turns_at: Option<u64>,
    has_turned: bool,
    last: Option<Header>,
    pub read_bytes: u64,
    /// Since the last good chunk.
    foreign_bytes: u64,
}

impl Recording {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = if name == "-" {
            std::io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(path)
        };
        let opened = file.map_err(Into::into).and_then(|file| Self::read(name.clone(), file));
        opened.with_context(|| format!("cannot read the recording {name}"))
    }

    fn read(name: String, file: File) -> Result<Self> {
        let bytes = Some(file.metadata()?).filter(|file| file.is_file()).map(|file| file.len());
        let mut scanner = Scanner::new(file);
        let start = scanner.peek(2 * HEADER_BYTES)?.to_vec();
        ensure!(!start.is_empty(), "it is empty");
        if let Some((_, kind)) = OTHER_KINDS.iter().find(|(magic, _)| start.starts_with(magic)) {
            bail!("it is not a jvmscope recording, but {kind}");
        }
        let mut chunks = Chunks {
            scanner,
            turns_at: None,
            has_turned: false,
            last: None,
            read_bytes: 0,
            foreign_bytes: 0,
        };
        let first = chunks.next(Vec::new())?.with_context(|| explain(&start))?;
        let wrapped = first.header.wrapped;
        if wrapped {
            ensure!(
                bytes.is_some(),
                "--max-size has put its newest part first, so it must be read from a file, not a pipe"
            );
            chunks.go_to_oldest(first.header)?;
        }
        let first = if wrapped {
            chunks.next(first.records)?.context("it is being written over; read a copy")?
        } else {
            first
        };
        Ok(Self { name, bytes, first, wrapped, chunks })
    }

    pub fn selection(&self) -> &Selection {
        &self.first.opening.run.selection
    }

    pub fn has_cpu(&self) -> bool {
        self.first.opening.run.has_cpu
    }

    /// 0 for a probe that was recorded with no stacks, or not at all.
    pub fn stack_depth(&self, probe: &str) -> u16 {
        self.first
            .opening
            .run
            .probes
            .iter()
            .find(|known| known.name == probe)
            .map_or(0, |known| known.stack_depth)
    }

    /// The names of the probes that were recorded.
    pub fn probes(&self) -> impl Iterator<Item = &str> {
        self.first.opening.run.probes.iter().filter(|probe| !probe.silent).map(|probe| &*probe.name)
    }
}

/// Why a file that begins so has no good chunk.
fn explain(start: &[u8]) -> &'static str {
    let alike = start.iter().zip(MAGIC).filter(|(byte, magic)| *byte == magic).count();
    if alike + 1 >= start.len().min(MAGIC.len()) && alike > 0 {
        "it is cut short or damaged, and has no whole chunk"
    } else if start.get(1..5) == MAGIC.get(1..5) {
        "its line ends have been converted; copy it again as a binary file"
    } else if start.is_ascii() && !start.contains(&0) {
        "it is not a jvmscope recording, but text; `jvmscope record` makes one"
    } else {
        "it is not a jvmscope recording; `jvmscope record` makes one"
    }
}

impl Chunks {
    fn go_to_oldest(&mut self, newer: Header) -> Result<()> {
        let mut oldest = (newer.sequence, 0);
        while let Some((header, body)) = self.scanner.next(u64::MAX)? {
            let bytes = (HEADER_BYTES + body.len()) as u64;
            if header.run == newer.run {
                oldest = oldest.min((header.sequence, self.scanner.offset - bytes));
            }
        }
        (self.turns_at, self.last, self.read_bytes) = (Some(oldest.1), None, 0);
        Ok(self.scanner.seek(oldest.1)?)
    }

    /// The bytes after the last good chunk.
    pub fn left_over(&self) -> u64 {
        if self.has_turned { 0 } else { self.scanner.skipped + self.foreign_bytes }
    }

    /// It reuses `records`, which keeps the heap from growing.
    pub fn next(&mut self, mut records: Vec<u8>) -> Result<Option<Chunk>> {
        loop {
            // Only the first chunk can come before the first good one, unless the file is of another kind.
            let patience = if self.last.is_none() { MAX_BYTES as u64 } else { u64::MAX };
            let is_done = self.has_turned && Some(self.scanner.offset) >= self.turns_at;
            let Some((header, body)) = self.scanner.next(patience)?.filter(|_| !is_done) else {
                if self.has_turned || self.turns_at.is_none() {
                    return Ok(None);
                }
                self.has_turned = true;
                self.scanner.seek(0)?;
                continue;
            };
            ensure!(
                header.version <= VERSION || self.last.is_some(),
                "it is of format version {}, and this jvmscope reads up to version {VERSION}; install a newer one",
                header.version
            );
            let bytes = (HEADER_BYTES + body.len()) as u64;
            let follows =
                self.last.is_none_or(|last| last.run == header.run && last.sequence < header.sequence);
            self.read_bytes += bytes;
            self.foreign_bytes += bytes;
            if let Some(opening) = follows.then(|| unpack(body, &mut records)).flatten() {
                (self.last, self.foreign_bytes) = (Some(header), 0);
                return Ok(Some(Chunk { header, opening, records }));
            }
        }
    }
}

/// Leaves in `records` those after the opening.
fn unpack(body: &[u8], records: &mut Vec<u8>) -> Option<Opening> {
    records.clear();
    DeflateDecoder::new(body).take(MAX_BYTES as u64 + 1).read_to_end(records).ok()?;
    (records.len() <= MAX_BYTES).then_some(())?;
    let mut rest = records.strip_prefix(&[kind::SPELT_OUT])?;
    let Record::Opening(opening) = take_record(&mut rest)?? else { return None };
    records.drain(..records.len() - rest.len());
    Some(*opening)
}
