//! Generates the class that rewritten methods call, which is equivalent to:
//!
//! ```java
//! public final class Hooks {
//!     static boolean virtualThreads;
//!     @DontInline
//!     public static void at(int point, int high, int low) { record(point, high << 16 | (char) low, mounted()); }
//!     static long mounted() {
//!         return virtualThreads && Thread.currentThread() instanceof BaseVirtualThread
//!             ? Thread.currentThread().threadId() : 0;
//!     }
//!     static native void record(int point, int method, long mounted);
//!     static void linkTwin() { touchTwin(); }
//!     static void touchTwin() { boolean unused = Hooks$.virtualThreads; }
//! }
//! ```
//!
//! A method's id is passed in two halves, because an int constant would stay in the class's constant pool for good.

use alloc::vec::Vec;
use core::ffi::CStr;

use super::bytes::Write;
use super::constant_pool::{ConstantPool, FIELD_REF, METHOD_REF, PoolAdditions};
use super::opcode::*;
use super::{MAGIC, Result, access};

/// The class file version of Java 8, as a minor and a major number.
const VERSION: [u16; 2] = [0, 52];
/// These limits are enough for every method of the class.
const MAX_STACK: u16 = 4;
const MAX_LOCALS: u16 = 3;

/// With `at` inlined at each hook, the JIT compilers take half as long again. JDK 8 has the second name.
const DONT_INLINE: [&[u8]; 2] =
    [b"Ljdk/internal/vm/annotation/DontInline;", b"Ljava/lang/invoke/DontInline;"];

/// The class is in `java.lang`, which every class loader can see and every module reads.
pub const CLASS_PREFIX: &str = "java/lang/JvmscopeHooks$";
pub const AT: [&[u8]; 2] = [b"at", b"(III)V"];
pub const RECORD: [&CStr; 2] = [c"record", c"(IIJ)V"];
pub const LINK_TWIN: [&CStr; 2] = [c"linkTwin", c"()V"];
pub const VIRTUAL_THREADS: [&CStr; 2] = [c"virtualThreads", c"Z"];
pub const VIRTUAL_THREAD_CLASS: &CStr = c"java/lang/BaseVirtualThread";
/// Hooked code refers to these two classes, besides the hooks class.
pub const THROWABLE: &[u8] = b"java/lang/Throwable";
pub const STACK_OVERFLOW_ERROR: &[u8] = b"java/lang/StackOverflowError";

/// Where in a method a hook is: the low bits of `at`'s first argument.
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
}

pub fn twin(name: &[u8]) -> Vec<u8> {
    [name, b"$"].concat()
}

