//! Every check, the quick ones first.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::arch::Arch;
use crate::guest::arm64::Selection;
use crate::jdk::Jdk;
use crate::jobs::Job;
use crate::{
    arm64, cache, demo, dist, ebpf, fuzz, guest, install, jobs, licences, packages, page, root, scripts,
    snapshots, workspace,
};

/// Programs that the JVM tests launch JVMs behind, build one with, or check jvmscope against.
const TEST_PACKAGES: &[&str] = &[
    "binutils",
    "bsdutils",
    "curl",
    "g++",
    "iproute2",
    "kotlin",
    "libh2-java",
    "libjemalloc2",
    "librhino-java",
    "libtcmalloc-minimal4",
    "maven",
    "strace",
    "systemd",
    "systemtap",
    "tmux",
    "util-linux",
];

/// These tests run one at a time. Beside a busy process, a lock's holder loses the CPU and the storm dies down.
/// And jvmscope falls behind, so that a JVM frees compiled code before the samples in it have been unwound.
const NEED_THE_CORES: [&str; 2] = ["harm::budget::", "profile::programs::javac::"];
const ONE_AT_A_TIME: &[&str] = &["--test-threads=1"];

pub fn everything(sh: &Shell) -> Result<()> {
    // Everything is built once, so the state for a next build would only cost time.
    sh.set_var("CARGO_INCREMENTAL", "0");
    // Installing comes first, so that whoever must type a password is still there.
    let guests = [guest::x86_64::PACKAGES, guest::arm64::PACKAGES].concat();
    packages::apt_install(sh, &[TEST_PACKAGES, page::PACKAGES, arm64::PACKAGES, &guests].concat())?;
    Jdk::test_set(sh)?;

    // The release binary takes minutes of one core to link, so the checks run beside it.
    let kernel_side = ebpf::Toolchain::get(sh)?;
    let checks = |sh: &Shell| {
        check(sh)?;
        page::lint(sh)?;
        scripts::lint(sh)?;
        licences::check(sh)?;
        kernel_side.clippy()?;
        kernel_side.check_object()?;
        JvmTests::compile(sh)
    };
    let (_, binary) = jobs::both(sh, checks, workspace::release_binary)?;

    // The JVM tests often wait, and the remaining builds take the time that they leave.
    let builds = |sh: &Shell| {
        jobs::yield_to_other_work(sh)?;
        sh.set_var("CARGO_TERM_QUIET", "true");
        Ok((dist::pack(sh, Arch::Arm64, &arm64::quick_binary(sh)?)?, install::with_cargo(sh)?))
    };
    let tests = JvmTests::build(sh, &binary)?;
    let (alone, others) = tests.names(sh, &[])?;
    let ((), (for_arm64, by_cargo)) = jobs::both(sh, |sh| tests.run(sh, &others, &[]), builds)?;
    tests.run(sh, &alone, ONE_AT_A_TIME)?;

    let mut last = guest::arm64::jobs(sh, &for_arm64, &binary, &Selection::SHORT)?;
    last.extend(guest::x86_64::jobs(sh, &binary, None)?);
    last.push(Job::new("installing", |sh| install::test(sh, &binary, by_cargo.path())));
    last.push(Job::new("the demo", demo::trace));
    jobs::run(sh, last)?;
    eprintln!("xtask: everything passed");
    Ok(())
}

/// What needs neither root nor a JVM.
pub fn check(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    let features = ["observer-script/evaluator-bench", snapshots::FEATURE, fuzz::FEATURE].join(",");
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --features {features} -- -D warnings").run()?;
    cmd!(sh, "cargo clippy --locked --package observer-agent --features library -- -D warnings").run()?;
    Ok(cmd!(sh, "cargo test --locked --workspace --exclude jvm-tests").run()?)
}

/// The JVM tests are built as the user, and run as root.
pub struct JvmTests {
    tests: PathBuf,
    settings: Vec<OsString>,
}

