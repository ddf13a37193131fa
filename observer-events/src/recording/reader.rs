//! Opens a recording, and yields its valid chunks, oldest first.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::DeflateDecoder;

use super::chunk::{HEADER_BYTES, Header, MAGIC, MAX_BYTES, VERSION};
use super::encoding::{kind, take_record};
use super::records::{Opening, Record, Selection};
use super::scanner::Scanner;
use crate::event::Time;
use crate::event::jvm::JvmInfo;
use crate::event::sample::SampleTypes;
use crate::probe::Sampling;

const MAX_CLOSING_BYTES: usize = 64 << 10;
const OTHER_FORMATS: [(&[u8], &str); 10] = [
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
    /// The records after the opening record.
    pub records: Vec<u8>,
}

pub struct Recording {
    pub name: String,
    /// The file's size, or `None` for a pipe.
    pub bytes: Option<u64>,
    pub(super) first: Chunk,
    /// The oldest part of the recording has been overwritten.
    pub(super) wrapped: bool,
    pub(super) chunks: Chunks,
    /// This is set for windows that have been [joined](Recording::join).
    pub(super) later_windows: Option<Vec<(u64, PathBuf)>>,
}

pub(super) struct Chunks {
    scanner: Scanner,
    /// In a wrapped file, the newer chunks are those before this offset.
    wrap_offset: Option<u64>,
    has_wrapped: bool,
    last: Option<Header>,
    pub read_bytes: u64,
    /// The bytes of valid but unusable chunks since the last usable one.
    unusable_bytes: u64,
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
        ensure!(
            !file.metadata()?.is_dir(),
            "it is a folder; save a part of a flight recorder's with `jvmscope report DIR --from TIME --to TIME -o FILE.jvms`"
        );
        let bytes = Some(file.metadata()?).filter(|file| file.is_file()).map(|file| file.len());
        let mut scanner = Scanner::new(file);
        let start = scanner.peek(2 * HEADER_BYTES)?.to_vec();
        ensure!(!start.is_empty(), "it is empty");
        if let Some((_, kind)) = OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)) {
            bail!("it is not a jvmscope recording, but {kind}");
        }
        let mut chunks = Chunks {
            scanner,
            wrap_offset: None,
            has_wrapped: false,
            last: None,
            read_bytes: 0,
            unusable_bytes: 0,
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
            chunks.next(first.records)?.context("it is being overwritten; read a copy")?
        } else {
            first
        };
        Ok(Self { name, bytes, first, wrapped, chunks, later_windows: None })
    }

    pub fn selection(&self) -> &Selection {
        &self.first.opening.run.selection
    }

    pub fn sample_types(&self) -> SampleTypes {
        self.sampling().map_or(SampleTypes::NONE, |sampling| sampling.types)
    }

    /// How a profile was taken. Older recordings do not say.
    pub fn sampling(&self) -> Option<Sampling> {
        self.first.opening.sampling.filter(|sampling| sampling.hertz > 0)
    }

    /// The time of the oldest part that it still has.
    pub fn first_unix_ns(&self) -> u64 {
        let Opening { run, before, range, .. } = &self.first.opening;
        range.map_or(before.unix_ns.max(Time::from(run.began).unix_ns), |[from_ns, _]| from_ns)
    }

    /// The first of the JVMs that were running as its oldest part began.
    pub fn first_jvm(&self) -> Option<JvmInfo> {
        self.first.opening.jvms.first().cloned().map(Into::into)
    }

    /// Reads on to the last chunk, and gives the time at which that ends.
    pub fn last_unix_ns(mut self) -> Result<u64> {
        let mut last = self.first;
        while let Some(chunk) = self.chunks.next(Vec::new())? {
            last = chunk;
        }
        // A record of an event has no length, so only the chunk's end can say where its last record begins.
        let closing = (0..last.records.len()).rev().take(MAX_CLOSING_BYTES).find_map(|at| {
            let mut rest = last.records[at..].strip_prefix(&[kind::LENGTH_PREFIXED])?;
            let Record::Closing(closing) = take_record(&mut rest).ok()?? else { return None };
            (rest.is_empty() && closing.after.unix_ns >= last.opening.before.unix_ns).then_some(closing)
        });
        let unix_ns = closing.map_or(last.opening.before.unix_ns, |closing| closing.after.unix_ns);
        Ok(last.opening.range.map_or(unix_ns, |[_, to_ns]| to_ns))
    }

    pub fn has_cpu(&self) -> bool {
        self.first.opening.run.has_cpu
    }

    /// Returns 0 for a probe that was recorded without stacks, or not recorded.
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

