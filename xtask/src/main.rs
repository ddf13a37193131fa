//! The project's chores. Each gets what it needs, says what it installs, and builds as the invoking user.

mod arch;
mod arm64;
mod bench;
mod cache;
mod collector;
mod debian;
mod demo;
mod deploy;
mod dist;
mod ebpf;
mod fuzz;
mod guest;
mod install;
mod jdk;
mod jobs;
mod licences;
mod packages;
mod page;
mod root;
mod scripts;
mod snapshots;
mod suite;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

use crate::arch::Arch;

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
    /// Check the format, run the linters and run the unit tests
    Check,
    /// Run every check and test
    Test {
        /// Run only the JVM tests whose names contain one of these, on an incremental build
        filter: Vec<String>,
    },
    /// Trace real JVMs on Debian's Linux 5.10, 6.1, 6.12 and 7, under QEMU
    TestKernel {
        /// Test this jvmscope [default: a release build of the checkout]
        #[arg(long)]
        binary: Option<PathBuf>,
        /// Boot only this one: 5.10, 6.1, 6.12 or 7
        #[arg(long)]
        series: Option<String>,
    },
    /// Run the image under podman, and the unit under systemd in QEMU
    TestDeploy {
        /// Run only this
        part: Option<deploy::Part>,
        /// Test this jvmscope [default: a release build of the checkout]
        #[arg(long)]
        binary: Option<PathBuf>,
        /// Boot the unit only on this kernel
        #[arg(long, value_parser = ["6.1", "6.12"])]
        series: Option<String>,
    },
    /// Install the tarball, the package and the committed source outside the checkout, and trace Hello with each
    TestInstall,
    /// Send profiles to a real OpenTelemetry Collector, and compare their totals with the recording's
    TestCollector {
        /// Test this jvmscope [default: a release build of the checkout]
        #[arg(long)]
        binary: Option<PathBuf>,
    },
    /// Install a release in arm64 guests under QEMU, and trace and profile real JVMs there
    TestArm64 {
        /// Test this static jvmscope for arm64 [default: a release build of the checkout, or a quick one with --short]
        #[arg(long)]
        binary: Option<PathBuf>,
        /// Read the guests' recordings with this jvmscope for x86-64 [default: a debug build of the checkout]
        #[arg(long)]
        host_binary: Option<PathBuf>,
        #[command(flatten)]
        guests: guest::arm64::Selection,
    },
    /// Trace for a long time, at scale, and through faults
    Soak {
        #[arg(long, default_value_t = 30)]
        minutes: u64,
    },
    /// Give each of jvmscope's parsers random and damaged input
    Fuzz {
        #[arg(long, default_value_t = 60)]
        minutes: u64,
        /// The first seed [default: the time]
        #[arg(long)]
        seed: Option<u32>,
        /// Fuzz only these targets, such as jars
        target: Vec<String>,
    },
    /// Capture the snapshots of JVMs that the unit tests replay
    Snapshots {
        /// Capture only these JDK releases, such as 17
        release: Vec<String>,
        /// Capture only this architecture's
        #[arg(long)]
        arch: Option<Arch>,
    },
    /// Make a tarball with a static binary, and a Debian package, for each architecture
    Dist {
        /// Make only this one's
        arch: Option<Arch>,
    },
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
        Task::Check => suite::check(&sh),
        Task::Test { filter } if filter.is_empty() => suite::everything(&sh),
        Task::Test { filter } => suite::jvm_tests(&sh, &workspace::quick_binary(&sh)?, &filter),
        Task::TestKernel { binary, series } => {
            let binary = binary.map_or_else(|| workspace::release_binary(&sh), Ok)?;
            jobs::run(&sh, guest::x86_64::jobs(&sh, &binary, series.as_deref())?)
        }
        Task::TestDeploy { part, binary, series } => {
            let binary = binary.map_or_else(|| workspace::release_binary(&sh), Ok)?;
            deploy::test(&sh, &binary, part, series.as_deref())
        }
        Task::TestInstall => {
            install::test(&sh, &workspace::release_binary(&sh)?, install::with_cargo(&sh)?.path())
        }
        Task::TestCollector { binary } => collector::test(&sh, binary),
        Task::TestArm64 { binary, host_binary, guests } => {
            packages::apt_install(&sh, arm64::PACKAGES)?;
            let build = if guests.short { arm64::quick_binary } else { arm64::release_binary };
            let release = dist::pack(&sh, Arch::Arm64, &binary.map_or_else(|| build(&sh), Ok)?)?;
            let host_binary = host_binary.map_or_else(|| workspace::debug_binary(&sh), Ok)?;
            jobs::run(&sh, guest::arm64::jobs(&sh, &release, &host_binary, &guests)?)
        }
        Task::Soak { minutes } => suite::soak(&sh, minutes),
        Task::Fuzz { minutes, seed, target } => fuzz::run(&sh, minutes, seed, &target),
        Task::Snapshots { release, arch } => snapshots::capture(&sh, &release, arch),
        Task::Dist { arch: Some(arch) } => dist::build(&sh, &[arch]),
        Task::Dist { arch: None } => dist::build(&sh, &Arch::ALL),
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
