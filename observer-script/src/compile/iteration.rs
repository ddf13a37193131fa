//! Refuses a change to an array inside a `foreach` over it, as SystemTap does. The evaluator relies on this.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::diagnostic::{Diagnostic, Result};
use crate::source::Span;

/// The writes and calls that lowering has seen. Routines and arrays are identified by position.
#[derive(Default)]
pub struct Iterations {
    writers: FxHashMap<u32, Vec<usize>>,
    callers: FxHashMap<usize, Vec<usize>>,
    /// For each array, the routines that are called inside a `foreach` over it.
    called_inside: BTreeMap<u32, Vec<(usize, Span)>>,
}

impl Iterations {
    pub fn note_write(&mut self, routine: usize, array: u32) {
        self.writers.entry(array).or_default().push(routine);
    }

    pub fn note_call(
        &mut self,
        caller: usize,
        callee: usize,
        iterated: impl Iterator<Item = u32>,
        span: Span,
    ) {
        self.callers.entry(callee).or_default().push(caller);
        iterated.for_each(|array| self.called_inside.entry(array).or_default().push((callee, span)));
    }

    pub fn check_calls<'n>(&self, name_of: impl Fn(u32) -> &'n str) -> Result<()> {
        for (array, calls) in &self.called_inside {
            let mut pending = self.writers.get(array).cloned().unwrap_or_default();
            let mut changing = FxHashSet::default();
            while let Some(routine) = pending.pop() {
                if changing.insert(routine) {
                    pending.extend(self.callers.get(&routine).into_iter().flatten());
                }
            }
            if let Some((_, span)) = calls.iter().find(|(callee, _)| changing.contains(callee)) {
                return Err(changed_in_foreach(name_of(*array), *span));
            }
        }
        Ok(())
    }
}

pub fn changed_in_foreach(array: &str, span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("this changes `{array}` inside a `foreach` over it"))
        .help("note the keys in a second array, and make the change after the loop")
}
