//! A launched command keeps its user, its streams, its signals and its exit status.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Jdk, Launch, NOBODY, Process, Scratch, Trace, binary};

fn launch_ticker() -> Process {
    Jdk::jdk17().jvmscope("--events method --include Ticker::tick -- java Ticker").start_ready()
}

/// What sudo leaves behind when `nobody` runs it.
fn as_if_by_sudo<'a>(command: &'a mut Command, scratch: &Scratch) -> &'a mut Command {
    command
        .env("SUDO_UID", NOBODY.to_string())
        .env("SUDO_GID", NOBODY.to_string())
        .env("SUDO_USER", "nobody");
    command.env("CLASSPATH", "classes").current_dir(scratch.path())
}

#[test]
fn streams_arguments_and_exit_status() {
    let mut tracer = Jdk::jdk17().jvmscope("--events gc -c").arg(r#"java Echo 42 'a b' "c;d" $HOME"#).start();
    tracer.send_line("typed");
    let run = tracer.finish().exited(42);
    assert_eq!(run.stdout, "OUT typed\nARGS 42|a b|c;d|$HOME\n");
    assert!(run.stderr.contains("ERR typed\n"));
}

#[test]
fn under_sudo_the_invoking_user_runs_the_command_and_owns_the_output() {
    let (jdk, scratch) = (Jdk::jdk17(), Scratch::for_nobody());
    let mut command = jdk.jvmscope("--json --include Identity -o trace.json -- java Identity");
    let run = as_if_by_sudo(&mut command, &scratch).run().succeeded();

    let all_nobody = [NOBODY; 4].map(|id| id.to_string()).join(" ");
    assert_eq!((run.fact("Uid:"), run.fact("Gid:")), (all_nobody.clone(), all_nobody));
    assert!(!run.fact("Groups:").split(' ').any(|group| group == "0"));
    assert_eq!(run.number("CapEff:"), 0);
    let output = fs::metadata(scratch.join("trace.json")).unwrap();
    assert_eq!((output.uid(), output.gid()), (NOBODY, NOBODY));
    assert_eq!(Trace::parse(&scratch.read("trace.json")).calls("Identity.marker").len(), 1);
    run.assert_says_once(&["tracing pid", jdk.java_path().to_str().unwrap()]);
}

/// Asserts that a script sees the same process with jvmscope above it as without.
fn assert_inherits_the_same(env_options: &str) {
    // The C library keeps signals 32 and 33 to itself, so only those below them are compared.
    let script = r"
        sed -n 's/^Sig\(Blk\|Ign\):\t//p' /proc/self/status | while read mask; do
            echo $((0x$mask & 0x7fffffff))
        done
        ls /proc/self/fd; ulimit -n; env | sort; java Hello";
    let env = || Jdk::jdk17().command("env", &format!("--default-signal {env_options}"));
    let plain = env().args(["sh", "-c", script]).run().succeeded();
    let traced = env().arg(binary()).args(["--events", "gc", "--", "sh", "-c", script]).run().succeeded();
    assert_eq!(traced.stdout, plain.stdout);
}

/// Rust ignores SIGPIPE and a tracer holds many descriptors. Neither may reach the command.
#[test]
fn the_command_inherits_nothing_of_jvmscopes() {
    assert_inherits_the_same("");
}

/// nohup ignores the first of these, and a script's `&` the others.
#[test]
fn signals_that_the_caller_ignores_stay_ignored() {
    assert_inherits_the_same("--ignore-signal=HUP,INT,QUIT");
}

#[test]
fn death_by_a_signal_is_128_plus_its_number() {
    let tracer = launch_ticker();
    let jvm = Pid::from_raw(tracer.fact("PID").parse().unwrap()).unwrap();
    kill_process(jvm, Signal::KILL).unwrap();
    assert_eq!(tracer.wait().exited(128 + 9).summary().1, 0);
}

#[test]
fn ctrl_c_ends_the_command_in_order_and_is_no_failure() {
    let tracer = launch_ticker();
    tracer.signal_group(Signal::INT);
    assert!(tracer.wait().succeeded().stderr.contains("SHUTDOWN_HOOK"));
    assert!(!tracer.group_is_alive());
}

#[test]
fn a_signal_to_jvmscope_alone_reaches_the_command() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let tracer = launch_ticker();
        tracer.signal(signal);
        let run = tracer.wait();
        assert!(run.stderr.contains("SHUTDOWN_HOOK"), "after {signal:?}");
        assert!(
            [Some(0), Some(128 + signal.as_raw())].contains(&run.status),
            "{:?} after {signal:?}",
            run.status
        );
        assert_eq!(run.summary().1, 0);
        assert!(!tracer.group_is_alive());
    }
}

#[test]
fn sigquit_gets_a_thread_dump_from_the_command() {
    let tracer = launch_ticker();
    tracer.signal(Signal::QUIT);
    tracer.await_output("Full thread dump");
    tracer.finish().succeeded();
}

#[test]
fn when_the_duration_is_up_the_command_is_ended_and_waited_for() {
    let tracer = Jdk::jdk17().jvmscope("--events gc --duration 1.5s -- java Ticker").start();
    tracer.wait().succeeded();
    assert!(!tracer.group_is_alive());
}
