//! Looks at the stacks of the JVM's threads.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::ptr::null_mut;

use super::java::Java;
use super::jni::{Handle, Jni, Table, call};
use super::jvmti::{self, Frame, Jvmti};
use super::virtual_threads;

const MAX_FRAMES: usize = 2048;
/// From this JDK, one thread's stack is read with no safepoint.
const HANDSHAKES_SINCE: u32 = 16;
const VIRTUAL_THREADS_SINCE: u32 = 21;
const MAX_KNOWN_METHODS: usize = 1 << 16;
const RUNNABLE: i32 = 0x4;
const IN_NATIVE: i32 = 0x40_0000;

/// A `jvmtiStackInfo`.
#[repr(C)]
struct StackInfo {
    thread: Option<Handle>,
    state: i32,
    frames: *const Frame,
    count: i32,
}

/// A `jvmtiExtensionFunctionInfo`.
#[repr(C)]
struct Extension {
    function: MountedThread,
    id: *mut c_char,
    description: *mut c_char,
    parameter_count: i32,
    parameters: *mut [*mut u8; 3],
    error_count: i32,
    errors: *mut i32,
}

type MountedThread = unsafe extern "C" fn(Table, ...) -> i32;

pub struct Stacks {
    java: &'static Java,
    jni: Jni,
    mounted_thread: Option<MountedThread>,
    /// Each method's class. A method is asked about only once, just after it was seen, while it must still exist.
    classes: BTreeMap<Handle, Option<Vec<u8>>>,
}

impl Stacks {
    pub fn new(java: &'static Java, jni: Jni) -> Self {
        let has_virtual_threads =
            java.release >= VIRTUAL_THREADS_SINCE && java.jvmti.acquire(jvmti::VIRTUAL_THREADS);
        let mounted_thread = has_virtual_threads.then(|| find_mounted_thread(java.jvmti)).flatten();
        Self { java, jni, mounted_thread, classes: BTreeMap::new() }
    }

    pub fn stops_the_jvm(&self) -> bool {
        self.java.release < HANDSHAKES_SINCE
    }

    /// The caller's frame of references gets them.
    pub fn threads(&self) -> Vec<Handle> {
        let jvmti = self.java.jvmti;
        let threads = jvmti
            .handles(|count, array| call!(jvmti.0, 3, fn(&mut i32 = count, &mut *mut Option<Handle> = array) -> i32))
            .unwrap_or_default();
        self.jni.expect_references(threads.len() + 16);
        threads
    }

    pub fn has_virtual_threads(&self) -> bool {
        self.mounted_thread.is_some()
    }

    /// The identity and the frames of the thread, or of the virtual one that it carries, if that is running Java code.
    pub fn running_on(&self, carrier: Handle) -> Option<(i32, Vec<Frame>)> {
        let (jvmti, mounted) = (self.java.jvmti, self.mounted_on(carrier));
        let thread = mounted.unwrap_or(carrier);
        let running = self
            .runs_java_code(thread)
            .then(|| jvmti.identity(thread).zip(jvmti.frames(Some(thread), MAX_FRAMES)));
        if let Some(mounted) = mounted {
            self.jni.release(mounted);
        }
        running?
    }

    fn runs_java_code(&self, thread: Handle) -> bool {
        let mut state = 0;
        call!(self.java.jvmti.0, 16, fn(Handle = thread, &mut i32 = &mut state) -> i32);
        state & (RUNNABLE | IN_NATIVE) == RUNNABLE
    }

    pub fn class_of(&mut self, Frame(method, _): Frame) -> Option<&[u8]> {
        let (jvmti, jni, method) = (self.java.jvmti, self.jni, method?);
        if self.classes.len() == MAX_KNOWN_METHODS {
            self.classes.clear();
        }
        let name = || {
            let class = jvmti.declaring_class(method)?;
            let name = jvmti.class_name(class);
            jni.release(class);
            name
        };
        self.classes.entry(method).or_insert_with(name).as_deref()
    }

    /// Visits each frame, with its class, of the stacks that [`Self::visit_stacks`] gives.
    pub fn sample(&mut self, mut visit: impl FnMut(&[u8], Frame)) {
        self.visit_stacks(|stacks, _, frames| {
            for frame in frames {
                if let Some(class) = stacks.class_of(*frame) {
                    visit(class, *frame);
                }
            }
        });
    }

    /// Visits each thread, and the virtual threads that are mounted or followed. The innermost frame comes first.
    pub fn visit_stacks(&mut self, mut visit: impl FnMut(&mut Self, Handle, &[Frame])) {
        let (jvmti, jni) = (self.java.jvmti, self.jni);
        let frames_of = |thread| jvmti.frames(Some(thread), MAX_FRAMES).unwrap_or_default();
        jni.framed(|| {
            if self.stops_the_jvm() {
                for (thread, frames) in self.all_stacks() {
                    visit(self, thread, &frames);
                }
                return Some(());
            }
            for thread in self.threads() {
                visit(self, thread, &frames_of(thread));
                if let Some(mounted) = self.mounted_on(thread) {
                    visit(self, mounted, &frames_of(mounted));
                    jni.release(mounted);
                }
            }
            virtual_threads::visit(jni, |thread| {
                let frames = frames_of(thread);
                visit(self, thread, &frames);
                !frames.is_empty()
            });
            Some(())
        });
    }

    fn mounted_on(&self, carrier: Handle) -> Option<Handle> {
        let mut mounted: Option<Handle> = None;
        // SAFETY: these are the arguments of HotSpot's GetVirtualThread.
        let status = unsafe { self.mounted_thread?(self.java.jvmti.0, carrier.as_ptr(), &raw mut mounted) };
        mounted.filter(|_| status == 0)
    }

    /// In one safepoint.
    fn all_stacks(&self) -> Vec<(Handle, Vec<Frame>)> {
        let (jvmti, mut all, mut count, mut stacks) = (self.java.jvmti, null_mut(), 0, Vec::new());
        if call!(jvmti.0, 99, fn(i32 = MAX_FRAMES as i32, &mut *mut StackInfo = &mut all, &mut i32 = &mut count) -> i32)
            == 0
        {
            self.jni.expect_references(count as usize + 16);
            for index in 0..count as usize {
                // SAFETY: the JVM has made that many stacks, each with as many frames as it says.
                unsafe {
                    let stack = &*all.add(index);
                    let frames = (0..stack.count as usize).map(|depth| *stack.frames.add(depth));
                    stacks.extend(stack.thread.map(|thread| (thread, frames.collect())));
                }
            }
            jvmti.free(all);
        }
        stacks
    }
}

/// A carrier's own stack leaves out the frames of the virtual thread that it runs.
fn find_mounted_thread(jvmti: Jvmti) -> Option<MountedThread> {
    let (mut count, mut all, mut found) = (0, null_mut(), None);
    if call!(jvmti.0, 123, fn(&mut i32 = &mut count, &mut *mut Extension = &mut all) -> i32) != 0 {
        return None;
    }
    for index in 0..count as usize {
        // SAFETY: the JVM has made that many, and each part of each is the caller's to free.
        unsafe {
            let extension = &*all.add(index);
            if CStr::from_ptr(extension.id) == c"com.sun.hotspot.functions.GetVirtualThread" {
                found = Some(extension.function);
            }
            for parameter in 0..extension.parameter_count as usize {
                let [name, ..] = *extension.parameters.add(parameter);
                jvmti.free(name);
            }
            jvmti.free(extension.id);
            jvmti.free(extension.description);
            jvmti.free(extension.parameters);
            jvmti.free(extension.errors);
        }
    }
    jvmti.free(all);
    found
}
