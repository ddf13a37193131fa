//! jvmscope traces what a JVM really does, through eBPF. Its interface is the `jvmscope` command.

mod analysis;
mod capture;
mod cli;
mod clock;
mod event;
mod facts;
mod fleet;
mod hotspot;
mod instrument;
mod metrics;
mod notice;
mod output;
mod probe;
mod profile;
mod recording;
mod report;
mod sample;
mod sampling;
mod script;
mod session;
mod stack;
mod stream;
mod target;
mod top;

pub use cli::main;
#[cfg(feature = "evaluator-bench")]
pub use script::bench::Workload;
