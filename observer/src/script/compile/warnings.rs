//! Likely mistakes that SystemTap lets run, and so must jvmscope. Each place is warned about once.

use rustc_hash::FxHashSet;

use super::points::Binding;
use super::types::Types;
use crate::script::diagnostic::Diagnostic;
use crate::script::limits;
use crate::script::source::{Sources, Span};
use crate::script::syntax::ast::{ExprKind, Global, Statement};

#[derive(Default)]
pub struct Warnings(Vec<(Span, Diagnostic)>);

impl Warnings {
    pub fn inspect(
        &mut self,
        binding: &Binding<'_>,
        needed: &[&Statement],
        types: &Types<'_>,
        globals: &[Global],
    ) {
        let written = binding.written_variables();
        let mut explained: FxHashSet<_> = written.iter().copied().collect();
        for statement in needed {
            statement.walk(&mut |expr| match &expr.kind {
                ExprKind::Variable(name) if !types.is_global(name) && explained.insert(name) => {
                    self.add(expr.span, || {
                        let globals = globals.iter().map(|global| global.name.text.as_str());
                        Diagnostic::new(expr.span, format!("`{name}` is never set in `{}`", binding.name))
                            .help("it reads as 0 or \"\"; only a `global` is shared between probes")
                            .suggest(name, written.iter().copied().chain(globals))
                    });
                }
                _ => {}
            });
        }

        let in_tapset = |span: Span| span.source != binding.span.source;
        for (target, _) in needed.iter().filter_map(|statement| statement.as_assignment()) {
            if in_tapset(target.span)
                && types.is_global(&target.text)
                && let Some(Global { name, .. }) =
                    globals.iter().find(|global| global.name.text == target.text)
            {
                self.add(name.span, || {
                    let message =
                        format!("`{}` overwrites this global with its own `{}`", binding.name, name.text);
                    Diagnostic::new(name.span, message).help("rename the global")
                });
            }
        }
    }

    fn add(&mut self, span: Span, warning: impl FnOnce() -> Diagnostic) {
        if self.0.len() < limits::WARNINGS && self.0.iter().all(|(known, _)| *known != span) {
            self.0.push((span, warning()));
        }
    }

    pub fn render(self, sources: &Sources) -> Vec<String> {
        self.0.into_iter().map(|(_, warning)| warning.into_warning(sources)).collect()
    }
}
