//! Follows a few of the virtual threads that start, so that samples also see those that wait. JVMTI lists none.

use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::c::{self, Mutex};
use super::jni::{Handle, Jni};
use super::jvmti::{Event, Jvmti};

const MOST_FOLLOWED: usize = 32;
/// After this long, a thread has shown what it does, and makes way for another.
const FOLLOWED_FOR_NS: u64 = 2_000_000_000;
/// A thread has no frames for a moment after it has started.
const STARTING_NS: u64 = 5_000_000;

/// Global references, each with the time at which its thread started.
static FOLLOWED: Mutex<Vec<(Handle, u64)>> = Mutex::new(Vec::new());
/// Spares most starts the lock.
static HAS_ROOM: AtomicBool = AtomicBool::new(false);

/// JVMTI's `VirtualThreadStart`.
pub extern "C" fn on_start(_: Jvmti, jni: Jni, thread: Handle) {
    if !HAS_ROOM.load(Relaxed) {
        return;
    }
    let Some(kept) = jni.keep(thread) else { return };
    let is_followed = FOLLOWED.with(|followed| {
        let has_room = HAS_ROOM.load(Relaxed);
        if has_room {
            followed.push((kept, c::monotonic_ns()));
            HAS_ROOM.store(followed.len() < MOST_FOLLOWED, Relaxed);
        }
        has_room
    });
    if !is_followed {
        jni.let_go(kept);
    }
}

pub fn follow(jvmti: Jvmti) {
    HAS_ROOM.store(jvmti.notify(Event::VirtualThreadStart, true), Relaxed);
}

/// Only for the thread that follows them. `look` says whether a thread is still alive.
pub fn visit(jni: Jni, mut look: impl FnMut(Handle) -> bool) {
    let (all, now_ns) = (FOLLOWED.with(|followed| followed.clone()), c::monotonic_ns());
    for (thread, started_ns) in all {
        let age_ns = now_ns.saturating_sub(started_ns);
        if age_ns >= STARTING_NS && !(look(thread) && age_ns < FOLLOWED_FOR_NS) {
            FOLLOWED.with(|followed| {
                followed.retain(|(known, _)| *known != thread);
                HAS_ROOM.store(true, Relaxed);
            });
            jni.let_go(thread);
        }
    }
}

pub fn stop_following(jvmti: Jvmti, jni: Jni) {
    jvmti.notify(Event::VirtualThreadStart, false);
    let all = FOLLOWED.with(|followed| {
        HAS_ROOM.store(false, Relaxed);
        core::mem::take(followed)
    });
    for (thread, _) in all {
        jni.let_go(thread);
    }
}
