//! The embedded tapsets. They hold only aliases, and a test keeps them free of errors.

use super::diagnostic::Result;
use super::source::Sources;
use super::syntax::ast::{AliasDefinition, File, Point};
use super::{jni, syntax};

/// Why IcedTea's `hotspot.gc_collect_*` aliases are missing.
pub const NO_GC_COLLECT: &str = "no JDK since 7 has its mark; use `hotspot.gc_begin` and `hotspot.gc_end`, which have `collector`, `kind` and `cause`";

macro_rules! embed {
    ($($file:literal),*) => {
        &[$((concat!("tapsets/", $file), include_str!(concat!("../../tapsets/", $file)))),*]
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
    "alloc.stp",
    "exception.stp",
    "io.stp"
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

/// Adds the generated tapsets. They are large, so each is parsed only if one of `files` may use it.
pub fn load_generated_for(files: &[File], sources: &mut Sources) -> Result<Vec<AliasDefinition>> {
    let of_probes = files.iter().flat_map(|file| &file.probes).flat_map(|probe| &probe.points);
    let of_aliases = files.iter().flat_map(|file| &file.aliases).flat_map(|alias| &alias.points);
    let (of_syscalls, others): (Vec<_>, Vec<_>) =
        of_probes.chain(of_aliases).partition(|point| point.path.starts_with("syscall."));
    let any = (others.iter().any(|point| point.path.starts_with("syscall_")))
        .then(|| ("<syscall_any>", super::syscalls::source_of_any()));
    let jni = others
        .into_iter()
        .any(may_mean_jni)
        .then(|| ("tapsets/jni.table (expanded)", jni::Table::embedded().source()));
    let syscalls =
        (!of_syscalls.is_empty()).then(|| ("tapsets/syscalls.table (expanded)", super::syscalls::source()));
    let mut aliases = Vec::new();
    for (name, text) in jni.into_iter().chain(syscalls).chain(any) {
        let source = sources.add(name, text.into());
        aliases.extend(syntax::parse(sources, source, &[])?.aliases);
    }
    Ok(aliases)
}

/// Only JNI aliases have more than two components. A misspelt name counts, so that it gets a suggestion.
fn may_mean_jni(point: &Point) -> bool {
    !point.has_arguments() && (point.path.contains("**") || point.path.matches('.').count() > 1)
}
