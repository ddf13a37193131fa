//! The sink that cuts each JVM's stream into windows. A window is a recording that opens by itself.

use std::sync::Arc;
use std::time::Duration;

use observer_events::event::jvm::{JvmInfo, JvmStats};
use observer_events::event::wait::{Deadlock, UnendedWait, WaitKind};
use observer_events::event::{Event, Flow, Pid, Sink, Start, Thread, Time, Update};
use observer_events::probe::{Alias, Plan};
use observer_events::recording::{ChunkWriter, Recorder, Selection};
use rustc_hash::FxHashMap;

use super::FlightPlan;
use super::dumps::Dumps;
use super::names::Content;
use super::store::{OpenFile, Store};

/// Each window declares its frames anew, which is much of its size.
pub const LONGEST_WINDOW: Duration = Duration::from_secs(600);
const SHORTEST_WINDOW: Duration = Duration::from_secs(2);
/// The oldest windows go whole, so they are at most this part of the limits of age and size.
const WINDOWS_IN_LIMIT: u32 = 8;
/// After a failure, the next window begins this much later.
const RETRY_NS: u64 = 2_000_000_000;
/// A safepoint is noted each second once it has lasted this long.
const STALL_NS: u64 = 1_000_000_000;

pub struct Windows {
    maker: WindowMaker,
    dumps: Dumps,
    jvms: FxHashMap<Pid, RecordedJvm>,
    /// The time of the last tick.
    now: Time,
}

struct WindowMaker {
    store: Store,
    aliases: Vec<Alias>,
    plan: Plan,
    selection: Selection,
    /// `None` until the stream begins.
    start: Option<Start>,
    length_ns: u64,
}

struct RecordedJvm {
    info: JvmInfo,
    window: Option<Window>,
    /// The running time before which it gets no new window.
    retry_at_ns: u64,
    deadlocks: Vec<Deadlock>,
}

struct Window {
    recorder: Recorder,
    file: Arc<OpenFile>,
    began: Time,
}

impl Window {
    fn update(&mut self, update: Update<'_>) {
        self.recorder.update(update, &mut Vec::new());
    }

    /// A chunk can only be too large, which takes more than the thinned stream has.
    fn end(mut self, now: Time) {
        _ = self.recorder.end(now, &mut Vec::new());
    }
}

impl WindowMaker {
    fn begin(&self, jvm: &RecordedJvm, time: Time, number: u32) -> Option<Window> {
        let (store, file) =
            (self.store.clone(), self.store.new_file(time.unix_ns, jvm.info.pid.0, number, Content::Window));
        let own_file = file.clone();
        let chunks = ChunkWriter::for_window(move |chunk| store.append(&own_file, chunk));
        let recorder = Recorder::of_profile(
            chunks,
            &Vec::from_iter(&self.aliases),
            &self.plan,
            Some(self.plan.sampling),
            self.selection.clone(),
        )
        .into_window(Start { time, ..self.start? }, &jvm.info);
        let mut window = Window { recorder, file, began: time };
        for deadlock in &jvm.deadlocks {
            window.update(Update::Deadlock(time, jvm.info.pid, deadlock));
        }
        Some(window)
    }
}

impl RecordedJvm {
    /// Gives the window for what happens at `now`. One that is too old, or has `max_bytes`, ends here.
    fn window_at(&mut self, now: Time, max_bytes: u64, maker: &WindowMaker) -> Option<&mut Window> {
        if self.window.take_if(|window| window.file.is_lost()).is_some() {
            self.retry_at_ns = now.running_ns + RETRY_NS;
        }
        let is_full = |window: &mut Window| {
            now.unix_ns >= window.began.unix_ns + maker.length_ns
                || window.recorder.written_bytes() >= max_bytes
        };
        if let Some(last) = self.window.take_if(is_full) {
            let number = last.file.name.number.wrapping_add(1);
            last.end(now);
            self.window = maker.begin(self, now, number);
        } else if self.window.is_none() && now.running_ns >= self.retry_at_ns {
            self.window = maker.begin(self, now, super::random_number());
        }
        self.window.as_mut()
    }
}

