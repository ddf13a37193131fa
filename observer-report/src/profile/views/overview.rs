//! The overview: the JVMs, where the CPU time went, pauses and compilation, and what stands out.

use std::io::Write;

use observer_events::event::escape_controls;
use observer_events::event::stack::{JavaFrame, Stack, StackElement};
use observer_events::output::json::{
    push_integer, push_line, push_list, push_string, push_strings, push_true,
};
use observer_events::output::numeric_table;
use rustc_hash::FxHashMap;

use super::{Scene, cost_fields, functions, millis, percent};
use crate::profile::mode::Projection;
use crate::profile::model::{Profile, Span, SpanKind, Work};
use crate::report::{describe_jvm, push_jvms};

const JDK_PACKAGES: [&str; 3] = ["java/", "jdk/", "sun/"];
/// Any busy JVM has some shorter wait under way as the run ends.
const STUCK_NS: u64 = 250_000_000;
const MOST_STUCK: usize = 5;
const FUNCTIONS: usize = 10;
/// With fewer, shares are mostly chance.
const FEW_SAMPLES: u64 = 100;

/// The kinds of work that used any, heaviest first.
fn cpu_by_work(profile: &Profile) -> Vec<(Work, u64)> {
    let mut all = Work::ALL.map(|work| (work, 0u64));
    profile.samples.iter().for_each(|sample| {
        all[sample.work as usize].1 = all[sample.work as usize].1.saturating_add(sample.cpu_ns)
    });
    all.sort_by_key(|(_, cpu_ns)| !cpu_ns);
    all.into_iter().filter(|(_, cpu_ns)| *cpu_ns > 0).collect()
}

/// The label with the most time among these, and that time.
fn heaviest(spans: impl Iterator<Item = (String, u64)>) -> Option<(String, u64)> {
    let mut sums = FxHashMap::<String, u64>::default();
    for (label, duration_ns) in spans {
        let sum = sums.entry(label).or_default();
        *sum = sum.saturating_add(duration_ns);
    }
    sums.into_iter().max_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0)))
}

/// The innermost frame outside the JDK.
fn own_frame(stack: &Stack) -> Option<&JavaFrame> {
    stack.frames.iter().find_map(|frame| match frame {
        StackElement::Java { frame, .. }
            if !JDK_PACKAGES.iter().any(|package| frame.class.starts_with(package)) =>
        {
            Some(&**frame)
        }
        _ => None,
    })
}

/// A sentence for each of the longest waits that had not ended.
fn stuck_threads(profile: &Profile) -> Vec<String> {
    let mut stuck =
        Vec::from_iter(profile.spans.iter().filter(|span| span.is_open && span.duration_ns >= STUCK_NS));
    stuck.sort_by_key(|span| !span.duration_ns);
    let sentence = |span: &&Span| {
        let (thread, ms) =
            (profile.thread_title(&profile.threads[span.thread as usize]), millis(span.duration_ns));
        if span.kind == SpanKind::Safepoint {
            return format!("A safepoint has lasted {ms} ms, and has not ended.");
        }
        let place = span.stack.as_deref().and_then(own_frame).map(|frame| {
            let line = frame.line.map(|line| format!(", line {line}")).unwrap_or_default();
            format!(", in {}.{}{line}", frame.class.replace('/', "."), frame.method)
        });
        format!(
            "{thread} is still waiting, after {ms} ms or more, for a lock of class {}{}.",
            span.label,
            place.unwrap_or_default()
        )
    };
    let mut sentences = Vec::from_iter(stuck.iter().take(MOST_STUCK).map(sentence));
    if let Some(more @ 1..) = stuck.len().checked_sub(MOST_STUCK) {
        sentences.push(format!(
            "Further threads that are still waiting for a lock: {more}. The timeline has their stacks."
        ));
    }
    sentences
}

