//! Finds source files. Their names come from a JVM or a recording, so only files with a source extension are read.

use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use flate2::read::DeflateDecoder;
use observer_events::event::sample::java_source_path;
use observer_events::notice;
use rawzip::{CompressionMethod, FileReader, ZipArchive, ZipArchiveEntryWayfinder};
use rustc_hash::FxHashMap;

use crate::model::Profile;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_EXCERPT_LINES: u32 = 5000;
const LINES_AROUND: u32 = 3;
const NATIVE_EXTENSIONS: [&str; 12] =
    ["c", "cc", "cpp", "cxx", "c++", "h", "hh", "hpp", "hxx", "inl", "tcc", "rs"];
const JAVA_EXTENSIONS: [&str; 5] = ["java", "kt", "scala", "groovy", "clj"];
/// Projects keep their packages in these folders.
const SOURCE_FOLDERS: [&str; 4] = ["", "src", "src/main/java", "src/main/kotlin"];

enum Root {
    Folder(PathBuf),
    /// Each path has its entry's place, and whether that is deflated.
    Archive(ZipArchive<FileReader>, FxHashMap<Vec<u8>, (ZipArchiveEntryWayfinder, bool)>),
}

pub struct SourceFiles {
    roots: Vec<Root>,
    files: FxHashMap<String, Option<Rc<Vec<String>>>>,
}

/// A function's lines. `text` is `None` if its file was not found.
pub struct Excerpt {
    pub path: Rc<str>,
    pub lines: RangeInclusive<u32>,
    pub text: Option<Vec<String>>,
}

fn lines_of(file: impl Read) -> Option<Vec<String>> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\t', "    ");
    Some(text.split_terminator(['\n', '\r']).map(Into::into).collect())
}

fn read(path: &Path) -> Option<Vec<String>> {
    lines_of(path.is_file().then(|| File::open(path).ok())??)
}

impl Root {
    fn open(path: &Path) -> anyhow::Result<Self> {
        if path.metadata()?.is_dir() {
            return Ok(Self::Folder(path.into()));
        }
        // Opening a pipe would wait for ever.
        anyhow::ensure!(path.is_file(), "it is not a regular file");
        let (mut buffer, mut paths) = (vec![0; rawzip::RECOMMENDED_BUFFER_SIZE], FxHashMap::default());
        let archive = ZipArchive::from_file(File::open(path)?, &mut buffer)?;
        let mut entries = archive.entries(&mut buffer);
        while let Some(entry) = entries.next_entry()? {
            let (path, place) = (
                entry.file_path(),
                (entry.wayfinder(), entry.compression_method() == CompressionMethod::DEFLATE),
            );
            // The JDK's `src.zip` has its packages inside a folder for each module.
            if let Some(in_module) = path.as_ref().splitn(2, |byte| *byte == b'/').nth(1) {
                paths.entry(in_module.to_vec()).or_insert(place);
            }
            paths.insert(path.as_ref().to_vec(), place);
        }
        Ok(Self::Archive(archive, paths))
    }

    fn find(&self, relative: &Path) -> Option<Vec<String>> {
        match self {
            Self::Folder(folder) => {
                SOURCE_FOLDERS.iter().find_map(|root| read(&folder.join(root).join(relative)))
            }
            Self::Archive(archive, paths) => {
                let (place, is_deflated) = *paths.get(relative.as_os_str().as_encoded_bytes())?;
                let entry = archive.get_entry(place).ok()?;
                if is_deflated {
                    lines_of(DeflateDecoder::new(entry.reader()))
                } else {
                    lines_of(entry.reader())
                }
            }
        }
    }
}

impl SourceFiles {
    /// With no paths, it looks in the current folder.
    pub fn new(paths: &[PathBuf]) -> Self {
        let open = |path: &PathBuf| {
            let warn = |error: &_| {
                notice::warn(format_args!("{} is no folder or jar of sources: {error}", path.display()))
            };
            Root::open(path).inspect_err(warn).ok()
        };
        let roots = if paths.is_empty() {
            vec![Root::Folder(".".into())]
        } else {
            paths.iter().filter_map(open).collect()
        };
        Self { roots, files: FxHashMap::default() }
    }

    fn search(&self, path: &Path) -> Option<Vec<String>> {
        let ends_in = |extensions: &[&str]| {
            path.extension().is_some_and(|extension| extensions.iter().any(|known| extension == *known))
        };
        let is_native = ends_in(&NATIVE_EXTENSIONS);
        if !is_native && !ends_in(&JAVA_EXTENSIONS) {
            return None;
        }
        let mut parts =
            Vec::from_iter(path.components().rev().take_while(|part| matches!(part, Component::Normal(_))));
        parts.reverse();
        // A native file was built elsewhere, so any end of its path will do, the longest first.
        let mut ends =
            (0..if is_native { parts.len() } else { 1 }).map(|start| PathBuf::from_iter(&parts[start..]));
        let where_built = || (is_native && path.is_absolute()).then(|| read(path))?;
        where_built().or_else(|| ends.find_map(|end| self.roots.iter().find_map(|root| root.find(&end))))
    }

    fn file(&mut self, path: &str) -> Option<Rc<Vec<String>>> {
        if !self.files.contains_key(path) {
            let found = self.search(path.as_ref()).map(Rc::new);
            self.files.insert(path.into(), found);
        }
        self.files[path].clone()
    }

    pub fn line(&mut self, path: &str, line: u32) -> Option<String> {
        Some(self.file(path)?.get(line.checked_sub(1)? as usize)?.trim().into())
    }

    /// `sampled` are the lines that its frames were on. `None` if it has no lines.
    pub fn excerpt(
        &mut self,
        profile: &Profile,
        function: u32,
        sampled: impl Iterator<Item = u32> + Clone,
    ) -> Option<Excerpt> {
        let function = &profile.symbols.functions[function as usize];
        let file = function.file.as_ref()?;
        let path = if function.names.kind.is_java() {
            java_source_path(&function.names.owner, file)
        } else {
            file.clone()
        };
        let all = function
            .bytecode
            .iter()
            .flat_map(|listing| &listing.lines)
            .map(|(.., line)| *line)
            .chain(sampled);
        let first = all.clone().min()?.saturating_sub(LINES_AROUND).max(1);
        let last = all.max()?.saturating_add(LINES_AROUND).min(first.saturating_add(MAX_EXCERPT_LINES));
        let text = self
            .file(&path)
            .map(|file| file.iter().take(last as usize).skip(first as usize - 1).cloned().collect());
        Some(Excerpt { path, lines: first..=last, text })
    }
}
