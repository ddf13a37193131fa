//! Likely mistakes that SystemTap lets run, and so must jvmscope.

use rustc_hash::FxHashSet;

use super::link::{Linked, Routine};
use super::types::Types;
use super::warnings::Warnings;
use crate::diagnostic::Diagnostic;
use crate::syntax::VariableUse;
use crate::syntax::ast::{Name, Statement};

pub fn inspect(warnings: &mut Warnings, linked: &Linked<'_>, types: &Types<'_>) {
    for (index, routine) in linked.routines.iter().enumerate() {
        let global = |name: &str| types.global(index, name).map(|global| &linked.globals[global].name);
        unset_locals(warnings, linked, routine, |name| global(name).is_some());
        let (Statement::Block(statements), None) = (&routine.body, routine.function) else { continue };
        for (target, _) in statements.iter().filter_map(Statement::as_assignment) {
            let own = |name: &&Name| name.span.source == routine.span.source;
            if let Some(Name { text, span }) = global(&target.text).filter(own).filter(|_| !own(&target)) {
                warnings.add(*span, || {
                    let message =
                        format!("`{}` overwrites this global with its own `{text}`", linked.name_of(routine));
                    Diagnostic::new(*span, message).help("rename the global")
                });
            }
        }
    }
}

fn unset_locals(
    warnings: &mut Warnings,
    linked: &Linked<'_>,
    routine: &Routine<'_>,
    is_global: impl Fn(&str) -> bool,
) {
    let set =
        || routine.written.iter().chain(routine.parameters().map(|name| &name.text)).map(String::as_str);
    let mut explained: FxHashSet<_> = set().collect();
    routine.body.walk_variables(&mut |Name { text, span }, variable_use| {
        if variable_use == VariableUse::Read && !is_global(text) && explained.insert(text) {
            warnings.add(*span, || {
                Diagnostic::new(*span, format!("`{text}` is never set in `{}`", linked.name_of(routine)))
                    .help("it reads as 0 or \"\"; only a `global` is shared between probes")
                    .suggest(text, set().chain(linked.globals.iter().map(|global| global.name.text.as_str())))
            });
        }
    });
}
