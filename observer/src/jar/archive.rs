//! Reads archives, within limits that a damaged or hostile one cannot get around.

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Seek, SeekFrom};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use zip::ZipArchive;

const MAX_ENTRIES: usize = 1 << 20;
const MAX_CLASS_BYTES: u64 = 64 << 20;
const MAX_NESTED_BYTES: u64 = 2 << 30;
/// An ear holds wars, which hold jars.
pub const MAX_NESTING: usize = 4;
/// The limit on all the classes and nested archives, unpacked.
pub const MAX_TOTAL_BYTES: u64 = 16 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Class,
    Archive,
    Other,
}

impl Kind {
    pub fn of(name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "class" if !name.ends_with("module-info.class") => Self::Class,
            "jar" | "war" => Self::Archive,
            _ => Self::Other,
        }
    }
}

/// The entries that make a jar signed: each signature file, followed by its signature blocks.
pub fn signatures<R: Read + Seek>(archive: &ZipArchive<R>) -> Vec<String> {
    let mut by_signer = BTreeMap::<String, [Vec<String>; 2]>::new();
    for name in archive.file_names().flatten() {
        let lower = name.to_ascii_lowercase();
        let file = lower.strip_prefix("meta-inf/").filter(|file| !file.contains('/'));
        if let Some((signer, extension)) = file.and_then(|file| file.rsplit_once('.'))
            && (matches!(extension, "sf" | "rsa" | "dsa" | "ec") || signer.starts_with("sig-"))
        {
            by_signer.entry(signer.into()).or_default()[usize::from(extension != "sf")].push(name.into());
        }
    }
    let whole = by_signer.into_values().filter(|files| files.iter().all(|names| !names.is_empty()));
    whole.flatten().flatten().collect()
}

pub fn open<R: Read + Seek>(mut reader: R) -> Result<ZipArchive<R>> {
    const END_RECORD_BYTES: i64 = 22;
    let comment_bytes =
        ZipArchive::new(&mut reader).context("it is not a jar, or it is damaged")?.comment().len();
    // In an archive that was cut short, the end record that is found may be a nested jar's.
    let mut magic = [0; 4];
    reader.seek(SeekFrom::End(-END_RECORD_BYTES - comment_bytes as i64))?;
    reader.read_exact(&mut magic)?;
    ensure!(magic == *b"PK\x05\x06", "it is damaged: it was cut short, or has bytes after its end");
    let archive = ZipArchive::new(reader)?;
    ensure!(archive.len() <= MAX_ENTRIES, "it has over {MAX_ENTRIES} entries");
    Ok(archive)
}

/// Returns the entry's name, and the size that it claims to have.
pub fn describe<R: Read + Seek>(archive: &mut ZipArchive<R>, index: usize) -> Result<(String, u64)> {
    let entry = archive.by_index_raw(index).context("it is damaged")?;
    Ok((String::from_utf8_lossy(entry.name_raw()).into(), entry.size()))
}

fn unpack<R: Read + Seek>(
    archive: &mut ZipArchive<R>,
    index: usize,
    limit: u64,
    out: &mut impl std::io::Write,
) -> Result<()> {
    let (name, size) = describe(archive, index)?;
    ensure!(
        size <= limit,
        "{name} has {}, which is over the limit of {}",
        HumanBytes(size),
        HumanBytes(limit)
    );
    let mut copy =
        || Ok::<_, anyhow::Error>(std::io::copy(&mut archive.by_index(index)?.take(size + 1), out)?);
    ensure!(
        copy().with_context(|| format!("cannot unpack {name}"))? == size,
        "{name} is damaged: it does not have its stated size"
    );
    Ok(())
}

pub fn class<R: Read + Seek>(archive: &mut ZipArchive<R>, index: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    unpack(archive, index, MAX_CLASS_BYTES, &mut bytes).map(|()| bytes)
}

/// Unpacks a nested archive to a temporary file.
pub fn nested<R: Read + Seek>(archive: &mut ZipArchive<R>, index: usize) -> Result<BufReader<std::fs::File>> {
    let mut file = tempfile::tempfile().context("cannot create a temporary file; set TMPDIR")?;
    unpack(archive, index, MAX_NESTED_BYTES, &mut file).map(|()| BufReader::new(file))
}

/// The path of a nested archive's entry, as Java's URLs write it.
pub fn path_in(outer: &str, name: &str) -> String {
    if outer.is_empty() { name.into() } else { format!("{outer}!/{name}") }
}
