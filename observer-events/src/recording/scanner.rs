//! Finds the chunks with valid checksums, in file order, and counts the bytes between them.

use std::fs::File;
use std::io::{Read, Result, Seek, SeekFrom};

use super::chunk::{HEADER_BYTES, Header, MAGIC, MAX_BYTES, VERSION};

const READ_BYTES: usize = 64 << 10;

pub struct Scanner {
    file: File,
    buffer: Vec<u8>,
    /// Where the unread part of the buffer begins, and that place in the file.
    unread: usize,
    pub offset: u64,
    /// The bytes skipped since the last valid chunk.
    pub skipped: u64,
}

impl Scanner {
    pub fn new(file: File) -> Self {
        Self { file, buffer: Vec::new(), unread: 0, offset: 0, skipped: 0 }
    }

    pub fn seek(&mut self, offset: u64) -> Result<()> {
        self.offset = self.file.seek(SeekFrom::Start(offset))?;
        (self.unread, self.skipped) = (self.buffer.len(), 0);
        Ok(())
    }

    /// The next `bytes`, or all that the file has left.
    pub fn peek(&mut self, bytes: usize) -> Result<&[u8]> {
        if self.buffer.len() - self.unread < bytes {
            self.buffer.drain(..std::mem::take(&mut self.unread));
            (&self.file).take((bytes - self.buffer.len()) as u64).read_to_end(&mut self.buffer)?;
        }
        Ok(&self.buffer[self.unread..self.buffer.len().min(self.unread + bytes)])
    }

    fn advance(&mut self, bytes: usize) {
        self.unread += bytes;
        self.offset += bytes as u64;
    }

    /// Gives up after skipping `max_skipped` bytes. A chunk of a later format version is returned without its body.
    pub fn next(&mut self, max_skipped: u64) -> Result<Option<(Header, &[u8])>> {
        while self.skipped <= max_skipped {
            if let Some(header) = Header::parse(self.peek(HEADER_BYTES)?) {
                if header.version > VERSION {
                    self.advance(HEADER_BYTES);
                    return Ok(Some((header, &[])));
                }
                let bytes = HEADER_BYTES + (header.length as usize).min(MAX_BYTES);
                let chunk = self.peek(bytes)?;
                if chunk.len() == bytes && crc32fast::hash(&chunk[HEADER_BYTES..]) == header.checksum {
                    self.advance(bytes);
                    self.skipped = 0;
                    return Ok(Some((header, &self.buffer[self.unread - bytes + HEADER_BYTES..self.unread])));
                }
            }
            let Some(rest) = self.peek(READ_BYTES)?.get(1..) else { break };
            let bytes =
                1 + memchr::memmem::find(rest, &MAGIC).unwrap_or(rest.len().saturating_sub(MAGIC.len()));
            self.advance(bytes);
            self.skipped += bytes as u64;
        }
        Ok(None)
    }
}
