//! The embedded tapsets. They hold only aliases, and a test keeps them free of errors.

use super::diagnostic::Result;
use super::jni;
use super::source::Sources;
use super::syntax;
use super::syntax::ast::{AliasDefinition, File, Point};

macro_rules! embed {
    ($($file:literal),*) => {
        &[$((concat!("tapsets/", $file), include_str!(concat!("../../../tapsets/", $file)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "method.stp",
    "gc.stp",
    "monitor.stp",
    "thread.stp",
    "class.stp",
    "jit.stp",
    "vm.stp",
    "alloc.stp"
];

/// Adds the written tapsets to `sources`, and returns their aliases in order.
pub fn load(sources: &mut Sources) -> Result<Vec<AliasDefinition>> {
    let mut aliases = Vec::new();
    for &(name, text) in FILES {
        let source = sources.add(name, text.into());
        aliases.extend(syntax::parse(sources, source, &[])?.aliases);
    }
    Ok(aliases)
}

/// The same for the generated JNI tapset, which is large, and so is parsed only if one of `files` may use it.
pub fn load_jni_for(files: &[File], sources: &mut Sources) -> Result<Vec<AliasDefinition>> {
    let of_probes = files.iter().flat_map(|file| &file.probes).flat_map(|probe| &probe.points);
    let of_aliases = files.iter().flat_map(|file| &file.aliases).flat_map(|alias| &alias.points);
    if !of_probes.chain(of_aliases).any(may_mean_jni) {
        return Ok(Vec::new());
    }
    let source = sources.add("tapsets/jni.table (expanded)", jni::Table::embedded().source().into());
    Ok(syntax::parse(sources, source, &[])?.aliases)
}

/// Only JNI's aliases have more than two components. A misspelt one counts, so that it gets a suggestion.
fn may_mean_jni(point: &Point) -> bool {
    !point.has_arguments() && (point.path.contains("**") || point.path.matches('.').count() > 1)
}
