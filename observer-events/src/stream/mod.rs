//! Turns symbolised probe hits into events: filtered, nested, repaired and timed. It touches no process.

mod calls;
mod fanout;
mod filter;
mod rules;
mod shadow_stack;
#[cfg(feature = "testing")]
pub mod simulation;
mod spans;
mod summary;
mod window;

use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use self::fanout::Consumer;
pub use self::filter::{Filter, Patterns, class_glob};
pub use self::rules::Role;
use self::rules::{METHOD_FIELDS, Rule};
use self::shadow_stack::ShadowStack;
pub use self::spans::Spans;
pub use self::summary::{Outcome, Summary};
use self::window::Window;
use crate::event::captured::Captured;
use crate::event::coverage::{Change, Coverage, Family};
use crate::event::sample::{Sample, SampleType};
use crate::event::stack::Stack;
use crate::event::wait::{OffCpu, PolledWaits, UnendedWait, WaitKind, Wakeup};
use crate::event::{
    Event, Flow, Loss, Method, Origin, Pid, ProbeId, Sink, Start, Thread, ThreadCounters, Time, Unhooking,
    Update, Value,
};
use crate::probe::{Catalog, Plan, Sampling, Timing};

/// Where and when a probe fired.
#[derive(Clone, Copy)]
pub struct ProbeHit {
    pub probe: ProbeId,
    pub time: Time,
    pub cpu: u16,
    pub stack_pointer: u32,
}

/// The events that a thread lost because the ring buffer was full.
#[derive(Clone, Copy)]
pub struct Gap {
    pub events: u64,
    pub frames_closed: u32,
    pub frames_opened: u32,
}

/// The pipeline's state for one operating system thread.
pub struct ThreadState {
    pub thread: Thread,
    /// Whether `--thread` selects the thread. A hidden thread is still tracked, since its name may change.
    shown: bool,
    pub java_id: i64,
    /// The CPU that the thread last ran on.
    cpu: u16,
    /// While a virtual thread is mounted, this is the virtual thread's state.
    pub java_thread: JavaThreadState,
    /// The stack for the thread's next event.
    pub stack: Option<Rc<Stack>>,
    /// The values for the thread's next entry or return, which takes them.
    pub captured: Option<Rc<Captured>>,
    sample: Option<Sample>,
}

/// The frames and open waits of one Java thread, platform or virtual.
#[derive(Default)]
pub struct JavaThreadState {
    shadow: ShadowStack,
    spans: Spans,
    pub counters: ThreadCounters,
}

impl JavaThreadState {
    pub fn without_stack_pointers() -> Self {
        Self { shadow: ShadowStack::without_stack_pointers(), ..Self::default() }
    }

