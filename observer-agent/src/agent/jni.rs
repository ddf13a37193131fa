//! The part of JNI that the agent uses. A call that throws reports failure, and leaves no exception pending.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::{NonNull, null_mut};

/// A reference to an object, or the id of a field or a method.
pub type Handle = NonNull<c_void>;
pub type Table = *mut *const *const c_void;

/// Calls the function in a slot of a JNI or JVMTI function table.
macro_rules! call {
    ($table:expr, $slot:expr, fn($($kind:ty = $argument:expr),*) $(-> $result:ty)?) => {{
        type Function = unsafe extern "C" fn($crate::agent::jni::Table $(, $kind)*) $(-> $result)?;
        // SAFETY: the JVM gave the table, and the slot and signature are those of jni.h or jvmti.h.
        unsafe { core::mem::transmute::<*const core::ffi::c_void, Function>(*(*$table).add($slot))($table $(, $argument)*) }
    }};
}
pub(super) use call;

const JNI_OK: i32 = 0;
const JNI_FALSE: u8 = 0;
const JNI_TRUE: u8 = 1;
const VERSION_1_6: i32 = 0x1_0006;
/// The local references that a new local frame has capacity for.
pub const FRAME_LOCAL_REFS: usize = 16;
/// The capacity that `ClassFileLoadHook` asks for before it makes references of its own.
pub const EVENT_LOCAL_REFS: usize = 64;
/// The default of HotSpot's `MaxJNILocalCapacity`.
const MAX_LOCAL_REFS: usize = 1 << 16;

/// The descriptors of the primitive types, in the order of JNI's functions for them.
const PRIMITIVES: &[u8] = b"ZBCSIJFD";

#[derive(Clone, Copy)]
pub enum Value {
    Boolean(bool),
    Char(u16),
    Integer(i64),
    Float(f32),
    Double(f64),
    Object(Option<Handle>),
}

/// The slots of `JNIInvokeInterface`.
mod vm_slot {
    pub const DETACH_CURRENT_THREAD: usize = 5;
    pub const GET_ENV: usize = 6;
    pub const ATTACH_CURRENT_THREAD_AS_DAEMON: usize = 7;
}

/// The slots of `JNINativeInterface`.
mod slot {
    pub const DEFINE_CLASS: usize = 5;
    pub const FIND_CLASS: usize = 6;
    pub const GET_SUPERCLASS: usize = 10;
    pub const EXCEPTION_CLEAR: usize = 17;
    pub const PUSH_LOCAL_FRAME: usize = 19;
    pub const POP_LOCAL_FRAME: usize = 20;
    pub const NEW_GLOBAL_REF: usize = 21;
    pub const DELETE_GLOBAL_REF: usize = 22;
    pub const DELETE_LOCAL_REF: usize = 23;
    pub const IS_SAME_OBJECT: usize = 24;
    pub const NEW_LOCAL_REF: usize = 25;
    pub const ENSURE_LOCAL_CAPACITY: usize = 26;
    pub const GET_OBJECT_CLASS: usize = 31;
    pub const GET_METHOD_ID: usize = 33;
    pub const CALL_OBJECT_METHOD_A: usize = 36;
    pub const GET_FIELD_ID: usize = 94;
    pub const GET_OBJECT_FIELD: usize = 95;
    /// The functions for the primitive types follow this one, in the order of [`super::PRIMITIVES`].
    pub const GET_BOOLEAN_FIELD: usize = 96;
    pub const GET_INT_FIELD: usize = 100;
    pub const GET_LONG_FIELD: usize = 101;
    pub const GET_STATIC_METHOD_ID: usize = 113;
    pub const CALL_STATIC_OBJECT_METHOD_A: usize = 116;
    pub const CALL_STATIC_BOOLEAN_METHOD_A: usize = 119;
    pub const CALL_STATIC_VOID_METHOD_A: usize = 143;
    pub const GET_STATIC_FIELD_ID: usize = 144;
    pub const GET_STATIC_OBJECT_FIELD: usize = 145;
    pub const SET_STATIC_OBJECT_FIELD: usize = 154;
    pub const SET_STATIC_BOOLEAN_FIELD: usize = 155;
    pub const GET_STRING_LENGTH: usize = 164;
    pub const NEW_STRING_UTF: usize = 167;
    pub const GET_STRING_UTF_CHARS: usize = 169;
    pub const RELEASE_STRING_UTF_CHARS: usize = 170;
    pub const GET_ARRAY_LENGTH: usize = 171;
    pub const GET_OBJECT_ARRAY_ELEMENT: usize = 173;
    pub const NEW_INT_ARRAY: usize = 179;
    pub const GET_BOOLEAN_ARRAY_REGION: usize = 199;
    pub const GET_BYTE_ARRAY_REGION: usize = 200;
    pub const GET_CHAR_ARRAY_REGION: usize = 201;
    pub const SET_INT_ARRAY_REGION: usize = 211;
    pub const REGISTER_NATIVES: usize = 215;
    pub const GET_STRING_REGION: usize = 220;
    pub const NEW_WEAK_GLOBAL_REF: usize = 226;
    pub const DELETE_WEAK_GLOBAL_REF: usize = 227;
    pub const EXCEPTION_CHECK: usize = 228;
    pub const GET_MODULE: usize = 233;
    pub const IS_VIRTUAL_THREAD: usize = 234;
}

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Vm(pub Table);

