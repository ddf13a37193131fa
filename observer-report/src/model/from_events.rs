//! Adds weighted events to a profile: allocations by their bytes, and waits by their time. The last frame is the class.

use std::rc::Rc;

use observer_events::event::sample::ThreadRole;
use observer_events::event::stack::{JavaFrame, Stack, StackElement};
use observer_events::event::wait::{UnendedWait, WaitKind};
use observer_events::event::{Event, Pid, Thread, Tid, Value, java_type};
use observer_events::probe::{Activity, Alias, Meaning};
use rustc_hash::FxHashMap;

use super::profile::Profile;
use super::samples::Sample;
use super::spans::SpanKind;
use super::stacks::MAX_STACKS;
use super::{generated, names};
use crate::cost::{Cost, Measure};
use crate::range::Interval;

const LOCKS_PACKAGE: &str = "java/util/concurrent/locks/";

#[derive(Clone, Copy)]
enum Weight {
    /// The value at this position is a number of bytes.
    Bytes(usize),
    Wait(WaitKind),
}

fn weight(alias: &Alias, measure: Measure) -> Option<Weight> {
    match (measure, alias.meaning) {
        (Measure::Alloc, _) if alias.group == "alloc" => {
            alias.field_position("weight").or(alias.field_position("size")).map(Weight::Bytes)
        }
        (_, Meaning::Ends(Activity::Wait(kind))) if is_measured(kind, measure) => Some(Weight::Wait(kind)),
        _ => None,
    }
}

fn is_measured(kind: WaitKind, measure: Measure) -> bool {
    match kind {
        WaitKind::Lock | WaitKind::Park => matches!(measure, Measure::Elapsed | Measure::Lock),
        WaitKind::Wait | WaitKind::Sleep => measure == Measure::Elapsed,
        _ => false,
    }
}

/// Whether the probe's events count towards `measure`.
pub fn has_weight(alias: &Alias, measure: Measure) -> bool {
    weight(alias, measure).is_some()
}

/// A park has no class of its own, so the lock is found among its innermost frames. Awaiting a condition is no lock wait.
fn parked_for_lock(stack: &Stack) -> Option<Rc<str>> {
    let classes = stack.frames.iter().filter_map(|element| match element {
        StackElement::Java { frame, .. } => Some(&frame.class),
        StackElement::Unknown { .. } => None,
    });
    let in_package = classes
        .filter(|class| !class.ends_with("/Unsafe"))
        .map_while(|class| class.strip_prefix(LOCKS_PACKAGE));
    let outermost =
        in_package.last().filter(|class| class.starts_with("Reentrant") || class.starts_with("Stamped"))?;
    Some(format!("{LOCKS_PACKAGE}{outermost}").into())
}

pub struct WeightedEvents {
    measure: Measure,
    /// For each probe, its weight and the position of its class.
    probes: Vec<Option<(Weight, Option<usize>)>>,
    frames: FxHashMap<Rc<JavaFrame>, u32>,
    /// When each thread's last wait for a monitor began.
    lock_waits: FxHashMap<(Pid, Tid), u64>,
}

impl WeightedEvents {
    pub fn new(aliases: &[&Alias], measure: Measure) -> Self {
        let probes =
            aliases.iter().map(|alias| Some((weight(alias, measure)?, alias.field_position("class"))));
        Self {
            measure,
            probes: probes.collect(),
            frames: FxHashMap::default(),
            lock_waits: FxHashMap::default(),
        }
    }

    pub fn event(&mut self, event: &Event<'_>, profile: &mut Profile) {
        let Some(Some((weight, class))) = self.probes.get(event.probe.index()) else { return };
        let class = class.and_then(|position| event.values.get(position)?.text()).cloned();
        match (*weight, event.duration_ns) {
            (Weight::Bytes(position), _) => {
                let Some(Value::Int(bytes)) = event.values.get(position) else { return };
                let cost = self.measure.cost(u64::try_from(*bytes).unwrap_or(0));
                self.add(
                    event.thread,
                    Interval::starting(event.time.unix_ns, 0),
                    cost,
                    event.stack,
                    class,
                    profile,
                );
            }
            (Weight::Wait(kind), Some(elapsed_ns)) => {
                let wait = UnendedWait { time: event.time, kind, class, elapsed_ns, stack: None };
                self.wait(event.thread, &wait, event.stack, profile);
                // Only its stack shows that a park was a lock wait, which the profile's totals must include.
                if let Some(lock) = event.stack.filter(|_| kind == WaitKind::Park).and_then(parked_for_lock) {
                    let interval = Interval::ending(event.time.unix_ns, elapsed_ns);
                    profile.add_span(SpanKind::Lock, event.thread, interval, java_type(&lock), None, false);
                }
            }
            (Weight::Wait(_), None) => {}
        }
    }

    /// Adds a wait up to its `time`, whether it ended there or not.
    pub fn wait(
        &mut self,
        thread: &Thread,
        wait: &UnendedWait,
        stack: Option<&Stack>,
        profile: &mut Profile,
    ) {
        let parked_for = stack.filter(|_| wait.kind == WaitKind::Park).and_then(parked_for_lock);
        let is_for_lock = wait.kind == WaitKind::Lock || parked_for.is_some();
        if is_measured(wait.kind, self.measure) && (is_for_lock || self.measure != Measure::Lock) {
            let class = if wait.kind == WaitKind::Park { parked_for } else { wait.class.clone() };
            let (mut interval, key) =
                (Interval::ending(wait.time.unix_ns, wait.elapsed_ns), (thread.pid, thread.tid));
            // `Object.wait` may end by waiting for the monitor, and that part has been counted already.
            if wait.kind == WaitKind::Lock {
                self.lock_waits.insert(key, interval.start_ns);
            } else if let Some(start_ns) = self
                .lock_waits
                .remove(&key)
                .filter(|ns| wait.kind == WaitKind::Wait && interval.contains(*ns))
            {
                interval.end_ns = start_ns;
            }
            let cost = Cost { count: 1, elapsed_ns: interval.length_ns(), ..Cost::default() };
            self.add(thread, interval, cost, stack, class, profile);
        }
    }

    fn add(
        &mut self,
        thread: &Thread,
        interval: Interval,
        cost: Cost,
        stack: Option<&Stack>,
        class: Option<Rc<str>>,
        profile: &mut Profile,
    ) {
        let Some(part) = Sample::traced(interval, cost, 0, 0).clipped(profile.range) else { return };
        let Profile { symbols, stacks, samples, threads, .. } = profile;
        if stacks.count() >= MAX_STACKS {
            samples.dropped += 1;
            return;
        }
        let mut frames = Vec::from_iter(match stack {
            Some(stack) => symbols.root(&stack.end),
            None => Some(symbols.placeholder("<no stack>")),
        });
        for element in stack.iter().flat_map(|stack| stack.frames.iter().rev()) {
            frames.push(match element {
                StackElement::Java { frame, .. } => *self.frames.entry(frame.clone()).or_insert_with(|| {
                    let names = names::of_frame(frame);
                    symbols.named(generated::stable_names(&names).unwrap_or(names))
                }),
                StackElement::Unknown { reason, .. } => symbols.placeholder(&format!("<{reason}>")),
            });
        }
        frames.extend(class.map(|class| symbols.class(&java_type(&generated::stable(&class)))));
        samples.add(Sample {
            stack: stacks.add(frames),
            thread: threads.row(thread, Some(ThreadRole::Java)).0,
            ..part
        });
    }
}
