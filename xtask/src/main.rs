//! The project's chores. Each gets what it needs, says what it installs, and builds as the invoking user.

mod bench;
mod cache;
mod demo;
mod ebpf;
mod guest;
mod jdk;
mod packages;
mod page;
mod root;
mod suite;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

/// Builds, tests and benchmarks jvmscope.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Regenerate the committed eBPF object
    BuildEbpf {
        /// Write nothing, and fail if the committed object is stale
        #[arg(long)]
        check: bool,
    },
    /// Build jvmscope, and trace or profile a small Java program
    Demo {
        #[arg(default_value = "trace")]
        kind: demo::Kind,
    },
    /// Run every check and test
    Test {
        /// Run only the JVM tests whose names contain one of these
        filter: Vec<String>,
    },
    /// Trace real JVMs on Debian's Linux 6.1 and 6.12, under QEMU
    TestKernel,
    /// Measure jvmscope against its speed targets and its peers
    Bench(bench::Options),
    /// The half of `bench` that runs as root
    #[command(hide = true)]
    Measure(bench::Setup),
}

fn run(task: Task) -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(workspace::root());
    match task {
        Task::BuildEbpf { check: true } => ebpf::Toolchain::get(&sh)?.check_object(),
        Task::BuildEbpf { check: false } => ebpf::Toolchain::get(&sh)?.write_object(),
        Task::Demo { kind: demo::Kind::Trace } => demo::trace(&sh),
        Task::Demo { kind: demo::Kind::Profile } => demo::profile(&sh),
        Task::Test { filter } if filter.is_empty() => suite::everything(&sh),
        Task::Test { filter } => suite::jvm_tests(&sh, &filter),
        Task::TestKernel => guest::test(&sh),
        Task::Bench(options) => bench::run(&sh, &options),
        Task::Measure(setup) => bench::measure(&setup),
    }
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
