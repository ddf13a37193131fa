//! The functions view. It is counted call by call, so no pruning touches it.

use std::rc::Rc;

use observer_events::event::Method;
use observer_events::output::json::{method_fields, push_line, push_list, push_true};
use observer_events::output::numeric_table;
use rustc_hash::FxHashMap;

use super::Layout;
use crate::calltree::{Call, Cost, cost_fields, millis, spell};

/// Further methods share a row.
const MAX_METHODS: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
struct Function {
    /// A call within a call of the same method adds to the count alone.
    total: Cost,
    own: Cost,
}

#[derive(Default)]
pub struct Functions(FxHashMap<Rc<Method>, Function>);

impl Functions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, call: &Call<'_>) {
        let has_row = self.0.len() < MAX_METHODS || self.0.contains_key(call.method);
        let method = if has_row {
            call.method.clone()
        } else {
            Method::new(["", "<other methods>", ""].map(Rc::from), true)
        };
        let function = self.0.entry(method).or_default();
        function.total.add(if call.recursive { call.cost.untimed() } else { call.cost });
        function.own.add(call.cost.less(call.inner));
    }

    fn heaviest(&self, layout: &Layout, rows: usize) -> impl Iterator<Item = (&Rc<Method>, &Function)> {
        let mut all = Vec::from_iter(&self.0);
        all.sort_by_key(|(method, function)| {
            (!layout.measure.of(function.own), &method.class, &method.name, &method.signature)
        });
        all.into_iter().take(rows)
    }

    pub fn push_field(&self, layout: &Layout, rows: usize, out: &mut Vec<u8>) {
        push_list(out, "functions", self.heaviest(layout, rows), |out, (method, function)| {
            method_fields(out, method);
            cost_fields(out, function.total, Some(function.own), layout.style.start.has_cpu);
            layout.style.unhooked.marks_of(method).describe().for_each(|(word, _)| push_true(out, word));
        });
    }

    pub fn push(&self, layout: &Layout, rows: usize, out: &mut Vec<u8>) {
        if layout.style.json {
            return push_line(out, |out| self.push_field(layout, rows, out));
        }
        let cpu = |ns| if layout.style.start.has_cpu { millis(ns) } else { "-".into() };
        let rows = self.heaviest(layout, rows).map(|(method, Function { total, own })| {
            let marks = layout.style.unhooked.marks_of(method).describe();
            vec![
                millis(own.elapsed_ns),
                millis(total.elapsed_ns),
                cpu(own.cpu_ns),
                cpu(total.cpu_ns),
                total.calls.to_string(),
                marks.fold(spell(method), |label, (_, phrase)| format!("{label} ({phrase})")),
            ]
        });
        out.extend(
            numeric_table(&["own ms", "total ms", "own cpu", "total cpu", "count", "method"], rows).bytes(),
        );
    }
}
