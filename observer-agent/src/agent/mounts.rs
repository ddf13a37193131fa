//! Records when virtual threads are mounted and unmounted, so that each gets its own part of a carrier's CPU time.

use core::ffi::CStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::calls;
use super::jni::{Handle, Jni};
use super::jvm::Jvm;
use super::jvmti::{Jvmti, OnMount};
use crate::record::Step;

const SINCE: u32 = 21;
const SLOTS: usize = 4096;
const EVENTS: [(&CStr, OnMount); 2] = [
    (c"com.sun.hotspot.events.VirtualThreadMount", on_mount),
    (c"com.sun.hotspot.events.VirtualThreadUnmount", on_unmount),
];

/// The highest id in each slot that has made a hooked call. Ids grow, so a thread with a higher one has made none.
static CALLERS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

#[inline]
pub fn note_caller(id: u64) {
    if let Some(highest) = CALLERS.get(id as usize % SLOTS)
        && highest.load(Relaxed) < id
    {
        highest.fetch_max(id, Relaxed);
    }
}

extern "C" fn on_mount(_: Jvmti, jni: Jni, thread: Handle) {
    on_switch(jni, thread, Step::Mount);
}

extern "C" fn on_unmount(_: Jvmti, jni: Jni, thread: Handle) {
    on_switch(jni, thread, Step::Unmount);
}

fn on_switch(jni: Jni, thread: Handle, step: Step) {
    if let Some(id @ 1..) = Jvm::thread_id(jni, thread)
        && CALLERS.get(id as usize % SLOTS).is_some_and(|highest| highest.load(Relaxed) >= id)
    {
        calls::record_switch(jni, step, id);
    }
}

/// Turns the mount events on or off. Returns false if the JVM has virtual threads and will not report their mounts.
pub fn follow(jvm: &Jvm, is_on: bool) -> bool {
    jvm.release < SINCE
        || EVENTS
            .into_iter()
            .all(|(id, callback)| jvm.jvmti.set_extension_callback(id, is_on.then_some(callback)))
}
