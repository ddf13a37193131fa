//! The hooks that `jvmscope instrument` puts in a jar. They call a class in their own package, so that no module, bundle
//! or class loader needs to know of them. That *switch* class is equivalent to:
//!
//! ```java
//! final class $Jvmscope$0123 {
//!     static final MethodHandle OFF = MethodHandles.constant(Object.class, Object.class);
//!     static final MutableCallSite SITE = new MutableCallSite(OFF); // or null, if that is not safe
//!     static volatile int[] ids;
//!     static Class<?> virtualThreads;
//!     static void on() { SITE.setTarget(MethodHandles.constant(Object.class, Object.class)); }
//!     static void off() { SITE.setTarget(OFF); }
//!     static void at(Object thrown, int point, int index) {
//!         if (SITE == null || SITE.getTarget() != OFF) report(thrown, point, index, ids);
//!     }
//!     static void report(Object thrown, int point, int index, int[] ids) {
//!         if (ids != null && ids[index] != 0) record(thrown, point, ids[index], mounted());
//!     }
//!     static long mounted() {
//!         return virtualThreads != null && virtualThreads.isInstance(Thread.currentThread())
//!             ? Thread.currentThread().getId() : 0;
//!     }
//!     static native void record(Object thrown, int point, int method, long mounted);
//! }
//! ```
//!
//! A program may define a class's bytes in another loader, which has no switch class. So hooks go through a *relay*:
//!
//! ```java
//! private static void $jvmscope(Object thrown, int point, int index) {
//!     try { $Jvmscope$0123.at(thrown, point, index); } catch (LinkageError | Exception e) {}
//! }
//! ```
//!
//! The JIT compilers treat a call site's target as a constant, so a hook that is off compiles to nothing. Testing a
//! plain field instead slows H2 by 8%, and a volatile one by 27%.
//!
//! The agent binds `record` and sets the fields. It learns of a class's hooks from [`Marker`]s in the constant pool.
//! Jars outlive releases, so all of this, and the meaning of each point, is a released format.

use alloc::format;
use alloc::vec::Vec;
use core::ffi::CStr;

use super::assembler::{Assembler, Code, Member, static_member};
use super::code::{CATCH_ANY, STACK_MAPS_SINCE};
use super::constant_pool::{ConstantPool, INTERFACE_METHOD_REF, METHOD_REF, PoolAdditions};
use super::hooks::{CURRENT_THREAD, THREAD, THROWABLE};
use super::opcode::*;
use super::{Class, Result, SkipReason, access};

/// The class file version of Java 5, which needs no stack maps and runs wherever the jar did.
const VERSION: u16 = 49;
/// A package with more hooked methods gets a further switch class.
pub const MAX_METHODS: u16 = 1 << 12;
pub const SWITCH_PREFIX: &[u8] = b"$Jvmscope$";
pub const RELAY_NAME: &[u8] = b"$jvmscope";
pub const IDS: [&CStr; 2] = [c"ids", c"[I"];
pub const VIRTUAL_THREADS: [&CStr; 2] = [c"virtualThreads", c"Ljava/lang/Class;"];
pub const RECORD: [&CStr; 2] = [c"record", c"(Ljava/lang/Object;IIJ)V"];
pub const ON: [&CStr; 2] = [c"on", c"()V"];
pub const OFF: [&CStr; 2] = [c"off", c"()V"];
pub const AT: Member<'_> = [b"at", b"(Ljava/lang/Object;II)V"];

fn split_package(class: &[u8]) -> (&[u8], &[u8]) {
    let start = class.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
    class.split_at_checked(start).unwrap_or_default()
}

pub fn is_switch(class: &[u8]) -> bool {
    split_package(class).1.starts_with(SWITCH_PREFIX)
}

/// The name of the switch class with this `key` in the package of `class`.
pub fn switch_name(class: &[u8], key: &[u8]) -> Vec<u8> {
    [split_package(class).0, SWITCH_PREFIX, key].concat()
}

/// What `jvmscope instrument` did with a method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// This is the method's position in the switch class's table.
    Hooked(u16),
    Skipped(SkipReason),
    NotSelected,
}

/// A text constant that nothing refers to. A class with dormant hooks has one for each method that is not abstract.
pub struct Marker<'a> {
    pub key: &'a [u8],
    pub state: State,
    pub name: &'a [u8],
    pub descriptor: &'a [u8],
}

impl<'a> Marker<'a> {
    /// No name has a dot, so dots separate the parts.
    const PREFIX: &'static [u8] = b"<jvmscope>.";

    pub(super) fn text(&self) -> Vec<u8> {
        let state = match self.state {
            State::Hooked(index) => format!(".{index}."),
            State::Skipped(reason) => format!(".!{}.", reason as u8),
            State::NotSelected => "..".into(),
        };
        [Self::PREFIX, self.key, state.as_bytes(), self.name, b".", self.descriptor].concat()
    }

