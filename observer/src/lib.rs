//! jvmscope traces what a JVM really does, through eBPF. Its interface is the `jvmscope` command.

mod analysis;
mod capture;
mod cli;
mod clock;
mod event;
mod fleet;
mod hotspot;
mod instrument;
mod invoker;
mod metrics;
mod notice;
mod output;
mod probe;
mod profile;
mod recent;
mod recording;
mod report;
mod sampling;
mod script;
mod session;
mod stream;
mod suggest;
mod target;
mod top;

pub use cli::main;
#[cfg(feature = "evaluator-bench")]
pub use script::bench::Workload;
