//! The C allocator, which holds jvmscope's own heap.

/// Returns free pages to the kernel. glibc keeps those that lie below a block in use, so a daemon's RSS would only grow.
pub fn release_free_pages() {
    // SAFETY: this takes no pointer, and locks each arena while it works on it.
    unsafe { libc::malloc_trim(0) };
}