    fn parse(text: &'a [u8]) -> Option<Self> {
        let mut parts = text.strip_prefix(Self::PREFIX)?.split(|byte| *byte == b'.');
        let (key, state) = (parts.next()?, str::from_utf8(parts.next()?).ok()?);
        let state = match state.strip_prefix('!') {
            Some(reason) => State::Skipped(*SkipReason::ALL.get(reason.parse::<usize>().ok()?)?),
            None if state.is_empty() => State::NotSelected,
            None => State::Hooked(state.parse().ok().filter(|index| *index < MAX_METHODS)?),
        };
        Some(Self { key, state, name: parts.next()?, descriptor: parts.next()? })
    }

    pub(super) fn all_in(constants: &ConstantPool<'a>) -> Vec<Self> {
        constants.texts().filter_map(Self::parse).collect()
    }
}

pub(super) struct Relay {
    /// The constant that hooks call.
    pub constant: u16,
    /// Its `method_info`.
    pub method: Vec<u8>,
}

/// Returns the method through which a class's hooks call its switch class.
///
/// An interface with no code but its initializer gets none. It may be an annotation or from before Java 8, which allow no such method.
pub(super) fn relay(class: &Class<'_>, switch: &[u8], pool: &mut PoolAdditions<'_>) -> Result<Option<Relay>> {
    let is_interface = class.access & access::INTERFACE != 0;
    if is_interface
        && class.methods.iter().all(|method| method.code().is_none() || method.name == b"<clinit>")
    {
        return Ok(None);
    }
    let [name, descriptor] = AT;
    let [high, low] = pool.member(METHOD_REF, switch, name, descriptor)?.to_be_bytes();
    let call = [ALOAD_0, ILOAD_1, ILOAD_2, INVOKESTATIC, high, low, RETURN];
    let caught = [pool.class(b"java/lang/LinkageError")?, pool.class(b"java/lang/Exception")?];
    let code = Code {
        bytes: &[&call[..], &[RETURN]].concat(),
        handler: Some((call.len() as u16, &caught)),
        target: (class.version >= STACK_MAPS_SINCE).then_some(call.len() as u8),
        ..Code::default()
    };
    let (tag, member) =
        (if is_interface { INTERFACE_METHOD_REF } else { METHOD_REF }, [RELAY_NAME, descriptor]);
    Ok(Some(Relay {
        constant: pool.member_of(tag, class.this_class, member)?,
        method: static_member(pool, access::PRIVATE | access::SYNTHETIC, member, &code)?,
    }))
}

/// Returns code that ends the class's initializer where `java.lang.invoke` might fail to initialize, which would break
/// every lambda in the JVM: near the end of the stack, or in code that the JDK calls as it starts or loads its classes.
fn return_unless_safe(class: &mut Assembler<'_>, name: &[u8]) -> Result<Vec<u8>> {
    const STRING: &[u8] = b"java/lang/String";
    /// Calling a method with this many locals proves that the stack has 128 KB free.
    const WIDE_FRAME: u16 = 16 << 10;
    let needs_stack: Member<'_> = [b"needsStack", b"()V"];
    class.add(0, needs_stack, &Code { bytes: &[RETURN], more_locals: WIDE_FRAME, ..Code::default() })?;
    let security_manager: Member<'_> = [b"getSecurityManager", b"()Ljava/lang/SecurityManager;"];
    let mut code = [
        &class.instruction(INVOKESTATIC, name, needs_stack)?[..],
        &class.instruction(INVOKESTATIC, b"java/lang/System", security_manager)?,
        &[IFNULL, 0, 4, RETURN, NEW],
        &class.pool.class(THROWABLE)?.to_be_bytes(),
        &[DUP],
        &class.instruction(INVOKESPECIAL, THROWABLE, [b"<init>", b"()V"])?,
        &class.instruction(
            INVOKEVIRTUAL,
            THROWABLE,
            [b"getStackTrace", b"()[Ljava/lang/StackTraceElement;"],
        )?,
        &class.instruction(
            INVOKESTATIC,
            b"java/util/Arrays",
            [b"toString", b"([Ljava/lang/Object;)Ljava/lang/String;"],
        )?,
        &[ASTORE_0],
    ]
    .concat();
    let contains = class.instruction(INVOKEVIRTUAL, STRING, [b"contains", b"(Ljava/lang/CharSequence;)Z"])?;
    for frame in [&b".initSystemClassLoader("[..], b"sun.instrument."] {
        let text = class.pool.string(frame)?.to_be_bytes();
        code.extend([&[ALOAD_0, LDC_W][..], &text, &contains, &[IFEQ, 0, 4, RETURN]].concat());
    }
    Ok(code)
}

