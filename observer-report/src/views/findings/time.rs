//! Findings about time: hangs, waits, pauses, and what the recording lacks.

use observer_events::event::Tid;
use observer_events::event::idle::is_in_jdk;
use observer_events::event::sample::ThreadRole;
use observer_events::event::stack::{JavaFrame, Stack, StackElement};
use observer_events::event::wait::WaitKind;
use observer_events::output::counted;
use rustc_hash::FxHashMap;

use super::{Evidence, Finding};
use crate::cost::Measure;
use crate::model::{Profile, Projection, Reason, Source, Span, SpanKind, time_by_reason};
use crate::views::context::{millions, percent};
use crate::views::sites::sites_where;

/// Threads that wait for a CPU for this share of the time that they want one are starved, if that is this much of the run.
const STARVED_PERCENT: u64 = 25;
const STARVED_PERCENT_OF_RUN: u64 = 10;
/// Any busy JVM has some shorter wait under way as the run ends.
const STUCK_NS: u64 = 250_000_000;
const MOST_STUCK: usize = 5;
/// Each of the longest is compared with every pause.
const MOST_SAFEPOINTS: usize = 100;

/// The label with the most time among these, and that time.
fn heaviest(spans: impl Iterator<Item = (String, u64)>) -> Option<(String, u64)> {
    let mut sums = FxHashMap::<String, u64>::default();
    for (label, duration_ns) in spans {
        let sum = sums.entry(label).or_default();
        *sum = sum.saturating_add(duration_ns);
    }
    sums.into_iter().max_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0)))
}

/// Gives the innermost frame whose class is not skipped.
fn frame_outside(stack: &Stack, is_skipped: fn(&str) -> bool) -> Option<&JavaFrame> {
    stack.frames.iter().find_map(|frame| match frame {
        StackElement::Java { frame, .. } if !is_skipped(&frame.class) => Some(&**frame),
        _ => None,
    })
}

/// A sentence for each of the longest waits that had not ended.
fn stuck_threads(profile: &Profile) -> Vec<(SpanKind, String)> {
    let mut stuck = Vec::from_iter(
        profile.spans.kept.iter().filter(|span| span.is_open && span.duration_ns() >= STUCK_NS),
    );
    stuck.sort_by_key(|span| !span.duration_ns());
    let sentence = |span: &&Span| {
        let (row, ms) = (&profile.threads.all[span.thread as usize], millions(span.duration_ns()));
        let article = if row.tid == Some(Tid::NONE) { "One of " } else { "" };
        let thread = format!("{article}{}", profile.thread_title(row));
        if span.kind == SpanKind::Safepoint {
            return format!("A safepoint has lasted {ms} ms, and has not ended.");
        }
        let place = span.stack.as_deref().and_then(|stack| frame_outside(stack, is_in_jdk)).map(|frame| {
            let line = frame.line.map(|line| format!(", line {line}")).unwrap_or_default();
            format!(", in {}.{}{line}", frame.class.replace('/', "."), frame.method)
        });
        format!(
            "{thread} is still waiting, after {ms} ms or more, for a lock of class {}{}.",
            span.label,
            place.unwrap_or_default()
        )
    };
    let mut sentences = Vec::from_iter(stuck.iter().take(MOST_STUCK).map(|span| (span.kind, sentence(span))));
    if let Some(more @ 1..) = stuck.len().checked_sub(MOST_STUCK) {
        sentences.push((
            SpanKind::Lock,
            format!(
                "Further threads that are still waiting for a lock: {more}. The timeline has their stacks."
            ),
        ));
    }
    sentences
}

/// The longest time for which a safepoint that has ended stopped a JVM outside a collection, if that is long.
fn longest_stall_ns(profile: &Profile) -> Option<u64> {
    let pid = |span: &Span| profile.threads.all[span.thread as usize].pid;
    let outside_pauses_ns = |safepoint: &Span| {
        let pauses = profile.spans.of_kind(SpanKind::Pause).filter(|pause| pid(pause) == pid(safepoint));
        let parts = pauses.filter_map(|pause| pause.interval.overlap(safepoint.interval));
        parts.fold(safepoint.duration_ns(), |rest_ns, part| rest_ns.saturating_sub(part.length_ns()))
    };
    let mut long = Vec::from_iter(
        profile
            .spans
            .of_kind(SpanKind::Safepoint)
            .filter(|span| !span.is_open && span.duration_ns() >= STUCK_NS),
    );
    long.sort_by_key(|span| !span.duration_ns());
    long.into_iter()
        .take(MOST_SAFEPOINTS)
        .map(outside_pauses_ns)
        .max()
        .filter(|stall_ns| *stall_ns >= STUCK_NS)
}

