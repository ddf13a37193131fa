//! The files that a script can draw on: itself, the `-I` libraries, and what jvmscope supplies.

use std::fmt::Write;

use observer_events::probe::Catalog;

use super::warnings::Warnings;
use crate::diagnostic::Result;
use crate::source::{SourceId, Sources};
use crate::syntax::ast::File;
use crate::syntax::{Macros, Parser};
use crate::{Options, catalog, tapset};

/// The positions of two of the files. An earlier file's alias or global hides a later one's.
pub const SCRIPT: usize = 0;
pub const TAPSETS: usize = 1;

pub struct Units {
    pub files: Vec<File>,
    pub catalog: Catalog,
    pub standard_library: SourceId,
}

pub fn load(
    script: SourceId,
    options: &Options,
    sources: &mut Sources,
    warnings: &mut Warnings,
) -> Result<Units> {
    let mut add_all = |macros: bool| -> Vec<_> {
        let chosen = options.libraries.iter().filter(|(name, _)| name.ends_with(".stpm") == macros);
        chosen.map(|(name, text)| sources.add_file(name, text)).collect()
    };
    let (macro_libraries, libraries) = (add_all(true), add_all(false));
    let standard_library = sources.add("<library>", include_str!("../standard.stp").into());
    let arguments = sources.add("<arguments>", argument_globals(options.arguments.len()).into());

    // As in SystemTap, a broken library stops only a script that needs it.
    let mut parser = Parser {
        kernel_release: &options.host.kernel_release,
        sources,
        arguments: &options.arguments,
        macros: Macros::default(),
    };
    for source in macro_libraries {
        parser.add_macros(source).unwrap_or_else(|error| warnings.skipped(error));
    }
    let mut files = vec![parser.script(script)?, File::default()];
    for source in libraries {
        files.extend(parser.library(source).map_err(|error| warnings.skipped(error)).ok());
    }
    files.extend([parser.library(standard_library)?, parser.library(arguments)?]);

    let mut aliases = tapset::load(sources)?;
    let catalog = catalog::derive(&aliases)?;
    aliases.extend(tapset::load_generated_for(&files, sources)?);
    files[TAPSETS].aliases = aliases;
    Ok(Units { files, catalog, standard_library })
}

/// A library that defines `argc`, `argv[N]` and `argv_N`.
fn argument_globals(count: usize) -> String {
    /// SystemTap defines this many `argv_N` globals.
    const NUMBERED: usize = 32;
    let mut source = String::from("global argc = $#, argv[2147483647]\n");
    for n in 1..=NUMBERED {
        _ = if n <= count {
            writeln!(source, "global argv_{n} = @{n}")
        } else {
            writeln!(source, "global argv_{n} = \"\"")
        };
    }
    source += "probe begin(-0x8000000000000000) {\n  if (0) argv[0] = \"\"\n";
    for n in 1..=count {
        _ = writeln!(source, "  argv[{n}] = @{n}");
    }
    source + "}"
}
