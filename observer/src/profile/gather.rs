//! The sink that builds a profile, and renders it at the end.

use anyhow::Result;

use super::calls::Calls;
use super::estimates::Windows;
use super::model::{Span, SpanKind};
use super::tables::{MAX_NODES, MAX_SAMPLES, Tables};
use super::{Request, render};
use crate::analysis::Parts;
use crate::event::coverage::Coverage;
use crate::event::facts::JvmInfo;
use crate::event::sample::Role;
use crate::event::wait::{UnendedWait, WaitKind};
use crate::event::{self, Effort, Event, Flow, Loss, Rewriting, Sink, Start, Time, Unhooking};
use crate::notice;
use crate::probe::Alias;

const MAX_JVMS: usize = 1000;
const LOCK_PROBES: [&str; 2] = ["hotspot.monitor_contended_enter", "hotspot.monitor_contended_entered"];

/// The probes that begin and end each kind of span, and the fields of its label.
pub const SPAN_PROBES: [([&str; 2], SpanKind, &[&str]); 4] = [
    (["hotspot.gc_begin", "hotspot.gc_end"], SpanKind::Pause, &["kind", "cause"]),
    (["hotspot.safepoint_begin", "hotspot.safepoint_end"], SpanKind::Safepoint, &[]),
    (
        ["hotspot.method_compile_begin", "hotspot.method_compile_end"],
        SpanKind::Compile,
        &["compiler", "class", "method"],
    ),
    (LOCK_PROBES, SpanKind::Lock, &["class"]),
];

pub struct Gatherer {
    tables: Tables,
    request: Request,
    /// By probe: the span that it ends, and the positions of its label's values.
    ends: Vec<Option<(SpanKind, Vec<usize>)>>,
    /// The probes that begin and end a wait for a monitor.
    lock_probes: [Option<usize>; 2],
    calls: Option<Calls>,
    windows: Windows,
}

impl Gatherer {
    /// `aliases` are by probe, and each has its fields as its values. `calls` are for a recording of calls.
    pub fn new(request: Request, aliases: &[&Alias], calls: Option<Parts>) -> Self {
        let end = |alias: &&Alias| {
            let (_, kind, fields) = SPAN_PROBES.into_iter().find(|([_, end], ..)| *end == alias.name)?;
            Some((
                kind,
                fields
                    .iter()
                    .filter_map(|name| alias.fields.iter().position(|field| field.name == *name))
                    .collect(),
            ))
        };
        Self {
            tables: Tables::new(),
            request,
            ends: aliases.iter().map(end).collect(),
            lock_probes: LOCK_PROBES.map(|name| aliases.iter().position(|alias| alias.name == name)),
            calls: calls.map(Calls::new),
            windows: Windows::default(),
        }
    }
}

impl Sink for Gatherer {
    fn begin(&mut self, start: Start, _: &mut Vec<u8>) -> Flow {
        self.tables.profile.began_unix_ns = start.time.unix_ns;
        Flow::Continue
    }

    fn reads_method_values(&self) -> bool {
        false
    }

    fn jvm_began(&mut self, info: &JvmInfo) {
        let profile = &mut self.tables.profile;
        profile.jvms.extend((profile.jvms.len() < MAX_JVMS).then(|| info.clone()));
        for ([_, end], kind, _) in SPAN_PROBES {
            if self.ends.iter().flatten().any(|(planned, _)| *planned == kind)
                && !info.silent_probes.iter().any(|silent| silent == end)
            {
                profile.span_totals[kind as usize].get_or_insert_default();
            }
        }
    }