impl Windows {
    pub fn new(store: Store, flight: &FlightPlan<'_>, selection: Selection) -> anyhow::Result<Self> {
        let length = (store.limits.retain / WINDOWS_IN_LIMIT).clamp(SHORTEST_WINDOW, LONGEST_WINDOW);
        let maker = WindowMaker {
            aliases: flight.aliases.iter().copied().cloned().collect(),
            plan: flight.plan.clone(),
            selection,
            start: None,
            length_ns: length.as_nanos() as u64,
            store: store.clone(),
        };
        Ok(Self { maker, dumps: Dumps::start(store)?, jvms: FxHashMap::default(), now: Time::default() })
    }

    fn pass_on(&mut self, pid: Pid, time: Time, update: Update<'_>) {
        if let Some(window) =
            self.jvms.get_mut(&pid).and_then(|jvm| jvm.window_at(time, u64::MAX, &self.maker))
        {
            window.update(update);
        }
    }

    fn on_tick(&mut self, now: Time) {
        let last = std::mem::replace(&mut self.now, now);
        // The system's clock has been set, and a window's times must agree with its name.
        if now.unix_ns.wrapping_sub(now.running_ns) != last.unix_ns.wrapping_sub(last.running_ns) {
            self.end_windows(last);
        }
        let max_bytes =
            self.maker.store.limits.max_bytes / u64::from(WINDOWS_IN_LIMIT) / self.jvms.len().max(1) as u64;
        for window in self.jvms.values_mut().filter_map(|jvm| jvm.window_at(now, max_bytes, &self.maker)) {
            window.update(Update::Tick(now));
        }
    }

    fn on_stats(&mut self, stats: &JvmStats) {
        let (JvmStats { pid, safepoint, deadlocks, .. }, time) = (stats, self.now);
        self.dumps.consider(stats);
        let Some(jvm) = self.jvms.get_mut(pid) else { return };
        if let Some(deadlocks) = deadlocks {
            let known = std::mem::replace(&mut jvm.deadlocks, deadlocks.clone());
            for deadlock in deadlocks.iter().filter(|deadlock| !known.contains(deadlock)) {
                self.pass_on(*pid, time, Update::Deadlock(time, *pid, deadlock));
            }
        }
        if let Some(elapsed_ns @ STALL_NS..) = safepoint.as_ref().map(|safepoint| safepoint.elapsed_ns) {
            let wait = UnendedWait { time, kind: WaitKind::Safepoint, class: None, elapsed_ns, stack: None };
            self.pass_on(*pid, time, Update::UnendedWait(&Thread::whole_jvm(*pid), &wait));
        }
    }

    fn end_windows(&mut self, now: Time) {
        self.jvms.values_mut().filter_map(|jvm| jvm.window.take()).for_each(|window| window.end(now));
    }
}

impl Sink for Windows {
    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
        let jvm = self.jvms.get_mut(&event.thread.pid);
        if let Some(window) = jvm.and_then(|jvm| jvm.window_at(event.time, u64::MAX, &self.maker)) {
            window.recorder.event(event, out);
        }
        Flow::Continue
    }

    fn update(&mut self, update: Update<'_>, _: &mut Vec<u8>) -> Flow {
        match update {
            Update::Begin(start) => (self.maker.start, self.now) = (Some(start), start.time),
            Update::Tick(now) => self.on_tick(now),
            Update::Stats(stats) => self.on_stats(stats),
            Update::JvmBegan(info) => {
                let jvm =
                    RecordedJvm { info: info.clone(), window: None, retry_at_ns: 0, deadlocks: Vec::new() };
                // A JVM that runs another with `exec` keeps its pid.
                if let Some(window) = self.jvms.insert(info.pid, jvm).and_then(|earlier| earlier.window) {
                    window.end(self.now);
                }
            }
            Update::JvmEnded(now, pid) => {
                self.pass_on(pid, now, update);
                self.dumps.forget(pid);
                if let Some(window) = self.jvms.remove(&pid).and_then(|jvm| jvm.window) {
                    window.end(now);
                }
            }
            Update::Loss(loss) => self.pass_on(loss.pid, loss.time, update),
            Update::Coverage(coverage) => self.pass_on(coverage.pid, coverage.time, update),
            Update::ThreadEnded(thread) => self.pass_on(thread.pid, self.now, update),
            _ => {}
        }
        Flow::Continue
    }

    fn end(&mut self, now: Time, _: &mut Vec<u8>) -> anyhow::Result<()> {
        self.end_windows(now);
        self.maker.store.flush();
        Ok(())
    }
}
