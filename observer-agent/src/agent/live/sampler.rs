//! The part of heap sampling that runs on the program's own threads.
//!
//! It uses only static data, since an event may arrive after its session has ended. No JNI call is made under the
//! lock, since such a call can wait for a safepoint or a debugger.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::chooser;
use crate::agent::jni::{Handle, Jni};
use crate::agent::jvmti::{Frame, Jvmti};
use crate::agent::sys::{self, Mutex};
use crate::live::protocol::{self, Allocation, Config, MAX_NAME_BYTES};

/// What a sample costs besides its callback: the JVM's slow path, the event, and the weak reference in a collection.
const UNMEASURED_NS: u64 = 2000;
/// What an event costs that is not a sample.
const SKIPPED_NS: u64 = 1000;
/// Reading a thread's CPU time is a system call, so one sample in this many is timed.
const TIMED_EVERY: u64 = 4;
/// The worker empties the inbox many times a second, so this is reached only if the worker cannot run.
const MAX_INBOX_BYTES: usize = 16 << 20;
const VIRTUAL_THREADS_SINCE: u32 = 21;

pub static SPENT_NS: AtomicU64 = AtomicU64::new(0);
pub static LOST: AtomicU64 = AtomicU64::new(0);
static CALLS: AtomicU64 = AtomicU64::new(0);
static INBOX: Mutex<Option<Inbox>> = Mutex::new(None);

pub struct Sample {
    /// The object existed before this time.
    pub time_ns: u64,
    pub weight: u64,
    /// A weak reference. A humongous object has none, since that would keep G1 from freeing it in a young collection.
    pub object: Option<Handle>,
    /// An encoded [`Allocation`].
    pub allocation: Vec<u8>,
}

impl Sample {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.allocation.len()
    }

    pub fn release(&self, jni: Jni) {
        if let Some(object) = self.object {
            jni.delete_weak_ref(object);
        }
    }
}

struct Inbox {
    settings: Settings,
    /// These are in time order.
    samples: Vec<Sample>,
    bytes: usize,
}

#[derive(Clone, Copy)]
struct Settings {
    config: Config,
    has_virtual_threads: bool,
    thread_name: Handle,
    thread_id: Handle,
}

/// Returns `None` if this JVM's threads cannot be described.
pub fn open(jvmti: Jvmti, jni: Jni, config: Config) -> Option<()> {
    chooser::open(jvmti, jni, config.thread_offsets)?;
    let thread = jni.find_class(c"java/lang/Thread")?;
    let settings = Settings {
        config,
        has_virtual_threads: jvmti.major_version() >= VIRTUAL_THREADS_SINCE,
        thread_name: jni.field(thread, [c"name", c"Ljava/lang/String;"])?,
        thread_id: jni.field(thread, [c"tid", c"J"])?,
    };
    SPENT_NS.store(0, SeqCst);
    LOST.store(0, SeqCst);
    INBOX.with(|inbox| *inbox = Some(Inbox { settings, samples: Vec::new(), bytes: 0 }));
    Some(())
}

/// Takes the samples since the last call.
pub fn take() -> Vec<Sample> {
    INBOX.with(|inbox| {
        let Some(inbox) = inbox else { return Vec::new() };
        inbox.bytes = 0;
        core::mem::take(&mut inbox.samples)
    })
}

pub fn close(jni: Jni) {
    for sample in INBOX.with(Option::take).into_iter().flat_map(|inbox| inbox.samples) {
        sample.release(jni);
    }
}

pub extern "C" fn on_thread_start(_: Jvmti, jni: Jni, _thread: Option<Handle>) {
    chooser::start_thread(jni);
}

pub extern "C" fn on_sample(
    jvmti: Jvmti,
    jni: Jni,
    thread: Option<Handle>,
    object: Handle,
    class: Handle,
    size: u64,
) {
    let Some(weight) = chooser::weigh(jni, size) else {
        SPENT_NS.fetch_add(SKIPPED_NS, Relaxed);
        return;
    };
    let Some(settings) = INBOX.with(|inbox| inbox.as_ref().map(|inbox| inbox.settings)) else { return };
    let began_ns = CALLS.fetch_add(1, Relaxed).is_multiple_of(TIMED_EVERY).then(sys::thread_cpu_ns);
    let humongous = locate_humongous(jvmti, object, size, settings.config.region_bytes);
    let allocation = describe(jvmti, jni, thread, class, humongous.unwrap_or_default(), &settings);
    let object = if humongous.is_none() { jni.new_weak_ref(object) } else { None };
    let sample = Sample { time_ns: 0, weight, object, allocation };
    let refused = if object.is_some() || humongous.is_some() {
        INBOX.with(|inbox| add(inbox, sample))
    } else {
        Some(sample)
    };
    if let Some(sample) = refused {
        sample.release(jni);
        LOST.fetch_add(1, Relaxed);
    }
    if let Some(began_ns) = began_ns {
        SPENT_NS.fetch_add(
            (sys::thread_cpu_ns().saturating_sub(began_ns) + UNMEASURED_NS) * TIMED_EVERY,
            Relaxed,
        );
    }
}

/// Gives the sample back if there is no room for it.
fn add(inbox: &mut Option<Inbox>, sample: Sample) -> Option<Sample> {
    let Some(inbox) = inbox.as_mut().filter(|inbox| inbox.bytes < MAX_INBOX_BYTES) else {
        return Some(sample);
    };
    inbox.bytes += sample.bytes();
    inbox.samples.push(Sample { time_ns: sys::monotonic_ns(), ..sample });
    None
}

/// Returns the address and the identity hash code of an object that G1 has given regions of its own.
fn locate_humongous(jvmti: Jvmti, object: Handle, size: u64, region_bytes: u64) -> Option<(u64, u32)> {
    if region_bytes == 0 || size <= region_bytes / 2 || !object.cast::<u64>().is_aligned() {
        return None;
    }
    let hash = jvmti.identity_hash(object)?;
    // SAFETY: under G1, a local reference points to a word that holds the object's address.
    let address = unsafe { object.cast::<u64>().read_volatile() };
    address.is_multiple_of(region_bytes).then_some((address, hash as u32))
}

fn describe(
    jvmti: Jvmti,
    jni: Jni,
    thread: Option<Handle>,
    class: Handle,
    (address, hash): (u64, u32),
    settings: &Settings,
) -> Vec<u8> {
    let (mut name, mut virtual_id) = (Vec::new(), 0);
    match thread {
        Some(thread) if settings.has_virtual_threads && jni.is_virtual_thread(thread) => {
            virtual_id = jni.long_field(thread, settings.thread_id) as u64;
        }
        Some(thread) => {
            if let Some(text) = jni.object_field(thread, settings.thread_name) {
                // SAFETY: the JVM ends the text with a NUL.
                jni.with_utf_chars(text, |text| name = unsafe { CStr::from_ptr(text) }.to_bytes().into());
            }
        }
        None => {}
    }
    let mut class = jvmti.type_name(class).unwrap_or_default();
    name.truncate(MAX_NAME_BYTES);
    class.truncate(MAX_NAME_BYTES);
    let encode = |Frame(method, location)| {
        protocol::encode_frame(method.map_or(0, |id| id.addr().get() as u64), location)
    };
    let frames = jvmti.frames(None, usize::from(settings.config.depth) + 1).unwrap_or_default();
    let frames = Vec::from_iter(frames.into_iter().map(encode));
    Allocation {
        tid: sys::thread_id(),
        virtual_id,
        address,
        hash,
        thread: &name,
        class: &class,
        frames: frames.as_flattened(),
    }
    .encode()
}