impl Vm {
    pub fn environment(self, version: i32) -> Option<Table> {
        let mut table = null_mut();
        (call!(self.0, vm_slot::GET_ENV, fn(&mut Table = &mut table, i32 = version) -> i32) == JNI_OK)
            .then_some(table)
    }

    /// Attaches this thread to the JVM as a daemon while `work` runs.
    pub fn with_attached_thread<R>(self, work: impl FnOnce(Jni) -> R) -> Option<R> {
        #[repr(C)]
        struct Arguments(i32, *const c_char, Option<Handle>);
        let (mut table, arguments) = (null_mut(), Arguments(VERSION_1_6, c"jvmscope".as_ptr(), None));
        let with_attached_thread = call!(self.0, vm_slot::ATTACH_CURRENT_THREAD_AS_DAEMON, fn(&mut Table = &mut table, &Arguments = &arguments) -> i32)
            == JNI_OK;
        with_attached_thread.then(|| {
            let result = work(Jni(table));
            call!(self.0, vm_slot::DETACH_CURRENT_THREAD, fn() -> i32);
            result
        })
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Jni(pub Table);

impl Jni {
    /// Clears any pending exception, and returns whether there was one.
    fn clear_exception(self) -> bool {
        let is_pending = call!(self.0, slot::EXCEPTION_CHECK, fn() -> u8) != JNI_FALSE;
        if is_pending {
            call!(self.0, slot::EXCEPTION_CLEAR, fn());
        }
        is_pending
    }

    fn checked<T>(self, result: Option<T>) -> Option<T> {
        if self.clear_exception() { None } else { result }
    }

    /// Runs `work`, and frees the local references that it makes. Returns `None` if no frame can be pushed.
    pub fn with_local_frame<R>(self, work: impl FnOnce() -> R) -> Option<R> {
        self.with_local_frame_of(FRAME_LOCAL_REFS, work)
    }

    pub fn with_local_frame_of<R>(self, references: usize, work: impl FnOnce() -> R) -> Option<R> {
        let status = call!(self.0, slot::PUSH_LOCAL_FRAME, fn(i32 = references as i32) -> i32);
        if self.clear_exception() || status != JNI_OK {
            return None;
        }
        let result = work();
        call!(self.0, slot::POP_LOCAL_FRAME, fn(Option<Handle> = None) -> Option<Handle>);
        Some(result)
    }

    /// HotSpot needs no notice of local references, but `-Xcheck:jni` warns without it.
    pub fn ensure_local_capacity(self, count: usize) {
        call!(self.0, slot::ENSURE_LOCAL_CAPACITY, fn(i32 = count.min(MAX_LOCAL_REFS) as i32) -> i32);
        self.clear_exception();
    }

    pub fn new_local_ref(self, object: Handle) -> Option<Handle> {
        call!(self.0, slot::NEW_LOCAL_REF, fn(Handle = object) -> Option<Handle>)
    }

    pub fn new_global_ref(self, object: Handle) -> Option<Handle> {
        call!(self.0, slot::NEW_GLOBAL_REF, fn(Handle = object) -> Option<Handle>)
    }

    pub fn delete_global_ref(self, kept: Handle) {
        call!(self.0, slot::DELETE_GLOBAL_REF, fn(Handle = kept));
    }

    pub fn new_weak_ref(self, object: Handle) -> Option<Handle> {
        self.checked(call!(self.0, slot::NEW_WEAK_GLOBAL_REF, fn(Handle = object) -> Option<Handle>))
    }

    pub fn delete_weak_ref(self, weak: Handle) {
        call!(self.0, slot::DELETE_WEAK_GLOBAL_REF, fn(Handle = weak));
    }

    /// Unlike any other use of a weak reference, this does not keep its object alive through a concurrent collection.
    pub fn is_cleared(self, weak: Handle) -> bool {
        call!(self.0, slot::IS_SAME_OBJECT, fn(Handle = weak, Option<Handle> = None) -> u8) != JNI_FALSE
    }

    /// This function exists only from JDK 21.
    pub fn is_virtual_thread(self, thread: Handle) -> bool {
        call!(self.0, slot::IS_VIRTUAL_THREAD, fn(Handle = thread) -> u8) != JNI_FALSE
    }

    pub fn define_boot_class(self, bytes: &[u8]) -> Option<Handle> {
        let (start, length) = (bytes.as_ptr(), bytes.len() as i32);
        self.checked(
            call!(self.0, slot::DEFINE_CLASS, fn(usize = 0, usize = 0, *const u8 = start, i32 = length) -> Option<Handle>),
        )
    }

    pub fn find_class(self, name: &CStr) -> Option<Handle> {
        self.checked(call!(self.0, slot::FIND_CLASS, fn(*const c_char = name.as_ptr()) -> Option<Handle>))
    }

    pub fn register_native(self, class: Handle, [name, descriptor]: [&CStr; 2], function: *const ()) -> bool {
        let method = [name.as_ptr().cast(), descriptor.as_ptr().cast(), function];
        let status = call!(self.0, slot::REGISTER_NATIVES, fn(Handle = class, &[*const (); 3] = &method, i32 = 1) -> i32);
        !self.clear_exception() && status == JNI_OK
    }

    fn member(self, slot: usize, class: Handle, names: [&CStr; 2]) -> Option<Handle> {
        let [name, descriptor] = names.map(CStr::as_ptr);
        self.checked(
            call!(self.0, slot, fn(Handle = class, *const c_char = name, *const c_char = descriptor) -> Option<Handle>),
        )
    }

    pub fn field(self, class: Handle, names: [&CStr; 2]) -> Option<Handle> {
        self.member(slot::GET_FIELD_ID, class, names)
    }

    pub fn static_method(self, class: Handle, names: [&CStr; 2]) -> Option<Handle> {
        self.member(slot::GET_STATIC_METHOD_ID, class, names)
    }

    pub fn method(self, class: Handle, names: [&CStr; 2]) -> Option<Handle> {
        self.member(slot::GET_METHOD_ID, class, names)
    }

    pub fn static_object(self, class: Handle, names: [&CStr; 2]) -> Option<Handle> {
        let field = self.member(slot::GET_STATIC_FIELD_ID, class, names)?;
        call!(self.0, slot::GET_STATIC_OBJECT_FIELD, fn(Handle = class, Handle = field) -> Option<Handle>)
    }

    pub fn set_static_object(self, class: Handle, names: [&CStr; 2], value: Option<Handle>) -> Option<()> {
        let field = self.member(slot::GET_STATIC_FIELD_ID, class, names)?;
        call!(self.0, slot::SET_STATIC_OBJECT_FIELD, fn(Handle = class, Handle = field, Option<Handle> = value));
        Some(())
    }

    pub fn class_of(self, object: Handle) -> Option<Handle> {
        call!(self.0, slot::GET_OBJECT_CLASS, fn(Handle = object) -> Option<Handle>)
    }

    pub fn superclass(self, class: Handle) -> Option<Handle> {
        call!(self.0, slot::GET_SUPERCLASS, fn(Handle = class) -> Option<Handle>)
    }

    pub fn is_same(self, one: Handle, other: Handle) -> bool {
        call!(self.0, slot::IS_SAME_OBJECT, fn(Handle = one, Handle = other) -> u8) != JNI_FALSE
    }

    /// `kind` is the first byte of the field's descriptor.
    pub fn field_value(self, object: Handle, field: Handle, kind: u8) -> Value {
        let slot = slot::GET_BOOLEAN_FIELD + PRIMITIVES.iter().position(|known| *known == kind).unwrap_or(0);
        macro_rules! get {
            ($result:ty) => { call!(self.0, slot, fn(Handle = object, Handle = field) -> $result) };
        }
        match kind {
            b'Z' => Value::Boolean(get!(u8) != JNI_FALSE),
            b'B' => Value::Integer(get!(i8).into()),
            b'C' => Value::Char(get!(u16)),
            b'S' => Value::Integer(get!(i16).into()),
            b'I' => Value::Integer(get!(i32).into()),
            b'J' => Value::Integer(get!(i64)),
            b'F' => Value::Float(get!(f32)),
            b'D' => Value::Double(get!(f64)),
            _ => Value::Object(self.object_field(object, field)),
        }
    }

    pub fn array_length(self, array: Handle) -> usize {
        call!(self.0, slot::GET_ARRAY_LENGTH, fn(Handle = array) -> i32) as usize
    }

    /// The array must be one of references, and have that index.
    pub fn object_element(self, array: Handle, index: usize) -> Option<Handle> {
        self.checked(call!(self.0, slot::GET_OBJECT_ARRAY_ELEMENT, fn(Handle = array, i32 = index as i32) -> Option<Handle>))
    }

    /// `kind` is the first byte of the elements' descriptor. The array must have that index.
    pub fn element(self, array: Handle, index: usize, kind: u8) -> Value {
        let Some(position) = PRIMITIVES.iter().position(|known| *known == kind) else {
            return Value::Object(self.object_element(array, index));
        };
        // Both architectures are little-endian, so a narrower element fills the low bytes.
        let (slot, mut bits) = (slot::GET_BOOLEAN_ARRAY_REGION + position, 0);
        call!(self.0, slot, fn(Handle = array, i32 = index as i32, i32 = 1, &mut u64 = &mut bits));
        self.clear_exception();
        match kind {
            b'Z' => Value::Boolean(bits != 0),
            b'B' => Value::Integer((bits as i8).into()),
            b'C' => Value::Char(bits as u16),
            b'S' => Value::Integer((bits as i16).into()),
            b'I' => Value::Integer((bits as i32).into()),
            b'F' => Value::Float(f32::from_bits(bits as u32)),
            b'D' => Value::Double(f64::from_bits(bits)),
            _ => Value::Integer(bits as i64),
        }
    }

    /// The array must be a `byte[]` that has those elements.
    pub fn read_bytes(self, array: Handle, from: usize, bytes: &mut [u8]) {
        let (length, start) = (bytes.len() as i32, bytes.as_mut_ptr());
        call!(self.0, slot::GET_BYTE_ARRAY_REGION, fn(Handle = array, i32 = from as i32, i32 = length, *mut u8 = start));
        self.clear_exception();
    }

    /// The array must be a `char[]` that has those elements.
    pub fn read_chars(self, array: Handle, from: usize, units: &mut [u16]) {
        let (length, start) = (units.len() as i32, units.as_mut_ptr());
        call!(self.0, slot::GET_CHAR_ARRAY_REGION, fn(Handle = array, i32 = from as i32, i32 = length, *mut u16 = start));
        self.clear_exception();
    }

    pub fn new_int_array(self, length: usize) -> Option<Handle> {
        self.checked(call!(self.0, slot::NEW_INT_ARRAY, fn(i32 = length as i32) -> Option<Handle>))
    }

    pub fn set_int_element(self, array: Handle, index: usize, value: u32) {
        call!(self.0, slot::SET_INT_ARRAY_REGION, fn(Handle = array, i32 = index as i32, i32 = 1, &u32 = &value));
        self.clear_exception();
    }

    pub fn string_length(self, string: Handle) -> usize {
        call!(self.0, slot::GET_STRING_LENGTH, fn(Handle = string) -> i32) as usize
    }

    /// Copies a string's first characters. It must have that many.
    pub fn read_string(self, string: Handle, from: usize, units: &mut [u16]) {
        let (length, start) = (units.len() as i32, units.as_mut_ptr());
        call!(self.0, slot::GET_STRING_REGION, fn(Handle = string, i32 = from as i32, i32 = length, *mut u16 = start));
        self.clear_exception();
    }

    /// Calls a method that takes nothing.
    pub fn call_object(self, object: Handle, method: Handle) -> Option<Handle> {
        self.checked(call!(self.0, slot::CALL_OBJECT_METHOD_A, fn(Handle = object, Handle = method, usize = 0) -> Option<Handle>))
    }

    /// Sets a static boolean field to true. Returns false if there is no such field.
    pub fn set_static_flag(self, class: Handle, names: [&CStr; 2]) -> bool {
        let Some(field) = self.member(slot::GET_STATIC_FIELD_ID, class, names) else { return false };
        call!(self.0, slot::SET_STATIC_BOOLEAN_FIELD, fn(Handle = class, Handle = field, u8 = JNI_TRUE));
        true
    }

    pub fn object_field(self, object: Handle, field: Handle) -> Option<Handle> {
        call!(self.0, slot::GET_OBJECT_FIELD, fn(Handle = object, Handle = field) -> Option<Handle>)
    }

    pub fn int_field(self, object: Handle, field: Handle) -> i32 {
        call!(self.0, slot::GET_INT_FIELD, fn(Handle = object, Handle = field) -> i32)
    }

    pub fn delete_local_ref(self, local: Handle) {
        call!(self.0, slot::DELETE_LOCAL_REF, fn(Handle = local));
    }

    pub fn long_field(self, object: Handle, field: Handle) -> i64 {
        call!(self.0, slot::GET_LONG_FIELD, fn(Handle = object, Handle = field) -> i64)
    }

    pub fn new_string(self, text: &CStr) -> Option<Handle> {
        self.checked(call!(self.0, slot::NEW_STRING_UTF, fn(*const c_char = text.as_ptr()) -> Option<Handle>))
    }

    /// Passes the string to `read` in modified UTF-8. Returns false if the JVM cannot supply the characters.
    pub fn with_utf_chars(self, string: Handle, read: impl FnOnce(*const c_char)) -> bool {
        let text =
            call!(self.0, slot::GET_STRING_UTF_CHARS, fn(Handle = string, usize = 0) -> Option<Handle>);
        let Some(text) = self.checked(text) else { return false };
        read(text.as_ptr().cast());
        call!(self.0, slot::RELEASE_STRING_UTF_CHARS, fn(Handle = string, Handle = text));
        true
    }

    /// This function exists only from JDK 9.
    pub fn module(self, class: Handle) -> Option<Handle> {
        self.checked(call!(self.0, slot::GET_MODULE, fn(Handle = class) -> Option<Handle>))
    }

    /// Calls a static method that returns nothing, and ignores any exception.
    pub fn call_static_void(self, class: Handle, method: Handle, arguments: &[Option<Handle>]) {
        let arguments = arguments.as_ptr();
        call!(self.0, slot::CALL_STATIC_VOID_METHOD_A, fn(Handle = class, Handle = method, *const Option<Handle> = arguments));
        self.clear_exception();
    }

    /// Calls a static method that returns an object. An argument of `None` stands for null, false or 0.
    pub fn call_static_boolean(self, class: Handle, method: Handle, arguments: &[Option<Handle>]) -> bool {
        let arguments = arguments.as_ptr();
        let result = call!(self.0, slot::CALL_STATIC_BOOLEAN_METHOD_A, fn(Handle = class, Handle = method, *const Option<Handle> = arguments) -> u8);
        self.clear_exception();
        result == JNI_TRUE
    }

    pub fn call_static_object(
        self,
        class: Handle,
        method: Handle,
        arguments: &[Option<Handle>],
    ) -> Option<Handle> {
        let arguments = arguments.as_ptr();
        self.checked(
            call!(self.0, slot::CALL_STATIC_OBJECT_METHOD_A, fn(Handle = class, Handle = method, *const Option<Handle> = arguments) -> Option<Handle>),
        )
    }
}
