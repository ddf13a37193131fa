//! Writes each chunk with one call. A file that reaches `--max-size` is overwritten from its start.

use std::cell::RefCell;
use std::fs::File;
use std::io::{ErrorKind, IsTerminal, Seek, Write};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::DeflateEncoder;

use super::chunk::{HEADER_BYTES, Header, MAX_BYTES, VERSION};
use super::output::RecordingOutput;

pub const MIN_MAX_BYTES: u64 = 16 << 10;
const DEFAULT_CHUNK_BYTES: u64 = 1 << 20;
/// A wrapped file is short of its size by up to two chunks.
const MIN_CHUNKS: u64 = 8;
/// The lowest compression level that uses dynamic Huffman codes.
const COMPRESSION_LEVEL: u32 = 2;
/// A flight recorder has few bytes, and keeps them for long.
const WINDOW_COMPRESSION_LEVEL: u32 = 9;

thread_local! {
    /// The encoders are reused, because a new one for each chunk would fragment the heap.
    static ENCODER: RefCell<DeflateEncoder<Vec<u8>>> = encoder(COMPRESSION_LEVEL);
    static WINDOW_ENCODER: RefCell<DeflateEncoder<Vec<u8>>> = encoder(WINDOW_COMPRESSION_LEVEL);
}

fn encoder(level: u32) -> RefCell<DeflateEncoder<Vec<u8>>> {
    RefCell::new(DeflateEncoder::new(Vec::new(), Compression::new(level)))
}

enum Destination {
    File(Box<dyn RecordingOutput>),
    /// It gets each whole chunk of a flight recorder's window.
    Window(Box<dyn FnMut(Vec<u8>)>),
}

pub struct ChunkWriter {
    destination: Destination,
    /// The reader of a pipe has gone.
    is_closed: bool,
    pub max_bytes: Option<u64>,
    position: u64,
    /// The total includes bytes that have since been overwritten.
    pub written_bytes: u64,
    next: Header,
}

impl ChunkWriter {
    /// An existing file keeps its contents until the first chunk.
    pub fn new(output: impl RecordingOutput + 'static, max_bytes: Option<u64>) -> Result<Self> {
        ensure!(!output.file().is_terminal(), "a recording is not text; name a file for it with -o");
        ensure!(max_bytes.is_none() || output.can_rewind(), "--max-size needs -o to name a regular file");
        Ok(Self::to(Destination::File(Box::new(output)), max_bytes))
    }

    pub fn for_window(take_chunk: impl FnMut(Vec<u8>) + 'static) -> Self {
        Self::to(Destination::Window(Box::new(take_chunk)), None)
    }

    fn to(destination: Destination, max_bytes: Option<u64>) -> Self {
        let next = Header {
            version: VERSION,
            wrapped: false,
            continues: false,
            length: 0,
            run: 0,
            sequence: 0,
            checksum: 0,
        };
        Self { destination, is_closed: false, max_bytes, position: 0, written_bytes: 0, next }
    }

    /// The target size of a chunk before compression.
    pub fn chunk_bytes(&self) -> usize {
        self.max_bytes.map_or(DEFAULT_CHUNK_BYTES, |max| DEFAULT_CHUNK_BYTES.min(max / MIN_CHUNKS)) as usize
    }

    /// Says whether the next chunk needs the one before it, which matters once that may be overwritten.
    pub fn set_continues(&mut self, continues: bool) {
        self.next.continues = continues && self.max_bytes.is_some();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// `None` before the first chunk.
    pub fn summary(&self) -> Option<String> {
        let Destination::File(output) = &self.destination else { return None };
        let bytes = output.file().metadata().map_or(0, |file| file.len()).max(self.position);
        let dropped = if self.next.wrapped { ", the newest part only" } else { "" };
        (self.next.sequence > 0)
            .then(|| format!("wrote {} to {}{dropped}", indicatif::HumanBytes(bytes), output.name()))
    }

    pub fn write(&mut self, run: u32, parts: [&[u8]; 2]) -> Result<()> {
        ensure!(
            parts[0].len() + parts[1].len() <= MAX_BYTES,
            "one event and its open calls take over {MAX_BYTES} bytes"
        );
        let encoder = if let Destination::File(_) = self.destination { &ENCODER } else { &WINDOW_ENCODER };
        let body = encoder.with_borrow_mut(|encoder| {
            parts.iter().try_for_each(|part| encoder.write_all(part))?;
            encoder.reset(Vec::new())
        })?;
        let bytes = (HEADER_BYTES + body.len()) as u64;
        let wraps = self.position > 0 && self.max_bytes.is_some_and(|max| self.position + bytes > max);
        let (length, checksum, wrapped) =
            (body.len() as u32, crc32fast::hash(&body), self.next.wrapped || wraps);
        self.next = Header { length, run, checksum, wrapped, ..self.next };
        let chunk = [self.next.to_bytes(), body].concat();
        match &mut self.destination {
            Destination::Window(take_chunk) => take_chunk(chunk),
            Destination::File(output) => {
                if self.next.sequence == 0 {
                    output.start()?;
                }
                match append(output.file(), &chunk, wraps.then_some(self.position)) {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => self.is_closed = true,
                    written => written.with_context(|| {
                        format!("cannot write to {}, so the recording ends there", output.name())
                    })?,
                }
            }
        }
        if !self.is_closed {
            self.position = if wraps { bytes } else { self.position + bytes };
            self.written_bytes += bytes;
            self.next.sequence += 1;
        }
        Ok(())
    }
}

fn append(mut file: &File, chunk: &[u8], wraps_at: Option<u64>) -> std::io::Result<()> {
    if let Some(position) = wraps_at {
        // The chunks beyond this position are older than those about to be overwritten.
        file.set_len(position)?;
        file.rewind()?;
    }
    file.write_all(chunk)
}
