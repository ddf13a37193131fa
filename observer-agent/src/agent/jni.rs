//! The part of JNI that the agent uses. A call that throws gives `None`, and leaves no exception pending.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::{NonNull, null_mut};

/// A reference to an object, or the id of a field or a method.
pub type Handle = NonNull<c_void>;
pub type Table = *mut *const *const c_void;

/// Calls a function of an interface's table, by its position there.
macro_rules! call {
    ($table:expr, $position:expr, fn($($kind:ty = $argument:expr),*) $(-> $result:ty)?) => {{
        type Function = unsafe extern "C" fn($crate::agent::jni::Table $(, $kind)*) $(-> $result)?;
        // SAFETY: the JVM gave the table, and the position and signature are those of jni.h or jvmti.h.
        unsafe { core::mem::transmute::<*const core::ffi::c_void, Function>(*(*$table).add($position))($table $(, $argument)*) }
    }};
}
pub(super) use call;

const VERSION_1_6: i32 = 0x1_0006;

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Vm(pub Table);

impl Vm {
    pub fn environment(self, version: i32) -> Option<Table> {
        let mut table = null_mut();
        (call!(self.0, 6, fn(&mut Table = &mut table, i32 = version) -> i32) == 0).then_some(table)
    }

    /// Makes this thread one of the JVM's, for as long as `work` takes.
    pub fn attached<R>(self, work: impl FnOnce(Jni) -> R) -> Option<R> {
        #[repr(C)]
        struct Arguments(i32, *const c_char, Option<Handle>);
        let (mut table, arguments) = (null_mut(), Arguments(VERSION_1_6, c"jvmscope".as_ptr(), None));
        let attached = call!(self.0, 7, fn(&mut Table = &mut table, &Arguments = &arguments) -> i32) == 0;
        attached.then(|| {
            let result = work(Jni(table));
            call!(self.0, 5, fn() -> i32);
            result
        })
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Jni(pub Table);

impl Jni {
    fn checked<T>(self, result: Option<T>) -> Option<T> {
        if call!(self.0, 228, fn() -> u8) == 0 {
            return result;
        }
        call!(self.0, 17, fn());
        None
    }

    /// Frees the references that `work` makes.
    pub fn framed<R>(self, work: impl FnOnce() -> Option<R>) -> Option<R> {
        self.checked((call!(self.0, 19, fn(i32 = 16) -> i32) == 0).then_some(()))?;
        let result = work();
        call!(self.0, 20, fn(Option<Handle> = None) -> Option<Handle>);
        result
    }

    /// Only so that `-Xcheck:jni` does not warn of them.
    pub fn expect_references(self, count: usize) {
        self.checked(Some(call!(self.0, 26, fn(i32 = count.min(1 << 16) as i32) -> i32)));
    }

    pub fn keep(self, object: Handle) -> Option<Handle> {
        call!(self.0, 21, fn(Handle = object) -> Option<Handle>)
    }

    /// For what [`Jni::keep`] gave.
    pub fn let_go(self, kept: Handle) {
        call!(self.0, 22, fn(Handle = kept));
    }

    pub fn define_boot_class(self, bytes: &[u8]) -> Option<Handle> {
        let (start, length) = (bytes.as_ptr(), bytes.len() as i32);
        self.checked(
            call!(self.0, 5, fn(usize = 0, usize = 0, *const u8 = start, i32 = length) -> Option<Handle>),
        )
    }

    pub fn class(self, name: &CStr) -> Option<Handle> {
        self.checked(call!(self.0, 6, fn(*const c_char = name.as_ptr()) -> Option<Handle>))
    }

    pub fn register(self, class: Handle, [name, descriptor]: [&CStr; 2], function: *const ()) -> Option<()> {
        let method = [name.as_ptr().cast(), descriptor.as_ptr().cast(), function];
        let status = call!(self.0, 215, fn(Handle = class, &[*const (); 3] = &method, i32 = 1) -> i32);
        self.checked((status == 0).then_some(()))
    }

    fn member(self, position: usize, class: Handle, names: [&CStr; 2]) -> Option<Handle> {
        let [name, descriptor] = names.map(CStr::as_ptr);
        self.checked(
            call!(self.0, position, fn(Handle = class, *const c_char = name, *const c_char = descriptor) -> Option<Handle>),
        )
    }

    pub fn field(self, class: Handle, names: [&CStr; 2]) -> Option<Handle> {
        self.member(94, class, names)
    }

    pub fn static_method(self, class: Handle, names: [&CStr; 2]) -> Option<Handle> {
        self.member(113, class, names)
    }

    pub fn switch_on(self, class: Handle, names: [&CStr; 2]) -> Option<()> {
        let field = self.member(144, class, names)?;
        call!(self.0, 155, fn(Handle = class, Handle = field, u8 = 1));
        Some(())
    }

    pub fn object_field(self, object: Handle, field: Handle) -> Option<Handle> {
        call!(self.0, 95, fn(Handle = object, Handle = field) -> Option<Handle>)
    }

    pub fn int_field(self, object: Handle, field: Handle) -> i32 {
        call!(self.0, 100, fn(Handle = object, Handle = field) -> i32)
    }

    pub fn release(self, local: Handle) {
        call!(self.0, 23, fn(Handle = local));
    }

    pub fn long_field(self, object: Handle, field: Handle) -> i64 {
        call!(self.0, 101, fn(Handle = object, Handle = field) -> i64)
    }

    pub fn string(self, text: &CStr) -> Option<Handle> {
        self.checked(call!(self.0, 167, fn(*const c_char = text.as_ptr()) -> Option<Handle>))
    }

    /// `read` gets the string in modified UTF-8.
    pub fn with_text(self, string: Handle, read: impl FnOnce(*const c_char)) -> Option<()> {
        let text = self.checked(call!(self.0, 169, fn(Handle = string, usize = 0) -> Option<Handle>))?;
        read(text.as_ptr().cast());
        call!(self.0, 170, fn(Handle = string, Handle = text));
        Some(())
    }

    /// Only from JDK 9.
    pub fn module(self, class: Handle) -> Option<Handle> {
        self.checked(call!(self.0, 233, fn(Handle = class) -> Option<Handle>))
    }

    /// For a method that returns nothing.
    pub fn run_static(self, class: Handle, method: Handle, arguments: &[Option<Handle>]) -> Option<()> {
        let arguments = arguments.as_ptr();
        call!(self.0, 143, fn(Handle = class, Handle = method, *const Option<Handle> = arguments));
        self.checked(Some(()))
    }

    /// For a method that returns an object. `None` stands for null, false or 0.
    pub fn call_static(self, class: Handle, method: Handle, arguments: &[Option<Handle>]) -> Option<Handle> {
        let arguments = arguments.as_ptr();
        self.checked(
            call!(self.0, 116, fn(Handle = class, Handle = method, *const Option<Handle> = arguments) -> Option<Handle>),
        )
    }
}
