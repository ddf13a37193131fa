//! Measures what the programs cost each JVM, for its overhead budget.
//!
//! One run in eight is timed, so that the clock and the shared counters add little to the cost that they measure.

use observer_ebpf::state::{ACCOUNTS, ALWAYS_ON_ACCOUNT, JvmState};

use crate::sys::{self, SharedWord};

const SAMPLED_BITS: u32 = 3;
const RUNS_PER_SAMPLE: u64 = 1 << SAMPLED_BITS;
/// No program takes longer than this, so a run that seems to was preempted.
const MAX_RUN_NS: u64 = 250_000;
/// Only about half of the `sched_switch` program can be timed, and it runs again when the thread resumes.
const SWITCH_FACTOR: u64 = 4;
/// The tracepoints at a system call's entry and return take about this long, mostly outside their programs.
const SYSTEM_CALL_NS: u64 = 200;
/// Knuth's multiplier for a linear congruential generator.
const MULTIPLIER: u64 = 6_364_136_223_846_793_005;

#[repr(C)]
pub struct Meter {
    random: u64,
    /// This is 0 unless the current run is timed.
    began_ns: u64,
}

impl Meter {
    #[inline(never)]
    pub fn start(&mut self) {
        self.began_ns = if self.is_timed() { sys::now_ns() } else { 0 };
    }

    #[inline(always)]
    pub fn start_at(&mut self, now_ns: u64) {
        self.began_ns = if self.is_timed() { now_ns } else { 0 };
    }

    /// A fixed period would always pick the same one of a thread's alternating probes.
    #[inline(always)]
    fn is_timed(&mut self) -> bool {
        self.random = self.random.wrapping_mul(MULTIPLIER).wrapping_add(MULTIPLIER);
        self.random >> (u64::BITS - SAMPLED_BITS) == 0
    }

    #[inline(never)]
    pub fn stop(&self, jvm: &JvmState, account: u32, traps: u64) {
        if self.began_ns != 0 {
            charge(jvm, account, traps * RUNS_PER_SAMPLE, since(self.began_ns) * RUNS_PER_SAMPLE);
        }
    }

    #[inline(always)]
    pub fn charge_system_call(&mut self, jvm: &JvmState) {
        if self.is_timed() {
            charge(jvm, ALWAYS_ON_ACCOUNT as u32, 0, SYSTEM_CALL_NS * RUNS_PER_SAMPLE);
        }
    }

    #[inline(always)]
    pub fn stop_switch(&self, jvm: &JvmState, account: u32) {
        if self.began_ns != 0 {
            charge(jvm, account, 0, since(self.began_ns) * SWITCH_FACTOR * RUNS_PER_SAMPLE);
        }
    }
}

#[inline(always)]
pub fn since(began_ns: u64) -> u64 {
    sys::now_ns().wrapping_sub(began_ns).min(MAX_RUN_NS)
}

#[inline(always)]
pub fn charge(jvm: &JvmState, account: u32, traps: u64, program_ns: u64) {
    let cost = &jvm.costs[account as usize % ACCOUNTS];
    cost.traps.add(traps);
    cost.program_ns.add(program_ns);
}
