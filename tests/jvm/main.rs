//! The release binary on real JVMs, with real eBPF, checked against what the JVM or a fixture says it did.
//!
//! A test that cannot run fails. Tests wait for handshakes, never for time to pass, and they trace and signal
//! only processes that they started.

#[macro_use]
mod harness;

mod attach;
mod counts;
mod depth;
mod filters;
mod groups;
mod hello;
mod launch;
mod links;
mod loss;
mod names;
mod namespaces;
mod output;
mod passthrough;
mod refusals;
mod scripts;
mod thread_names;
