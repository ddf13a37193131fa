//! Finds the file that has a stripped library's symbols and DWARF, where gdb would, inside the target's root.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator};

use super::Process;
use super::root::{find_in_root, open_found};

pub const BUILD_ID: &str = ".note.gnu.build-id";
pub const DEBUG_LINK: &str = ".gnu_debuglink";
const DEBUG_DIRECTORY: &str = "/usr/lib/debug";
/// The limit on segments, and on sections. A linked library has a few dozen.
pub(super) const MAX_HEADERS: u64 = 4096;
pub const MAX_NOTE_BYTES: u64 = 4096;
/// The limit on a file that has no build id, and so is read whole for its checksum.
const MAX_CHECKED_BYTES: u64 = 512 << 20;

/// Each candidate is checked, because a file of another build would put names and probes in the wrong places.
pub fn find(library: &Path, id_notes: &[u8], link: &[u8], process: &Process) -> Option<File> {
    let build_id = build_id_in(id_notes);
    let by_id = build_id.as_ref().and_then(|id| id.split_first()).map(|(first, rest)| {
        let rest = String::from_iter(rest.iter().map(|byte| format!("{byte:02x}")));
        PathBuf::from(format!("{DEBUG_DIRECTORY}/.build-id/{first:02x}/{rest}.debug"))
    });
    let name = link.split(|byte| *byte == 0).next().filter(|name| !name.is_empty()).map(OsStr::from_bytes);
    let by_link = name.zip(library.parent()).map(|(name, directory)| {
        let mirrored = Path::new(DEBUG_DIRECTORY).join(directory.strip_prefix("/").unwrap_or(directory));
        [directory.join(name), directory.join(".debug").join(name), mirrored.join(name)]
    });
    let belongs = |file: &File| match &build_id {
        Some(id) => build_id_of(file).as_ref() == Some(id),
        None => link.last_chunk().is_some_and(|sum| checksum(file) == Some(u32::from_le_bytes(*sum))),
    };
    let paths = by_id.into_iter().chain(by_link.into_iter().flatten()).filter(|path| path != library);
    paths.filter_map(|path| find_in_root(process, &path).and_then(open_found).ok()).find(belongs)
}

fn build_id_in(notes: &[u8]) -> Option<Vec<u8>> {
    let note = NoteIterator::<FileHeader64<LE>>::new(LE, 4, notes).ok()?.next().ok()??;
    (note.n_type(LE) == elf::NT_GNU_BUILD_ID).then(|| note.desc().into())
}

fn build_id_of(file: &File) -> Option<Vec<u8>> {
    let cache = object::ReadCache::new(file);
    let header = FileHeader64::<LE>::parse(&cache).ok()?;
    if header.shnum(LE, &cache).ok()? as u64 > MAX_HEADERS {
        return None;
    }
    let (_, section) = header.sections(LE, &cache).ok()?.section_by_name(LE, BUILD_ID.as_bytes())?;
    let size = Some(section.sh_size.get(LE)).filter(|size| *size <= MAX_NOTE_BYTES)?;
    build_id_in(object::ReadRef::read_bytes_at(&cache, section.sh_offset.get(LE), size).ok()?)
}

fn checksum(file: &File) -> Option<u32> {
    if file.metadata().ok()?.len() > MAX_CHECKED_BYTES {
        return None;
    }
    let mut reader = flate2::CrcReader::new(file.take(MAX_CHECKED_BYTES));
    std::io::copy(&mut reader, &mut std::io::sink()).ok().map(|_| reader.crc().sum())
}
