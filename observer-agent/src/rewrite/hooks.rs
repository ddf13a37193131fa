//! Generates the class that rewritten methods call, which is equivalent to:
//!
//! ```java
//! public final class Hooks {
//!     static boolean virtualThreads;
//!     @DontInline
//!     public static void at(Object thrown, int point, int high, int low) {
//!         record(thrown, point, high << 16 | (char) low, mounted());
//!     }
//!     public static native void value(int value, int what, int high, int low); // and one for each other type
//!     static long mounted() {
//!         return virtualThreads && Thread.currentThread() instanceof BaseVirtualThread
//!             ? Thread.currentThread().threadId() : 0;
//!     }
//!     static native void record(Object thrown, int point, int method, long mounted);
//!     static void linkTwin() { touchTwin(); }
//!     static void touchTwin() { boolean unused = Hooks$.virtualThreads; }
//! }
//! ```
//!
//! One method serves every point, so that a call whose entry had room on the stack has room for its end.
//! A method's id is passed in two halves, because an int constant would stay in the class's constant pool for good.

use alloc::vec::Vec;
use core::ffi::CStr;

use super::assembler::{Assembler, Code, Member};
use super::constant_pool::ConstantPool;
use super::opcode::*;
use super::{Result, access};

/// The class file version of Java 8.
const VERSION: u16 = 52;

/// With `at` inlined at each hook, the JIT compilers take half as long again. JDK 8 has the second name.
const DONT_INLINE: [&[u8]; 2] =
    [b"Ljdk/internal/vm/annotation/DontInline;", b"Ljava/lang/invoke/DontInline;"];

/// The class is in `java.lang`, which every class loader can see and every module reads.
pub const CLASS_PREFIX: &str = "java/lang/JvmscopeHooks$";
pub const AT: Member<'_> = [b"at", b"(Ljava/lang/Object;III)V"];
pub const RECORD: [&CStr; 2] = [c"record", c"(Ljava/lang/Object;IIJ)V"];
pub const VALUE: &CStr = c"value";
/// The descriptors of [`VALUE`]. A `byte` or a `short` is passed as an `int`, and the last is for all other references.
pub const VALUE_DESCRIPTORS: [&CStr; 8] = [
    c"(ZIII)V",
    c"(CIII)V",
    c"(IIII)V",
    c"(JIII)V",
    c"(FIII)V",
    c"(DIII)V",
    c"(Ljava/lang/String;III)V",
    c"(Ljava/lang/Object;III)V",
];
pub const LINK_TWIN: [&CStr; 2] = [c"linkTwin", c"()V"];
pub const VIRTUAL_THREADS: [&CStr; 2] = [c"virtualThreads", c"Z"];
pub const VIRTUAL_THREAD_CLASS: &CStr = c"java/lang/BaseVirtualThread";
pub(super) const THREAD: &[u8] = b"java/lang/Thread";
pub(super) const CURRENT_THREAD: Member<'_> = [b"currentThread", b"()Ljava/lang/Thread;"];
/// Hooked code refers to these two classes, besides the hooks class.
pub const THROWABLE: &[u8] = b"java/lang/Throwable";
pub const STACK_OVERFLOW_ERROR: &[u8] = b"java/lang/StackOverflowError";

/// Where in a method a hook is: the low bits of `at`'s `point`.
pub mod point {
    pub const ENTRY: u16 = 0;
    pub const RETURN: u16 = 1;
    pub const THROW: u16 = 2;
    /// A constructor is about to call `super(...)` or `this(...)`, and the callee is hooked.
    pub const DELEGATES: u16 = 3;
    /// The constructor has returned from that call.
    pub const RESUMES: u16 = 4;
    /// Like [`DELEGATES`], but the callee is not hooked. The higher bits are the call's offset, masked by [`OFFSET_MASK`].
    pub const DELEGATES_TO_UNHOOKED: u16 = 5;
    pub const BITS: u32 = 3;
    pub const OFFSET_MASK: u16 = 0xfff;
    /// This is added to [`THROW`] in a method whose values are captured.
    pub const WITH_MESSAGE: u16 = 1 << BITS;
}

