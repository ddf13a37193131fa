//! The class that rewritten methods call, which is in effect:
//!
//! ```java
//! public final class Hooks {
//!     static boolean virtualThreads;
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
//! A method's number comes in halves, as a constant for each would stay in its class's pool for good.

use alloc::vec::Vec;
use core::ffi::CStr;

use super::Result;
use super::bytes::Write;
use super::constants::{Additions, Constants, FIELD, METHOD};
use super::instruction::{INVOKESTATIC, RETURN};

/// It is in `java.lang`, which every class loader can see and every module reads.
pub const CLASS_PREFIX: &str = "java/lang/JvmscopeHooks$";
pub const AT: [&[u8]; 2] = [b"at", b"(III)V"];
pub const RECORD: [&CStr; 2] = [c"record", c"(IIJ)V"];
pub const LINK_TWIN: [&CStr; 2] = [c"linkTwin", c"()V"];
pub const VIRTUAL_THREADS: [&CStr; 2] = [c"virtualThreads", c"Z"];
pub const VIRTUAL_THREAD_CLASS: &CStr = c"java/lang/BaseVirtualThread";
/// The classes that hooked code names, besides this one.
pub const THROWABLE: &[u8] = b"java/lang/Throwable";
pub const OVERFLOW: &[u8] = b"java/lang/StackOverflowError";

/// Where in a method a hook is: the low bits of `at`'s first argument.
pub mod point {
    pub const ENTRY: u16 = 0;
    pub const RETURN: u16 = 1;
    pub const THROW: u16 = 2;
    /// A constructor is about to call a hooked one, for the same object.
    pub const DELEGATES: u16 = 3;
    /// It has come back from that call.
    pub const RESUMES: u16 = 4;
    /// The other is not hooked. The rest of the argument is the place of the call, masked by [`PLACE`].
    pub const DELEGATES_UNSEEN: u16 = 5;
    pub const BITS: u32 = 3;
    pub const PLACE: u16 = 0xfff;
}

pub fn twin(name: &[u8]) -> Vec<u8> {
    [name, b"$"].concat()
}

pub fn class(name: &[u8]) -> Result<Vec<u8>> {
    const THREAD: &[u8] = b"java/lang/Thread";
    const PUBLIC: u16 = 1;
    const STATIC: u16 = 8;
    let none = Constants::none();
    let (mut pool, mut body) = (Additions::to(&none), Vec::new());
    let (record, switch) = (RECORD.map(CStr::to_bytes), VIRTUAL_THREADS.map(CStr::to_bytes));
    let mounted: [&[u8]; 2] = [b"mounted", b"()J"];
    let mut using = |opcode: u8, tag: u8, class: &[u8], [name, descriptor]: [&[u8]; 2]| {
        pool.member(tag, class, name, descriptor).map(u16::to_be_bytes).map(|[high, low]| [opcode, high, low])
    };
    let current = using(INVOKESTATIC, METHOD, THREAD, [b"currentThread", b"()Ljava/lang/Thread;"])?;
    let get_switch = using(178, FIELD, name, switch)?;
    let get_id = using(182, METHOD, THREAD, [b"threadId", b"()J"])?;
    let touch_twin: [&[u8]; 2] = [b"touchTwin", b"()V"];
    let link_code = [&using(INVOKESTATIC, METHOD, name, touch_twin)?[..], &[RETURN]].concat();
    let touch_code = [&using(178, FIELD, &twin(name), switch)?[..], &[RETURN]].concat();
    let at_code = [
        // iload_0, iload_1, bipush 16, ishl, iload_2, i2c, ior
        &[26, 27, 16, 16, 120, 28, 146, 128][..],
        &using(INVOKESTATIC, METHOD, name, mounted)?,
        &using(INVOKESTATIC, METHOD, name, record)?,
        &[RETURN],
    ]
    .concat();
    let [high, low] = pool.class(VIRTUAL_THREAD_CLASS.to_bytes())?.to_be_bytes();
    // Each ifeq (153) goes to the lconst_0 (9) at 22. 193 is instanceof, and 173 lreturn.
    let mounted_code = [
        &get_switch[..],
        &[153, 0, 19],
        &current,
        &[193, high, low, 153, 0, 10],
        &current,
        &get_id,
        &[173, 9, 173],
    ]
    .concat();

    // Public, final and synthetic, with no interfaces and one field.
    [0x1031, pool.class(name)?, pool.class(b"java/lang/Object")?, 0, 1]
        .into_iter()
        .for_each(|word| body.u16(word));
    let mut member =
        |body: &mut Vec<u8>, access: u16, [name, descriptor]: [&[u8]; 2], code: &[u8], frames: &[u8]| {
            [access, pool.text(name)?, pool.text(descriptor)?].into_iter().for_each(|word| body.u16(word));
            body.u16((!code.is_empty()).into());
            if !code.is_empty() {
                // Four words of stack, and three locals.
                let mut attribute = Vec::from([0, 4, 0, 3]);
                attribute.sized(code);
                [0, 1, pool.text(b"StackMapTable")?].into_iter().for_each(|word| attribute.u16(word));
                attribute.sized(frames);
                body.u16(pool.text(b"Code")?);
                body.sized(&attribute);
            }
            Ok(())
        };
    member(&mut body, STATIC, switch, &[], &[])?;
    body.u16(5);
    member(&mut body, STATIC, LINK_TWIN.map(CStr::to_bytes), &link_code, &[0, 0])?;
    member(&mut body, STATIC, touch_twin, &touch_code, &[0, 0])?;
    member(&mut body, PUBLIC | STATIC, AT, &at_code, &[0, 0])?;
    member(&mut body, STATIC, mounted, &mounted_code, &[0, 1, 22])?;
    member(&mut body, STATIC | super::NATIVE, record, &[], &[])?;
    body.u16(0);

    let mut class = Vec::from(*b"\xca\xfe\xba\xbe\0\0\0\x34");
    pool.write(&mut class)?;
    class.extend(body);
    Ok(class)
}
