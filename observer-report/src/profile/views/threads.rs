//! Each thread's time, and where it spent most of it.

use observer_events::event::sample::ThreadRole;
use observer_events::output::json::{push_integer, push_line, push_list, push_string, push_true};
use observer_events::output::numeric_table;
use rustc_hash::FxHashMap;

use super::{Scene, cost_fields, millis, percent};
use crate::calltree::Cost;
use crate::profile::mode::Mode;
use crate::profile::model::{SpanKind, Thread};

#[derive(Default)]
pub struct Row {
    /// Positions of threads: one, or all that user mode shows as the JVM.
    pub threads: Vec<u32>,
    pub cost: Cost,
    lock_ns: u64,
    own: FxHashMap<u32, u64>,
}

/// Heaviest first.
pub fn rows(scene: &Scene<'_>) -> Vec<Row> {
    let (projection, profile) = (scene.projection, scene.projection.profile);
    // The first is the JVM's.
    let (mut rows, mut positions) = (vec![Row::default()], Vec::new());
    for (position, thread) in (0..).zip(&profile.threads) {
        let is_apart =
            projection.mode != Mode::User || matches!(thread.role, ThreadRole::Java | ThreadRole::Native);
        rows.extend(is_apart.then(Row::default));
        positions.push(if is_apart { rows.len() - 1 } else { 0 });
        rows[positions[position as usize]].threads.push(position);
    }
    for sample in &profile.samples {
        let row = &mut rows[positions[sample.thread as usize]];
        row.cost.add(sample.cost());
        for entry in projection.stack(sample).take(1) {
            let own = row.own.entry(entry).or_default();
            *own = own.saturating_add(scene.weight(sample.cost()));
        }
    }
    for span in profile.spans.iter().filter(|span| span.kind == SpanKind::Lock) {
        let row = &mut rows[positions[span.thread as usize]];
        row.lock_ns = row.lock_ns.saturating_add(span.duration_ns);
    }
    if let Some(total) = profile.span_totals[SpanKind::Lock as usize].filter(|total| total.is_estimate) {
        let seen_ns = rows.iter().map(|row| row.lock_ns as f64).sum::<f64>().max(1.0);
        for row in &mut rows {
            row.lock_ns = (row.lock_ns as f64 * total.duration_ns as f64 / seen_ns) as u64;
        }
    }
    rows.retain(|row| !row.threads.is_empty());
    rows.sort_by_key(|row| (!row.cost.cpu_ns, !row.cost.elapsed_ns));
    rows
}

impl Row {
    /// `None` for the JVM's own.
    pub fn thread<'a>(&self, scene: &Scene<'a>) -> Option<&'a Thread> {
        let first = &scene.projection.profile.threads[self.threads[0] as usize];
        (scene.projection.mode != Mode::User || matches!(first.role, ThreadRole::Java | ThreadRole::Native))
            .then_some(first)
    }

    pub fn name<'a>(&self, scene: &Scene<'a>) -> &'a str {
        self.thread(scene).map_or("<JVM>", |thread| &thread.name)
    }

    pub fn push_identity(&self, scene: &Scene<'_>, out: &mut Vec<u8>) {
        push_string(out, "thread", self.name(scene));
        if let Some(thread) = self.thread(scene) {
            push_integer(out, "pid", thread.pid.0);
            push_integer(out, "tid", thread.tid.0);
        }
        push_string(out, "role", self.thread(scene).map_or(ThreadRole::Vm, |thread| thread.role).name());
    }

    fn heaviest<'a>(&self, scene: &Scene<'a>) -> &'a str {
        let entry = self.own.iter().max_by_key(|(entry, weight)| (**weight, **entry));
        entry.map_or("", |(entry, _)| &scene.projection.entries[*entry as usize].title)
    }
}

pub fn push(scene: &Scene<'_>, out: &mut Vec<u8>) {
    let is_estimate =
        scene.projection.profile.span_totals[SpanKind::Lock as usize].is_some_and(|total| total.is_estimate);
    let rows = rows(scene);
    if scene.request.style.json {
        return push_line(out, |out| {
            push_list(out, "threads", &rows, |out, row| {
                row.push_identity(scene, out);
                cost_fields(out, row.cost, None);
                push_integer(out, "lock_wait_ns", row.lock_ns);
                if is_estimate {
                    push_true(out, "estimated");
                }
                push_string(out, "heaviest", row.heaviest(scene));
            })
        });
    }
    let cells = |row: &Row| {
        let (thread, Cost { cpu_ns, elapsed_ns, .. }) = (row.thread(scene), row.cost);
        let blocked = if scene.projection.profile.has_blocked {
            millis(elapsed_ns.saturating_sub(cpu_ns))
        } else {
            "-".into()
        };
        let ids = thread
            .map_or(["-".into(), "-".into()], |thread| [thread.pid.0, thread.tid.0].map(|id| id.to_string()));
        let figures = [millis(cpu_ns), percent(cpu_ns, scene.total.cpu_ns), blocked, millis(row.lock_ns)];
        let role = thread.map_or(ThreadRole::Vm, |thread| thread.role).name();
        [
            &ids[..],
            &figures,
            &[
                role.into(),
                format!("{}: {}", row.name(scene), row.heaviest(scene)).trim_end_matches(": ").into(),
            ],
        ]
        .concat()
    };
    let locks = if is_estimate { "locks ms (estimated)" } else { "locks ms" };
    let titles =
        ["pid", "tid", "cpu ms", "share", "blocked ms", locks, "role", "thread: its heaviest function"];
    out.extend(numeric_table(&titles, rows.iter().map(cells)).bytes());
}