    pub(crate) fn forget_waits(&mut self) {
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

    /// Whether the thread is selected, and inside a traced call.
    pub fn is_in_call(&self) -> bool {
        self.shown && self.java_thread.shadow.depth() > 0
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub events: u64,
    pub lost: u64,
    pub unwound: u64,
    pub unmatched: u64,
    /// Events lost by threads that `--thread` was hiding.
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
    timing: Timing,
    sampling: Sampling,
    /// The sink learns how long virtual threads wait unmounted, although no probe says so.
    pub measures_unmounted: bool,
    /// The latest window of each probe family that the overhead budget limits.
    pub windows: FxHashMap<(Pid, Family), Window>,
    pub has_stack_pointers: bool,
    pub sink: Box<dyn Sink>,
    pub out: Vec<u8>,
    pub flow: Flow,
    pub totals: Totals,
}

impl EventPipeline {
    /// Also adds to `plan` the probes and values that filtering and pairing need.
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
            timing: plan.timing,
            sampling: plan.sampling,
            measures_unmounted: plan.wants_unmounted_waits || plan.timing == Timing::WithCpu,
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

    pub fn is_flight(&self) -> bool {
        self.sampling.is_flight()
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

    pub fn new_thread(&self, thread: Thread) -> ThreadState {
        let shown = self.filter.shows_thread(thread.name());
        let java_thread = if self.has_stack_pointers {
            JavaThreadState::default()
        } else {
            JavaThreadState::without_stack_pointers()
        };
        ThreadState {
            thread,
            shown,
            java_id: 0,
            cpu: 0,
            java_thread,
            stack: None,
            captured: None,
            sample: None,
        }
    }

    pub fn rename(&self, state: &mut ThreadState, java_name: Option<Rc<str>>) {
        state.thread.java_name = java_name;
        state.shown = self.filter.shows_thread(state.thread.name());
    }

    /// `jvm_spans` holds the JVM's spans that may end on another thread.
    pub fn event(&mut self, state: &mut ThreadState, jvm_spans: &mut Spans, hit: ProbeHit, values: &[Value]) {
        let ProbeHit { probe, time, cpu, .. } = hit;
        state.cpu = cpu;
        let Some(rule) = self.rules.get(probe.index()) else { return };
        let text = |position: Option<usize>| values.get(position?)?.text().map(|text| &**text);
        if text(rule.class).is_some_and(|class| !self.filter.shows(class, text(rule.method)))
            || text(rule.lock_class).is_some_and(|class| !self.filter.shows_lock(class))
        {
            return;
        }
        let spans = if rule.span.any_thread { jvm_spans } else { &mut state.java_thread.spans };
        let window = rule.family.and_then(|family| self.windows.get_mut(&(state.thread.pid, family)));
        let attached_ns = window.as_ref().map_or(0, |window| window.attached_ns);
        let duration_ns = spans.follow(&rule.span, probe, values, [attached_ns, time.running_ns]);
        // A virtual thread that unmounts to wait is never seen to end its wait.
        if let Some(window) = window.filter(|_| state.thread.virtual_id.is_none()) {
            window.begun += u64::from(rule.span.begins);
            window.ended += u64::from(duration_ns.is_some());
        }
        self.emit(
            state,
            EventParts {
                probe,
                time,
                origin: Origin::Fired,
                depth: state.java_thread.shadow.depth(),
                duration_ns,
                captured: [None; 2],
            },
            None,
            values,
        );
    }

    /// A sample passes if any Java frame is included and none is excluded. It is returned, so that its buffer can be
    /// reused.
    pub fn sample(&mut self, state: &mut ThreadState, hit: ProbeHit, sample: Sample) -> Option<Sample> {
        let names =
            sample.frames.iter().map(|frame| &frame.function.names).filter(|names| names.kind.is_java());
        let depth = self.rules.get(hit.probe.index()).map_or(0, |rule| rule.stack_depth);
        let lock = sample
            .value
            .as_ref()
            .filter(|value| matches!(value.sample_type, SampleType::Lock | SampleType::Holder));
        if !self.sampling.wants(&sample)
            || lock.and_then(|lock| lock.class.as_ref()).is_some_and(|class| !self.filter.shows_lock(class))
            || !self.filter.shows_stack(names.map(|names| (&*names.owner, &*names.name)))
        {
            return Some(sample);
        }
        state.stack = (depth > 0).then(|| Rc::new(sample.java_stack(depth.into())));
        state.sample = Some(sample);
        self.event(state, &mut Spans::default(), hit, &[]);
        state.sample.take()
    }

    pub fn gap(&mut self, state: &mut ThreadState, jvm_spans: &mut Spans, time: Time, gap: Gap) {
        if !state.shown {
            self.totals.lost_unselected = self.totals.lost_unselected.saturating_add(gap.events);
        } else if gap.events > 0 {
            let (depth, in_call_ns) =
                (state.java_thread.shadow.depth(), state.java_thread.shadow.in_call_ns(time.running_ns));
            self.report(Loss {
                time,
                pid: state.thread.pid,
                thread: Some(&state.thread),
                depth,
                in_call_ns,
                count: gap.events,
            });
        }
        // A lost end event would leave its begin event to pair with a later end.
        state.java_thread.spans.clear();
        // Only threads that run no Java code begin the spans in `jvm_spans`.
        if state.java_id == 0 {
            jvm_spans.clear();
        }
        self.unwind(state, gap.frames_closed as usize, time);
        self.open_unseen(state, gap.frames_opened, time);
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

    /// Reports lost events that no thread's record accounts for.
    pub fn unplaced_loss(&mut self, pid: Pid, time: Time, count: u64) {
        self.report(Loss { time, pid, thread: None, depth: 0, in_call_ns: 0, count });
    }

    pub fn unended_wait(&mut self, thread: &Thread, wait: &UnendedWait) {
        if self.shows_wait(thread, wait) {
            self.update(Update::UnendedWait(thread, wait));
        }
    }

    pub fn polled_waits(&mut self, thread: &Thread, waits: &PolledWaits) {
        if self.shows_wait(thread, &waits.longest) {
            self.update(Update::PolledWaits(thread, waits));
        }
    }

    pub fn off_cpu(&mut self, state: &ThreadState, wait: &OffCpu) {
        let is_hidden = wait.kind == WaitKind::Lock
            && wait.detail.as_ref().is_some_and(|class| !self.filter.shows_lock(class));
        if self.timing == Timing::WithCpu && state.is_in_call() && !is_hidden {
            self.update(Update::OffCpu(&state.thread, wait));
        }
    }

    pub fn wakeup(&mut self, state: &ThreadState, wakeup: &Wakeup) {
        if self.timing == Timing::WithCpu && state.is_in_call() {
            self.update(Update::Wakeup(&state.thread, wakeup));
        }
    }

    fn shows_wait(&self, thread: &Thread, wait: &UnendedWait) -> bool {
        let is_selected = self.filter.shows_thread(thread.name());
        match wait.kind {
            kind if kind.family().is_none() => is_selected && self.timing == Timing::WithCpu,
            WaitKind::Gc | WaitKind::Safepoint => {
                is_selected || self.rules.iter().any(|rule| rule.on_any_thread)
            }
            _ => is_selected && wait.class.as_ref().is_none_or(|class| self.filter.shows_lock(class)),
        }
    }

    pub fn thread_leaving(&mut self, state: &ThreadState, time: Time, exiting: bool) {
        self.update(Update::ThreadLeaving {
            now: time,
            thread: &state.thread,
            counters: state.java_thread.counters,
            exiting,
        });
    }

    pub fn jvm_ended(&mut self, time: Time, pid: Pid) {
        self.windows.retain(|(owner, _), _| *owner != pid);
        self.update(Update::JvmEnded(time, pid));
    }

    pub fn thread_ended(&mut self, mut state: ThreadState, time: Time) {
        self.thread_leaving(&state, time, true);
        let open = state.java_thread.shadow.depth() as usize;
        self.unwind(&mut state, open, time);
        self.update(Update::ThreadEnded(&state.thread));
    }

    fn report(&mut self, loss: Loss<'_>) {
        if self.flow == Flow::Continue {
            self.totals.lost = self.totals.lost.saturating_add(loss.count);
            self.update(Update::Loss(&loss));
        }
    }

    /// This is always inlined, because a call would stall on copying the [`EventParts`] that was just written.
    #[inline(always)]
    fn emit(
        &mut self,
        state: &ThreadState,
        parts: EventParts<'_>,
        method: Option<&Rc<Method>>,
        values: &[Value],
    ) {
        let EventParts { probe, time, origin, depth, duration_ns, captured: [captured, captured_at_entry] } =
            parts;
        let passes = |rule: &Rule| rule.wanted && (state.shown || rule.on_any_thread);
        if self.flow == Flow::Stop || !self.rules.get(probe.index()).is_some_and(passes) {
            return;
        }
        *match origin {
            Origin::Fired | Origin::EntryLost | Origin::Resumed => &mut self.totals.events,
            Origin::Unwound => &mut self.totals.unwound,
            Origin::Unmatched => &mut self.totals.unmatched,
        } += 1;
        let in_call_ns = state.java_thread.shadow.in_call_ns(time.running_ns);
        let event = Event {
            time,
            thread: &state.thread,
            java_id: state.java_id,
            cpu: state.cpu,
            stack: state.stack.as_deref().filter(|_| origin != Origin::Unwound),
            sample: state.sample.as_ref(),
            probe,
            values,
            method,
            captured,
            captured_at_entry,
            counters: state.java_thread.counters,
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
struct EventParts<'a> {
    probe: ProbeId,
    time: Time,
    origin: Origin,
    depth: u32,
    duration_ns: Option<u64>,
    /// The event's own values, and for a return those of its entry.
    captured: [Option<&'a Rc<Captured>>; 2],
}