/// Adds the call site and its methods. Returns the test with which a hook begins, less its last jump.
fn add_call_site(class: &mut Assembler<'_>, name: &[u8]) -> Result<Vec<u8>> {
    const SITE_CLASS: &[u8] = b"java/lang/invoke/MutableCallSite";
    const TAKES_HANDLE: &[u8] = b"(Ljava/lang/invoke/MethodHandle;)V";
    let fields: [Member<'_>; 2] =
        [[b"OFF", b"Ljava/lang/invoke/MethodHandle;"], [b"SITE", b"Ljava/lang/invoke/MutableCallSite;"]];
    for field in fields {
        class.add(access::FINAL, field, &Code::default())?;
    }
    let [get_off, get_site] = fields.map(|field| class.instruction(GETSTATIC, name, field));
    let [put_off, put_site] = fields.map(|field| class.instruction(PUTSTATIC, name, field));
    let (get_off, get_site) = (get_off?, get_site?);
    let constant: Member<'_> =
        [b"constant", b"(Ljava/lang/Class;Ljava/lang/Object;)Ljava/lang/invoke/MethodHandle;"];
    let new_handle = [
        &[LDC_W][..],
        &class.pool.class(b"java/lang/Object")?.to_be_bytes(),
        &[DUP],
        &class.instruction(INVOKESTATIC, b"java/lang/invoke/MethodHandles", constant)?,
    ]
    .concat();

    // A class whose initializer fails is unusable for good, as it would be on Java 6 or at the end of a thread's stack.
    let mut initializer = [
        &return_unless_safe(class, name)?[..],
        &new_handle,
        &put_off?,
        &[NEW],
        &class.pool.class(SITE_CLASS)?.to_be_bytes(),
        &[DUP],
        &get_off,
        &class.instruction(INVOKESPECIAL, SITE_CLASS, [b"<init>", TAKES_HANDLE])?,
        &put_site?,
        &[RETURN],
    ]
    .concat();
    let handler = Some((initializer.len() as u16, &[CATCH_ANY][..]));
    initializer.push(RETURN);
    class.add(0, [b"<clinit>", b"()V"], &Code { bytes: &initializer, handler, ..Code::default() })?;

    let set_target = class.instruction(INVOKEVIRTUAL, SITE_CLASS, [b"setTarget", TAKES_HANDLE])?;
    for (method, target) in [(ON, &new_handle[..]), (OFF, &get_off)] {
        let bytes = &[&get_site, target, &set_target, &[RETURN]].concat();
        class.add(0, method.map(CStr::to_bytes), &Code { bytes, ..Code::default() })?;
    }
    let get_target =
        class.instruction(INVOKEVIRTUAL, SITE_CLASS, [b"getTarget", b"()Ljava/lang/invoke/MethodHandle;"])?;
    Ok([get_site, [IFNULL, 0, 15], get_site, get_target, get_off].concat())
}

/// Returns the class file of a switch class with this name.
pub fn class(name: &[u8]) -> Result<Vec<u8>> {
    let empty = ConstantPool::empty();
    let mut class = Assembler::new(&empty);
    let [ids, virtual_threads, record] =
        [IDS, VIRTUAL_THREADS, RECORD].map(|member| member.map(CStr::to_bytes));
    let (report, mounted): (Member<'_>, Member<'_>) =
        ([b"report", b"(Ljava/lang/Object;II[I)V"], [b"mounted", b"()J"]);
    let add = |class: &mut Assembler<'_>, method, parts: &[&[u8]]| {
        class.add(0, method, &Code { bytes: &parts.concat(), ..Code::default() })
    };
    class.add(access::VOLATILE, ids, &Code::default())?;
    class.add(0, virtual_threads, &Code::default())?;
    class.add(access::NATIVE, record, &Code::default())?;

    let is_off = add_call_site(&mut class, name)?;

    // Each jump below goes to its method's last return.
    let (get_ids, call_report) =
        (class.instruction(GETSTATIC, name, ids)?, class.instruction(INVOKESTATIC, name, report)?);
    let arguments = [ALOAD_0, ILOAD_1, ILOAD_2];
    add(&mut class, AT, &[&is_off, &[IF_ACMPEQ, 0, 12], &arguments, &get_ids, &call_report, &[RETURN]])?;
    let calls =
        [class.instruction(INVOKESTATIC, name, mounted)?, class.instruction(INVOKESTATIC, name, record)?];
    let id: &[u8] = &[ALOAD_3, ILOAD_2, IALOAD];
    let checks = [&[ALOAD_3, IFNULL, 0, 20], id, &[IFEQ, 0, 14]].concat();
    add(&mut class, report, &[&checks, &[ALOAD_0, ILOAD_1], id, calls.as_flattened(), &[RETURN]])?;

    let get_class = class.instruction(GETSTATIC, name, virtual_threads)?;
    let current = class.instruction(INVOKESTATIC, THREAD, CURRENT_THREAD)?;
    let is_instance =
        class.instruction(INVOKEVIRTUAL, b"java/lang/Class", [b"isInstance", b"(Ljava/lang/Object;)Z"])?;
    let get_id = class.instruction(INVOKEVIRTUAL, THREAD, [b"getId", b"()J"])?;
    let checks = [get_class, [IFNULL, 0, 22], get_class, current, is_instance, [IFEQ, 0, 10]];
    add(&mut class, mounted, &[checks.as_flattened(), &current, &get_id, &[LRETURN, LCONST_0, LRETURN]])?;
    class.finish(name, 0, VERSION)
}