impl JvmTests {
    pub fn build(sh: &Shell, binary: &Path) -> Result<Self> {
        packages::apt_install(sh, &[TEST_PACKAGES, page::PACKAGES].concat())?;
        let prometheus = cache::entry("prometheus", |folder| packages::apt_unpack(sh, "prometheus", folder))?;
        let go = cache::entry("go-1.19", |folder| packages::apt_unpack(sh, "golang-1.19-go", folder))?;
        let perfetto = cache::entry("perfetto-0.59.1", |folder| {
            packages::pip_install(sh, &["perfetto==0.59.1", "protobuf"], folder)
        })?;
        let mut settings = vec![
            setting("JVMSCOPE_PPROF", &go.join("usr/lib/go-1.19/pkg/tool/linux_amd64/pprof")),
            setting("JVMSCOPE_PAGE_TOOLS", &page::tools(sh)?),
            setting("JVMSCOPE_SPEEDSCOPE", &page::speedscope(sh)?),
            setting("JVMSCOPE_DEMO", &workspace::demo_tasks(sh, &Jdk::debian_17(sh)?)?),
            setting("JVMSCOPE_PERFETTO", &perfetto),
            setting("JVMSCOPE_PROMETHEUS", &prometheus.join("usr/bin")),
            setting("JVMSCOPE_BINARY", binary),
            setting("JVMSCOPE_CLASSES", &workspace::fixture_classes(sh)?),
            setting("JVMSCOPE_JNI_LAUNCHER", &workspace::jni_launcher(sh)?),
        ];
        for (name, jdk) in Jdk::test_set(sh)? {
            settings.push(setting(&format!("JVMSCOPE_JDK_{name}"), &jdk.home));
        }
        for name in ["JVMSCOPE_SEED", "JVMSCOPE_ENDINGS"] {
            settings.extend(sh.var(name).map(|value| format!("{name}={value}").into()));
        }

        Ok(Self { tests: Self::compile(sh)?, settings })
    }

    fn compile(sh: &Shell) -> Result<PathBuf> {
        // The tests parse millions of lines, which takes minutes unoptimised.
        let build =
            cmd!(sh, "cargo test --locked --package jvm-tests --no-run --config profile.test.opt-level=1");
        workspace::executable(build, "jvm")
    }

    /// Those that run alone, and the others, of the tests whose names contain a filter.
    fn names(&self, sh: &Shell, filter: &[String]) -> Result<(Vec<String>, Vec<String>)> {
        let list = sh.cmd(&self.tests).args(["--list", "--format", "terse"]).args(filter).read()?;
        ensure!(!list.is_empty(), "no JVM test has {filter:?} in its name");
        let names = list.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned);
        Ok(names.partition(|name| NEED_THE_CORES.iter().any(|start| name.starts_with(start))))
    }

    fn run(&self, sh: &Shell, names: &[String], options: &[&str]) -> Result<()> {
        let passed =
            names.is_empty() || self.command(sh, &[]).arg("--exact").args(options).args(names).run().is_ok();
        ensure!(passed, "the JVM tests did not pass");
        Ok(())
    }

    /// `more` are further variables, as `NAME=VALUE`.
    pub fn command<'a>(&self, sh: &'a Shell, more: &[String]) -> Cmd<'a> {
        // The tests send signals that nohup, or a script's `&`, would leave ignored.
        let run = root::command(sh, "run tests that load eBPF programs", "env");
        run.arg("--default-signal=HUP,INT,QUIT").args(&self.settings).args(more).arg(&self.tests).quiet()
    }
}

pub fn jvm_tests(sh: &Shell, binary: &Path, filter: &[String]) -> Result<()> {
    let tests = JvmTests::build(sh, binary)?;
    let (alone, others) = tests.names(sh, filter)?;
    // The run stops at the first group that fails, so that its output ends with the reasons.
    tests.run(sh, &others, &[])?;
    tests.run(sh, &alone, ONE_AT_A_TIME)
}

/// The long form of the tests of endurance, scale and faults.
pub fn soak(sh: &Shell, minutes: u64) -> Result<()> {
    let built = JvmTests::build(sh, &workspace::release_binary(sh)?)?;
    let run = built.command(sh, &[format!("JVMSCOPE_SOAK_SECONDS={}", 60 * minutes)]);
    run.args(["soak::", "whenever_jvmscope_is_killed"]).run().ok().context("the soak did not pass")
}

fn setting(name: &str, path: &Path) -> OsString {
    let mut setting = OsString::from(format!("{name}="));
    setting.push(path);
    setting
}
