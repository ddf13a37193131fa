//! The part of JVMTI that the agent uses. jvmti.h counts its functions from 1, and the table from 0.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::ptr::null_mut;

use super::jni::{Handle, Jni, Table, Vm, call};

const VERSION_1_2: i32 = 0x3001_0200;
const LIVE_PHASE: i32 = 4;

pub const RETRANSFORM: u64 = 1 << 37;
/// With constant pools.
pub const BYTECODES: u64 = 1 << 3 | 1 << 35;
/// From JDK 21.
pub const VIRTUAL_THREADS: u64 = 1 << 44;
/// From JDK 9. Together they offer the first classes and then the start of JNI, before any Java code has run.
pub const EARLY: u64 = 1 << 26 | 1 << 41 | 1 << 42;

#[derive(Clone, Copy)]
pub enum Event {
    VmInit = 50,
    ClassFile = 54,
    ClassPrepare = 56,
    VmStart = 57,
    VirtualThreadStart = 87,
}

pub type OnClassFile = unsafe extern "C" fn(
    Jvmti,
    Jni,
    Option<Handle>,
    Option<Handle>,
    *const c_char,
    usize,
    i32,
    *const u8,
    &mut i32,
    &mut *mut u8,
);

pub type OnMount = extern "C" fn(Jvmti, Jni, Handle);

/// `jvmtiExtensionEventInfo`. The JVM allocates all that it points to.
#[repr(C)]
struct ExtensionEvent {
    index: i32,
    id: *mut c_char,
    description: *mut c_char,
    parameter_count: i32,
    parameters: *mut Parameter,
}

/// `jvmtiParamInfo`.
#[repr(C)]
struct Parameter {
    name: *mut c_char,
    rest: [i32; 3],
}

/// The start of `jvmtiEventCallbacks`.
#[repr(C)]
pub struct Callbacks {
    pub vm_init: extern "C" fn(Jvmti, Jni, Handle),
    pub before_class_file: [usize; 3],
    pub class_file: OnClassFile,
    pub class_load: usize,
    pub class_prepare: extern "C" fn(Jvmti, Jni, usize, usize),
    pub vm_start: extern "C" fn(Jvmti, Jni),
    /// An older JVM copies only as many as it has.
    pub before_virtual_thread_start: [usize; 29],
    pub virtual_thread_start: extern "C" fn(Jvmti, Jni, Handle),
}

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Jvmti(pub Table);

impl Jvmti {
    pub fn new(vm: Vm, callbacks: &Callbacks) -> Option<Self> {
        let jvmti = Self(vm.environment(VERSION_1_2)?);
        let status =
            call!(jvmti.0, 121, fn(&Callbacks = callbacks, i32 = size_of::<Callbacks>() as i32) -> i32);
        (status == 0).then_some(jvmti)
    }

    pub fn major_version(self) -> u32 {
        let mut version = 0;
        call!(self.0, 87, fn(&mut u32 = &mut version) -> i32);
        version >> 16 & 0xfff
    }

    pub fn is_live(self) -> bool {
        let mut phase = 0;
        call!(self.0, 132, fn(&mut i32 = &mut phase) -> i32);
        phase == LIVE_PHASE
    }

    pub fn acquire(self, capabilities: u64) -> bool {
        let mut potential = [0; 2];
        call!(self.0, 139, fn(&mut [u64; 2] = &mut potential) -> i32);
        potential[0] & capabilities == capabilities
            && call!(self.0, 141, fn(&[u64; 2] = &[capabilities, 0]) -> i32) == 0
    }

    pub fn notify(self, event: Event, on: bool) -> bool {
        self.set_notification(event as i32, on)
    }

    /// For one of HotSpot's own events. With no `callback`, it is turned off.
    pub fn notify_extension(self, id: &CStr, callback: Option<OnMount>) -> bool {
        self.extension_index(id).is_some_and(|index| {
            call!(self.0, 125, fn(i32 = index, Option<OnMount> = callback) -> i32) == 0
                && self.set_notification(index, callback.is_some())
        })
    }

    fn extension_index(self, wanted: &CStr) -> Option<i32> {
        let (mut count, mut events, mut found) = (0, null_mut(), None);
        if call!(self.0, 124, fn(&mut i32 = &mut count, &mut *mut ExtensionEvent = &mut events) -> i32) != 0 {
            return None;
        }
        for position in 0..count as usize {
            // SAFETY: the JVM has made that many events, and for each a string and as many parameters as it says.
            unsafe {
                let ExtensionEvent { index, id, description, parameter_count, parameters } =
                    events.add(position).read();
                found = found.or((CStr::from_ptr(id) == wanted).then_some(index));
                (0..parameter_count as usize).for_each(|at| self.free((*parameters.add(at)).name));
                self.free(parameters);
                self.free(description);
                self.free(id);
            }
        }
        self.free(events);
        found
    }

    fn set_notification(self, event: i32, on: bool) -> bool {
        // SAFETY: as in `call`, but this one function is variadic.
        unsafe {
            let function: unsafe extern "C" fn(Table, i32, i32, usize, ...) -> i32 =
                core::mem::transmute(*(*self.0).add(1));
            function(self.0, on.into(), event, 0) == 0
        }
    }

    pub fn current_thread(self) -> Option<Handle> {
        let mut thread = None;
        call!(self.0, 17, fn(&mut Option<Handle> = &mut thread) -> i32);
        thread
    }

