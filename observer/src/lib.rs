//! jvmscope traces what a JVM really does, through eBPF. Its interface is the `jvmscope` command.

mod agent;
mod allocator;
mod arch;
mod capture;
mod cli;
mod clock;
mod dump;
mod expiring_cache;
mod fleet;
mod flight;
mod hotspot;
mod jar;
mod otlp;
mod session;
mod shared_table;
mod sudo;
mod target;
mod unwind;
mod user;
mod writer;

pub use cli::main;
