//! The cost of the agent's hooks and their allowance, which the reader's thread and the governor's thread share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub struct HookMeter {
    /// A running total.
    pub spent_ns: AtomicU64,
    /// The cost of the methods that the user named, since the governor last took this value.
    pub named_ns: AtomicU64,
    /// The bits of an `f64`.
    allowance: AtomicU64,
}

impl HookMeter {
    pub fn new(allowance: f64) -> Self {
        Self { spent_ns: 0.into(), named_ns: 0.into(), allowance: allowance.to_bits().into() }
    }

    pub fn take_named_ns(&self) -> u64 {
        self.named_ns.swap(0, Relaxed)
    }

    /// Returns the allowance in cores.
    pub fn allowance(&self) -> f64 {
        f64::from_bits(self.allowance.load(Relaxed))
    }

    /// A single step's figure is noisy, so it only moves the allowance part of the way.
    pub fn approach(&self, allowance: f64) {
        const WEIGHT: f64 = 0.1;
        self.allowance.store((self.allowance() * (1.0 - WEIGHT) + allowance * WEIGHT).to_bits(), Relaxed);
    }
}
