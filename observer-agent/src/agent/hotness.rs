//! Whether HotSpot has found a method hot. JVMTI does not say, so this reads the method's own metadata.

use super::jni::Handle;

/// A method is hot if it has a `MethodData`, which takes hundreds of calls or tens of thousands of loop iterations.
///
/// `method_data_offset` comes from the configuration. `_class` is the method's class, and keeps its metadata mapped.
pub fn is_hot(method: Handle, _class: Handle, method_data_offset: u16) -> bool {
    if method_data_offset == 0 {
        return false;
    }
    // SAFETY: jvmscope gives an offset only for a JDK whose method ids point to the address of a `Method`, or to null.
    unsafe {
        let metadata = method.as_ptr().cast::<*const u8>().read_volatile();
        !metadata.is_null() && metadata.add(method_data_offset.into()).cast::<usize>().read_volatile() != 0
    }
}
