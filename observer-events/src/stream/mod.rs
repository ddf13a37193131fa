//! Turns named firings into the stream: selected, nested, repaired and timed. It touches no process.

mod calls;
mod fanout;
mod filter;
mod rules;
mod shadow;
#[cfg(feature = "testing")]
pub mod simulation;
mod spans;
mod summary;
mod window;

use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use self::fanout::Consumer;
pub use self::filter::{Filter, Patterns};
pub use self::rules::Role;
use self::rules::{METHOD_FIELDS, Rule};
use self::shadow::Shadow;
pub use self::spans::Spans;
pub use self::summary::{Outcome, Summary};
use self::window::Window;
use crate::event::coverage::{Change, Coverage, Family};
use crate::event::sample::Sample;
use crate::event::stack::Stack;
use crate::event::wait::{UnendedWait, WaitKind};
use crate::event::{
    Event, Flow, Loss, Method, Origin, Pid, ProbeId, Sink, Start, Thread, ThreadCounters, Time, Unhooking,
    Update, Value,
};
use crate::probe::{Catalog, Plan};

/// Where and when a probe fired.
#[derive(Clone, Copy)]
pub struct ProbeHit {
    pub probe: ProbeId,
    pub time: Time,
    pub cpu: u16,
    pub stack_pointer: u32,
}

/// What a thread could not send.
#[derive(Clone, Copy)]
pub struct Gap {
    pub events: u64,
    pub frames_closed: u32,
    pub frames_opened: u32,
}

/// All that the stream remembers of one thread.
pub struct ThreadState {
    pub thread: Thread,
    /// Whether `--thread` selects it. A hidden thread is still followed, since its name may change.
    shown: bool,
    pub java_id: i64,
    /// Where it last ran.
    cpu: u16,
    /// That of the virtual thread that is mounted on it, if one is.
    pub java_thread: JavaThreadState,
    /// For its next event.
    pub stack: Option<Rc<Stack>>,
    sample: Option<Sample>,
}

/// The frames and open waits of one Java thread, platform or virtual.
#[derive(Default)]
pub struct JavaThreadState {
    shadow: Shadow,
    spans: Spans,
    pub counters: ThreadCounters,
}

impl JavaThreadState {
    pub fn matched_by_names() -> Self {
        Self { shadow: Shadow::moving(), ..Self::default() }
    }

    pub fn forget_waits(&mut self) {
        self.spans.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.shadow.depth() == 0 && self.spans.is_empty()
    }
}

impl ThreadState {
    pub fn is_shown(&self) -> bool {
        self.shown
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub events: u64,
    pub lost: u64,
    pub unwound: u64,
    pub unmatched: u64,
    /// Lost by threads that `--thread` was hiding.
    pub lost_unselected: u64,
    /// Renames, noticed only afterwards, that moved a thread into or out of `--thread`.
    pub late_renames: u64,
    /// Times that probes were detached for the overhead budget.
    pub gaps: u64,
}

pub struct EventPipeline {
    rules: Vec<Rule>,
    pub filter: Filter,
    method_return: Option<ProbeId>,
    /// A method event's values, put together from its [`Method`].
    values: Vec<Value>,
    builds_values: bool,
    /// The latest of each family that has had one.
    pub windows: FxHashMap<(Pid, Family), Window>,
    pub has_stack_pointers: bool,
    pub sink: Box<dyn Sink>,
    pub out: Vec<u8>,
    pub flow: Flow,
    pub totals: Totals,
}

impl EventPipeline {
    /// Adds to `plan` what shaping needs beyond what the sink asked for.
    pub fn new(plan: &mut Plan, catalog: &Catalog, filter: Filter, sink: Box<dyn Sink>) -> Self {
        let rules = rules::for_plan(plan, catalog, &filter);
        let method_return = (0..)
            .map(ProbeId)
            .zip(&rules)
            .find(|(_, rule)| rule.role == Role::MethodReturn)
            .map(|(id, _)| id);
        let totals = Totals::default();
        Self {
            rules,
            filter,
            method_return,
            values: Vec::new(),
            windows: FxHashMap::default(),
            has_stack_pointers: true,
            builds_values: sink.reads_method_values(),
            sink,
            out: Vec::new(),
            flow: Flow::Continue,
            totals,
        }
    }

    pub fn role(&self, probe: ProbeId) -> Role {
        self.rules.get(probe.index()).map_or(Role::Other, |rule| rule.role)
    }

    /// Whether the sink asked for the probe.
    pub fn wants(&self, probe: ProbeId) -> bool {
        self.rules.get(probe.index()).is_some_and(|rule| rule.wanted)
    }

