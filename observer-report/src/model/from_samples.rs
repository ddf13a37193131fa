//! Adds a timer's samples to a profile, and gives each the stretch of time that it stands for.

use observer_events::event::sample::{self, FunctionKind, ThreadRole};
use observer_events::event::stack::{FrameKind, StackEnd};
use observer_events::event::wait::WaitKind;
use observer_events::event::{self, Pid, Tid, Time, Unrecorded, java_type};
use rustc_hash::FxHashMap;

use super::generated;
use super::profile::Profile;
use super::samples::{Category, MAX_SAMPLES, Reason, Root, Sample};
use super::stacks::{MAX_STACKS, StackId, Stacks};
use crate::cost::Cost;
use crate::range::Interval;

/// No sample is moved this far.
const MARGIN_NS: u64 = 10_000_000_000;
const SAME_LOOK_NS: u64 = 100_000_000;

#[derive(Default)]
pub struct LastSamples {
    /// The last sample's frames and stacks, outermost first. The next sample mostly begins with the same.
    stack: Vec<(u32, StackId)>,
    /// For each JVM, the time that the latest pass over its unmounted virtual threads stands for.
    passes: FxHashMap<Pid, Interval>,
    /// For each JVM, the time from a flight recorder's last look but one at its blocked threads to the last.
    looks: FxHashMap<Pid, Interval>,
}

impl LastSamples {
    /// No later sample stands for a time before a gap.
    pub fn pass_over(&mut self, gap: Unrecorded) {
        let is_kept = |pid: &Pid, _: &mut Interval| gap.pid.is_some_and(|own| own != pid.0);
        self.looks.retain(is_kept);
        self.passes.retain(is_kept);
    }
}

pub fn add(
    profile: &mut Profile,
    LastSamples { stack: last, passes, looks }: &mut LastSamples,
    time: Time,
    thread: &event::Thread,
    sample: &sample::Sample,
) {
    let Profile { symbols, stacks, samples, threads, range, start, sample_ns, .. } = profile;
    *sample_ns = sample_ns.or((!sample.is_blocked).then_some(sample.weight_ns));
    // Samples are clipped only at the end, so a long profile needs room for those of a late range.
    let is_near_range =
        range.overlap(Interval::starting(time.unix_ns.saturating_sub(MARGIN_NS), 2 * MARGIN_NS)).is_some();
    if !is_near_range && (samples.all.len() >= MAX_SAMPLES / 2 || stacks.count() >= MAX_STACKS / 2) {
        return;
    }
    if stacks.count() >= MAX_STACKS || samples.all.len() >= MAX_SAMPLES {
        samples.dropped += 1;
        return;
    }
    let (root, mut stack) = (symbols.root(&sample.end), Stacks::ROOT);
    let reason = sample.is_blocked.then(|| match sample.wait {
        _ if sample.is_idle() => Reason::Idle,
        Some((kind, _)) => Reason::Wait(kind),
        None => Reason::Other,
    });
    let roots = [(reason == Some(Reason::Idle)).then(|| symbols.idle()), root];
    let leaves = sample.wait.as_ref().map(|(kind, detail)| {
        let is_class = !matches!(kind, WaitKind::Socket | WaitKind::File);
        let detail = detail
            .as_ref()
            .map(|detail| if is_class { java_type(&generated::stable(detail)) } else { detail.to_string() });
        [detail.as_deref(), Some(kind.name())].map(|name| Some(symbols.placeholder(&format!("<{}>", name?))))
    });
    let sampled = sample.frames.iter().rev().map(|frame| symbols.sampled(frame));
    for (depth, frame) in
        roots.into_iter().flatten().chain(sampled).chain(leaves.into_iter().flatten().flatten()).enumerate()
    {
        if last.get(depth).is_none_or(|(known, _)| *known != frame) {
            last.truncate(depth);
            last.push((frame, stacks.child(stack, frame)));
        }
        stack = last[depth].1;
    }
    let sample::Sample { weight_ns, is_blocked, role, .. } = *sample;
    let interval = if is_blocked && thread.tid == Tid::NONE {
        let pass = passes.entry(thread.pid).or_insert(match start.is_flight() {
            true => Interval::ending(time.unix_ns, weight_ns.min(start.wall_period_ns)),
            false => Interval::starting(start.time.unix_ns, 0),
        });
        if time.unix_ns > pass.end_ns {
            *pass = Interval::new(pass.end_ns, time.unix_ns);
        }
        *pass
    } else if is_blocked {
        // A blocked sample stands for the time since the thread was last looked at.
        let look = looks.entry(thread.pid).or_insert(Interval::starting(time.unix_ns, 0));
        if time.unix_ns > look.end_ns.saturating_add(SAME_LOOK_NS) {
            *look = Interval::new(look.end_ns, time.unix_ns);
        }
        Interval::ending(
            time.unix_ns,
            weight_ns.max(look.length_ns().min(start.wall_period_ns.saturating_mul(2))),
        )
    } else {
        Interval::starting(time.unix_ns, weight_ns)
    };
    samples.push(Sample {
        interval,
        reason,
        is_estimate: false,
        cost: Cost {
            count: 1,
            elapsed_ns: weight_ns,
            cpu_ns: if is_blocked { 0 } else { weight_ns },
            amount: 0,
        },
        stack,
        thread: threads.row(thread, Some(role)).0,
        category: category(sample),
        root: (role == ThreadRole::Java && !is_blocked).then_some(match sample.end {
            StackEnd::Complete | StackEnd::Continuation => Root::Reached,
            StackEnd::Cut | StackEnd::Frozen => Root::Cut,
            StackEnd::Broken(_) => Root::Broken,
        }),
    });
}

