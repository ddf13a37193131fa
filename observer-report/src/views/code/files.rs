//! Finds source files. Their names come from a JVM or a recording, so only source is read, and from nowhere unasked.

use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use observer_events::event::sample::java_source_path;
use observer_events::notice;
use rustc_hash::FxHashMap;
use zip::ZipArchive;

use crate::model::Profile;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_EXCERPT_LINES: u32 = 5000;
const LINES_AROUND: u32 = 3;
const NATIVE_EXTENSIONS: [&str; 12] =
    ["c", "cc", "cpp", "cxx", "c++", "h", "hh", "hpp", "hxx", "inl", "tcc", "rs"];
const JAVA_EXTENSIONS: [&str; 5] = ["java", "kt", "scala", "groovy", "clj"];
/// Where a project keeps its packages.
const USUAL_ROOTS: [&str; 4] = ["", "src", "src/main/java", "src/main/kotlin"];

enum Root {
    Folder(PathBuf),
    /// With the folders at its top, which in the JDK's `src.zip` are modules.
    Archive(ZipArchive<File>, Vec<String>),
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
        let archive = ZipArchive::new(File::open(path)?)?;
        let tops =
            archive.file_names().filter_map(|name| Some(format!("{}/", name.ok()?.split_once('/')?.0)));
        let tops = std::collections::BTreeSet::from_iter(tops.chain([String::new()]));
        Ok(Self::Archive(archive, tops.into_iter().collect()))
    }

    fn find(&mut self, relative: &Path) -> Option<Vec<String>> {
        match self {
            Self::Folder(folder) => {
                USUAL_ROOTS.iter().find_map(|root| read(&folder.join(root).join(relative)))
            }
            Self::Archive(archive, tops) => tops
                .iter()
                .find_map(|top| lines_of(archive.by_name(&format!("{top}{}", relative.display())).ok()?)),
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

    fn search(&mut self, path: &Path) -> Option<Vec<String>> {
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
        where_built().or_else(|| ends.find_map(|end| self.roots.iter_mut().find_map(|root| root.find(&end))))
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
