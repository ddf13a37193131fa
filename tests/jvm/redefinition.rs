//! Stacks stay right while an agent redefines the classes in them.

use crate::harness::{Jdk, Launch, Scratch};

on_jdks!(lines_are_those_of_the_running_version: jdk17, jdk25);
fn lines_are_those_of_the_running_version(jdk: Jdk) {
    let scratch = Scratch::new();
    let tool = |name: &str, arguments: &str| {
        Jdk::jdk17().command(name, arguments).current_dir(scratch.path()).run().succeeded()
    };
    for line in 1..=3 {
        // Each version sleeps for a hundred milliseconds more than its line's number.
        let body = format!("try {{ Thread.sleep({}); }} catch (Exception e) {{}}", 100 + line);
        let gap = "\n".repeat(line - 1);
        scratch.write(
            "Step.java",
            &format!("public class Step implements Runnable {{ public void run() {{{gap}{body} }} }}"),
        );
        tool("javac", &format!("-d {line} Step.java"));
    }
    scratch.write("manifest", "Premain-Class: Redefines\nCan-Redefine-Classes: true\n");
    tool("jar", "cfm agent.jar manifest -C 1 Step.class");

    let mut command = jdk.jvmscope("--json --events wait --stack -- java -javaagent:agent.jar Redefines");
    let trace = command.current_dir(scratch.path()).run().succeeded().trace();
    let sleeps = trace.matching("thread_sleep_begin", "thread", "main");
    assert_eq!(sleeps.len(), 24);
    for sleep in sleeps {
        let frame = sleep.json_frames().iter().find(|frame| frame["class"] == "Step").unwrap();
        assert_eq!(frame["line"], sleep.int("sleep_millis") - 100);
    }

    // Each version that the other agent installs is hooked in its turn.
    let options = "--json --events method,wait --instrument --include Step::run";
    let mut command = jdk.jvmscope(&format!("{options} -- java -javaagent:agent.jar Redefines"));
    let trace = command.current_dir(scratch.path()).run().succeeded().trace();
    assert_eq!(trace.matching("thread_sleep_begin", "depth", 1).len(), 24);
}
