//! The threads view. A JVM's virtual threads share a row.

use std::rc::Rc;

use observer_events::event::wait::WaitKind;
use observer_events::event::{Pid, Thread, Tid};
use observer_events::output::json::{push_integer, push_line, push_list, push_null, push_string};
use observer_events::output::numeric_table;
use rustc_hash::FxHashMap;

use super::Layout;
use crate::calltree::{Call, Cost, cost_fields, millis};

/// Further threads share the last row.
const MAX_ROWS: usize = 100_000;

#[derive(Default)]
pub struct Row {
    pid: Option<Pid>,
    tid: Option<Tid>,
    name: Rc<str>,
    pub events: u64,
    pub lost: u64,
    /// All its calls, and the time of the outermost.
    cost: Cost,
    waited_ns: [u64; WaitKind::ALL.len()],
}

#[derive(Default)]
pub struct Threads {
    rows: Vec<Row>,
    live: FxHashMap<(Pid, Option<Tid>), usize>,
}

fn key(thread: &Thread) -> (Pid, Option<Tid>) {
    (thread.pid, thread.virtual_id.is_none().then_some(thread.tid))
}

impl Threads {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn row(&mut self, thread: &Thread) -> &mut Row {
        let (pid, tid) = key(thread);
        let position = self.live.get(&(pid, tid)).copied().unwrap_or(self.rows.len().min(MAX_ROWS));
        if position == self.rows.len() && position == MAX_ROWS {
            self.rows.push(Row { name: "<other threads>".into(), ..Row::default() });
        } else if position == self.rows.len() {
            self.rows.push(Row { pid: Some(pid), tid, name: "<virtual threads>".into(), ..Row::default() });
            self.live.insert((pid, tid), position);
        }
        let row = &mut self.rows[position];
        // The launcher's thread is `main`, until it has no more to do.
        if row.tid.is_some() && *row.name != *thread.name() && thread.name() != Thread::AFTER_MAIN {
            row.name = thread.name().into();
        }
        row
    }

    pub fn end(&mut self, thread: &Thread) {
        self.live.remove(&(thread.pid, Some(thread.tid)));
    }

    pub fn add(&mut self, call: &Call<'_>) {
        let row = self.row(call.thread);
        let Some(node) = call.node.filter(|_| call.level == 0) else {
            return row.cost.add(call.cost.untimed());
        };
        row.cost.add(call.cost);
        for (sum, ns) in row.waited_ns.iter_mut().zip(call.tree.waited_ns(node)) {
            *sum = sum.saturating_add(ns);
        }
    }

    pub fn push(&self, layout: &Layout, out: &mut Vec<u8>) {
        let (mut rows, has_cpu) = (Vec::from_iter(&self.rows), layout.style.start.has_cpu);
        rows.sort_by_key(|row| (!layout.measure.of(row.cost), !row.events));
        if layout.style.json {
            return push_line(out, |out| {
                push_list(out, "threads", rows, |out, row| row.push_fields(has_cpu, out))
            });
        }
        let waited = |kind: &WaitKind| rows.iter().any(|row| row.waited_ns[*kind as usize] > 0);
        let kinds = Vec::from_iter(WaitKind::ALL.into_iter().filter(waited));
        let mut titles = vec!["pid", "tid", "events", "lost", "calls", "in calls ms", "cpu"];
        titles.extend(kinds.iter().map(|kind| kind.name()).chain(["thread"]));
        let cells = |row: &&Row| {
            let counts = [
                row.pid.map(|pid| pid.0.into()),
                row.tid.map(|tid| tid.0.into()),
                Some(row.events),
                Some(row.lost),
                Some(row.cost.calls),
            ];
            let waits = kinds.iter().map(|kind| Some(row.waited_ns[*kind as usize]));
            let times =
                [Some(row.cost.elapsed_ns), has_cpu.then_some(row.cost.cpu_ns)].into_iter().chain(waits);
            let figures = counts
                .into_iter()
                .map(|count| count.map(|count| count.to_string()))
                .chain(times.map(|ns| ns.map(millis)));
            figures.map(|cell| cell.unwrap_or("-".into())).chain([row.name.to_string()]).collect()
        };
        out.extend(numeric_table(&titles, rows.iter().map(cells)).bytes());
    }
}

impl Row {
    fn push_fields(&self, has_cpu: bool, out: &mut Vec<u8>) {
        for (key, id) in [("pid", self.pid.map(|pid| pid.0)), ("tid", self.tid.map(|tid| tid.0))] {
            match id {
                Some(id) => push_integer(out, key, id),
                None => push_null(out, key),
            }
        }
        push_string(out, "thread", &self.name);
        push_integer(out, "events", self.events);
        push_integer(out, "lost", self.lost);
        cost_fields(out, self.cost, None, has_cpu);
        let waits = WaitKind::ALL.into_iter().zip(self.waited_ns).filter(|(_, ns)| *ns > 0);
        push_list(out, "waits", waits, |out, (kind, ns)| {
            push_string(out, "kind", kind.name());
            push_integer(out, "elapsed_ns", ns);
        });
    }
}