/// Returns the class file of a hooks class with this name.
pub fn class(name: &[u8]) -> Result<Vec<u8>> {
    const THREAD: &[u8] = b"java/lang/Thread";
    let empty = ConstantPool::empty();
    let (mut pool, mut body) = (PoolAdditions::to(&empty), Vec::new());
    let (record, virtual_threads) = (RECORD.map(CStr::to_bytes), VIRTUAL_THREADS.map(CStr::to_bytes));
    let mounted: [&[u8]; 2] = [b"mounted", b"()J"];
    let mut member_instruction = |opcode: u8, tag: u8, class: &[u8], [name, descriptor]: [&[u8]; 2]| {
        pool.member(tag, class, name, descriptor).map(u16::to_be_bytes).map(|[high, low]| [opcode, high, low])
    };
    let current =
        member_instruction(INVOKESTATIC, METHOD_REF, THREAD, [b"currentThread", b"()Ljava/lang/Thread;"])?;
    let get_virtual_threads = member_instruction(GETSTATIC, FIELD_REF, name, virtual_threads)?;
    let get_id = member_instruction(INVOKEVIRTUAL, METHOD_REF, THREAD, [b"threadId", b"()J"])?;
    let touch_twin: [&[u8]; 2] = [b"touchTwin", b"()V"];
    let link_code =
        [&member_instruction(INVOKESTATIC, METHOD_REF, name, touch_twin)?[..], &[RETURN]].concat();
    let touch_code =
        [&member_instruction(GETSTATIC, FIELD_REF, &twin(name), virtual_threads)?[..], &[RETURN]].concat();
    let at_code = [
        &[ILOAD_0, ILOAD_1, BIPUSH, 16, ISHL, ILOAD_2, I2C, IOR][..],
        &member_instruction(INVOKESTATIC, METHOD_REF, name, mounted)?,
        &member_instruction(INVOKESTATIC, METHOD_REF, name, record)?,
        &[RETURN],
    ]
    .concat();
    let [high, low] = pool.class(VIRTUAL_THREAD_CLASS.to_bytes())?.to_be_bytes();
    // Both branches, at offsets 3 and 12, go to the final `return 0`.
    const RETURN_ZERO_AT: u8 = 22;
    let mounted_code = [
        &get_virtual_threads[..],
        &[IFEQ, 0, RETURN_ZERO_AT - 3],
        &current,
        &[INSTANCEOF, high, low, IFEQ, 0, RETURN_ZERO_AT - 12],
        &current,
        &get_id,
        &[LRETURN, LCONST_0, LRETURN],
    ]
    .concat();

    body.u16(access::PUBLIC | access::FINAL | access::SUPER | access::SYNTHETIC);
    body.u16(pool.class(name)?);
    body.u16(pool.class(b"java/lang/Object")?);
    body.u16(0); // interfaces_count
    // The type of a `same_frame` is its offset, so `same_frames` is both the offsets and the table's entries.
    let mut member =
        |body: &mut Vec<u8>, access: u16, [name, descriptor]: [&[u8]; 2], code: &[u8], same_frames: &[u8]| {
            body.u16(access);
            body.u16(pool.text(name)?);
            body.u16(pool.text(descriptor)?);
            let is_hook = name == AT[0];
            body.u16(u16::from(!code.is_empty()) + u16::from(is_hook)); // attributes_count
            if is_hook {
                let mut annotations = Vec::new();
                annotations.u16(DONT_INLINE.len() as u16);
                for annotation in DONT_INLINE {
                    annotations.u16(pool.text(annotation)?);
                    annotations.u16(0); // num_element_value_pairs
                }
                body.u16(pool.text(b"RuntimeVisibleAnnotations")?);
                body.length_prefixed(&annotations);
            }
            if !code.is_empty() {
                let mut attribute = Vec::new();
                attribute.u16(MAX_STACK);
                attribute.u16(MAX_LOCALS);
                attribute.length_prefixed(code);
                attribute.u16(0); // exception_table_length
                attribute.u16(1); // attributes_count
                attribute.u16(pool.text(b"StackMapTable")?);
                attribute.length_prefixed(&[&(same_frames.len() as u16).to_be_bytes(), same_frames].concat());
                body.u16(pool.text(b"Code")?);
                body.length_prefixed(&attribute);
            }
            Ok(())
        };
    body.u16(1); // fields_count
    member(&mut body, access::STATIC, virtual_threads, &[], &[])?;
    body.u16(5); // methods_count
    member(&mut body, access::STATIC, LINK_TWIN.map(CStr::to_bytes), &link_code, &[])?;
    member(&mut body, access::STATIC, touch_twin, &touch_code, &[])?;
    member(&mut body, access::PUBLIC | access::STATIC, AT, &at_code, &[])?;
    member(&mut body, access::STATIC, mounted, &mounted_code, &[RETURN_ZERO_AT])?;
    member(&mut body, access::STATIC | access::NATIVE, record, &[], &[])?;
    body.u16(0); // attributes_count

    let mut class = Vec::from(MAGIC);
    class.extend(VERSION.map(u16::to_be_bytes).as_flattened());
    pool.write(&mut class)?;
    class.extend(body);
    Ok(class)
}
