//! JVMs in containers, which are made here of namespaces and mounts.

use std::process::Command;

use crate::all::{TALLY_EVENTS, tally};
use crate::harness::{Host, Jdk, Launch, NOBODY, Process, Scratch, binary};

const NAMESPACES: &str = "--pid --fork --mount-proc --uts --ipc --net";
/// An overlay of the JDK at `/mnt/jdk`, which the host lacks. Every container has the same lower layer.
pub const OVERLAY: &str = r#"mount -t tmpfs none /mnt; mkdir /mnt/upper /mnt/work /mnt/jdk
    mount -t overlay none -o "lowerdir=$JAVA_HOME,upperdir=/mnt/upper,workdir=/mnt/work" /mnt/jdk"#;
pub const OVERLAY_JAVA: &str = "/mnt/jdk/bin/java";
pub const OVERLAY_LIBJVM: &str = "/mnt/jdk/lib/server/libjvm.so";

/// `Tally`, as pid 1 of a container that `setup` has prepared.
pub fn container(jdk: Jdk, setup: &str, java: &str, count: usize) -> Command {
    let mut command = jdk.command("unshare", &format!("{NAMESPACES} sh -ec"));
    command.arg(format!("{setup}\nexec {java} -XX:+PerfDisableSharedMem -XX:+UseG1GC Tally {count}"));
    command
}

pub fn run_beside(jvm: &Process, script: &str) {
    Jdk::jdk17()
        .command("nsenter", &format!("--mount --target {} sh -ec", jvm.outer_pid()))
        .arg(script)
        .run()
        .succeeded();
}

/// Runs two at once: one starts before jvmscope, and one after.
fn assert_exact_counts(container: impl Fn(usize) -> Command) {
    let host = Host::new();
    let first = host.enter(&container(3)).start_ready();
    let tracer = host.start_jvmscope(TALLY_EVENTS);
    let second = host.enter(&container(5)).start_ready();
    let pids = [&first, &second].map(|jvm| tracer.await_tracing(jvm));
    first.finish().succeeded();
    second.finish().succeeded();
    let run = tracer.interrupt_inside();
    assert_eq!(run.messages_with(&["warning"]), [""; 0]);
    assert_eq!(pids.map(|pid| tally(&run.trace(), pid)), [(3, 3), (5, 5)]);
}

on_jdks!(a_jvm_is_pid_1_of_its_own_namespaces: jdk8, jdk25);
fn a_jvm_is_pid_1_of_its_own_namespaces(jdk: Jdk) {
    assert_exact_counts(|count| container(jdk, "test $$ = 1", "java", count));
}

#[test]
fn a_user_namespace_of_another_user() {
    let scratch = Scratch::for_nobody();
    assert_exact_counts(|count| {
        let user = format!("--reuid {NOBODY} --regid {NOBODY} --clear-groups");
        let arguments =
            format!("{user} unshare --map-root-user {NAMESPACES} java -XX:+UseG1GC Tally {count}");
        let mut command = Jdk::jdk17().command("setpriv", &arguments);
        command.env("CLASSPATH", scratch.join("classes"));
        command
    });
}

#[test]
fn two_containers_share_a_lower_layer_at_a_path_that_the_host_lacks() {
    assert_exact_counts(|count| container(Jdk::jdk21(), OVERLAY, OVERLAY_JAVA, count));
}

#[test]
fn one_of_two_containers_on_a_lower_layer_is_traced_alone() {
    let host = Host::new();
    let [chosen, other] =
        [3, 5].map(|count| host.enter(&container(Jdk::jdk21(), OVERLAY, OVERLAY_JAVA, count)).start_ready());
    let pid = chosen.host_pid();
    let tracer =
        host.enter(&Jdk::jdk17().jvmscope(&format!("-p {pid} --json --events gc,thread"))).start_tracing();
    other.finish().succeeded();
    chosen.finish().succeeded();
    let trace = tracer.wait().succeeded().trace();
    assert_eq!((trace.pids().len(), tally(&trace, pid)), (1, (3, 3)));
}

