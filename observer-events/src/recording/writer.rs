//! Writes each chunk with one call. A file that reaches `--max-size` is overwritten from its start.

use std::io::{ErrorKind, IsTerminal, Seek, Write};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::DeflateEncoder;

use super::chunk::{Header, MAX_BYTES, VERSION};
use super::output::RecordingOutput;

pub const MIN_MAX_BYTES: u64 = 16 << 10;
const DEFAULT_CHUNK_BYTES: u64 = 1 << 20;
/// A wrapped file is short of its size by up to two chunks.
const MIN_CHUNKS: u64 = 8;
/// The lowest compression level that uses dynamic Huffman codes.
const COMPRESSION_LEVEL: u32 = 2;

pub struct ChunkWriter {
    output: Box<dyn RecordingOutput>,
    /// The reader of a pipe has gone.
    is_closed: bool,
    pub max_bytes: Option<u64>,
    position: u64,
    /// The total includes bytes that have since been overwritten.
    pub written_bytes: u64,
    next: Header,
    /// The encoder is reused, because a new one for each chunk would fragment the heap.
    encoder: DeflateEncoder<Vec<u8>>,
}

impl ChunkWriter {
    /// An existing file keeps its contents until the first chunk.
    pub fn new(output: impl RecordingOutput + 'static, max_bytes: Option<u64>) -> Result<Self> {
        ensure!(!output.file().is_terminal(), "a recording is not text; name a file for it with -o");
        ensure!(max_bytes.is_none() || output.can_rewind(), "--max-size needs -o to name a regular file");
        let next = Header {
            version: VERSION,
            wrapped: false,
            continues: false,
            length: 0,
            run: 0,
            sequence: 0,
            checksum: 0,
        };
        let encoder = DeflateEncoder::new(Vec::new(), Compression::new(COMPRESSION_LEVEL));
        Ok(Self {
            output: Box::new(output),
            is_closed: false,
            max_bytes,
            position: 0,
            written_bytes: 0,
            next,
            encoder,
        })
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
        let bytes = self.output.file().metadata().map_or(0, |file| file.len()).max(self.position);
        let dropped = if self.next.wrapped { ", the newest part only" } else { "" };
        (self.next.sequence > 0)
            .then(|| format!("wrote {} to {}{dropped}", indicatif::HumanBytes(bytes), self.output.name()))
    }

    pub fn write(&mut self, run: u32, parts: [&[u8]; 2]) -> Result<()> {
        ensure!(
            parts[0].len() + parts[1].len() <= MAX_BYTES,
            "one event and its open calls take over {MAX_BYTES} bytes"
        );
        parts.iter().try_for_each(|part| self.encoder.write_all(part))?;
        let body = self.encoder.reset(Vec::new())?;
        if self.next.sequence == 0 {
            self.output.start()?;
        }
        self.next = Header { length: body.len() as u32, run, checksum: crc32fast::hash(&body), ..self.next };
        match self.append(body) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.is_closed = true,
            written => written.with_context(|| {
                format!("cannot write to {}, so the recording ends there", self.output.name())
            })?,
        }
        Ok(())
    }

    fn append(&mut self, body: Vec<u8>) -> std::io::Result<()> {
        let (mut file, bytes) = (self.output.file(), (super::chunk::HEADER_BYTES + body.len()) as u64);
        if self.position > 0 && self.max_bytes.is_some_and(|max| self.position + bytes > max) {
            // The chunks beyond this position are older than those about to be overwritten.
            file.set_len(self.position)?;
            file.rewind()?;
            (self.position, self.next.wrapped) = (0, true);
        }
        file.write_all(&[self.next.to_bytes(), body].concat())?;
        self.position += bytes;
        self.written_bytes += bytes;
        self.next.sequence += 1;
        Ok(())
    }
}
