//! Whether HotSpot has found a method hot. JVMTI does not say, so this reads the method's own metadata.

use super::jni::Handle;

/// It has a profile, which takes hundreds of calls, or tens of thousands of rounds of its loops.
///
/// `profile_offset` is from the orders. `_class` is the method's, and keeps its metadata mapped.
pub fn is_hot(method: Handle, _class: Handle, profile_offset: u16) -> bool {
    if profile_offset == 0 {
        return false;
    }
    // SAFETY: jvmscope gives an offset only for a JDK whose method ids point to the address of a `Method`, or to null.
    unsafe {
        let metadata = method.as_ptr().cast::<*const u8>().read_volatile();
        !metadata.is_null() && metadata.add(profile_offset.into()).cast::<usize>().read_volatile() != 0
    }
}