    fn event(&mut self, event: &Event<'_>, _: &mut Vec<u8>) -> Flow {
        if event.thread.virtual_id.is_some() {
            let [begins, ends] = self.lock_probes.map(|probe| i64::from(probe == Some(event.probe.index())));
            self.tables.profile.unmeasured_lock_waits += begins - ends;
        }
        if let Some(sample) = event.sample {
            self.tables.sample(event.time, event.thread, sample);
        } else if let (Some(Some((kind, fields))), Some(duration_ns)) =
            (self.ends.get(event.probe.index()), event.duration_ns)
        {
            let words = Vec::from_iter(
                fields.iter().filter_map(|at| Some(event.values.get(*at)?.text()?.replace('/', "."))),
            );
            self.windows.add(event.thread.pid, *kind, event.time, duration_ns);
            self.tables.span(*kind, duration_ns, |tables| Span {
                kind: *kind,
                thread: tables.thread(event.thread, (*kind == SpanKind::Compile).then_some(Role::Compiler)),
                time_ns: tables.since_start(event.time.earlier_by(duration_ns)),
                duration_ns,
                label: match &words[..] {
                    [compiler, class, method] => format!("{compiler} {class}.{method}"),
                    words => words.join(", "),
                },
                stack: event.stack.filter(|stack| !stack.frames.is_empty()).map(|stack| stack.clone().into()),
                is_open: false,
            });
        }
        if let Some(Calls { builder, trees }) = &mut self.calls {
            builder.event(event, |call| trees.add(call, &mut self.tables));
        }
        Flow::Continue
    }

    fn loss(&mut self, loss: &Loss<'_>, _: &mut Vec<u8>) {
        self.tables.profile.lost = self.tables.profile.lost.saturating_add(loss.count);
        self.calls.iter_mut().for_each(|calls| calls.builder.loss(loss));
    }

    fn coverage(&mut self, coverage: &Coverage, _: &mut Vec<u8>) {
        self.windows.follow(coverage, &mut self.tables.profile);
        if let Some(calls) = &mut self.calls {
            calls.builder.coverage(coverage);
        }
    }

    fn unhooking(&mut self, unhooking: Unhooking<'_>, _: &mut Vec<u8>) {
        if let Some(calls) = &mut self.calls {
            calls.trees.unhooked.add(unhooking.method);
        }
    }

    fn rewriting(&mut self, rewriting: Rewriting) {
        if let Some(calls) = &mut self.calls {
            calls.builder.rewriting(rewriting);
        }
    }

    fn unended_wait(&mut self, thread: &event::Thread, wait: &UnendedWait, _: &mut Vec<u8>) {
        let kind = match wait.kind {
            WaitKind::Safepoint => SpanKind::Safepoint,
            _ if wait.is_for_lock() => SpanKind::Lock,
            _ => return,
        };
        let tables = &mut self.tables;
        tables.count_span(kind, wait.elapsed_ns);
        tables.profile.unmeasured_lock_waits -=
            i64::from(wait.kind == WaitKind::Lock && thread.virtual_id.is_some());
        // A thread has only one, and it matters more than those that have filled the limit.
        let span = Span {
            kind,
            thread: tables.thread(thread, (kind == SpanKind::Lock).then_some(Role::Java)),
            time_ns: tables.since_start(wait.time.earlier_by(wait.elapsed_ns)),
            duration_ns: wait.elapsed_ns,
            label: wait.class.as_deref().unwrap_or_default().replace('/', "."),
            stack: wait.stack.as_deref().cloned().map(Box::new),
            is_open: true,
        };
        tables.profile.spans.push(span);
    }

    fn thread_leaving(
        &mut self,
        now: Time,
        thread: &event::Thread,
        effort: Effort,
        _: bool,
        _: &mut Vec<u8>,
    ) {
        if let Some(Calls { builder, trees }) = &mut self.calls {
            builder.leave(now, thread, effort, |call| trees.add(call, &mut self.tables));
        }
    }

    fn end(&mut self, now: Time, out: &mut Vec<u8>) -> Result<()> {
        if let Some(Calls { mut builder, mut trees }) = self.calls.take() {
            builder.leave_all(now, None, |call| trees.add(call, &mut self.tables));
            self.tables.profile.call_trees = Some(trees.finish());
        }
        let length_ns = self.tables.since_start(now);
        let mut profile = std::mem::replace(&mut self.tables, Tables::new()).profile;
        profile.length_ns = length_ns;
        profile.samples.sort_by_key(|sample| sample.time_ns);
        profile.spans.sort_by_key(|span| span.time_ns);
        if profile.dropped_samples > 0 {
            notice::warn(format_args!(
                "a report holds {MAX_SAMPLES} samples with {MAX_NODES} frames among them, so the last {} are left out; choose fewer with --thread",
                profile.dropped_samples
            ));
        }
        profile.warnings = notice::first_warnings().clone();
        // The run has failed, and says why.
        if profile.jvms.is_empty() {
            return Ok(());
        }
        render(&profile, &self.request, out)
    }
}
