//! Process and thread ids are those of jvmscope's own pid namespace.

use crate::harness::{Finished, Jdk, Launch, binary};

const MARKER: &str = "--json --events method --include Identity::marker";
/// Pids repeat across namespaces while /tmp is shared, and JVMs that clash over a counters file warn on stdout.
const JAVA: &str = "java -XX:+PerfDisableSharedMem";

/// `jvm` read its ids from a /proc of jvmscope's namespace.
fn assert_ids_agree(tracer: &Finished, jvm: &Finished) {
    let trace = tracer.trace();
    let marker = trace.only("method_entry", "method", "marker");
    assert_eq!((marker.int("pid"), marker.int("tid")), (jvm.number("PID"), jvm.number("TID")));
    assert_eq!(marker.text("thread"), "main");
    tracer.assert_says_once(&[&format!("tracing pid {}", jvm.number("PID"))]);
}

#[test]
fn jvmscope_launches_inside_a_namespace() {
    let mut command = Jdk::jdk17().command("unshare", "--pid --fork --mount-proc");
    let run = command
        .arg(binary())
        .args(MARKER.split(' '))
        .args(["-c", &format!("{JAVA} Identity")])
        .run()
        .succeeded();
    assert_ids_agree(&run, &run);
}

#[test]
fn jvmscope_attaches_inside_a_namespace() {
    let jdk = Jdk::jdk17();
    // A namespace ends with its first process, so that one must outlive the JVM.
    let script = format!("{JAVA} -XX:+DTraceMethodProbes Identity; cat");
    let mut namespace = jdk.command("unshare", "--pid --fork --mount-proc sh -c").arg(script).start_ready();
    let handles = format!("/proc/{}/ns", namespace.pid());
    let mut command =
        jdk.command("nsenter", &format!("--pid={handles}/pid_for_children --mount={handles}/mnt"));
    let tracer =
        command.arg(binary()).args(MARKER.split(' ')).args(["-p", &namespace.fact("PID")]).start_tracing();
    namespace.send_line("");
    assert_ids_agree(&tracer.wait().succeeded(), &namespace.finish().succeeded());
}

#[test]
fn a_launched_jvm_is_the_first_process_of_its_own_namespace() {
    let run =
        Jdk::jdk17().jvmscope(&format!("{MARKER} -- unshare --pid --fork {JAVA} Identity")).run().succeeded();
    assert_ids_agree(&run, &run);
}

on_jdks!(an_attached_jvm_is_in_a_namespace_of_its_own: jdk8, jdk25);
fn an_attached_jvm_is_in_a_namespace_of_its_own(jdk: Jdk) {
    let jvm = jdk
        .command("unshare", &format!("--pid --fork {JAVA} -XX:+DTraceMethodProbes Identity"))
        .start_ready();
    let tracer = jdk.jvmscope(&format!("{MARKER} -p {}", jvm.fact("PID"))).start_tracing();
    let jvm = jvm.finish().succeeded();
    assert_ids_agree(&tracer.wait().succeeded(), &jvm);
}
