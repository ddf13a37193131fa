//! Follows each thread's current wait, so that one which never ends can be shown.
//!
//! A stack at every wait would slow the JVM. A thread that has waited for long holds still, so its stack is read from
//! outside, while the probes are still there to say if it moves on.

use std::rc::Rc;
use std::time::{Duration, Instant};

use observer_events::event::facts::Safepoint;
use observer_events::event::stack::Stack;
use observer_events::event::wait::{UnendedWait, WaitKind};
use observer_events::event::{ProbeId, Time, Value};
use observer_events::probe::{Catalog, Plan};
use observer_events::stream::EventPipeline;

use super::jvm::Jvm;
use super::probes::Probe;
use super::resolve::Resolver;
use super::thread::LiveThread;
use super::waiters::Sought;
use crate::clock::monotonic_ns;

/// A wait gets its stack once it is this old.
const LONG_WAIT_NS: u64 = 100_000_000;
pub const EXAMINE_EVERY: Duration = Duration::from_millis(200);
/// Of each such period, for long waits and again for waiters. What finds no time gets its turn in the next.
const LONGEST_EXAMINING: Duration = Duration::from_millis(5);

const PROBES: [([&str; 2], WaitKind); 5] = [
    (["monitor_contended_enter", "monitor_contended_entered"], WaitKind::Lock),
    (["monitor_wait", "monitor_waited"], WaitKind::Wait),
    (["thread_park_begin", "thread_park_end"], WaitKind::Park),
    (["thread_sleep_begin", "thread_sleep_end"], WaitKind::Sleep),
    (["safepoint_begin", "safepoint_end"], WaitKind::Safepoint),
];

#[derive(Clone, Copy)]
pub enum Edge {
    /// With the position of the lock's class among its values.
    Begins(WaitKind, Option<usize>),
    Ends,
}

/// For each wait of which the plan has both ends, if it wants unended ones.
pub fn edges(plan: &mut Plan, catalog: &Catalog) -> Vec<(ProbeId, Edge)> {
    let mut edges = Vec::new();
    for (names, kind) in PROBES {
        let planned = |name: &str| {
            let alias = catalog.named(&format!("hotspot.{name}"))?;
            Some((plan.find(&alias.mark).filter(|_| plan.wants_unended_waits)?, alias))
        };
        if let [Some((begin, alias)), Some((end, _))] = names.map(planned) {
            let class_at = alias.field("class").map(|class| plan.capture(begin, class.read));
            edges.extend([(begin, Edge::Begins(kind, class_at)), (end, Edge::Ends)]);
        }
    }
    edges
}

/// A profile has no probes for parks, which would cost too much, and looks for them all the same.
pub fn sought_locks(probes: &[Probe]) -> Sought {
    let has = |wanted| {
        probes.iter().any(|probe| matches!(probe.wait_edge, Some(Edge::Begins(kind, _)) if kind == wanted))
    };
    let monitors = has(WaitKind::Lock);
    Sought { monitors, parks: has(WaitKind::Park) || monitors && probes.iter().any(Probe::is_timer) }
}

#[derive(Clone)]
pub struct OpenWait {
    kind: WaitKind,
    began: Time,
    class: Option<Rc<str>>,
    stack: Option<Rc<Stack>>,
    is_examined: bool,
}

impl LiveThread {
    /// The thread has its event's stack, if that has one.
    pub fn follow_wait(&mut self, probe: &Probe, time: Time, values: &[Value], jvm: &mut Jvm) {
        let Some(edge) = probe.wait_edge else { return };
        jvm.waiters.forget(self.inner_tid);
        self.wait = match edge {
            Edge::Ends => None,
            // From JDK 24 a virtual thread unmounts for these, and nothing says when they end.
            Edge::Begins(WaitKind::Lock | WaitKind::Wait, _) if self.track.thread.virtual_id.is_some() => {
                None
            }
            Edge::Begins(kind, class_at) => Some(OpenWait {
                kind,
                began: time,
                class: class_at.and_then(|position| values.get(position)?.text().cloned()),
                stack: self.track.stack.clone(),
                is_examined: false,
            }),
        };
    }

    fn examine(&self, mut wait: OpenWait, jvm: &mut Jvm) -> OpenWait {
        wait.is_examined = true;
        let alive_ns = monotonic_ns() - LONG_WAIT_NS;
        if let Some(names) = &mut jvm.names
            && let Some(java_thread) = names.java_thread(self.inner_tid, alive_ns)
        {
            if wait.kind == WaitKind::Park {
                wait.class = names.blocker_class(self.inner_tid);
            }
            wait.stack = wait.stack.or_else(|| jvm.blocked_stack(java_thread));
        }
        wait
    }

    /// `None` if its end may have fallen into a gap.
    fn take_probed_wait(&mut self, jvm: &Jvm, pipeline: &EventPipeline, time: Time) -> Option<UnendedWait> {
        let OpenWait { kind, began, class, stack, .. } = self.wait.take()?;
        let elapsed_ns = time.running_ns.saturating_sub(began.running_ns);
        let is_detached =
            jvm.families.iter().any(|(family, shedding)| *family == kind.family() && shedding.now);
        let window = pipeline.windows.get(&(jvm.process.pid, kind.family()));
        let is_certain = !is_detached && window.is_none_or(|window| window.attached_ns <= began.running_ns);
        // A JVM exits inside a safepoint.
        (is_certain && (kind != WaitKind::Safepoint || elapsed_ns >= Safepoint::STALLED_NS))
            .then_some(UnendedWait { time, kind, class, elapsed_ns, stack })
    }

    /// For a thread that is leaving.
    pub fn report_unended_wait(&mut self, jvm: &mut Jvm, pipeline: &mut EventPipeline, time: Time) {
        match (self.take_probed_wait(jvm, pipeline, time), jvm.waiters.take(self.inner_tid, time)) {
            (Some(wait), _) => pipeline.unended_wait(&self.track.thread, &wait),
            (None, Some((thread, wait))) => pipeline.unended_wait(&thread, &wait),
            (None, None) => {}
        }
    }
}

impl Resolver {
    /// Waits for locks come first, and then the oldest. What is read counts only while `is_tracing`.
    pub fn examine_long_waits(&mut self, is_tracing: impl Fn() -> bool) {
        let (started, now_ns) = (Instant::now(), self.clock.now().unix_ns);
        let is_due = |wait: &&OpenWait| {
            !wait.is_examined
                && wait.kind != WaitKind::Safepoint
                && wait.began.unix_ns + LONG_WAIT_NS <= now_ns
        };
        let mut due = Vec::from_iter(self.threads.iter().filter_map(|(tid, thread)| {
            let wait = thread.wait.as_ref().filter(is_due)?;
            Some((wait.kind != WaitKind::Lock, wait.began.unix_ns, *tid))
        }));
        due.sort_unstable();
        for (.., tid) in due.into_iter().take_while(|_| started.elapsed() < LONGEST_EXAMINING) {
            if let Some(thread) = self.threads.get_mut(&tid)
                && let Some(jvm) = self.jvms.get_mut(&thread.instance).filter(|jvm| !jvm.process.is_exiting())
                && let Some(wait) = thread.wait.clone()
                && let examined = thread.examine(wait, jvm)
                && is_tracing()
            {
                thread.wait = Some(examined);
            }
        }
        let share = LONGEST_EXAMINING / self.jvms.len().max(1) as u32;
        for jvm in self.jvms.values_mut() {
            jvm.look_for_waiters(self.clock.latest(&jvm.pauses), share);
        }
    }
}