fn deadlocks(profile: &Profile) -> impl Iterator<Item = String> {
    profile.deadlocks.iter().take(MOST_STUCK).map(|(pid, deadlock)| {
        format!(
            "Deadlock in pid {pid}: {}. `jvmscope threads -p {pid}` shows their stacks.",
            deadlock.describe()
        )
    })
}

/// An effect and a sentence, if Java threads spent much of their time ready to run, and without a CPU. That slows all they do.
fn starvation(profile: &Profile) -> Option<(u64, String)> {
    let sampled = time_by_reason(&profile.totals);
    let java_threads = || profile.threads.all.iter().filter(|thread| thread.role == ThreadRole::Java);
    let waited_ns = |kind: WaitKind| {
        let in_samples =
            sampled.iter().filter(|(reason, _)| *reason == Reason::Wait(kind)).map(|(_, ns)| *ns);
        java_threads()
            .map(|thread| thread.waited_ns[kind as usize])
            .chain(in_samples)
            .fold(0, u64::saturating_add)
    };
    let [run_queue_ns, throttled_ns] = [WaitKind::RunQueue, WaitKind::Throttled].map(waited_ns);
    let ready_ns = run_queue_ns.saturating_add(throttled_ns);
    let wanted_ns = java_threads().map(|thread| thread.cost.cpu_ns).fold(ready_ns, u64::saturating_add);
    let is_starved = ready_ns / STARVED_PERCENT > wanted_ns / 100
        && ready_ns / STARVED_PERCENT_OF_RUN > profile.recorded_ns() / 100;
    let (part_ns, how, remedy) = match throttled_ns > run_queue_ns {
        true => (
            throttled_ns,
            "throttled by their cgroup's CPU quota",
            "raise the container's CPU limit, or use less CPU",
        ),
        false => (
            run_queue_ns,
            "in the run queue",
            "more threads want a CPU than there are CPUs, here or in other processes",
        ),
    };
    is_starved.then(|| {
        let share = percent(part_ns, wanted_ns);
        (
            wanted_ns,
            format!("Java threads were {how} for {share} of the time that they could have run: {remedy}."),
        )
    })
}

/// An effect and a sentence about the commonest kind of wait, in a wall-clock profile. Idle threads are left out.
fn longest_wait(projection: &Projection<'_>) -> Option<(u64, String)> {
    let profile = Some(projection.profile).filter(|profile| profile.measure == Measure::Elapsed)?;
    let mut waits = time_by_reason(&profile.totals);
    let idle_ns = waits.iter().find(|(reason, _)| *reason == Reason::Idle).map_or(0, |(_, ns)| *ns);
    // Waits for a CPU have a finding of their own.
    waits.retain(|(reason, _)| matches!(reason, Reason::Wait(kind) if ![WaitKind::RunQueue, WaitKind::Throttled].contains(kind)));
    let (&(reason, waited_ns), busy_ns) =
        (waits.first()?, profile.total().elapsed_ns.saturating_sub(idle_ns));
    if waited_ns < busy_ns / 10 {
        return None;
    }
    let site = sites_where(projection, |sample, _| sample.reason == Some(reason)).into_iter().next()?;
    let (share, part) = (percent(waited_ns, busy_ns), percent(site.amount, waited_ns));
    let (kind, place) = (reason.name(), site.place());
    Some((
        waited_ns,
        format!(
            "Threads that had work spent {share} of their time waiting ({kind}); {part} of that was in {place}."
        ),
    ))
}

