//! The sink that builds a profile, and renders it at the end.

use anyhow::Result;
use observer_events::event::coverage::Coverage;
use observer_events::event::facts::JvmInfo;
use observer_events::event::sample::ThreadRole;
use observer_events::event::wait::{UnendedWait, WaitKind};
use observer_events::event::{
    self, Event, Flow, Loss, Rewriting, Sink, Start, ThreadCounters, Time, Unhooking, Update,
};
use observer_events::notice;
use observer_events::probe::Alias;

use super::calls::Calls;
use super::estimates::Windows;
use super::model::{Span, SpanKind};
use super::tables::{MAX_NODES, MAX_SAMPLES, Tables};
use super::{Request, render};
use crate::calltree::Parts;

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

impl Gatherer {
    fn on_begin(&mut self, start: Start) -> Flow {
        self.tables.profile.began_unix_ns = start.time.unix_ns;
        Flow::Continue
    }

    fn on_jvm_began(&mut self, info: &JvmInfo) {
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

    fn on_loss(&mut self, loss: &Loss<'_>) {
        self.tables.profile.lost = self.tables.profile.lost.saturating_add(loss.count);
        self.calls.iter_mut().for_each(|calls| calls.builder.loss(loss));
    }

    fn on_coverage(&mut self, coverage: &Coverage) {
        self.windows.follow(coverage, &mut self.tables.profile);
        if let Some(calls) = &mut self.calls {
            calls.builder.coverage(coverage);
        }
    }

    fn on_unhooking(&mut self, unhooking: Unhooking<'_>) {
        if let Some(calls) = &mut self.calls {
            calls.trees.unhooked.add(unhooking.method);
        }
    }

    fn on_rewriting(&mut self, rewriting: Rewriting) {
        if let Some(calls) = &mut self.calls {
            calls.builder.rewriting(rewriting);
        }
    }

    fn on_unended_wait(&mut self, thread: &event::Thread, wait: &UnendedWait) {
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
            thread: tables.thread(thread, (kind == SpanKind::Lock).then_some(ThreadRole::Java)),
            time_ns: tables.since_start(wait.time.earlier_by(wait.elapsed_ns)),
            duration_ns: wait.elapsed_ns,
            label: wait.class.as_deref().unwrap_or_default().replace('/', "."),
            stack: wait.stack.as_deref().cloned().map(Box::new),
            is_open: true,
        };
        tables.profile.spans.push(span);
    }

    fn on_thread_leaving(&mut self, now: Time, thread: &event::Thread, counters: ThreadCounters, _: bool) {
        if let Some(Calls { builder, trees }) = &mut self.calls {
            builder.leave(now, thread, counters, |call| trees.add(call, &mut self.tables));
        }
    }
}

impl Sink for Gatherer {
    fn reads_method_values(&self) -> bool {
        false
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
                thread: tables
                    .thread(event.thread, (*kind == SpanKind::Compile).then_some(ThreadRole::Compiler)),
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

    fn update(&mut self, update: Update<'_>, _: &mut Vec<u8>) -> Flow {
        match update {
            Update::Begin(start) => return self.on_begin(start),
            Update::JvmBegan(info) => self.on_jvm_began(info),
            Update::Loss(loss) => self.on_loss(loss),
            Update::Coverage(coverage) => self.on_coverage(coverage),
            Update::Unhooking(unhooking) => self.on_unhooking(unhooking),
            Update::Rewriting(rewriting) => self.on_rewriting(rewriting),
            Update::UnendedWait(thread, wait) => self.on_unended_wait(thread, wait),
            Update::ThreadLeaving { now, thread, counters, exiting } => {
                self.on_thread_leaving(now, thread, counters, exiting)
            }
            _ => {}
        }
        Flow::Continue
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