    /// Whether a [`Method`] and a Java thread id are all of the probe's values.
    pub fn needs_only_names(&self, probe: ProbeId) -> bool {
        self.rules
            .get(probe.index())
            .is_some_and(|rule| rule.role != Role::Other && rule.reads == METHOD_FIELDS.len())
    }

    pub fn selects_threads(&self) -> bool {
        self.filter.selects_threads()
    }

    pub fn begin(&mut self, start: Start) {
        self.flow = self.sink.update(Update::Begin(start), &mut self.out);
    }

    pub fn tick(&mut self, now: Time) {
        if self.flow == Flow::Continue {
            self.flow = self.sink.update(Update::Tick(now), &mut self.out);
        }
    }

    /// Passes on an update that needs no selection. Only `begin`, `tick` and events can stop the run.
    pub fn update(&mut self, update: Update<'_>) {
        self.sink.update(update, &mut self.out);
    }

    pub fn end(&mut self, now: Time) -> anyhow::Result<()> {
        self.sink.end(now, &mut self.out)
    }

    pub fn track(&self, thread: Thread) -> ThreadState {
        let shown = self.filter.shows_thread(thread.name());
        let java_thread = if self.has_stack_pointers {
            JavaThreadState::default()
        } else {
            JavaThreadState::matched_by_names()
        };
        ThreadState { thread, shown, java_id: 0, cpu: 0, java_thread, stack: None, sample: None }
    }

    pub fn rename(&self, track: &mut ThreadState, java_name: Option<Rc<str>>) {
        track.thread.java_name = java_name;
        track.shown = self.filter.shows_thread(track.thread.name());
    }

    /// `jvm_spans` holds the JVM's spans that may end on another thread.
    pub fn event(&mut self, track: &mut ThreadState, jvm_spans: &mut Spans, hit: ProbeHit, values: &[Value]) {
        let ProbeHit { probe, time, cpu, .. } = hit;
        track.cpu = cpu;
        let Some(rule) = self.rules.get(probe.index()) else { return };
        let text = |position: Option<usize>| values.get(position?)?.text().map(|text| &**text);
        if text(rule.class).is_some_and(|class| !self.filter.shows(class, text(rule.method)))
            || text(rule.lock_class).is_some_and(|class| !self.filter.shows_lock(class))
        {
            return;
        }
        let spans = if rule.span.any_thread { jvm_spans } else { &mut track.java_thread.spans };
        let window = rule.family.and_then(|family| self.windows.get_mut(&(track.thread.pid, family)));
        let attached_ns = window.as_ref().map_or(0, |window| window.attached_ns);
        let duration_ns = spans.follow(&rule.span, probe, values, [attached_ns, time.running_ns]);
        // A virtual thread that unmounts to wait is never seen to end its wait.
        if let Some(window) = window.filter(|_| track.thread.virtual_id.is_none()) {
            window.begun += u64::from(rule.span.begins);
            window.ended += u64::from(duration_ns.is_some());
        }
        self.emit(
            track,
            Shown {
                probe,
                time,
                origin: Origin::Fired,
                depth: track.java_thread.shadow.depth(),
                duration_ns,
            },
            None,
            values,
        );
    }

    /// With patterns, it passes if any Java frame is included and none is excluded. The sample is handed back.
    pub fn sample(&mut self, track: &mut ThreadState, hit: ProbeHit, sample: Sample) -> Option<Sample> {
        let names =
            sample.frames.iter().map(|frame| &frame.function.names).filter(|names| names.kind.is_java());
        let (depth, wants_blocked) = self
            .rules
            .get(hit.probe.index())
            .map_or((0, false), |rule| (rule.stack_depth, rule.wants_blocked));
        if sample.is_blocked && !wants_blocked
            || !self.filter.shows_stack(names.map(|names| (&*names.owner, &*names.name)))
        {
            return Some(sample);
        }
        track.stack = (depth > 0).then(|| Rc::new(sample.java_stack(depth.into())));
        track.sample = Some(sample);
        self.event(track, &mut Spans::default(), hit, &[]);
        track.sample.take()
    }

    pub fn gap(&mut self, track: &mut ThreadState, jvm_spans: &mut Spans, time: Time, gap: Gap) {
        if !track.shown {
            self.totals.lost_unselected = self.totals.lost_unselected.saturating_add(gap.events);
        } else if gap.events > 0 {
            let (depth, in_call_ns) =
                (track.java_thread.shadow.depth(), track.java_thread.shadow.in_call_ns(time.running_ns));
            self.report(Loss {
                time,
                pid: track.thread.pid,
                thread: Some(&track.thread),
                depth,
                in_call_ns,
                count: gap.events,
            });
        }
        // An end in the gap would leave its beginning to pair with a later one.
        track.java_thread.spans.clear();
        // Only threads that run no Java code begin these.
        if track.java_id == 0 {
            jvm_spans.clear();
        }
        self.unwind(track, gap.frames_closed as usize, time);
        self.open_unseen(track, gap.frames_opened, time);
    }