#[test]
fn the_host_has_another_jdk_at_that_path() {
    let java = Jdk::jdk17().java_path();
    let setup = format!("mount --bind \"$JAVA_HOME\" {}", java.with_file_name("..").display());
    assert_exact_counts(|count| container(Jdk::jdk21(), &setup, &java.to_string_lossy(), count));
}

#[test]
fn a_read_only_root_of_its_own_with_no_tmp_and_spaces_in_its_paths() {
    let setup = r#"mount -t tmpfs none /mnt; cd /mnt; mkdir -p "my apps/a jdk" classes usr proc old
        mount --bind "$JAVA_HOME" "my apps/a jdk"; mount --bind "$CLASSPATH" classes; mount --bind /usr usr
        ln -s usr/lib usr/lib64 usr/bin .; mount -t proc none proc
        pivot_root . old; umount -l /old; mount -o remount,bind,ro /; export CLASSPATH=/classes"#;
    assert_exact_counts(|count| container(Jdk::jdk21(), setup, "'/my apps/a jdk/bin/java'", count));
}

/// The JVM has loaded its libjvm before `change` is made, and jvmscope comes after.
fn trace_after_change(setup: &str, change: &str) -> (crate::harness::Finished, u32) {
    let host = Host::new();
    let jvm = host.enter(&container(Jdk::jdk21(), setup, OVERLAY_JAVA, 4)).start_ready();
    run_beside(&jvm, change);
    let (tracer, pid) = (host.start_jvmscope(TALLY_EVENTS), jvm.host_pid());
    jvm.finish().succeeded();
    (tracer.interrupt_inside(), pid)
}

#[test]
fn a_libjvm_that_was_replaced_or_deleted() {
    let copy = r#"mount -t tmpfs none /mnt; cp -rL "$JAVA_HOME" /mnt/jdk"#;
    let replace =
        format!("cp {} /mnt/jdk/new; mv /mnt/jdk/new {OVERLAY_LIBJVM}", Jdk::jdk11().libjvm_path().display());
    for setup in [copy, OVERLAY] {
        for change in [&replace, "rm -r /mnt/jdk/lib/server"] {
            let (run, pid) = trace_after_change(setup, change);
            assert_eq!(tally(&run.trace(), pid), (4, 4), "{setup}\n{change}");
        }
    }
}

#[test]
fn a_libjvm_that_overlayfs_has_copied_up_is_refused_rather_than_silent() {
    let (run, pid) = trace_after_change(OVERLAY, &format!("touch {OVERLAY_LIBJVM}"));
    run.assert_says_once(&[&format!("not tracing pid {pid}"), "overlay", "restart the JVM"]);
}

#[test]
fn jvmscope_in_a_container_with_the_hosts_pids_and_none_of_its_files() {
    let host = Host::new();
    let jvm = host.enter(&container(Jdk::jdk21(), OVERLAY, OVERLAY_JAVA, 4)).start_ready();
    let script = format!(
        r#"mount -t tmpfs none /mnt; cd /mnt; mkdir -p usr/lib usr/lib64 proc sys; ln -s usr/lib usr/lib64 .
        cp "$0" jvmscope; mount --bind /usr/lib usr/lib; mount -t tmpfs none usr/lib/jvm
        mount --bind /usr/lib64 usr/lib64; mount -t proc none proc; mount -t sysfs -o ro none sys
        exec chroot . /jvmscope {TALLY_EVENTS}"#
    );
    let tracer = host
        .enter(Jdk::jdk17().command("unshare", "--mount --net --cgroup sh -ec").arg(script).arg(binary()))
        .start();
    let pid = tracer.await_tracing(&jvm);
    jvm.finish().succeeded();
    assert_eq!(tally(&tracer.interrupt_inside().trace(), pid), (4, 4));
}
