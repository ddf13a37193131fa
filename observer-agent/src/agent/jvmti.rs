//! The part of JVMTI that the agent uses.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::ptr::null_mut;

use super::jni::{Handle, Jni, Table, Vm, call};

const VERSION_1_2: i32 = 0x3001_0200;
const PHASE_LIVE: i32 = 4;
pub const ERROR_NONE: i32 = 0;
const VERSION_MASK_MAJOR: u32 = 0x0fff_0000;
const VERSION_SHIFT_MAJOR: u32 = 16;
pub const THREAD_STATE_RUNNABLE: i32 = 0x4;
pub const THREAD_STATE_IN_NATIVE: i32 = 0x40_0000;

/// The slots of the function table, which count from 0. jvmti.h numbers the same functions from 1.
pub mod slot {
    pub const SET_EVENT_NOTIFICATION_MODE: usize = 1;
    pub const GET_ALL_THREADS: usize = 3;
    pub const GET_THREAD_STATE: usize = 16;
    pub const GET_CURRENT_THREAD: usize = 17;
    pub const IS_MODIFIABLE_CLASS: usize = 44;
    pub const ALLOCATE: usize = 45;
    pub const DEALLOCATE: usize = 46;
    pub const GET_CLASS_SIGNATURE: usize = 47;
    pub const GET_CLASS_MODIFIERS: usize = 50;
    pub const GET_CLASS_METHODS: usize = 51;
    pub const GET_CLASS_FIELDS: usize = 52;
    pub const GET_CLASS_LOADER: usize = 56;
    pub const GET_OBJECT_HASH_CODE: usize = 57;
    pub const GET_FIELD_NAME: usize = 59;
    pub const GET_FIELD_MODIFIERS: usize = 61;
    pub const GET_METHOD_NAME: usize = 63;
    pub const GET_METHOD_DECLARING_CLASS: usize = 64;
    pub const GET_METHOD_MODIFIERS: usize = 65;
    pub const GET_BYTECODES: usize = 74;
    pub const GET_LOADED_CLASSES: usize = 77;
    pub const GET_VERSION_NUMBER: usize = 87;
    pub const GET_ALL_STACK_TRACES: usize = 99;
    pub const GET_STACK_TRACE: usize = 103;
    pub const GET_TAG: usize = 105;
    pub const SET_TAG: usize = 106;
    pub const SET_EVENT_CALLBACKS: usize = 121;
    pub const GET_EXTENSION_FUNCTIONS: usize = 123;
    pub const GET_EXTENSION_EVENTS: usize = 124;
    pub const SET_EXTENSION_EVENT_CALLBACK: usize = 125;
    pub const DISPOSE_ENVIRONMENT: usize = 126;
    pub const GET_PHASE: usize = 132;
    pub const GET_POTENTIAL_CAPABILITIES: usize = 139;
    pub const ADD_CAPABILITIES: usize = 141;
    pub const RELINQUISH_CAPABILITIES: usize = 142;
    pub const GET_CONSTANT_POOL: usize = 145;
    pub const RETRANSFORM_CLASSES: usize = 151;
    pub const SET_HEAP_SAMPLING_INTERVAL: usize = 155;
}

// The bits of `jvmtiCapabilities`.
const CAN_TAG_OBJECTS: u64 = 1;
const CAN_GET_BYTECODES: u64 = 1 << 3;
const CAN_GENERATE_ALL_CLASS_HOOK_EVENTS: u64 = 1 << 26;
const CAN_GET_CONSTANT_POOL: u64 = 1 << 35;
pub const CAN_RETRANSFORM_CLASSES: u64 = 1 << 37;
const CAN_GENERATE_EARLY_VMSTART: u64 = 1 << 41;
const CAN_GENERATE_EARLY_CLASS_HOOK_EVENTS: u64 = 1 << 42;
/// This capability exists from JDK 11.
pub const CAN_GENERATE_SAMPLED_OBJECT_ALLOC_EVENTS: u64 = 1 << 43;
/// This capability exists from JDK 21.
pub const CAN_SUPPORT_VIRTUAL_THREADS: u64 = 1 << 44;

