//! The overhead budget: the share of a JVM's CPU time that tracing may add.
//!
//! Only probes that jvmscope chose are ever shed to meet it. Dropping events would not spare the JVM the uprobes'
//! traps, so the probes are detached.

mod allocator_windows;
mod estimate;
mod governor;
mod jvm_budget;
mod policy;
mod report;
mod tally;

pub use self::governor::Governor;
pub use self::jvm_budget::COLD_TRAP_FACTOR;
pub use self::report::{Report, deliver};
pub use self::tally::WindowTally;