fn category(sample: &sample::Sample) -> Category {
    // What libc does, it does for its caller.
    let mut frames = sample.frames.iter().map(|frame| (frame.function.names.kind, frame.kind));
    let is_in_libc = matches!(frames.clone().next(), Some((FunctionKind::System, _)));
    match (sample.role, frames.find(|(kind, _)| *kind != FunctionKind::System)) {
        _ if sample.is_blocked => Category::Blocked,
        (ThreadRole::Collector, _) => Category::Collector,
        (ThreadRole::Compiler, _) => Category::Compiler,
        (_, Some((FunctionKind::Kernel, _))) => Category::Kernel,
        (ThreadRole::Vm, _) | (_, Some((FunctionKind::Vm, _))) => Category::Vm,
        _ if is_in_libc => Category::Native,
        (_, Some((FunctionKind::Interpreter, _) | (_, FrameKind::Interpreted))) => Category::Interpreted,
        (_, Some((FunctionKind::Java | FunctionKind::Hidden | FunctionKind::Stub, _))) => Category::Compiled,
        _ => Category::Native,
    }
}

/// Timers run on CPUs and restart at random, so a thread's samples overlap, and may by chance add up to more than the `run`.
/// No thread can have more time than a range has, so this scales such samples down, and may also move them apart.
pub fn fit_into_run(profile: &mut Profile, run: Interval, moves: bool) {
    let ids = |sample: &Sample| {
        let thread = &profile.threads.all[sample.thread as usize];
        // A flight recorder's blocked time is spread thinly between two looks, and must not push CPU time aside.
        let is_spread = profile.start.is_flight() && sample.category == Category::Blocked;
        (thread.pid, thread.tid.map(|tid| tid.0), is_spread)
    };
    profile.samples.all.sort_by_key(|sample| (ids(sample), sample.interval.start_ns));
    for samples in profile.samples.all.chunk_by_mut(|first, second| ids(first) == ids(second)) {
        // Unmounted virtual threads, and threads that have exited, are many at once.
        let (_, tid, is_spread) = ids(&samples[0]);
        if tid == Some(Tid::NONE.0) || is_spread {
            continue;
        }
        scale_down(samples, run.length_ns());
        if moves {
            move_apart(samples, run);
        }
    }
    profile
        .samples
        .all
        .retain_mut(|sample| sample.clipped(profile.range).map(|part| *sample = part).is_some());
}

fn sum_ns<'a>(samples: impl Iterator<Item = &'a Sample>) -> u128 {
    samples.map(|sample| u128::from(sample.cost.elapsed_ns)).sum()
}

/// Blocked time gives way first, so that CPU time is the same with and without `--wall`.
fn scale_down(samples: &mut [Sample], limit_ns: u64) {
    for is_blocked in [true, false] {
        let is_chosen = |sample: &Sample| (sample.category == Category::Blocked) == is_blocked;
        let excess_ns = sum_ns(samples.iter()).saturating_sub(limit_ns.into());
        let chosen_ns = sum_ns(samples.iter().filter(|sample| is_chosen(sample))).max(1);
        for Sample { cost, interval, .. } in
            samples.iter_mut().filter(|sample| excess_ns > 0 && is_chosen(sample))
        {
            let kept_ns =
                chosen_ns.saturating_sub(excess_ns).saturating_mul(cost.elapsed_ns.into()) / chosen_ns;
            (cost.elapsed_ns, cost.cpu_ns) = (kept_ns as u64, cost.cpu_ns.min(kept_ns as u64));
            *interval = Interval::starting(interval.start_ns, cost.elapsed_ns);
        }
    }
}

/// Overlapping samples are laid end to end, around their mean time. That moves them least, in the sense of least squares.
fn move_apart(samples: &mut [Sample], run: Interval) {
    // A sample's idle time is its start less the weights before it. There is no overlap if that never decreases.
    let (mut groups, mut busy_ns) = (Vec::<(i128, i128)>::new(), 0);
    for sample in samples.iter() {
        let (mut idle_ns, mut count) = (i128::from(sample.interval.start_ns) - busy_ns, 1);
        while let Some(earlier) = groups.pop_if(|earlier| earlier.0 * count > idle_ns * earlier.1) {
            (idle_ns, count) = (idle_ns + earlier.0, count + earlier.1);
        }
        groups.push((idle_ns, count));
        busy_ns += i128::from(sample.cost.elapsed_ns);
    }
    let latest_ns = (i128::from(run.end_ns) - busy_ns).max(run.start_ns.into());
    let idle =
        groups.into_iter().flat_map(|(idle_ns, count)| std::iter::repeat_n(idle_ns / count, count as usize));
    let mut busy_ns = 0;
    for (sample, idle_ns) in samples.iter_mut().zip(idle) {
        let start_ns = idle_ns.clamp(run.start_ns.into(), latest_ns) + busy_ns;
        sample.interval = Interval::starting(start_ns as u64, sample.cost.elapsed_ns);
        busy_ns += i128::from(sample.cost.elapsed_ns);
    }
}
