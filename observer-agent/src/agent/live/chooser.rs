//! Decides which `SampledObjectAlloc` events are samples, and what each stands for.
//!
//! Where HotSpot's own choice is fair, every event is one. Elsewhere the agent steers the events, with a [`Stride`].

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::countdown::{Countdown, Reading};
use crate::agent::jni::Jni;
use crate::agent::jvmti::Jvmti;
use crate::agent::sys::{self, Mutex};
use crate::agent::threads::ThreadLocalWord;
use crate::live::protocol::ThreadOffsets;
use crate::live::stride::Stride;
use crate::live::{interval, weight};

/// In place of an interval, this marks the worker, whose own objects are not samples.
const IGNORED: usize = usize::MAX;
/// JDK 17 draws the distance to a thread's first event. JDK 11 has that event at the first allocation that it can.
const FIRST_IS_DRAWN_SINCE: u32 = 17;

/// The interval between samples, and the one that the JVM has been given.
static INTERVAL: AtomicU32 = AtomicU32::new(interval::DEFAULT);
static JVM_INTERVAL: AtomicU32 = AtomicU32::new(interval::DEFAULT);
/// This is set while the agent steers.
static COUNTDOWN: Mutex<Option<Countdown>> = Mutex::new(None);
static IS_FIRST_DRAWN: AtomicBool = AtomicBool::new(false);
static SESSION: AtomicU32 = AtomicU32::new(0);
/// The weight of the steered samples, and the part of it that makes up for those that had no event.
static WEIGHT: AtomicU64 = AtomicU64::new(0);
static MISSED: AtomicU64 = AtomicU64::new(0);
static SEED: AtomicU64 = AtomicU64::new(0);
/// The distance to a thread's next sample is drawn when the thread starts, and at each sample. This is the interval
/// at that time, which decides the next sample's weight. It is 0 for a thread that started before any session.
static DRAWN_WITH: ThreadLocalWord = ThreadLocalWord::new();
/// The session that has drawn a thread's next sample, or 0 if the JVM has.
static STEERED_IN: ThreadLocalWord = ThreadLocalWord::new();
/// The rest of a thread's [`Stride`].
static STRIDE: [ThreadLocalWord; 4] = [const { ThreadLocalWord::new() }; _];

pub fn open(jvmti: Jvmti, jni: Jni, offsets: ThreadOffsets) -> Option<()> {
    [&DRAWN_WITH, &STEERED_IN].into_iter().chain(&STRIDE).all(ThreadLocalWord::create).then_some(())?;
    IS_FIRST_DRAWN.store(jvmti.major_version() >= FIRST_IS_DRAWN_SINCE, Relaxed);
    WEIGHT.store(0, Relaxed);
    MISSED.store(0, Relaxed);
    SESSION.fetch_add(1, Relaxed);
    SEED.store(sys::monotonic_ns(), Relaxed);
    let found = Countdown::find(jvmti, jni, offsets);
    COUNTDOWN.with(|countdown| *countdown = found);
    Some(())
}

pub fn close(jvmti: Jvmti) {
    COUNTDOWN.with(Option::take);
    set_interval(jvmti, interval::DEFAULT);
}

pub fn is_steering() -> bool {
    COUNTDOWN.with(|countdown| countdown.is_some())
}

pub fn missed_percent() -> u64 {
    MISSED.load(Relaxed) / (WEIGHT.load(Relaxed) / 100).max(1)
}

pub fn set_interval(jvmti: Jvmti, bytes: u32) {
    INTERVAL.store(bytes, Relaxed);
    // In a steered thread, the JVM's own draw stands only after an allocation that it could not report.
    let bytes = if is_steering() { interval::SHORTEST } else { bytes };
    if JVM_INTERVAL.swap(bytes, Relaxed) != bytes {
        jvmti.set_heap_sampling_interval(bytes);
    }
}

pub fn ignore_this_thread() {
    DRAWN_WITH.set(IGNORED);
}

pub fn start_thread(jni: Jni) {
    if DRAWN_WITH.get() == IGNORED {
        return;
    }
    STEERED_IN.set(0);
    DRAWN_WITH.set(JVM_INTERVAL.load(Relaxed) as usize);
    if let Some(countdown) = COUNTDOWN.with(|countdown| *countdown)
        && let Some(reading) = countdown.read(jni)
    {
        steer(jni, countdown, &reading, stride_from(reading.allocated_bytes));
    }
}

/// Returns the weight of the object that the calling thread has an event for, or `None` if it is not a sample.
pub fn weigh(jni: Jni, size: u64) -> Option<u64> {
    let drawn_with = match DRAWN_WITH.get() {
        IGNORED => return None,
        0 => interval::DEFAULT,
        bytes => bytes as u32,
    };
    let steered_in = STEERED_IN.get();
    let countdown = COUNTDOWN.with(|countdown| *countdown);
    let Some((countdown, reading)) = countdown.and_then(|countdown| Some((countdown, countdown.read(jni)?)))
    else {
        if countdown.is_some() {
            COUNTDOWN.with(Option::take);
        }
        STEERED_IN.set(0);
        DRAWN_WITH.set(JVM_INTERVAL.load(Relaxed) as usize);
        return (steered_in == 0).then(|| weight::of_sample(size, drawn_with));
    };
    let total = reading.allocated_bytes;
    let mut stride = if steered_in == SESSION.load(Relaxed) as usize {
        let [place, free, owed, owed_size] = STRIDE.each_ref().map(|word| word.get() as u64);
        Stride { place, interval: drawn_with, free, owed, owed_size }
    } else if steered_in == 0 && IS_FIRST_DRAWN.load(Relaxed) {
        steer(jni, countdown, &reading, stride_from(total));
        return Some(weight::of_sample(size, drawn_with));
    } else {
        stride_from(total.saturating_sub(size))
    };
    let owed = stride.owed;
    let weight = stride.weigh(size, total, INTERVAL.load(Relaxed), next_seed);
    if let Some(weight) = weight {
        WEIGHT.fetch_add(weight, Relaxed);
        MISSED.fetch_add(owed.saturating_sub(stride.owed), Relaxed);
    }
    steer(jni, countdown, &reading, stride);
    weight
}

fn next_seed() -> u64 {
    SEED.fetch_add(1, Relaxed)
}

fn stride_from(total: u64) -> Stride {
    let mut stride = Stride::default();
    stride.draw_from(total, INTERVAL.load(Relaxed), next_seed());
    stride
}

/// Asks for the calling thread's next event, and keeps its stride until then.
fn steer(jni: Jni, countdown: Countdown, reading: &Reading, mut stride: Stride) {
    countdown.set(jni, reading, stride.step(reading.allocated_bytes, reading.free_in_tlab));
    let Stride { place, interval, free, owed, owed_size } = stride;
    for (word, value) in STRIDE.iter().zip([place, free, owed, owed_size]) {
        word.set(value as usize);
    }
    DRAWN_WITH.set(interval as usize);
    STEERED_IN.set(SESSION.load(Relaxed) as usize);
}
