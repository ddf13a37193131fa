//! Follows a few of the virtual threads that start, so that samples also see those that wait. JVMTI lists none.

use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::jni::{Handle, Jni};
use super::jvmti::{Event, Jvmti};
use super::sys::{self, Mutex};

const MAX_FOLLOWED: usize = 32;
/// After this long, a thread has shown what it does, and makes way for another.
const FOLLOWED_FOR_NS: u64 = 2_000_000_000;
/// A thread has no frames for a moment after it has started.
const STARTING_NS: u64 = 5_000_000;

/// Global references, each with the time at which its thread started.
static FOLLOWED: Mutex<Vec<(Handle, u64)>> = Mutex::new(Vec::new());
/// This flag lets most thread starts skip the lock.
static HAS_SPACE: AtomicBool = AtomicBool::new(false);

/// JVMTI's `VirtualThreadStart`.
pub extern "C" fn on_start(_: Jvmti, jni: Jni, thread: Handle) {
    if !HAS_SPACE.load(Relaxed) {
        return;
    }
    let Some(kept) = jni.new_global_ref(thread) else { return };
    let is_followed = FOLLOWED.with(|followed| {
        let has_space = HAS_SPACE.load(Relaxed);
        if has_space {
            followed.push((kept, sys::monotonic_ns()));
            HAS_SPACE.store(followed.len() < MAX_FOLLOWED, Relaxed);
        }
        has_space
    });
    if !is_followed {
        jni.delete_global_ref(kept);
    }
}

pub fn follow(jvmti: Jvmti) {
    HAS_SPACE.store(jvmti.set_event_enabled(Event::VirtualThreadStart, true), Relaxed);
}

/// Only the thread that called [`follow`] may call this. `sample` returns whether a thread is still alive.
pub fn visit(jni: Jni, mut sample: impl FnMut(Handle) -> bool) {
    let (all, now_ns) = (FOLLOWED.with(|followed| followed.clone()), sys::monotonic_ns());
    for (thread, started_ns) in all {
        let age_ns = now_ns.saturating_sub(started_ns);
        if age_ns >= STARTING_NS && !(sample(thread) && age_ns < FOLLOWED_FOR_NS) {
            FOLLOWED.with(|followed| {
                followed.retain(|(known, _)| *known != thread);
                HAS_SPACE.store(true, Relaxed);
            });
            jni.delete_global_ref(thread);
        }
    }
}

pub fn stop_following(jvmti: Jvmti, jni: Jni) {
    jvmti.set_event_enabled(Event::VirtualThreadStart, false);
    let all = FOLLOWED.with(|followed| {
        HAS_SPACE.store(false, Relaxed);
        core::mem::take(followed)
    });
    for (thread, _) in all {
        jni.delete_global_ref(thread);
    }
}
