//! A chunk's header, whose layout is the same in every version.

pub const MAGIC: [u8; 8] = *b"\x89JVMS\r\n\x1a";
pub const VERSION: u16 = 1;
pub const HEADER_BYTES: usize = 32;
/// The limit on a chunk's records, both compressed and uncompressed.
pub const MAX_BYTES: usize = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub version: u16,
    /// The file had reached `--max-size`, and was being overwritten from its start.
    pub wrapped: bool,
    /// In a file that may wrap, its samples need frames that an earlier chunk declared.
    pub continues: bool,
    pub length: u32,
    /// Distinguishes one recording's chunks from another's.
    pub run: u32,
    pub sequence: u32,
    pub checksum: u32,
}

impl Header {
    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        let first = u32::from(self.version) | u32::from(self.wrapped) << 16 | u32::from(self.continues) << 17;
        bytes.extend(
            [first, self.length, self.run, self.sequence, self.checksum]
                .into_iter()
                .flat_map(u32::to_le_bytes),
        );
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let words = bytes.get(..HEADER_BYTES)?.strip_prefix(&MAGIC)?.as_chunks().0;
        let [first, length, run, sequence, checksum, own] =
            <[_; 6]>::try_from(words).ok()?.map(u32::from_le_bytes);
        let [wrapped, continues] = [16, 17].map(|bit| first >> bit & 1 != 0);
        let header = Self { version: first as u16, wrapped, continues, length, run, sequence, checksum };
        (own == crc32fast::hash(&bytes[..HEADER_BYTES - 4])).then_some(header)
    }
}
