//! Likely mistakes that SystemTap lets run, and so must jvmscope. Each place is warned about once.

use rustc_hash::FxHashSet;

use super::link::{Linked, Routine};
use super::types::Types;
use crate::diagnostic::Diagnostic;
use crate::limits;
use crate::source::{Sources, Span};
use crate::syntax::VariableUse;
use crate::syntax::ast::{Name, Statement};

#[derive(Default)]
pub struct Warnings(Vec<Diagnostic>);

impl Warnings {
    pub fn inspect(&mut self, linked: &Linked<'_>, types: &Types<'_>) {
        for (index, routine) in linked.routines.iter().enumerate() {
            let global = |name: &str| types.global(index, name).map(|global| &linked.globals[global].name);
            self.unset_locals(linked, routine, |name| global(name).is_some());
            let (Statement::Block(statements), None) = (&routine.body, routine.function) else { continue };
            for (target, _) in statements.iter().filter_map(Statement::as_assignment) {
                let own = |name: &&Name| name.span.source == routine.span.source;
                if let Some(Name { text, span }) = global(&target.text).filter(own).filter(|_| !own(&target))
                {
                    self.add(*span, || {
                        let message = format!(
                            "`{}` overwrites this global with its own `{text}`",
                            linked.name_of(routine)
                        );
                        Diagnostic::new(*span, message).help("rename the global")
                    });
                }
            }
        }
    }

    fn unset_locals(&mut self, linked: &Linked<'_>, routine: &Routine<'_>, is_global: impl Fn(&str) -> bool) {
        let set =
            || routine.written.iter().chain(routine.parameters().map(|name| &name.text)).map(String::as_str);
        let mut explained: FxHashSet<_> = set().collect();
        routine.body.walk_variables(&mut |Name { text, span }, variable_use| {
            if variable_use == VariableUse::Read && !is_global(text) && explained.insert(text) {
                self.add(*span, || {
                    Diagnostic::new(*span, format!("`{text}` is never set in `{}`", linked.name_of(routine)))
                        .help("it reads as 0 or \"\"; only a `global` is shared between probes")
                        .suggest(
                            text,
                            set().chain(linked.globals.iter().map(|global| global.name.text.as_str())),
                        )
                });
            }
        });
    }

    /// Warns of a library that cannot be parsed.
    pub fn skipped(&mut self, error: Diagnostic) {
        self.add(error.span(), || error.help("this library is skipped"));
    }

    pub fn add(&mut self, span: Span, warning: impl FnOnce() -> Diagnostic) {
        if self.0.len() < limits::WARNINGS && self.0.iter().all(|known| known.span() != span) {
            self.0.push(warning());
        }
    }

    pub fn render(self, sources: &Sources) -> Vec<String> {
        self.0.into_iter().map(|warning| warning.into_warning(sources)).collect()
    }
}
