//! Follows each thread's current wait, so that one which never ends can be shown.
//!
//! A stack at every wait would slow the JVM. A thread that has waited for long holds still, so its stack is read from
//! outside, while the probes are still there to say if it moves on.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::jvm::Jvm;
use super::probes::Probe;
use super::resolve::Resolver;
use super::thread::LiveThread;
use crate::clock::monotonic_ns;
use crate::event::facts::Safepoint;
use crate::event::stack::Stack;
use crate::event::wait::{UnendedWait, WaitKind};
use crate::event::{ProbeId, Time, Value};
use crate::probe::{Catalog, Plan};
use crate::stream::Shaper;

/// A wait gets its stack once it is this old.
pub const LONG_WAIT_NS: u64 = 100_000_000;
pub const EXAMINE_EVERY: Duration = Duration::from_millis(200);
/// Of each such period. Waits that find no time get their turn in the next.
const LONGEST_EXAMINING: Duration = Duration::from_millis(10);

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

#[derive(Clone)]
pub struct OpenWait {
    kind: WaitKind,
    began: Time,
    virtual_id: Option<u64>,
    class: Option<Rc<str>>,
    stack: Option<Rc<Stack>>,
    is_examined: bool,
}

impl LiveThread {
    /// The thread has its event's stack, if that has one.
    pub fn follow_wait(&mut self, probe: &Probe, time: Time, values: &[Value]) {
        self.wait = match probe.wait_edge {
            None => return,
            Some(Edge::Ends) => None,
            Some(Edge::Begins(kind, class_at)) => Some(OpenWait {
                kind,
                began: time,
                virtual_id: self.track.thread.virtual_id,
                class: class_at.and_then(|position| values.get(position)?.text().cloned()),
                stack: self.track.stack.clone(),
                is_examined: false,
            }),
        };
    }

    /// `None` if the wait turns out to be over.
    fn examine(&self, mut wait: OpenWait, jvm: &mut Jvm) -> Option<OpenWait> {
        wait.is_examined = true;
        let (Some(names), Some(frames)) = (&mut jvm.names, &mut jvm.frames) else {
            return wait.virtual_id.is_none().then_some(wait);
        };
        let java_thread = names.java_thread(self.inner_tid, monotonic_ns() - LONG_WAIT_NS)?;
        // From JDK 24 a virtual thread unmounts to wait for a monitor, and nothing says when it gets it.
        let (_, _, mounted) = names.vm.thread_state(&frames.layout, java_thread);
        wait.virtual_id.is_none_or(|id| id == mounted).then_some(())?;
        if wait.kind == WaitKind::Park {
            wait.class = names.blocker_class(self.inner_tid);
        }
        wait.stack.get_or_insert_with(|| Rc::new(frames.of_blocked(&names.vm, java_thread)));
        Some(wait)
    }

    /// For a thread that is leaving.
    pub fn report_unended_wait(&mut self, jvm: &Jvm, shaper: &mut Shaper, time: Time) {
        let Some(OpenWait { kind, began, virtual_id, class, stack, is_examined }) = self.wait.take() else {
            return;
        };
        let elapsed_ns = time.running_ns.saturating_sub(began.running_ns);
        // Its end may have fallen into a gap.
        let is_detached =
            jvm.families.iter().any(|(family, shedding)| *family == kind.family() && shedding.now);
        let window = shaper.windows.get(&(jvm.process.pid, kind.family()));
        let is_certain = !is_detached
            && window.is_none_or(|window| window.attached_ns <= began.running_ns)
            && virtual_id == self.track.thread.virtual_id
            && (is_examined || virtual_id.is_none());
        // A JVM exits inside a safepoint.
        if is_certain && (kind != WaitKind::Safepoint || elapsed_ns >= Safepoint::STALLED_NS) {
            shaper.unended_wait(&self.track, &UnendedWait { time, kind, class, elapsed_ns, stack });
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
                thread.wait = examined;
            }
        }
    }
}
