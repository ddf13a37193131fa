//! A thread's own count of its allocated bytes, and the countdown to its next `SampledObjectAlloc` event.
//!
//! JVMTI gives neither, so they are reached in HotSpot's `JavaThread`, of which the `JNIEnv` is a part. The countdown
//! is the only word that is written. Only its own thread uses it, and any value is valid.

use core::ops::RangeInclusive;

use crate::agent::jni::Jni;
use crate::agent::jvmti::Jvmti;
use crate::live::interval;
use crate::live::protocol::ThreadOffsets;

/// A `JavaThread` is smaller than this.
const MAX_THREAD_BYTES: u64 = 4096;
/// HotSpot draws at most 19 times the interval. A word with any other value, such as a pointer, is not the countdown.
const DRAWN: RangeInclusive<u64> = 1..=19 * interval::DEFAULT as u64;

#[derive(Clone, Copy)]
pub struct Countdown {
    offsets: ThreadOffsets,
    /// The offset of the `JNIEnv`, which comes after all the others.
    environment: u64,
}

pub struct Reading {
    pub allocated_bytes: u64,
    pub free_in_tlab: u64,
}

impl Countdown {
    /// This must be called on a platform thread.
    pub fn find(jvmti: Jvmti, jni: Jni, offsets: ThreadOffsets) -> Option<Self> {
        let field = jni.field(jni.find_class(c"java/lang/Thread")?, [c"eetop", c"J"])?;
        let environment =
            (jni.0.addr() as u64).checked_sub(jni.long_field(jvmti.current_thread()?, field) as u64)?;
        let is_inside = |offset: u64| offset > 0 && offset < environment && offset.is_multiple_of(8);
        (environment < MAX_THREAD_BYTES && offsets.to_words().into_iter().all(is_inside))
            .then_some(Self { offsets, environment })
    }

    fn word(&self, jni: Jni, offset: u64) -> *mut u64 {
        jni.0.cast::<u64>().wrapping_byte_sub((self.environment - offset) as usize)
    }

    /// Returns `None` unless the countdown is one that HotSpot has drawn.
    pub fn read(&self, jni: Jni) -> Option<Reading> {
        // SAFETY: `find` has checked that each word is aligned, and within the calling thread's `JavaThread`.
        let read = || self.offsets.to_words().map(|offset| unsafe { self.word(jni, offset).read_volatile() });
        // A collection may retire the TLAB meanwhile, which it does only once.
        let (first, second) = (read(), read());
        let [retired, start, top, end, countdown] = if first == second { first } else { read() };
        let (used, free_in_tlab) =
            if start == 0 { (0, 0) } else { (top.saturating_sub(start), end.saturating_sub(top)) };
        DRAWN
            .contains(&countdown)
            .then(|| Reading { allocated_bytes: retired.saturating_add(used), free_in_tlab })
    }

    /// `_checked` shows that the word is the countdown.
    pub fn set(&self, jni: Jni, _checked: &Reading, bytes: u64) {
        // SAFETY: as in `read`. HotSpot uses the word only on this thread, which is here.
        unsafe { self.word(jni, self.offsets.countdown).write_volatile(bytes.max(1)) };
    }
}