/// Explains why a file that begins with `start` has no valid chunk.
fn explain(start: &[u8]) -> &'static str {
    let matching = start.iter().zip(MAGIC).filter(|(byte, magic)| *byte == magic).count();
    if matching + 1 >= start.len().min(MAGIC.len()) && matching > 0 {
        "it is cut short or damaged, and has no whole chunk"
    } else if start.get(1..5) == MAGIC.get(1..5) {
        "its line endings have been converted; copy it again as a binary file"
    } else if start.is_ascii() && !start.contains(&0) {
        "it is not a jvmscope recording, but text; `jvmscope record` makes one"
    } else {
        "it is not a jvmscope recording; `jvmscope record` makes one"
    }
}

impl Chunks {
    /// Passes over the chunks of a profile whose frames have been overwritten.
    fn go_to_oldest(&mut self, newer: Header) -> Result<()> {
        let mut oldest = (newer.continues, newer.sequence, 0);
        while let Some((header, body)) = self.scanner.next(u64::MAX)? {
            let bytes = (HEADER_BYTES + body.len()) as u64;
            if header.run == newer.run {
                oldest = oldest.min((header.continues, header.sequence, self.scanner.offset - bytes));
            }
        }
        (self.wrap_offset, self.last, self.read_bytes) = (Some(oldest.2), None, 0);
        Ok(self.scanner.seek(oldest.2)?)
    }

    /// The number of bytes after the last valid chunk.
    pub fn trailing_bytes(&self) -> u64 {
        if self.has_wrapped { 0 } else { self.scanner.skipped + self.unusable_bytes }
    }

    /// Reuses the buffer `records`, which keeps the heap from growing.
    pub fn next(&mut self, mut records: Vec<u8>) -> Result<Option<Chunk>> {
        loop {
            // A recording has at most one damaged chunk's worth of bytes before its first valid chunk.
            let max_skipped = if self.last.is_none() { MAX_BYTES as u64 } else { u64::MAX };
            let is_done = self.has_wrapped && Some(self.scanner.offset) >= self.wrap_offset;
            let Some((header, body)) = self.scanner.next(max_skipped)?.filter(|_| !is_done) else {
                if self.has_wrapped || self.wrap_offset.is_none() {
                    return Ok(None);
                }
                self.has_wrapped = true;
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
            self.unusable_bytes += bytes;
            if let Some(opening) = follows.then(|| decompress(body, &mut records)).flatten() {
                (self.last, self.unusable_bytes) = (Some(header), 0);
                return Ok(Some(Chunk { header, opening, records }));
            }
        }
    }
}

/// Decompresses a chunk, returns its opening record, and leaves the other records in `records`.
fn decompress(body: &[u8], records: &mut Vec<u8>) -> Option<Opening> {
    records.clear();
    DeflateDecoder::new(body).take(MAX_BYTES as u64 + 1).read_to_end(records).ok()?;
    if records.len() > MAX_BYTES {
        return None;
    }
    let mut rest = records.strip_prefix(&[kind::LENGTH_PREFIXED])?;
    let Record::Opening(opening) = take_record(&mut rest).ok()?? else { return None };
    records.drain(..records.len() - rest.len());
    Some(*opening)
}
