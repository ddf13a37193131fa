//! Finds a JVM's class files, for what HotSpot does not keep of them: in the jars that it has open, and in folders.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::DeflateDecoder;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use rawzip::{CompressionMethod, FileReader, ZipArchive, ZipArchiveEntryWayfinder};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Process;
use super::library::{find_in_root, open_found};

const MAX_JARS: usize = 4096;
/// Of all of a JVM's jars.
const MAX_ENTRIES: usize = 1 << 20;
const MAX_FOLDERS: usize = 256;
const MAX_CLASS_BYTES: u64 = 4 << 20;
/// Where Spring Boot's jars, and wars, keep a program's own classes.
const INNER_FOLDERS: [&[u8]; 2] = [b"BOOT-INF/classes/", b"WEB-INF/classes/"];

pub struct ClassPath {
    process: Arc<Process>,
    folders: Vec<PathBuf>,
    jars: Vec<ZipArchive<FileReader>>,
    /// The device and inode of each.
    seen: FxHashSet<(u64, u64)>,
    /// By a hash of the entry's name: its jar, its place there, and whether it is deflated.
    classes: FxHashMap<u64, (usize, ZipArchiveEntryWayfinder, bool)>,
    entries: usize,
}

impl ClassPath {
    /// `property` is its `java.class.path`, if that is known.
    pub fn new(process: Arc<Process>, property: Option<Vec<u8>>) -> Self {
        let words = process.proc.cmdline().unwrap_or_default();
        let given = words.windows(2).find(|pair| ["-cp", "-classpath", "--class-path"].contains(&&*pair[0]));
        let list = given.map(|pair| pair[1].clone().into_bytes()).or(property).unwrap_or_default();
        let start = fs::read_link(process.entry("cwd")).unwrap_or_default();
        let folders = list.split(|byte| *byte == b':').filter(|part| !part.ends_with(b".jar"));
        let folders = folders.take(MAX_FOLDERS).map(|part| start.join(OsStr::from_bytes(part))).collect();
        let (jars, seen, classes) = Default::default();
        Self { process, folders, jars, seen, classes, entries: 0 }
    }

    /// Takes in the jars that the JVM has opened since the last call.
    pub fn look_for_jars(&mut self) {
        for descriptor in fs::read_dir(self.process.entry("fd")).into_iter().flatten().flatten() {
            let target = fs::read_link(descriptor.path()).unwrap_or_default();
            let name = target.as_os_str().as_bytes();
            let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
            if self.seen.len() < MAX_JARS && (name.ends_with(b".jar") || name.ends_with(b".war")) {
                self.add_jar(&descriptor.path());
            }
        }
    }

    fn add_jar(&mut self, descriptor: &Path) -> Option<()> {
        let found =
            File::from(nix::fcntl::open(descriptor, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok()?);
        let metadata = found.metadata().ok()?;
        self.seen.insert((metadata.dev(), metadata.ino())).then_some(())?;
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let jar = ZipArchive::from_file(open_found(found).ok()?, &mut buffer).ok()?;
        let mut entries = jar.entries(&mut buffer);
        while self.entries < MAX_ENTRIES
            && let Ok(Some(entry)) = entries.next_entry()
        {
            self.entries += 1;
            let path = entry.file_path();
            let name = INNER_FOLDERS
                .iter()
                .find_map(|folder| path.as_ref().strip_prefix(*folder))
                .unwrap_or(path.as_ref());
            if name.ends_with(b".class") {
                let is_deflated = entry.compression_method() == CompressionMethod::DEFLATE;
                self.classes.entry(FxBuildHasher.hash_one(name)).or_insert((
                    self.jars.len(),
                    entry.wayfinder(),
                    is_deflated,
                ));
            }
        }
        self.jars.push(jar);
        Some(())
    }

    /// `class` has slashes.
    pub fn read(&self, class: &str) -> Option<Vec<u8>> {
        let name = format!("{class}.class");
        let in_folder =
            |folder: &PathBuf| find_in_root(&self.process, &folder.join(&name)).and_then(open_found).ok();
        if let Some(file) = self.folders.iter().find_map(in_folder) {
            return read_class(file);
        }
        let (jar, place, is_deflated) = *self.classes.get(&FxBuildHasher.hash_one(name.as_bytes()))?;
        let entry = self.jars[jar].get_entry(place).ok()?;
        let stored = entry.reader().take(MAX_CLASS_BYTES);
        if is_deflated { read_class(DeflateDecoder::new(stored)) } else { read_class(stored) }
    }
}

fn read_class(source: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_CLASS_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}
