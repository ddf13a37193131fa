//! The embedded tapsets. They hold only aliases, and a test keeps them free of errors.

use super::diagnostic::Result;
use super::source::Sources;
use super::syntax::{self, ast::AliasDefinition};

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

/// Adds the tapsets to `sources`, and returns their aliases in order.
pub fn load(sources: &mut Sources) -> Result<Vec<AliasDefinition>> {
    let mut aliases = Vec::new();
    for &(name, text) in FILES {
        let source = sources.add(name, text.into());
        aliases.extend(syntax::parse(sources, source, &[])?.aliases);
    }
    Ok(aliases)
}
