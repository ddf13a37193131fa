//! Samples the stacks of the JVM's threads through JVMTI.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::ptr::null_mut;

use super::jni::{FRAME_LOCAL_REFS, Handle, Jni, Table, call};
use super::jvm::Jvm;
use super::jvmti::{self, ERROR_NONE, Frame, Jvmti, THREAD_STATE_IN_NATIVE, THREAD_STATE_RUNNABLE, slot};
use super::virtual_threads;

const MAX_FRAMES: usize = 2048;
/// From this JDK, one thread's stack is read with no safepoint.
const HANDSHAKES_SINCE: u32 = 16;
const VIRTUAL_THREADS_SINCE: u32 = 21;
const MAX_KNOWN_METHODS: usize = 1 << 16;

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
    jvm: &'static Jvm,
    jni: Jni,
    mounted_thread: Option<MountedThread>,
    /// Caches each method's class. JVMTI is asked only once, just after the method was sampled, while it must exist.
    classes: BTreeMap<Handle, Option<Vec<u8>>>,
}

impl Stacks {
    pub fn new(jvm: &'static Jvm, jni: Jni) -> Self {
        let has_virtual_threads = jvm.release >= VIRTUAL_THREADS_SINCE
            && jvm.jvmti.add_capabilities(jvmti::CAN_SUPPORT_VIRTUAL_THREADS);
        let mounted_thread = has_virtual_threads.then(|| find_mounted_thread(jvm.jvmti)).flatten();
        Self { jvm, jni, mounted_thread, classes: BTreeMap::new() }
    }

    pub fn needs_safepoint(&self) -> bool {
        self.jvm.release < HANDSHAKES_SINCE
    }

    /// Returns local references, which belong to the caller's local frame.
    pub fn threads(&self) -> Vec<Handle> {
        let jvmti = self.jvm.jvmti;
        let threads = jvmti
            .handles(|count, array| call!(jvmti.0, slot::GET_ALL_THREADS, fn(&mut i32 = count, &mut *mut Option<Handle> = array) -> i32))
            .unwrap_or_default();
        self.jni.ensure_local_capacity(threads.len() + FRAME_LOCAL_REFS);
        threads
    }

    pub fn has_virtual_threads(&self) -> bool {
        self.mounted_thread.is_some()
    }

    /// The identity and the frames of the thread, or of the virtual one that it carries, if that is running Java code.
    pub fn running_on(&self, carrier: Handle) -> Option<(i32, Vec<Frame>)> {
        let (jvmti, mounted) = (self.jvm.jvmti, self.mounted_on(carrier));
        let thread = mounted.unwrap_or(carrier);
        let running = self
            .runs_java_code(thread)
            .then(|| jvmti.identity_hash(thread).zip(jvmti.frames(Some(thread), MAX_FRAMES)));
        if let Some(mounted) = mounted {
            self.jni.delete_local_ref(mounted);
        }
        running?
    }

    fn runs_java_code(&self, thread: Handle) -> bool {
        let mut state = 0;
        call!(self.jvm.jvmti.0, slot::GET_THREAD_STATE, fn(Handle = thread, &mut i32 = &mut state) -> i32);
        state & (THREAD_STATE_RUNNABLE | THREAD_STATE_IN_NATIVE) == THREAD_STATE_RUNNABLE
    }

    pub fn class_of(&mut self, Frame(method, _): Frame) -> Option<&[u8]> {
        let (jvmti, jni, method) = (self.jvm.jvmti, self.jni, method?);
        if self.classes.len() == MAX_KNOWN_METHODS {
            self.classes.clear();
        }
        let name = || {
            let class = jvmti.declaring_class(method)?;
            let name = jvmti.class_name(class);
            jni.delete_local_ref(class);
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
        let (jvmti, jni) = (self.jvm.jvmti, self.jni);
        let frames_of = |thread| jvmti.frames(Some(thread), MAX_FRAMES).unwrap_or_default();
        jni.with_local_frame(|| {
            if self.needs_safepoint() {
                for (thread, frames) in self.all_stacks() {
                    visit(self, thread, &frames);
                }
                return;
            }
            for thread in self.threads() {
                visit(self, thread, &frames_of(thread));
                if let Some(mounted) = self.mounted_on(thread) {
                    visit(self, mounted, &frames_of(mounted));
                    jni.delete_local_ref(mounted);
                }
            }
            virtual_threads::visit(jni, |thread| {
                let frames = frames_of(thread);
                visit(self, thread, &frames);
                !frames.is_empty()
            });
        });
    }

    fn mounted_on(&self, carrier: Handle) -> Option<Handle> {
        let mut mounted: Option<Handle> = None;
        // SAFETY: these are the arguments of HotSpot's GetVirtualThread.
        let status = unsafe { self.mounted_thread?(self.jvm.jvmti.0, carrier.as_ptr(), &raw mut mounted) };
        mounted.filter(|_| status == ERROR_NONE)
    }

    /// Reads every thread's stack in one safepoint.
    fn all_stacks(&self) -> Vec<(Handle, Vec<Frame>)> {
        let (jvmti, mut all, mut count, mut stacks) = (self.jvm.jvmti, null_mut(), 0, Vec::new());
        if call!(jvmti.0, slot::GET_ALL_STACK_TRACES, fn(i32 = MAX_FRAMES as i32, &mut *mut StackInfo = &mut all, &mut i32 = &mut count) -> i32)
            == ERROR_NONE
        {
            self.jni.ensure_local_capacity(count as usize + FRAME_LOCAL_REFS);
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

/// Finds HotSpot's `GetVirtualThread`, because a carrier's own stack leaves out its virtual thread's frames.
fn find_mounted_thread(jvmti: Jvmti) -> Option<MountedThread> {
    let (mut count, mut all, mut found) = (0, null_mut(), None);
    if call!(jvmti.0, slot::GET_EXTENSION_FUNCTIONS, fn(&mut i32 = &mut count, &mut *mut Extension = &mut all) -> i32)
        != ERROR_NONE
    {
        return None;
    }
    for index in 0..count as usize {
        // SAFETY: the JVM has allocated that many entries, and the caller must free each part of each.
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