/// What a value is to its call. A number below these is the position of a path that begins at the value.
pub mod what {
    /// The value is to be ignored, and the method has no arguments.
    pub const NO_ARGUMENTS: u16 = 0x2000;
    pub const FIRST_ARGUMENT: u16 = 0x2001;
    pub const ARGUMENT: u16 = 0x2002;
    pub const RESULT: u16 = 0x2003;
    /// This is added for the first value of an entry or a return.
    pub const FIRST: u16 = 0x4000;
}

/// Returns the method that takes a value with this descriptor.
pub fn value_hook(descriptor: &[u8]) -> Member<'static> {
    let [.., for_objects] = VALUE_DESCRIPTORS;
    let passed = if matches!(descriptor, b"B" | b"S") { b"I" } else { descriptor };
    let takes_it =
        |hook: &&CStr| hook.to_bytes().get(1..).and_then(|rest| rest.strip_suffix(b"III)V")) == Some(passed);
    [VALUE, VALUE_DESCRIPTORS.into_iter().find(takes_it).unwrap_or(for_objects)].map(CStr::to_bytes)
}

pub fn twin(name: &[u8]) -> Vec<u8> {
    [name, b"$"].concat()
}

/// Returns the class file of a hooks class with this name.
pub fn class(name: &[u8]) -> Result<Vec<u8>> {
    let empty = ConstantPool::empty();
    let mut class = Assembler::new(&empty);
    let [record, virtual_threads, link_twin] =
        [RECORD, VIRTUAL_THREADS, LINK_TWIN].map(|member| member.map(CStr::to_bytes));
    let (mounted, touch_twin): (Member<'_>, Member<'_>) = ([b"mounted", b"()J"], [b"touchTwin", b"()V"]);
    class.add(0, virtual_threads, &Code::default())?;
    for (method, instruction) in [
        (link_twin, class.instruction(INVOKESTATIC, name, touch_twin)?),
        (touch_twin, class.instruction(GETSTATIC, &twin(name), virtual_threads)?),
    ] {
        class.add(0, method, &Code { bytes: &[&instruction[..], &[RETURN]].concat(), ..Code::default() })?;
    }
    let calls =
        [class.instruction(INVOKESTATIC, name, mounted)?, class.instruction(INVOKESTATIC, name, record)?];
    let arguments = [ALOAD_0, ILOAD_1, ILOAD_2, BIPUSH, 16, ISHL, ILOAD_3, I2C, IOR];
    let bytes = &[&arguments, calls.as_flattened(), &[RETURN]].concat();
    class.add(access::PUBLIC, AT, &Code { bytes, annotations: &DONT_INLINE, ..Code::default() })?;

    let current = class.instruction(INVOKESTATIC, THREAD, CURRENT_THREAD)?;
    let [high, low] = class.pool.class(VIRTUAL_THREAD_CLASS.to_bytes())?.to_be_bytes();
    // Both branches, at offsets 3 and 12, go to the final `return 0`.
    const RETURN_ZERO_AT: u8 = 22;
    let bytes = &[
        &class.instruction(GETSTATIC, name, virtual_threads)?[..],
        &[IFEQ, 0, RETURN_ZERO_AT - 3],
        &current,
        &[INSTANCEOF, high, low, IFEQ, 0, RETURN_ZERO_AT - 12],
        &current,
        &class.instruction(INVOKEVIRTUAL, THREAD, [b"threadId", b"()J"])?,
        &[LRETURN, LCONST_0, LRETURN],
    ]
    .concat();
    class.add(0, mounted, &Code { bytes, target: Some(RETURN_ZERO_AT), ..Code::default() })?;

    for descriptor in VALUE_DESCRIPTORS {
        class.add(
            access::PUBLIC | access::NATIVE,
            [VALUE, descriptor].map(CStr::to_bytes),
            &Code::default(),
        )?;
    }
    class.add(access::NATIVE, record, &Code::default())?;
    class.finish(name, access::PUBLIC, VERSION)
}
