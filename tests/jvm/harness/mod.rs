//! What the tests are written in.

mod agent;
mod bytecode;
mod cgroup;
mod daemon;
mod host;
mod jdk;
mod json;
mod process;
mod scratch;
mod text;
mod traces;
mod tree;
mod witness;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use rustix::process::Signal;

pub use self::agent::NativeAgent;
pub use self::bytecode::hooked_class;
pub use self::cgroup::Cgroup;
pub use self::daemon::{Daemon, get};
pub use self::host::Host;
pub use self::jdk::Jdk;
pub use self::json::{Event, Trace};
pub use self::process::{Finished, Launch, Process, live_stat_field};
pub use self::scratch::{NOBODY, Scratch};
pub use self::text::Line;
pub use self::traces::{assert_left_alone, contained, leftovers_in};
pub use self::tree::Tree;
pub use self::witness::{Frame, Testimony, is_consistent};

/// Far longer than any wait should take, on however busy a machine.
const DEADLINE: Duration = Duration::from_secs(240);

/// Makes a test of `fn $name(Jdk)` for each JDK with probes, or for those listed. `..without_probes` adds
/// conda-forge's 11, 17, 21 and 25.
macro_rules! on_jdks {
    ($name:ident) => {
        on_jdks!($name: jdk8, jdk11, jdk17, jdk21, jdk25);
    };
    ($name:ident: $($jdk:ident,)* ..without_probes) => {
        on_jdks!($name: $($jdk,)* jdk11_without_probes, jdk17_without_probes, without_probes, jdk25_without_probes);
    };
    ($name:ident: $($jdk:ident),+) => {
        mod $name {
            $(#[test]
            fn $jdk() {
                super::$name($crate::harness::Jdk::$jdk());
            })+
        }
    };
}

fn setting(name: &str) -> PathBuf {
    assert!(rustix::process::geteuid().is_root(), "these tests need root: run `cargo xtask test`");
    env::var_os(name).unwrap_or_else(|| panic!("{name} is not set: run `cargo xtask test`")).into()
}

pub fn binary() -> PathBuf {
    setting("JVMSCOPE_BINARY")
}

pub fn fixture_classes() -> PathBuf {
    setting("JVMSCOPE_CLASSES")
}

/// `tests/fixtures/jni/every_function.c`, built.
pub fn jni_launcher() -> PathBuf {
    setting("JVMSCOPE_JNI_LAUNCHER")
}

/// `prometheus` or `promtool`.
pub fn prometheus_tool(name: &str) -> Command {
    Command::new(setting("JVMSCOPE_PROMETHEUS").join(name))
}

pub fn pprof() -> Command {
    Command::new(setting("JVMSCOPE_PPROF"))
}

/// A Python that has Perfetto's schema.
pub fn perfetto_python() -> Command {
    let mut python = Command::new("python3");
    python.arg("-B").env("PYTHONPATH", setting("JVMSCOPE_PERFETTO"));
    python
}

/// `demo`, built.
pub fn demo_folder() -> PathBuf {
    setting("JVMSCOPE_DEMO")
}

/// Runs `tests/page/drive.mjs`.
pub fn page_driver() -> Command {
    node("tests/page/drive.mjs")
}

/// Opens the files that it is given in speedscope.
pub fn speedscope() -> Command {
    let mut node = node("tests/page/speedscope.mjs");
    node.arg(setting("JVMSCOPE_SPEEDSCOPE"));
    node
}

fn node(script: &str) -> Command {
    let tools = setting("JVMSCOPE_PAGE_TOOLS");
    let mut node = Command::new(tools.join("bin/node"));
    node.env("NODE_PATH", tools.join("node_modules")).arg(repository(script));
    node
}

/// From `JVMSCOPE_SEED`, or else a fixed seed.
pub fn seeded() -> fastrand::Rng {
    let seed = env::var("JVMSCOPE_SEED").map_or(1, |seed| seed.parse().unwrap());
    eprintln!("seed {seed}");
    fastrand::Rng::with_seed(seed)
}

/// A file of the repository.
pub fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Shown even if the test passes, which what `eprintln!` prints is not.
pub fn print_figure(line: fmt::Arguments<'_>) {
    io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !happened() {
        assert!(started.elapsed() < DEADLINE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A command that attaches jvmscope to `jvm`.
pub fn attach_to(jvm: &Process, options: &str) -> Command {
    let command = ["calls ", "record ", "tool "].into_iter().find(|command| options.starts_with(command));
    let (command, options) = options.split_at(command.map_or(0, str::len));
    Jdk::jdk17().jvmscope(&format!("{command} -p {} {options}", jvm.pid()))
}

/// jvmscope, with a minute and a gigabyte. A command that it launches may lift the second cap with `prlimit`.
pub fn capped(arguments: &str) -> Command {
    let mut command = Jdk::jdk17().command("timeout", "--signal=KILL 60 prlimit --data=1000000000:unlimited");
    command.arg(binary()).args(arguments.split_whitespace());
    command
}

/// Starts a fixture, attaches at its READY, and lets it run to its end. Returns the JVM, then jvmscope.
pub fn run_attached(jdk: Jdk, java_arguments: &str, options: &str) -> (Finished, Finished) {
    let jvm = jdk.java(java_arguments).start_ready();
    let tracer = attach_to(&jvm, options).start_tracing();
    (jvm.finish().succeeded(), tracer.finish().succeeded())
}

/// As [`run_attached`], but ends the trace at the fixture's DONE, while its memory can still be read.
pub fn run_until_done(jdk: Jdk, java_arguments: &str, options: &str) -> (Finished, Finished) {
    trace_until_done(jdk.java(java_arguments).start_ready(), options)
}

pub fn trace_until_done(jvm: Process, options: &str) -> (Finished, Finished) {
    let mut tracer = attach_to(&jvm, options);
    trace_until_done_with(jvm, &mut tracer)
}

pub fn trace_until_done_with(mut jvm: Process, tracer: &mut Command) -> (Finished, Finished) {
    let tracer = tracer.start_tracing();
    jvm.send_line("");
    jvm.await_output("DONE\n");
    tracer.signal(Signal::INT);
    let tracer = tracer.wait().succeeded();
    (jvm.finish().succeeded(), tracer)
}