/// In plain sentences, which are not escaped.
pub fn findings(projection: &Projection<'_>) -> Vec<String> {
    let (profile, mut found) = (projection.profile, stuck_threads(projection.profile));
    let (cpu_ns, is_sampled) = (profile.total().cpu_ns, profile.call_trees.is_none());
    let own =
        projection.entries.iter().zip(projection.own_costs()).filter(|(entry, _)| entry.function.is_some());
    if let Some((entry, cost)) = own.max_by_key(|(_, cost)| cost.cpu_ns).filter(|(_, cost)| cost.cpu_ns > 0) {
        found.push(format!(
            "{} is the busiest function, with {} of the CPU time.",
            entry.title,
            percent(cost.cpu_ns, cpu_ns)
        ));
    }
    for (work, part_ns) in cpu_by_work(profile) {
        let (least_percent, meaning) = match work {
            Work::Collector => (10, "the program allocates heavily, or its heap is too small"),
            Work::Compiler => (20, "the JVM is still warming up"),
            Work::Interpreted => (20, "the JIT has not compiled the busy code, or cannot"),
            Work::Kernel => (20, "expert mode shows which system calls"),
            Work::Vm => (20, "expert mode shows what it does"),
            _ => continue,
        };
        if part_ns / least_percent >= cpu_ns / 100 {
            found.push(format!(
                "{} of the CPU time went to {}: {meaning}.",
                percent(part_ns, cpu_ns),
                work.describe().1
            ));
        }
    }
    if let waits @ 1.. = profile.unmeasured_lock_waits {
        found.push(format!(
            "The lock waits leave out {waits} of virtual threads, whose lengths are unknown, and which may not have ended."
        ));
    }
    let spans = |kind| profile.spans.iter().filter(move |span| span.kind == kind);
    let notable = |kind: SpanKind| {
        profile.span_totals[kind as usize].filter(|total| total.duration_ns > profile.length_ns / 100)
    };
    if let Some(pauses) = notable(SpanKind::Pause) {
        let share = percent(pauses.duration_ns, profile.length_ns);
        let whom = if profile.jvms.len() > 1 { "the JVMs, added up," } else { "the program" };
        found.push(format!(
            "Collections paused {whom} for {share} of the run, and for at most {} ms at once.",
            millis(pauses.longest_ns)
        ));
    }
    let asked = spans(SpanKind::Pause).filter(|span| span.label.contains("System.gc")).filter_map(|span| {
        let caller = span.stack.as_ref()?.frames.iter().find_map(|frame| match frame {
            StackElement::Java { frame, .. }
                if !matches!(&*frame.class, "java/lang/Runtime" | "java/lang/System") =>
            {
                Some(frame)
            }
            _ => None,
        })?;
        Some((format!("{}.{}", caller.class.replace('/', "."), caller.method), span.duration_ns))
    });
    if let Some((caller, duration_ns)) = heaviest(asked) {
        found.push(format!(
            "{caller} calls System.gc(), which paused the program for {} ms.",
            millis(duration_ns)
        ));
    }
    if let Some((locks, (class, _))) = notable(SpanKind::Lock)
        .zip(heaviest(spans(SpanKind::Lock).map(|span| (span.label.clone(), span.duration_ns))))
    {
        found.push(format!(
            "Threads waited {}{} ms for locks, longest for one of class {class}.",
            if locks.is_estimate { "an estimated " } else { "" },
            millis(locks.duration_ns)
        ));
    }
    if is_sampled && profile.java_samples < FEW_SAMPLES {
        let wall = if profile.has_blocked { "" } else { "; --wall shows where they wait" };
        found.push(match profile.java_samples {
            0 => format!("None of the chosen Java threads and stacks was seen on a CPU{wall}."),
            1 => format!("Java threads were seen on a CPU only once, so shares are rough{wall}."),
            times => {
                format!("Java threads were seen on a CPU only {times} times, so shares are rough{wall}.")
            }
        });
    }
    if profile.cut_samples > 0 {
        let share = percent(profile.cut_samples, profile.java_samples);
        found.push(format!("{share} of Java threads' stacks lack their outermost frames, and gather under a root that says why."));
    }
    if is_sampled
        && profile.jvms.iter().any(|jvm| !jvm.flags.iter().any(|flag| flag == "-XX:+DebugNonSafepoints"))
    {
        found.push("Within compiled code, lines and inlined methods are approximate; -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints makes them exact.".into());
    }
    if profile.lost > 0 {
        found.push(format!("{} samples or events were lost, so times are short.", profile.lost));
    }
    found
}