pub const BYTECODE_CAPABILITIES: u64 = CAN_GET_BYTECODES | CAN_GET_CONSTANT_POOL;
/// With these, JDK 9 and later report the first classes and then the start of JNI, before any Java code has run.
pub const EARLY_CAPABILITIES: u64 =
    CAN_GENERATE_ALL_CLASS_HOOK_EVENTS | CAN_GENERATE_EARLY_VMSTART | CAN_GENERATE_EARLY_CLASS_HOOK_EVENTS;

/// `jvmtiEvent`.
#[derive(Clone, Copy)]
pub enum Event {
    VmInit = 50,
    VmDeath = 51,
    ThreadStart = 52,
    ClassFileLoadHook = 54,
    ClassPrepare = 56,
    VmStart = 57,
    SampledObjectAlloc = 86,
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
    pub class_prepare: extern "C" fn(Jvmti, Jni, usize, Handle),
    pub vm_start: extern "C" fn(Jvmti, Jni),
    /// An older JVM copies only as many callbacks as it knows.
    pub before_virtual_thread_start: [usize; 29],
    pub virtual_thread_start: extern "C" fn(Jvmti, Jni, Handle),
}

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Jvmti(pub Table);

impl Jvmti {
    /// `C` must have the layout of the start of `jvmtiEventCallbacks`.
    pub fn new<C>(vm: Vm, callbacks: &C) -> Option<Self> {
        let jvmti = Self(vm.environment(VERSION_1_2)?);
        let status = call!(jvmti.0, slot::SET_EVENT_CALLBACKS, fn(*const u8 = core::ptr::from_ref(callbacks).cast(), i32 = size_of::<C>() as i32) -> i32);
        (status == ERROR_NONE).then_some(jvmti)
    }

    /// Tags belong to an environment, keep no object alive, and go when it is disposed of.
    pub fn for_tags(vm: Vm) -> Option<Self> {
        vm.environment(VERSION_1_2).map(Self).filter(|jvmti| jvmti.add_capabilities(CAN_TAG_OBJECTS))
    }

    pub fn dispose(self) {
        call!(self.0, slot::DISPOSE_ENVIRONMENT, fn() -> i32);
    }

    /// An object with no tag gives 0.
    pub fn tag(self, object: Handle) -> u64 {
        let mut tag = 0;
        call!(self.0, slot::GET_TAG, fn(Handle = object, &mut u64 = &mut tag) -> i32);
        tag
    }

    pub fn set_tag(self, object: Handle, tag: u64) {
        call!(self.0, slot::SET_TAG, fn(Handle = object, u64 = tag) -> i32);
    }

    pub fn major_version(self) -> u32 {
        let mut version = 0;
        call!(self.0, slot::GET_VERSION_NUMBER, fn(&mut u32 = &mut version) -> i32);
        (version & VERSION_MASK_MAJOR) >> VERSION_SHIFT_MAJOR
    }

    pub fn is_live(self) -> bool {
        let mut phase = 0;
        call!(self.0, slot::GET_PHASE, fn(&mut i32 = &mut phase) -> i32);
        phase == PHASE_LIVE
    }

    pub fn add_capabilities(self, capabilities: u64) -> bool {
        let mut potential = [0; 2];
        call!(self.0, slot::GET_POTENTIAL_CAPABILITIES, fn(&mut [u64; 2] = &mut potential) -> i32);
        potential[0] & capabilities == capabilities
            && call!(self.0, slot::ADD_CAPABILITIES, fn(&[u64; 2] = &[capabilities, 0]) -> i32) == ERROR_NONE
    }

    pub fn relinquish_capabilities(self, capabilities: u64) {
        call!(self.0, slot::RELINQUISH_CAPABILITIES, fn(&[u64; 2] = &[capabilities, 0]) -> i32);
    }

