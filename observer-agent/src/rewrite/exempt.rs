//! Recognises the few methods that must not be changed, because the JVM or the hooks themselves depend on them.

use super::bytes::Reader;
use super::constant_pool::ConstantPool;
use super::hooks::CLASS_PREFIX;
use super::{Method, dormant};

/// jvmscope or the JVM generates these classes. From JDK 9 the JVM does not pass its own to `ClassFileLoadHook`.
pub fn is_generated(class: &[u8]) -> bool {
    class.starts_with(CLASS_PREFIX.as_bytes())
        || dormant::is_switch(class)
        || class.windows(9).any(|part| part == b"$$Lambda$")
        || [&b"MH"[..], b"DMH", b"BMH", b"NFI"]
            .iter()
            .any(|kind| class.strip_prefix(b"java/lang/invoke/LambdaForm$") == Some(kind))
}

pub fn is_exempt(class: &[u8], method: &Method<'_>, constants: &ConstantPool<'_>) -> bool {
    // A finalizer that is no longer empty would have every instance queued for finalization.
    let is_empty = || method.bytecode().is_some_and(|bytecode| bytecode.len() == 1);
    matches!((class, method.name), (b"java/lang/Object", b"<init>" | b"<clinit>") | (b"java/lang/Thread", b"threadId"))
        || (method.name, method.descriptor) == (b"finalize", b"()V") && is_empty()
        // These methods begin on one thread and end on another.
        || class.starts_with(b"jdk/internal/vm/Continuation")
        || has_annotation(method, constants, &[b"/ChangesCurrentThread;", b"/JvmtiMountTransition;"])
}

/// Compiled code may replace an intrinsic, and so never run its bytecode.
pub fn is_intrinsic(method: &Method<'_>, constants: &ConstantPool<'_>) -> bool {
    has_annotation(method, constants, &[b"IntrinsicCandidate;"])
}

/// The JDK's marker annotations have no elements, so the search ends at the first annotation that has any.
fn has_annotation(method: &Method<'_>, constants: &ConstantPool<'_>, endings: &[&[u8]]) -> bool {
    let mut reader = Reader(method.attribute(b"RuntimeVisibleAnnotations").unwrap_or_default());
    for _ in 0..reader.u16().unwrap_or(0) {
        let name = reader.u16().and_then(|index| constants.text(index)).unwrap_or_default();
        if name.starts_with(b"Ljdk/internal/") && endings.iter().any(|ending| name.ends_with(ending)) {
            return true;
        }
        if reader.u16() != Ok(0) {
            break;
        }
    }
    false
}