    /// A copy that the JVM will free.
    pub fn hand_over(self, bytes: &[u8]) -> Option<*mut u8> {
        let mut copy = null_mut();
        (call!(self.0, 45, fn(i64 = bytes.len() as i64, &mut *mut u8 = &mut copy) -> i32) == 0).then(|| {
            // SAFETY: it is new, and of that length.
            unsafe { copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            copy
        })
    }

    pub(super) fn free<T>(self, memory: *mut T) {
        call!(self.0, 46, fn(*mut u8 = memory.cast()) -> i32);
    }

    fn text(self, get: impl FnOnce(&mut *mut c_char) -> i32) -> Option<Vec<u8>> {
        let mut text = null_mut();
        (get(&mut text) == 0 && !text.is_null()).then(|| {
            // SAFETY: the JVM ends it with a NUL.
            let copy = unsafe { CStr::from_ptr(text) }.to_bytes().into();
            self.free(text);
            copy
        })
    }

    pub(super) fn handles(
        self,
        get: impl FnOnce(&mut i32, &mut *mut Option<Handle>) -> i32,
    ) -> Option<Vec<Handle>> {
        let (mut count, mut array) = (0, null_mut());
        (get(&mut count, &mut array) == 0).then(|| {
            // SAFETY: the JVM has made that many.
            let copy = (0..count as usize).filter_map(|index| unsafe { *array.add(index) }).collect();
            self.free(array);
            copy
        })
    }

    pub fn loaded_classes(self) -> Option<Vec<Handle>> {
        self.handles(
            |count, array| call!(self.0, 77, fn(&mut i32 = count, &mut *mut Option<Handle> = array) -> i32),
        )
    }

    /// `None` for an array, or a hidden or anonymous class.
    pub fn class_name(self, class: Handle) -> Option<Vec<u8>> {
        let mut modifiable = 0;
        call!(self.0, 44, fn(Handle = class, &mut u8 = &mut modifiable) -> i32);
        let signature = self
            .text(|text| call!(self.0, 47, fn(Handle = class, &mut *mut c_char = text, usize = 0) -> i32))?;
        let name = signature.strip_prefix(b"L")?.strip_suffix(b";")?;
        (modifiable != 0 && !self.is_anonymous(class, name)).then(|| name.into())
    }

    /// JDK 8 calls such a class modifiable, and may crash as it retransforms one. Its name ends with its hash code.
    fn is_anonymous(self, class: Handle, name: &[u8]) -> bool {
        let last = name.rsplit(|byte| *byte == b'/').next().and_then(|last| str::from_utf8(last).ok());
        let number = last.and_then(|last| last.parse::<i32>().ok());
        number.is_some_and(|number| self.identity(class).is_none_or(|hash| hash == number))
    }

    /// What `System.identityHashCode` gives.
    pub fn identity(self, object: Handle) -> Option<i32> {
        let mut hash = 0;
        (call!(self.0, 57, fn(Handle = object, &mut i32 = &mut hash) -> i32) == 0).then_some(hash)
    }

    pub fn declaring_class(self, method: Handle) -> Option<Handle> {
        let mut class = None;
        call!(self.0, 64, fn(Handle = method, &mut Option<Handle> = &mut class) -> i32);
        class
    }

    /// It needs [`BYTECODES`].
    pub fn bytecodes(self, method: Handle) -> Option<Vec<u8>> {
        let (mut count, mut bytes) = (0, null_mut());
        let status =
            call!(self.0, 74, fn(Handle = method, &mut i32 = &mut count, &mut *mut u8 = &mut bytes) -> i32);
        // SAFETY: the JVM has made that many.
        (status == 0).then(|| unsafe { self.take_bytes(bytes, count) })
    }

    /// As in a class file, after its count. It needs [`BYTECODES`].
    pub fn constant_pool(self, class: Handle) -> Option<Vec<u8>> {
        let (mut entries, mut count, mut bytes) = (0, 0, null_mut());
        let status = call!(self.0, 145, fn(Handle = class, &mut i32 = &mut entries, &mut i32 = &mut count, &mut *mut u8 = &mut bytes) -> i32);
        // SAFETY: the JVM has made that many.
        let pool = (status == 0).then(|| unsafe { self.take_bytes(bytes, count) })?;
        Some([&(entries as u16).to_be_bytes(), pool.as_slice()].concat())
    }

    /// # Safety
    /// The JVM must have made that many, for the caller to free.
    unsafe fn take_bytes(self, bytes: *mut u8, count: i32) -> Vec<u8> {
        // SAFETY: the caller promises it.
        let copy = (0..count as usize).map(|index| unsafe { *bytes.add(index) }).collect();
        self.free(bytes);
        copy
    }

    /// `None` until the class has been linked.
    pub fn methods(self, class: Handle) -> Option<Vec<Handle>> {
        self.handles(|count, array| {
            call!(self.0, 51, fn(Handle = class, &mut i32 = count, &mut *mut Option<Handle> = array) -> i32)
        })
    }

    pub fn method_name(self, method: Handle) -> Option<Vec<u8>> {
        self.text(|text| call!(self.0, 63, fn(Handle = method, &mut *mut c_char = text, usize = 0, usize = 0) -> i32))
    }

    /// The method and the bytecode index of each of a thread's innermost frames. `None` is this thread.
    pub fn frames(self, thread: Option<Handle>, most: usize) -> Option<Vec<Frame>> {
        let (mut frames, mut count) = (alloc::vec![Frame(None, 0); most], 0);
        let start = frames.as_mut_ptr();
        let status = call!(self.0, 103, fn(Option<Handle> = thread, i32 = 0, i32 = most as i32, *mut Frame = start, &mut i32 = &mut count) -> i32);
        frames.truncate(count as usize);
        (status == 0).then_some(frames)
    }

    /// All of them, or none.
    pub fn retransform(self, classes: &[Handle]) -> bool {
        call!(self.0, 151, fn(i32 = classes.len() as i32, *const Handle = classes.as_ptr()) -> i32) == 0
    }
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame(pub Option<Handle>, pub i64);
