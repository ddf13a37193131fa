//! Keeps work that can wait to a small share of the time.

use crate::clock::{monotonic_ns, thread_cpu_ns};

const COST_FACTOR: u64 = 500;

#[derive(Default)]
pub struct Pace {
    due_ns: u64,
}

impl Pace {
    /// Returns `None` if the work must wait.
    pub fn run<R>(&mut self, is_urgent: bool, work: impl FnOnce() -> R) -> Option<R> {
        if !is_urgent && monotonic_ns() < self.due_ns {
            return None;
        }
        let (began_ns, result) = (thread_cpu_ns(), work());
        self.due_ns = monotonic_ns() + thread_cpu_ns().saturating_sub(began_ns) * COST_FACTOR;
        Some(result)
    }
}
