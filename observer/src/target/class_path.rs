//! Finds a JVM's class files, in its open jars and in directories, for the details that HotSpot does not keep.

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
use super::root::{find_in_root, open_found};

const MAX_JARS: usize = 4096;
/// The limit on the entries of all of a JVM's jars together.
const MAX_ENTRIES: usize = 1 << 20;
const MAX_DIRECTORIES: usize = 256;
const MAX_CLASS_BYTES: u64 = 4 << 20;
/// Where Spring Boot's jars, and wars, keep a program's own classes.
const INNER_DIRECTORIES: [&[u8]; 2] = [b"BOOT-INF/classes/", b"WEB-INF/classes/"];

pub struct ClassPath {
    process: Arc<Process>,
    directories: Vec<PathBuf>,
    jars: Vec<ZipArchive<FileReader>>,
    /// The device and inode of each jar.
    seen: FxHashSet<(u64, u64)>,
    /// Maps a hash of an entry's name to its jar, its position there, and whether it is deflated.
    classes: FxHashMap<u64, (usize, ZipArchiveEntryWayfinder, bool)>,
    entries: usize,
}

impl ClassPath {
    /// `property` is the JVM's `java.class.path`, if that is known.
    pub fn new(process: Arc<Process>, property: Option<Vec<u8>>) -> Self {
        let words = process.proc.cmdline().unwrap_or_default();
        let given = words.windows(2).find(|pair| ["-cp", "-classpath", "--class-path"].contains(&&*pair[0]));
        let list = given.map(|pair| pair[1].clone().into_bytes()).or(property).unwrap_or_default();
        let start = fs::read_link(process.entry("cwd")).unwrap_or_default();
        let directories = list.split(|byte| *byte == b':').filter(|part| !part.ends_with(b".jar"));
        let directories =
            directories.take(MAX_DIRECTORIES).map(|part| start.join(OsStr::from_bytes(part))).collect();
        let (jars, seen, classes) = Default::default();
        Self { process, directories, jars, seen, classes, entries: 0 }
    }

    /// Indexes the jars that the JVM has opened since the last call.
    pub fn look_for_jars(&mut self) {
        for descriptor in fs::read_dir(self.process.entry("fd")).into_iter().flatten().flatten() {
            let target = fs::read_link(descriptor.path()).unwrap_or_default();
            let name = target.as_os_str().as_bytes();
            let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
            if self.seen.len() < MAX_JARS
                && (name.ends_with(b".jar") || name.ends_with(b".war"))
                && let Some(jar) = self.open_new_jar(&descriptor.path())
            {
                self.add_jar(jar);
            }
        }
    }

    /// Returns `None` for a jar that has been seen before, or cannot be read.
    fn open_new_jar(&mut self, descriptor: &Path) -> Option<ZipArchive<FileReader>> {
        let found =
            File::from(nix::fcntl::open(descriptor, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok()?);
        let metadata = found.metadata().ok()?;
        if !self.seen.insert((metadata.dev(), metadata.ino())) {
            return None;
        }
        ZipArchive::from_file(open_found(found).ok()?, &mut vec![0; rawzip::RECOMMENDED_BUFFER_SIZE]).ok()
    }

    fn add_jar(&mut self, jar: ZipArchive<FileReader>) {
        let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
        let mut entries = jar.entries(&mut buffer);
        while self.entries < MAX_ENTRIES
            && let Ok(Some(entry)) = entries.next_entry()
        {
            self.entries += 1;
            let path = entry.file_path();
            let name = INNER_DIRECTORIES
                .iter()
                .find_map(|directory| path.as_ref().strip_prefix(*directory))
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
    }

    /// `class` is an internal name, with slashes.
    pub fn read(&self, class: &str) -> Option<Vec<u8>> {
        let name = format!("{class}.class");
        let in_directory = |directory: &PathBuf| {
            find_in_root(&self.process, &directory.join(&name)).and_then(open_found).ok()
        };
        if let Some(file) = self.directories.iter().find_map(in_directory) {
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
