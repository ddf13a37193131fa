//! Each refusal gives its reason and its remedy, with the right exit status and no backtrace.

use std::fs;
use std::os::unix::process::CommandExt;

use crate::harness::{Finished, Jdk, Launch, NOBODY, Scratch, attach_to, binary};

const FAILURE: i32 = 1;
const WRONG_CALL: i32 = 2;

/// Ends a run that was wrongly let through.
const BRIEFLY: &str = "--duration 5s";

fn jvmscope(arguments: &str) -> Finished {
    Jdk::jdk17().jvmscope(arguments).run()
}

#[test]
fn not_root() {
    let scratch = Scratch::for_nobody();
    let as_nobody = |arguments| {
        let mut command = Jdk::jdk17().command(scratch.join("jvmscope"), arguments);
        command.env("CLASSPATH", scratch.join("classes")).uid(NOBODY).gid(NOBODY).run()
    };
    as_nobody("-- java Hello").assert_refused(FAILURE, &["root", "sudo"]);
    assert!(as_nobody("list").succeeded().stdout.contains("hotspot.gc_begin"));
}

#[test]
fn a_missing_capability() {
    let jvm = Jdk::jdk17().java("Ticker").start_ready();
    // CAP_SYS_ADMIN stands in for the first two.
    for (dropped, named) in [
        ("-bpf,-sys_admin", "CAP_BPF"),
        ("-perfmon,-sys_admin", "CAP_PERFMON"),
        ("-sys_ptrace", "CAP_SYS_PTRACE"),
    ] {
        let mut command =
            Jdk::jdk17().command("setpriv", &format!("--inh-caps=-all --bounding-set={dropped}"));
        command.arg(binary()).args(format!("--events gc {BRIEFLY} -p {}", jvm.pid()).split(' '));
        command.run().assert_refused(FAILURE, &[named]);
    }
}

#[test]
fn no_such_process() {
    // Pids stay below this one.
    let pid = fs::read_to_string("/proc/sys/kernel/pid_max").unwrap();
    jvmscope(&format!("-p {pid}")).assert_refused(FAILURE, &["no ", "process", pid.trim()]);
}

#[test]
fn not_a_jvm() {
    let cat = Jdk::jdk17().command("cat", "").start();
    attach_to(&cat, BRIEFLY).run().assert_refused(FAILURE, &["not a JVM", &cat.pid().to_string()]);
}

#[test]
fn attaching_to_a_jdk_without_probes() {
    let jvm = Jdk::without_probes().java("Ticker").start_ready();
    attach_to(&jvm, "--events jni").run().assert_refused(FAILURE, &["USDT", "Temurin"]);
    jvm.finish().succeeded();
}

#[test]
fn launching_a_jdk_without_probes() {
    for command in ["java Hello", "java -XX:+ExtendedDTraceProbes Hello"] {
        let run = Jdk::without_probes().jvmscope("--events jni -c").arg(command).run().exited(FAILURE);
        assert_eq!(run.stdout, "Hello, world\n", "it runs on, untraced");
        assert!(!run.messages_with(&["error", "USDT", "Temurin"]).is_empty());
    }
}

#[test]
fn a_flag_that_is_off() {
    let jvm = Jdk::jdk17().java("Ticker").start_ready();
    let group = attach_to(&jvm, &format!("--events gc,method {BRIEFLY}")).run();
    group.assert_refused(FAILURE, &["-XX:+DTraceMethodProbes"]);
    for (probe, flag) in [("method_entry", "Method"), ("object_alloc", "Alloc")] {
        let script = format!("probe hotspot.{probe} {{ log(class) }}");
        let run = attach_to(&jvm, BRIEFLY).args(["-e", &script]).run();
        run.assert_refused(FAILURE, &[&format!("-XX:+DTrace{flag}Probes")]);
    }
}

#[test]
fn a_command_that_is_not_found() {
    jvmscope("-c no-such-launcher").assert_refused(FAILURE, &["no-such-launcher", "not found"]);
}

#[test]
fn a_command_that_starts_no_jvm_is_explained() {
    assert!(!jvmscope("-c true").messages_with(&["no JVM"]).is_empty());
}

#[test]
fn a_shell_operator_in_the_command() {
    for command in ["java Hello | cat", "java Hello && true", "java Hello; true", "java Hello >/dev/null"] {
        Jdk::jdk17().jvmscope("-c").arg(command).run().assert_refused(WRONG_CALL, &["sh -c"]);
    }
}

#[test]
fn a_pass_number_of_staps() {
    // In a namespace of its own, where pid 1 is nobody else's.
    let mut command = Jdk::jdk17().command("unshare", "--pid --fork --mount-proc");
    command.arg(binary()).arg("-p1").run().assert_refused(WRONG_CALL, &["--check", "-p 1"]);
}

#[test]
fn a_misspelt_probe() {
    let mut command = Jdk::jdk17().jvmscope("-e");
    command.args(["probe hotspot.method_entri { log(method) }", "-c", "java Hello"]);
    command.run().assert_refused(WRONG_CALL, &["hotspot.method_entry"]);
}

#[test]
fn a_script_error_points_at_its_line_and_column() {
    let mut command = Jdk::jdk17().jvmscope("-e");
    command.args(["probe hotspot.gc_end {\n  x = = 1\n}", "-c", "java Hello"]);
    command.run().assert_refused(WRONG_CALL, &[":2:7"]);
}

#[test]
fn wrong_options() {
    jvmscope("--events methd -- java Hello").assert_refused(WRONG_CALL, &["methd", "method"]);
    jvmscope("--duration soon -- java Hello").assert_refused(WRONG_CALL, &["soon"]);
    jvmscope("--ring-size 64K -- java Hello").assert_refused(WRONG_CALL, &["256K"]);
    jvmscope("--events gc").assert_refused(WRONG_CALL, &["-c", "-p"]);
}

#[test]
fn an_output_file_that_cannot_be_made() {
    let scratch = Scratch::new();
    let mut command = Jdk::jdk17().jvmscope("-o missing/trace -- java Hello");
    command.current_dir(scratch.path()).run().assert_refused(FAILURE, &["missing/trace"]);
}