    pub fn coverage(&mut self, coverage: &Coverage) {
        if coverage.change != Change::GapBegins {
            let attached_ns =
                if coverage.change == Change::WindowBegins { 0 } else { coverage.time.running_ns };
            self.windows.insert((coverage.pid, coverage.family), Window { attached_ns, ..Window::default() });
        }
        if self.flow == Flow::Continue {
            self.totals.gaps += u64::from(coverage.change == Change::GapBegins);
            self.update(Update::Coverage(coverage));
        }
    }

    pub fn unhooking(&mut self, unhooking: Unhooking<'_>) {
        let has_calls = self.rules.iter().any(|rule| rule.role == Role::MethodEntry);
        if self.flow == Flow::Continue && has_calls && unhooking.method.shown {
            self.update(Update::Unhooking(unhooking));
        }
    }

    /// For losses that no thread's record has carried.
    pub fn unplaced_loss(&mut self, pid: Pid, time: Time, count: u64) {
        self.report(Loss { time, pid, thread: None, depth: 0, in_call_ns: 0, count });
    }

    pub fn unended_wait(&mut self, thread: &Thread, wait: &UnendedWait) {
        let is_selected = self.filter.shows_thread(thread.name());
        let is_shown = match wait.kind {
            WaitKind::Gc | WaitKind::Safepoint => {
                is_selected || self.rules.iter().any(|rule| rule.on_any_thread)
            }
            _ => is_selected && wait.class.as_ref().is_none_or(|class| self.filter.shows_lock(class)),
        };
        if is_shown {
            self.update(Update::UnendedWait(thread, wait));
        }
    }

    pub fn thread_leaving(&mut self, track: &ThreadState, time: Time, exiting: bool) {
        self.update(Update::ThreadLeaving {
            now: time,
            thread: &track.thread,
            counters: track.java_thread.counters,
            exiting,
        });
    }

    pub fn jvm_ended(&mut self, time: Time, pid: Pid) {
        self.windows.retain(|(owner, _), _| *owner != pid);
        self.update(Update::JvmEnded(time, pid));
    }

    pub fn thread_ended(&mut self, mut track: ThreadState, time: Time) {
        self.thread_leaving(&track, time, true);
        let open = track.java_thread.shadow.depth() as usize;
        self.unwind(&mut track, open, time);
        self.update(Update::ThreadEnded(&track.thread));
    }

    fn report(&mut self, loss: Loss<'_>) {
        if self.flow == Flow::Continue {
            self.totals.lost = self.totals.lost.saturating_add(loss.count);
            self.update(Update::Loss(&loss));
        }
    }

    /// As a call, it would stall on copying a [`Shown`] that has only just been written.
    #[inline(always)]
    fn emit(&mut self, track: &ThreadState, shown: Shown, method: Option<&Rc<Method>>, values: &[Value]) {
        let Shown { probe, time, origin, depth, duration_ns } = shown;
        let passes = |rule: &Rule| rule.wanted && (track.shown || rule.on_any_thread);
        if self.flow == Flow::Stop || !self.rules.get(probe.index()).is_some_and(passes) {
            return;
        }
        *match origin {
            Origin::Fired | Origin::EntryLost | Origin::Resumed => &mut self.totals.events,
            Origin::Unwound => &mut self.totals.unwound,
            Origin::Unmatched => &mut self.totals.unmatched,
        } += 1;
        let in_call_ns = track.java_thread.shadow.in_call_ns(time.running_ns);
        let event = Event {
            time,
            thread: &track.thread,
            java_id: track.java_id,
            cpu: track.cpu,
            stack: track.stack.as_deref().filter(|_| origin != Origin::Unwound),
            sample: track.sample.as_ref(),
            probe,
            values,
            method,
            counters: track.java_thread.counters,
            origin,
            depth,
            in_call_ns,
            duration_ns,
        };
        self.flow = self.sink.event(&event, &mut self.out);
    }
}

/// The parts of an [`Event`] that its thread does not supply.
#[derive(Clone, Copy)]
struct Shown {
    probe: ProbeId,
    time: Time,
    origin: Origin,
    depth: u32,
    duration_ns: Option<u64>,
}