/// `all` are the profiles of all the run's measures.
pub fn findings(projection: &Projection<'_>, all: &[&Projection<'_>]) -> Vec<Finding> {
    let profile = projection.profile;
    let mut found = Vec::new();
    let mut add = |evidence, effect_ns, sentence| found.push(Finding { effect_ns, sentence, evidence });
    for (kind, sentence) in
        deadlocks(profile).map(|sentence| (SpanKind::Lock, sentence)).chain(stuck_threads(profile))
    {
        add(Evidence::Spans(kind), Finding::HANG, sentence);
    }
    // The incident may lie in a gap.
    for sentence in profile.gaps.describe() {
        add(Evidence::Threads, Finding::HANG - 1, format!("The recording has a gap: {sentence}."));
    }
    if let Some((effect_ns, sentence)) = starvation(profile) {
        add(Evidence::Threads, effect_ns, sentence);
    }
    if let Some((effect_ns, sentence)) = longest_wait(projection) {
        add(Evidence::Stacks(Measure::Elapsed, None), effect_ns, sentence);
    }
    let measures_locks = all.iter().any(|each| each.profile.measure == Measure::Lock);
    let (cpu_ns, is_sampled, length_ns) =
        (profile.total().cpu_ns, profile.source == Source::Samples, profile.recorded_ns());
    if let (waits @ 1.., false) = (profile.spans.unmeasured_lock_waits, measures_locks) {
        add(
            Evidence::Spans(SpanKind::Lock),
            Finding::CAVEAT,
            format!(
                "The lock waits leave out {} by virtual threads, whose ends were not seen; --lock samples such waits.",
                counted(waits, "wait")
            ),
        );
    }
    // A pause stops every thread that was busy.
    let for_all_threads = |paused_ns: u64| paused_ns.saturating_mul(cpu_ns.div_ceil(length_ns.max(1)).max(1));
    let spans = |kind| profile.spans.of_kind(kind);
    let notable =
        |kind: SpanKind| profile.spans.total(kind).filter(|total| total.duration_ns > length_ns / 100);
    if let Some(pauses) = notable(SpanKind::Pause) {
        let share = percent(pauses.duration_ns, length_ns);
        let whom = if profile.jvms.len() > 1 { "the JVMs, added up," } else { "the program" };
        add(
            Evidence::Spans(SpanKind::Pause),
            for_all_threads(pauses.duration_ns),
            format!(
                "Garbage collection paused {whom} for {share} of the run, and for at most {} ms at once.",
                millions(pauses.longest_ns)
            ),
        );
    }
    if let Some(stall_ns) = longest_stall_ns(profile) {
        add(
            Evidence::Spans(SpanKind::Safepoint),
            // The thread that held it up is the busiest meanwhile, and this says why that matters.
            for_all_threads(stall_ns).saturating_mul(2),
            format!(
                "A safepoint stopped the program for {} ms outside any collection: a thread was slow to reach it, or the VM's operation was long.",
                millions(stall_ns)
            ),
        );
    }
    let asked = spans(SpanKind::Pause).filter(|span| span.label.contains("System.gc")).filter_map(|span| {
        let caller = frame_outside(span.stack.as_ref()?, |class| {
            matches!(class, "java/lang/Runtime" | "java/lang/System")
        })?;
        Some((format!("{}.{}", caller.class.replace('/', "."), caller.method), span.duration_ns()))
    });
    if let Some((caller, duration_ns)) = heaviest(asked) {
        add(
            Evidence::Spans(SpanKind::Pause),
            for_all_threads(duration_ns),
            format!("{caller} calls System.gc(), which paused the program for {} ms.", millions(duration_ns)),
        );
    }
    if let Some((locks, (class, _))) = notable(SpanKind::Lock)
        .filter(|_| !measures_locks)
        .zip(heaviest(spans(SpanKind::Lock).map(|span| (span.label.clone(), span.duration_ns()))))
    {
        add(
            Evidence::Spans(SpanKind::Lock),
            locks.duration_ns,
            format!(
                "Threads waited {}{} ms for locks, longest for one of class {class}.",
                if locks.is_estimate { "an estimated " } else { "" },
                millions(locks.duration_ns)
            ),
        );
    }
    if is_sampled && profile.start.is_flight() {
        let seconds = profile.start.wall_period_ns / 1_000_000_000;
        add(
            Evidence::Threads,
            Finding::CAVEAT,
            format!(
                "Blocked threads were looked at every {seconds} s, so their time is rough, and lacks what came after a thread's last look."
            ),
        );
    }
    if profile.lost > 0 {
        add(
            Evidence::Threads,
            Finding::CAVEAT,
            format!("{} samples or events were lost, so times are short.", profile.lost),
        );
    }
    found
}
