//! Reads the stacks of threads that have been waiting for long, and scans for waits that no probe has seen.

use std::time::{Duration, Instant};

use observer_events::event::wait::WaitKind;
use observer_events::stream::EventPipeline;

use crate::session::jvm::{LONG_WAIT_NS, Registry};

pub const EXAMINE_WAITS_EVERY: Duration = Duration::from_millis(200);
/// In each period, this much goes to long waits and as much again to the scan. What is left waits for the next period.
const TIME_LIMIT: Duration = Duration::from_millis(5);

/// Waits for locks come first, and then the oldest. A stack counts only if `is_tracing` still holds after it is read.
///
/// Without `seeks_waiters`, a JVM is scanned only if the last scan has found a waiter there, or has not been finished.
pub fn examine_long_waits(
    registry: &mut Registry,
    pipeline: &mut EventPipeline,
    seeks_waiters: bool,
    is_tracing: impl Fn() -> bool,
) {
    let (started, now_ns) = (Instant::now(), registry.clock.now().unix_ns);
    let mut due = Vec::from_iter(registry.threads.iter().filter_map(|(tid, thread)| {
        let wait = thread.kernel_wait.as_ref().map(|(wait, _)| wait).or(thread.wait.as_ref())?;
        let is_due = !wait.is_examined
            && wait.kind != WaitKind::Safepoint
            && wait.began.unix_ns + LONG_WAIT_NS <= now_ns;
        is_due.then_some((wait.kind != WaitKind::Lock, wait.began.unix_ns, *tid))
    }));
    due.sort_unstable();
    for (.., tid) in due.into_iter().take_while(|_| started.elapsed() < TIME_LIMIT) {
        if let Some(thread) = registry.threads.get_mut(&tid)
            && let Some(jvm) = registry.jvms.get_mut(&thread.instance).filter(|jvm| !jvm.process.is_exiting())
            && let Some(wait) = thread.kernel_wait.as_mut().map(|(wait, _)| wait).or(thread.wait.as_mut())
        {
            let examined = wait.examined(thread.inner_tid, jvm);
            if is_tracing() {
                *wait = examined;
            }
        }
    }
    let limit_each = TIME_LIMIT / registry.jvms.len().max(1) as u32;
    for jvm in registry.jvms.values_mut().filter(|jvm| seeks_waiters || jvm.lock_waiters.is_following()) {
        jvm.scan_for_lock_waiters(registry.clock.latest(&jvm.pauses), limit_each, pipeline);
    }
}
