//! The commands. Their names are a released interface: add, but never rename.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::args::{Run, Script};
use super::calls::CallsArgs;
use super::diff::DiffArgs;
use super::doctor::DoctorArgs;
use super::instrument::InstrumentArgs;
use super::profile::ProfileArgs;
use super::ps::PsArgs;
use super::record::RecordArgs;
use super::report::ReportArgs;
use super::serve::ServeArgs;
use super::threads::ThreadsArgs;
use super::top::TopArgs;

/// Trace what a JVM really does: calls, collections, locks, threads and more
#[derive(Parser)]
#[command(
    name = "jvmscope",
    version,
    arg_required_else_help = true,
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true,
    override_usage = "jvmscope (-c CMD | -p PID | --all | --replay FILE | -- CMD...) [OPTIONS] [-e SCRIPT | FILE.stp]\n       jvmscope COMMAND [OPTIONS]; `tool --help` and `calls --help` have the rarer options",
    after_help = "Examples:
  sudo jvmscope -c 'java Hello' --include Hello
  sudo jvmscope -p 4242 -e 'probe hotspot.class_loaded { log(class) }'"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub script: Script,
    #[command(flatten)]
    pub run: Run,
}

#[derive(Subcommand)]
pub enum Command {
    /// List probes and their variables
    #[command(after_help = "Examples:\n  jvmscope list\n  jvmscope list 'hotspot.gc_*'")]
    List {
        /// Such as 'hotspot.gc_*', or the name of an event group
        pattern: Option<String>,
    },
    /// Run a ready-made script: gc, locks, allocs, methods and more
    #[command(
        after_help = "Examples:\n  sudo jvmscope tool gc -p 4242 --duration 1m\n  sudo jvmscope tool methods -c 'java Hello' -G rows=10"
    )]
    Tool {
        /// The tool's name; leave it out to list them
        name: Option<String>,
        /// Print its script, to read or adapt
        #[arg(long, requires = "name")]
        source: bool,
        #[command(flatten)]
        run: Box<Run>,
    },
    /// Print call trees with elapsed time, CPU time and waits, or only those of slow calls
    Calls(Box<CallsArgs>),
    /// Dump every thread's stack and locks, and find deadlocks, without stopping the JVM
    #[command(aliases = ["jstack", "dump"])]
    Threads(ThreadsArgs),
    /// Save events to a file, for --replay and report
    Record(Box<RecordArgs>),
    /// Sample where the time goes, from Java source down to machine code
    Profile(Box<ProfileArgs>),
    /// Summarize a recording as text or a page, or export it for pprof, Perfetto, JFR or a flame graph
    Report(Box<ReportArgs>),
    /// Compare two profiles, or two recordings of calls: what grew and what shrank
    Diff(Box<DiffArgs>),
    /// Put dormant hooks in a jar, so that --instrument need not redefine its classes
    Instrument(InstrumentArgs),
    /// List the host's JVMs, and which events each can give
    #[command(after_help = "Examples:\n  sudo jvmscope ps\n  sudo jvmscope ps -p 4242 --json")]
    Ps(PsArgs),
    /// Check this host, or one JVM, and say how to fix what is wrong
    #[command(after_help = "Examples:\n  sudo jvmscope doctor\n  sudo jvmscope doctor -p 4242")]
    Doctor(DoctorArgs),
    /// Watch every JVM live: CPU, heap, pauses, locks and more
    #[command(after_help = "Examples:\n  sudo jvmscope top\n  sudo jvmscope top --json --interval 10s")]
    Top(Box<TopArgs>),
    /// Serve Prometheus metrics for every JVM on the host, and keep a flight recording
    #[command(
        after_help = "Examples:\n  sudo jvmscope serve --listen 9465\n  sudo jvmscope serve --listen 9465 -p 4242 --record recordings --retain 12h"
    )]
    Serve(Box<ServeArgs>),
    /// Write the man pages and the shells' completions
    #[command(hide = true)]
    WriteShare {
        /// The folder to write under, such as /usr/local/share
        folder: PathBuf,
    },
}
