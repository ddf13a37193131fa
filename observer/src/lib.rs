//! jvmscope traces what a JVM really does, through eBPF.

mod event;
mod probe;
mod script;