pub fn push(scene: &Scene<'_>, out: &mut Vec<u8>) {
    let (profile, mut functions) = (scene.projection.profile, functions::all(scene));
    functions.truncate(FUNCTIONS);
    let (findings, whole) =
        (findings(scene.projection), profile.java_samples - profile.cut_samples - profile.broken_samples);
    let spans = SpanKind::ALL
        .into_iter()
        .zip(profile.span_totals)
        .filter_map(|(kind, total)| Some((kind.describe(), total?)));
    if scene.request.style.json {
        return push_line(out, |out| {
            push_integer(out, "time_ns", profile.began_unix_ns);
            push_integer(out, "duration_ns", profile.length_ns);
            push_integer(out, "thread_count", profile.thread_count);
            push_integer(out, "lost", profile.lost);
            push_string(out, "mode", scene.projection.mode.name());
            cost_fields(out, scene.total, None);
            push_integer(out, "java_samples", profile.java_samples);
            push_integer(out, "cut_samples", profile.cut_samples);
            push_integer(out, "broken_samples", profile.broken_samples);
            push_jvms(&profile.jvms, out);
            push_list(out, "cpu", cpu_by_work(profile), |out, (work, cpu_ns)| {
                push_string(out, "kind", work.describe().0);
                push_integer(out, "cpu_ns", cpu_ns);
            });
            push_list(out, "spans", spans, |out, ((kind, _), total)| {
                push_string(out, "kind", kind);
                push_integer(out, "count", total.count);
                push_integer(out, "duration_ns", total.duration_ns);
                push_integer(out, "longest_ns", total.longest_ns);
                if total.is_estimate {
                    push_true(out, "estimated");
                }
            });
            push_strings(out, "findings", &findings);
            functions::push_field(scene, &functions, out);
        });
    }
    let began = jiff::Timestamp::from_nanosecond(profile.began_unix_ns.into()).unwrap_or_default();
    let (length, cpu_ns) = (profile.length_ns as f64 / 1e9, scene.total.cpu_ns);
    _ = writeln!(
        out,
        "began {began:.3}, {length:.1} s long; {} samples of {} threads, {} lost",
        scene.total.calls, profile.thread_count, profile.lost
    );
    profile.jvms.iter().for_each(|jvm| _ = writeln!(out, "{}", describe_jvm(jvm)));
    if profile.java_samples > 0 {
        let share = percent(whole, profile.java_samples);
        _ = writeln!(
            out,
            "{share} of Java threads' {} stacks on a CPU reach their roots",
            profile.java_samples
        );
    }
    out.push(b'\n');
    findings.iter().for_each(|finding| _ = writeln!(out, "* {}", escape_controls(finding)));
    let work = |(work, part_ns): (Work, u64)| {
        vec![millis(part_ns), percent(part_ns, cpu_ns), work.describe().1.into()]
    };
    _ = write!(
        out,
        "\n{}",
        numeric_table(&["cpu ms", "share", "in"], cpu_by_work(profile).into_iter().map(work))
    );
    let rows = spans.map(|((_, name), total)| {
        let name = if total.is_estimate { format!("{name} (estimated)") } else { name.into() };
        vec![total.count.to_string(), millis(total.duration_ns), millis(total.longest_ns), name]
    });
    _ = write!(out, "\n{}", numeric_table(&["count", "ms", "longest", "of"], rows));
    if profile.span_totals[SpanKind::Pause as usize].is_none() {
        _ = writeln!(out, "Pauses and compilations were not recorded: they need a JDK with USDT probes.");
    }
    _ = write!(out, "\n{}", functions::table(scene, &functions));
}
