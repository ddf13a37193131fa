//! A trace that cannot be whole says so.

use crate::harness::{Jdk, Launch, Scratch, wait_until};

#[test]
fn a_duration_hides_no_refusal() {
    let mut run = Jdk::without_probes().jvmscope("--events init --duration 2s -- java Ticker").start();
    run.send_line("");
    run.wait().exited(1).assert_says_once(&["error", "USDT"]);
    Jdk::jdk17()
        .jvmscope("--duration 100ms -- sleep 200")
        .run()
        .succeeded()
        .assert_says_once(&["before any JVM"]);
}

#[test]
fn ending_early_reaches_the_whole_command() {
    let run = Jdk::jdk17().jvmscope_sh("--duration 500ms", "(sleep 1000; java Hello); true").start();
    run.wait().succeeded();
    wait_until("the command's processes have ended", || !run.group_is_alive());
}

#[test]
fn a_process_left_behind_is_named() {
    let run = Jdk::jdk17().jvmscope_sh("--events gc", "sleep 1000 & java Hello").run().succeeded();
    run.assert_says_once(&["left pid", "not traced"]);
}

#[test]
fn a_full_disk_leaves_whole_lines() {
    let scratch = Scratch::new();
    let script = "mount -t tmpfs -o size=100k none . && cd \"$PWD\" && \"$0\" --json -o out -- java Hello; status=$?; cat out; exit $status";
    let mut command = Jdk::jdk17().command("unshare", "--mount sh -c");
    let run = command.arg(script).arg(crate::harness::binary()).current_dir(scratch.path()).run().exited(1);
    run.assert_says_once(&["error", "No space left"]);
    run.assert_says_once(&["events", "unwritten"]);
    let trace = run.stdout.trim_start_matches("Hello, world\n");
    assert!(trace.ends_with("}\n") && crate::harness::Trace::parse(trace).events.len() > 100);
}
