//! Finds a script and what stap's options add to it, and compiles it.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::args::{Script, Settings};
use super::trace::would_overwrite;
use crate::event::Sink;
use crate::probe::Plan;
use crate::{notice, script};

/// Past the compiler's own limit, which then refuses the script.
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_LIBRARY_FILES: usize = 4096;

pub struct Source {
    /// What errors call it.
    pub origin: String,
    pub text: String,
    pub arguments: Vec<OsString>,
}

/// The script of `-e`, of a file, or of standard input, if there is one.
pub fn source(script: &Script, output: Option<&Path>) -> Result<Option<Source>> {
    let (origin, text, arguments) = match (&script.text, &script.words[..]) {
        (Some(text), arguments) => ("<input>".into(), text.clone(), arguments),
        (None, [file, ..]) if would_overwrite(output, file.as_ref()) => {
            bail!("-o would overwrite the script {}; name another file", file.display())
        }
        (None, [dash, arguments @ ..]) if dash == "-" => (
            "<input>".into(),
            read(std::io::stdin()).context("cannot read the script from standard input")?,
            arguments,
        ),
        (None, [file, arguments @ ..]) => {
            let text = File::open(file).and_then(read).with_context(|| {
                let hint = "a command to launch goes after -- or in -c, and a pid after -p";
                format!("cannot read the script {} ({hint})", file.display())
            })?;
            (file.display().to_string(), text, arguments)
        }
        (None, []) => return Ok(None),
    };
    Ok(Some(Source { origin, text, arguments: arguments.to_vec() }))
}

fn read(input: impl Read) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    input.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub fn compile(source: &Source, settings: &Settings, plan: &mut Plan) -> Result<Box<dyn Sink>> {
    // As for a C compiler, a bare name is defined as 1.
    let split = |pair: &String| {
        pair.split_once('=').map_or((pair.clone(), "1".into()), |(name, value)| (name.into(), value.into()))
    };
    if let Some(bare) = settings.globals.iter().find(|pair| !pair.contains('=')) {
        bail!("-G {bare} gives no value; write -G {bare}=VALUE");
    }
    let options = script::Options {
        arguments: source.arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect(),
        libraries: libraries(&settings.include_folders)?,
        globals: settings.globals.iter().map(split).collect(),
        defines: settings.defines.iter().map(split).collect(),
    };
    let program = script::compile(&source.origin, &source.text, &options, plan)?;
    if !settings.no_warnings {
        program.warnings().iter().for_each(notice::say);
    }
    tracing::debug!(marks = plan.iter().count(), "script compiled");
    Ok(Box::new(script::Evaluator::new(program)))
}

/// The name and text of each tapset in the `-I` folders.
fn libraries(folders: &[PathBuf]) -> Result<Vec<(String, String)>> {
    let mut libraries = Vec::new();
    for folder in folders {
        let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut files: Vec<PathBuf> =
            entries.with_context(|| format!("cannot read the -I folder {}", folder.display()))?;
        files.retain(|file| {
            file.is_file() && file.extension().is_some_and(|end| end == "stp" || end == "stpm")
        });
        files.sort();
        ensure!(
            libraries.len() + files.len() <= MAX_LIBRARY_FILES,
            "the -I folders hold over {MAX_LIBRARY_FILES} scripts"
        );
        for file in files {
            let text = File::open(&file)
                .and_then(read)
                .with_context(|| format!("cannot read {}", file.display()))?;
            libraries.push((file.display().to_string(), text));
        }
    }
    Ok(libraries)
}