    /// This needs [`CAN_GENERATE_SAMPLED_OBJECT_ALLOC_EVENTS`].
    pub fn set_heap_sampling_interval(self, bytes: u32) {
        call!(self.0, slot::SET_HEAP_SAMPLING_INTERVAL, fn(i32 = bytes as i32) -> i32);
    }

    pub fn set_event_enabled(self, event: Event, on: bool) -> bool {
        self.set_notification(event as i32, on)
    }

    /// Enables one of HotSpot's extension events, or disables it if there is no `callback`.
    pub fn set_extension_callback(self, id: &CStr, callback: Option<OnMount>) -> bool {
        self.extension_index(id).is_some_and(|index| {
            call!(self.0, slot::SET_EXTENSION_EVENT_CALLBACK, fn(i32 = index, Option<OnMount> = callback) -> i32) == ERROR_NONE
                && self.set_notification(index, callback.is_some())
        })
    }

    fn extension_index(self, wanted: &CStr) -> Option<i32> {
        let (mut count, mut events, mut found) = (0, null_mut(), None);
        if call!(self.0, slot::GET_EXTENSION_EVENTS, fn(&mut i32 = &mut count, &mut *mut ExtensionEvent = &mut events) -> i32)
            != ERROR_NONE
        {
            return None;
        }
        for position in 0..count as usize {
            // SAFETY: the JVM has made that many events, and for each a string and as many parameters as it says.
            unsafe {
                let ExtensionEvent { index, id, description, parameter_count, parameters } =
                    events.add(position).read();
                found = found.or((CStr::from_ptr(id) == wanted).then_some(index));
                for at in 0..parameter_count as usize {
                    self.free((*parameters.add(at)).name);
                }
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
                core::mem::transmute(*(*self.0).add(slot::SET_EVENT_NOTIFICATION_MODE));
            function(self.0, on.into(), event, 0) == ERROR_NONE
        }
    }

    pub fn current_thread(self) -> Option<Handle> {
        let mut thread = None;
        call!(self.0, slot::GET_CURRENT_THREAD, fn(&mut Option<Handle> = &mut thread) -> i32);
        thread
    }

    /// Copies the bytes into JVMTI's memory, which the JVM will free.
    pub fn allocate_copy(self, bytes: &[u8]) -> Option<*mut u8> {
        let mut copy = null_mut();
        (call!(self.0, slot::ALLOCATE, fn(i64 = bytes.len() as i64, &mut *mut u8 = &mut copy) -> i32)
            == ERROR_NONE)
            .then(|| {
                // SAFETY: the allocation is new, and has that length.
                unsafe { copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
                copy
            })
    }

    pub(super) fn free<T>(self, memory: *mut T) {
        call!(self.0, slot::DEALLOCATE, fn(*mut u8 = memory.cast()) -> i32);
    }

    fn text(self, get: impl FnOnce(&mut *mut c_char) -> i32) -> Option<Vec<u8>> {
        let mut text = null_mut();
        (get(&mut text) == ERROR_NONE && !text.is_null()).then(|| {
            // SAFETY: the JVM ends the text with a NUL.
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
        (get(&mut count, &mut array) == ERROR_NONE).then(|| {
            // SAFETY: the JVM has allocated that many handles.
            let copy = (0..count as usize).filter_map(|index| unsafe { *array.add(index) }).collect();
            self.free(array);
            copy
        })
    }

    pub fn loaded_classes(self) -> Option<Vec<Handle>> {
        self.handles(
            |count, array| call!(self.0, slot::GET_LOADED_CLASSES, fn(&mut i32 = count, &mut *mut Option<Handle> = array) -> i32),
        )
    }

    fn signature(self, class: Handle) -> Option<Vec<u8>> {
        self.text(|text| call!(self.0, slot::GET_CLASS_SIGNATURE, fn(Handle = class, &mut *mut c_char = text, usize = 0) -> i32))
    }

    /// Names any class as a class file would. An array's name is its descriptor.
    pub fn type_name(self, class: Handle) -> Option<Vec<u8>> {
        let mut name = self.signature(class)?;
        if name.starts_with(b"L") {
            name.pop();
            name.remove(0);
        }
        Some(name)
    }

    pub fn class_modifiers(self, class: Handle) -> u16 {
        let mut modifiers = 0;
        call!(self.0, slot::GET_CLASS_MODIFIERS, fn(Handle = class, &mut i32 = &mut modifiers) -> i32);
        modifiers as u16
    }

    pub fn method_modifiers(self, method: Handle) -> u16 {
        let mut modifiers = 0;
        call!(self.0, slot::GET_METHOD_MODIFIERS, fn(Handle = method, &mut i32 = &mut modifiers) -> i32);
        modifiers as u16
    }

    /// The bootstrap loader is `None`.
    pub fn loader(self, class: Handle) -> Option<Handle> {
        let mut loader = None;
        call!(self.0, slot::GET_CLASS_LOADER, fn(Handle = class, &mut Option<Handle> = &mut loader) -> i32);
        loader
    }

    /// Lists the fields that the class declares. Unlike JNI, this never initializes the class.
    pub fn fields(self, class: Handle) -> Option<Vec<Handle>> {
        self.handles(|count, array| {
            call!(self.0, slot::GET_CLASS_FIELDS, fn(Handle = class, &mut i32 = count, &mut *mut Option<Handle> = array) -> i32)
        })
    }

    /// Returns the field's name, its descriptor and its modifiers.
    pub fn describe_field(self, class: Handle, field: Handle) -> Option<(Vec<u8>, Vec<u8>, u16)> {
        let (mut descriptor, mut modifiers) = (None, 0);
        let name = self.text(|name| {
            descriptor = self.text(|descriptor| {
                call!(self.0, slot::GET_FIELD_NAME, fn(Handle = class, Handle = field, &mut *mut c_char = name, &mut *mut c_char = descriptor, usize = 0) -> i32)
            });
            call!(self.0, slot::GET_FIELD_MODIFIERS, fn(Handle = class, Handle = field, &mut i32 = &mut modifiers) -> i32)
        })?;
        Some((name, descriptor?, modifiers as u16))
    }

    /// Returns `None` for an array, or a hidden or anonymous class.
    pub fn class_name(self, class: Handle) -> Option<Vec<u8>> {
        let mut modifiable = 0;
        call!(self.0, slot::IS_MODIFIABLE_CLASS, fn(Handle = class, &mut u8 = &mut modifiable) -> i32);
        let signature = self.signature(class)?;
        let name = signature.strip_prefix(b"L")?.strip_suffix(b";")?;
        (modifiable != 0 && !self.is_anonymous(class, name)).then(|| name.into())
    }

    /// JDK 8 calls an anonymous class modifiable, but may crash when it retransforms one. The name of such a class ends
    /// with its hash code.
    fn is_anonymous(self, class: Handle, name: &[u8]) -> bool {
        let last = name.rsplit(|byte| *byte == b'/').next().and_then(|last| str::from_utf8(last).ok());
        let number = last.and_then(|last| last.parse::<i32>().ok());
        number.is_some_and(|number| self.identity_hash(class).is_none_or(|hash| hash == number))
    }

    /// Returns the same value as `System.identityHashCode`.
    pub fn identity_hash(self, object: Handle) -> Option<i32> {
        let mut hash = 0;
        (call!(self.0, slot::GET_OBJECT_HASH_CODE, fn(Handle = object, &mut i32 = &mut hash) -> i32)
            == ERROR_NONE)
            .then_some(hash)
    }

    pub fn declaring_class(self, method: Handle) -> Option<Handle> {
        let mut class = None;
        call!(self.0, slot::GET_METHOD_DECLARING_CLASS, fn(Handle = method, &mut Option<Handle> = &mut class) -> i32);
        class
    }

    /// This needs the capabilities [`BYTECODE_CAPABILITIES`].
    pub fn bytecodes(self, method: Handle) -> Option<Vec<u8>> {
        let (mut count, mut bytes) = (0, null_mut());
        let status = call!(self.0, slot::GET_BYTECODES, fn(Handle = method, &mut i32 = &mut count, &mut *mut u8 = &mut bytes) -> i32);
        // SAFETY: the JVM has allocated that many bytes.
        (status == ERROR_NONE).then(|| unsafe { self.take_bytes(bytes, count) })
    }

    /// Returns the pool in class file format, count first. This needs the capabilities [`BYTECODE_CAPABILITIES`].
    pub fn constant_pool(self, class: Handle) -> Option<Vec<u8>> {
        let (mut entries, mut count, mut bytes) = (0, 0, null_mut());
        let status = call!(self.0, slot::GET_CONSTANT_POOL, fn(Handle = class, &mut i32 = &mut entries, &mut i32 = &mut count, &mut *mut u8 = &mut bytes) -> i32);
        // SAFETY: the JVM has allocated that many bytes.
        let pool = (status == ERROR_NONE).then(|| unsafe { self.take_bytes(bytes, count) })?;
        Some([&(entries as u16).to_be_bytes(), pool.as_slice()].concat())
    }

    /// # Safety
    /// The JVM must have allocated `count` bytes, for the caller to free.
    unsafe fn take_bytes(self, bytes: *mut u8, count: i32) -> Vec<u8> {
        // SAFETY: the caller promises it.
        let copy = (0..count as usize).map(|index| unsafe { *bytes.add(index) }).collect();
        self.free(bytes);
        copy
    }

    /// Returns `None` until the class has been linked.
    pub fn methods(self, class: Handle) -> Option<Vec<Handle>> {
        self.handles(|count, array| {
            call!(self.0, slot::GET_CLASS_METHODS, fn(Handle = class, &mut i32 = count, &mut *mut Option<Handle> = array) -> i32)
        })
    }

    pub fn method_name(self, method: Handle) -> Option<Vec<u8>> {
        self.text(|text| call!(self.0, slot::GET_METHOD_NAME, fn(Handle = method, &mut *mut c_char = text, usize = 0, usize = 0) -> i32))
    }

    /// Returns the method's name and descriptor.
    pub fn method_signature(self, method: Handle) -> Option<[Vec<u8>; 2]> {
        let mut descriptor = None;
        let name = self.text(|name| {
            descriptor = self.text(|descriptor| {
                call!(self.0, slot::GET_METHOD_NAME, fn(Handle = method, &mut *mut c_char = name, &mut *mut c_char = descriptor, usize = 0) -> i32)
            });
            ERROR_NONE
        })?;
        Some([name, descriptor?])
    }

    /// Returns a thread's innermost frames. A `thread` of `None` is the current thread.
    pub fn frames(self, thread: Option<Handle>, most: usize) -> Option<Vec<Frame>> {
        let (mut frames, mut count) = (alloc::vec![Frame(None, 0); most], 0);
        let start = frames.as_mut_ptr();
        let status = call!(self.0, slot::GET_STACK_TRACE, fn(Option<Handle> = thread, i32 = 0, i32 = most as i32, *mut Frame = start, &mut i32 = &mut count) -> i32);
        frames.truncate(count as usize);
        (status == ERROR_NONE).then_some(frames)
    }

    /// Retransforms all of the classes, or none.
    pub fn retransform(self, classes: &[Handle]) -> bool {
        call!(self.0, slot::RETRANSFORM_CLASSES, fn(i32 = classes.len() as i32, *const Handle = classes.as_ptr()) -> i32)
            == ERROR_NONE
    }
}

/// `jvmtiFrameInfo`: a method and a bytecode index.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame(pub Option<Handle>, pub i64);
