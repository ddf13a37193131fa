//! What the agent's hooks cost a JVM, and what they may, as the reader and the governor tell each other.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// All are running totals.
#[derive(Default)]
pub struct HookMeter {
    pub spent_ns: AtomicU64,
    /// The part of that for methods which the user named, since the governor last took it.
    pub named_ns: AtomicU64,
    pub allowed_ns: AtomicU64,
}

impl HookMeter {
    pub fn take_named_ns(&self) -> u64 {
        self.named_ns.swap(0, Relaxed)
    }
}
