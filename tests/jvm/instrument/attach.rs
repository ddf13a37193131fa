//! Getting the agent in never harms the JVM, and leaves no file.

use std::fs;
use std::process::Command;

use super::METHODS;
use crate::harness::{Jdk, Launch, NOBODY, Process, Scratch, attach_to, contained, leftovers_in};

const CALLS: &str = "java Calls 10 1 wait";

fn attach(pid: u32) -> Command {
    Jdk::jdk17().jvmscope(&format!("{METHODS} --include Calls$Work -p {pid}"))
}

/// In a folder of a process's root.
fn leftovers(pid: u32, folder: &str) -> Vec<String> {
    leftovers_in(&format!("/proc/{pid}/root{folder}"))
}

fn assert_traces(mut jvm: Process, pid: u32) {
    let tracer = attach(pid).start_tracing();
    jvm.send_line("");
    let jvm = jvm.finish().succeeded();
    assert_eq!(tracer.wait().succeeded().trace().calls("Calls$Work.step").len(), 10);
    assert!(!jvm.stdout.contains("Full thread dump") && !jvm.stdout.contains("warning"), "{}", jvm.stdout);
}

fn assert_traces_inside(jvm: Process, folder: &str) {
    let pid = jvm.outer_pid();
    attach(pid).args(["--duration", "1ms"]).run().succeeded();
    assert_eq!(leftovers(pid, folder), [""; 0]);
    assert_traces(jvm, pid);
}

fn assert_refused_unharmed(jvm: Process, pid: u32, words: &[&str]) {
    attach(pid).run().assert_refused(1, words);
    assert_eq!(jvm.finish().succeeded().stdout, "READY\n");
}

on_jdks!(another_users_jvm_in_a_container: jdk8, jdk25);
fn another_users_jvm_in_a_container(jdk: Jdk) {
    let command = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {CALLS}");
    assert_traces_inside(contained(jdk, "", &command), "/tmp");
}

#[test]
fn a_user_namespace_in_which_root_can_own_nothing() {
    let scratch = Scratch::for_nobody();
    let user = format!(
        "--reuid {NOBODY} --regid {NOBODY} --clear-groups unshare --map-root-user --mount --fork sh -ec"
    );
    let script = format!(
        "mount -t tmpfs none /mnt; cp -r classes /mnt; mount -t tmpfs none /tmp; cd /mnt/classes; exec {CALLS}"
    );
    let mut command = Jdk::jdk17().command("setpriv", &user);
    assert_traces_inside(
        command.arg(script).current_dir(scratch.path()).env("CLASSPATH", ".").start_ready(),
        "/tmp",
    );
}

#[test]
fn a_noexec_tmp_is_passed_over() {
    assert_traces_inside(contained(Jdk::jdk21(), "mount -o remount,noexec /tmp", CALLS), "/dev/shm");
}

#[test]
fn links_in_the_targets_root_lead_nowhere_outside_it() {
    let outside = Scratch::new();
    let path = outside.path().display();
    let setup = format!(
        "mount -o remount,noexec /tmp; mount -o remount,noexec /dev/shm; mkdir -p {path}
        mount -t tmpfs none {path}; mount -t tmpfs none /var; ln -s {path} /var/tmp"
    );
    let jvm = contained(Jdk::jdk21(), &setup, CALLS);
    let before = outside.path().metadata().unwrap().modified().unwrap();
    assert_traces_inside(jvm, &path.to_string());
    assert_eq!(outside.path().metadata().unwrap().modified().unwrap(), before);

    let jvm = contained(Jdk::jdk21(), &format!("ln -s {path}/victim /tmp/.attach_pid1"), CALLS);
    let pid = jvm.outer_pid();
    assert_refused_unharmed(jvm, pid, &[".attach_pid1"]);
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
}

#[test]
fn a_read_only_tmp_serves_a_launch_and_a_jvm_that_has_its_socket() {
    let (jdk, read_only) = (Jdk::jdk21(), "mount -o remount,ro /tmp");
    let jvm = contained(jdk, read_only, CALLS);
    let pid = jvm.outer_pid();
    assert_refused_unharmed(jvm, pid, &["read-only", "launch it with -c"]);

    let jvm = contained(jdk, "", "java -XX:+StartAttachListener -XX:-UsePerfData Calls 10 1 wait");
    crate::harness::wait_until("it listens", || {
        fs::exists(format!("/proc/{}/root/tmp/.java_pid1", jvm.outer_pid())).unwrap()
    });
    crate::containers::run_beside(&jvm, read_only);
    assert_traces_inside(jvm, "/dev/shm");

    let script =
        r#"mount --bind "$CLASSPATH" /mnt; mount -t tmpfs -o ro none /tmp; exec java -cp /mnt Hello"#;
    let run = jdk
        .jvmscope(&format!("{METHODS} --include Hello -- unshare --mount sh -ec"))
        .arg(script)
        .run()
        .succeeded();
    assert_eq!(run.trace().calls("Hello.main").len(), 1);
}

on_jdks!(a_jvm_that_sigquit_would_kill_is_never_sent_it: jdk8, jdk25);
fn a_jvm_that_sigquit_would_kill_is_never_sent_it(jdk: Jdk) {
    let command = "java -Xrs Calls 10 1 wait";
    assert_traces_inside(contained(jdk, "", command), "/tmp");
    let jvm = contained(jdk, "", command);
    let pid = jvm.outer_pid();
    crate::harness::wait_until("it listens", || {
        fs::remove_file(format!("/proc/{pid}/root/tmp/.java_pid1")).is_ok()
    });
    assert_refused_unharmed(jvm, pid, &["-Xrs"]);
}

on_jdks!(a_jvm_that_is_only_starting_survives);
fn a_jvm_that_is_only_starting_survives(jdk: Jdk) {
    let jvm = jdk.java("Busy").start();
    let run = attach_to(&jvm, &format!("{METHODS} --include Busy$App --duration 1ms")).run().succeeded();
    run.assert_says_once(&["restored the original code"]);
    assert_eq!(jvm.finish().succeeded().stdout, "READY\n");
}

#[test]
fn a_jvm_that_refuses_agents_gets_the_remedy() {
    for (flag, remedy) in [
        ("-XX:+DisableAttachMechanism", "restart it without that"),
        ("-XX:-EnableDynamicAgentLoading", "-XX:+EnableDynamicAgentLoading"),
    ] {
        let jvm = Jdk::jdk25().java(&format!("{flag} Calls 10 1 wait")).start_ready();
        let pid = jvm.pid();
        assert_refused_unharmed(jvm, pid, &[remedy]);
    }
}

#[test]
fn a_second_jvmscope_is_refused_and_the_first_goes_on() {
    let mut jvm = Jdk::jdk17().java("Calls 10 1 wait").start_ready();
    let first = attach(jvm.pid()).start_tracing();
    attach(jvm.pid()).run().assert_refused(1, &["another jvmscope"]);
    jvm.send_line("");
    jvm.finish().succeeded();
    assert_eq!(first.wait().succeeded().trace().calls("Calls$Work.step").len(), 10);
}
