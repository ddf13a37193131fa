//! The few methods that the JVM, or the hooks themselves, depend on being as they are.

use super::Method;
use super::bytes::Reader;
use super::constants::Constants;
use super::hooks::CLASS_PREFIX;

/// The JVM makes these for itself and, from JDK 9, does not offer them.
pub fn is_generated(class: &[u8]) -> bool {
    class.starts_with(CLASS_PREFIX.as_bytes())
        || class.windows(9).any(|part| part == b"$$Lambda$")
        || [&b"MH"[..], b"DMH", b"BMH", b"NFI"]
            .iter()
            .any(|kind| class.strip_prefix(b"java/lang/invoke/LambdaForm$") == Some(kind))
}

pub fn is_exempt(class: &[u8], method: &Method<'_>, constants: &Constants<'_>) -> bool {
    // A finalizer that is no longer empty would have every instance queued for finalization.
    let is_empty = || method.code().and_then(|code| code.get(4..8)) == Some(&[0, 0, 0, 1]);
    matches!((class, method.name), (b"java/lang/Object", b"<init>" | b"<clinit>") | (b"java/lang/Thread", b"threadId"))
        || (method.name, method.descriptor) == (b"finalize", b"()V") && is_empty()
        // These begin on one thread and end on another.
        || class.starts_with(b"jdk/internal/vm/Continuation")
        || is_marked(method, constants, &[b"/ChangesCurrentThread;", b"/JvmtiMountTransition;"])
}

/// Compiled code may do its work without running its bytecode.
pub fn is_intrinsic(method: &Method<'_>, constants: &Constants<'_>) -> bool {
    is_marked(method, constants, &[b"IntrinsicCandidate;"])
}

/// The JDK's marks have no elements, and the search ends at an annotation that has.
fn is_marked(method: &Method<'_>, constants: &Constants<'_>, endings: &[&[u8]]) -> bool {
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
