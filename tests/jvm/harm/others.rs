//! The agent breaks nothing else: compiled loops, other agents' patches, breakpoints and archives of classes.

use std::process::Command;

use rustix::process::Signal;

use super::Asked;
use crate::harness::{Finished, Jdk, Launch, Process, Scratch, attach_to, hooked_class};

fn instrument(jvm: &Process, pattern: &str) -> Command {
    attach_to(jvm, &format!("--instrument --events method --include {pattern}"))
}

fn interrupt(tracer: Process) -> Finished {
    tracer.signal(Signal::INT);
    tracer.wait().succeeded()
}

on_jdks!(a_class_with_a_busy_loop_is_left_alone_and_one_that_is_only_called_often_is_not);
fn a_class_with_a_busy_loop_is_left_alone_and_one_that_is_only_called_often_is_not(jdk: Jdk) {
    let jvm = jdk.java("EventLoop").start_ready();
    let mut tracer = instrument(&jvm, "EventLoop::handle");
    let run =
        interrupt(tracer.args(["--include", "EventLoop$Step::hash", "-o", "/dev/null"]).start_tracing());
    assert_eq!(spared_for_loops(&run), "EventLoop");
    run.assert_says_once(&["restored the original code", "1 method of 1 class"]);
}

fn spared_for_loops(run: &Finished) -> &str {
    let words = ["left alone", "long-running loop"];
    run.assert_says_once(&words);
    run.messages_with(&words)[0].rsplit(": ").next().unwrap()
}

on_jdks!(an_idle_loop_is_left_alone_if_it_would_compute_and_not_if_it_would_only_call);
fn an_idle_loop_is_left_alone_if_it_would_compute_and_not_if_it_would_only_call(jdk: Jdk) {
    // With `-Xbatch`, a hot method is compiled at once, however busy the host.
    let jvm = jdk.java("-Xbatch IdleLoops").start_ready();
    let run = interrupt(instrument(&jvm, "IdleLoops$*").start_tracing());
    assert_eq!(spared_for_loops(&run), "IdleLoops$ColdCounter, IdleLoops$HotParser");
    let run = interrupt(instrument(&jvm, "IdleLoops$* --max-overhead off").start_tracing());
    assert!(!run.stderr.contains("left alone"));
}

#[test]
fn a_busy_loop_that_began_during_the_run_is_not_interpreted_afterwards() {
    let mut jvm = Jdk::jdk17().java("EventLoop late").start_ready();
    let tracer = instrument(&jvm, "EventLoop::handle").start_tracing();
    jvm.send_line("");
    jvm.await_output("RUNNING");
    interrupt(tracer).assert_says_once(&["busy loop stays compiled", "hooks stay", "EventLoop"]);
    assert_eq!(hooked_class(jvm.pid()).unwrap().as_deref(), Some("EventLoop"));
}

#[test]
fn a_method_that_hooks_would_make_too_large_to_compile_is_left_alone() {
    let scratch = Scratch::new();
    let branches = String::from_iter(
        (0..200).map(|n| format!("if (x == {n}) return x * 1001 + x * 1002 + x * 1003 + {n}; ")),
    );
    let main = "public static void main(String[] args) { pick(1); }";
    scratch.write(
        "Large.java",
        &format!("class Large {{ static int pick(int x) {{ {branches} return 0; }} {main} }}"),
    );
    Jdk::jdk17().command("javac", "Large.java").current_dir(scratch.path()).run().succeeded();
    let mut tracer =
        Jdk::jdk17().jvmscope("--instrument --events method --include Large -- java -cp . Large");
    let run = tracer.current_dir(scratch.path()).run().succeeded();
    run.assert_says_once(&["left alone", "8,000 bytes", "Large.pick(I)I"]);
    assert!(run.stdout.contains("Large.main") && !run.stdout.contains("Large.pick"));
}

fn hot_swap(jdk: Jdk, scratch: &Scratch) -> Asked {
    scratch.write("manifest", "Premain-Class: HotSwap\nCan-Redefine-Classes: true\n");
    Jdk::jdk17().command("jar", "cfm agent.jar manifest").current_dir(scratch.path()).run().succeeded();
    Asked::start(jdk, &format!("-javaagent:{} HotSwap", scratch.join("agent.jar").display()), "PRICE")
}

on_jdks!(another_agents_patch_is_kept: jdk8, jdk17, without_probes);
fn another_agents_patch_is_kept(jdk: Jdk) {
    let scratch = Scratch::new();
    let mut swap = hot_swap(jdk, &scratch);
    let tracer = instrument(&swap.jvm, "HotSwap$Price").start_tracing();
    assert_eq!([swap.ask(""), swap.ask("ONE"), swap.ask("TWO")], ["OLD", "ONE", "TWO"]);
    assert_eq!(interrupt(tracer).stdout.matches("=> HotSwap$Price.value").count(), 3);
    assert_eq!(swap.ask(""), "TWO");
    interrupt(instrument(&swap.jvm, "HotSwap$Price").start_tracing());
    assert_eq!(swap.ask(""), "TWO");
}

on_jdks!(so_is_one_made_between_two_runs: jdk8, jdk17, without_probes);
fn so_is_one_made_between_two_runs(jdk: Jdk) {
    let scratch = Scratch::new();
    let mut swap = hot_swap(jdk, &scratch);
    for _ in 0..2 {
        interrupt(instrument(&swap.jvm, "HotSwap$Price").start_tracing())
            .assert_says_once(&["restored the original code", "of 1 class"]);
    }
    assert_eq!(swap.ask("NEW"), "NEW");
    let tracer = instrument(&swap.jvm, "HotSwap$Price").start_tracing();
    assert_eq!(swap.ask(""), "NEW");
    let run = interrupt(tracer);
    assert_eq!(swap.ask(""), "NEW");
    assert_eq!(run.messages_with(&["left alone", "another agent"]).len(), usize::from(jdk.version < 20));
}

#[test]
fn a_debuggers_breakpoint_goes_on_firing() {
    let agent = "-agentlib:jdwp=transport=dt_socket,server=y,suspend=n,address=127.0.0.1:0";
    let mut jvm = Jdk::jdk17().java(&format!("{agent} Debugged")).start_ready();
    let port = jvm.fact("Listening for transport dt_socket at address:");
    let mut debugger = Jdk::jdk17().command("jdb", &format!("-attach 127.0.0.1:{port}")).start();
    debugger.await_output("> ");
    debugger.send_line("stop in Debugged$Watched.call");
    debugger.await_output("Set breakpoint");

    let tracer = instrument(&jvm, "Debugged$*").start_tracing();
    debugger.send_line("stop in Debugged$Other.call");
    debugger.await_output("Set breakpoint Debugged$Other");
    let run = interrupt(tracer);
    run.assert_says_once(&["left alone", "debugger's breakpoints", "Debugged$Watched"]);
    run.assert_says_once(&["restoring clears", "Debugged$Other"]);
    jvm.send_line("");
    debugger.await_output("Breakpoint hit");
    debugger.await_output("Debugged$Watched.call()");
}

#[test]
fn a_jvm_that_must_use_its_aot_cache_starts() {
    let (jdk, scratch) = (Jdk::jdk25(), Scratch::new());
    let mut jar = Jdk::jdk17().command("jar", "cf app.jar -C");
    jar.arg(crate::harness::fixture_classes())
        .arg("Hello.class")
        .current_dir(scratch.path())
        .run()
        .succeeded();
    jdk.java("-XX:AOTCacheOutput=app.aot -cp app.jar Hello").current_dir(scratch.path()).run().succeeded();
    let java = "java -XX:AOTCache=app.aot -XX:AOTMode=on -cp app.jar Hello";
    let mut tracer = jdk.jvmscope(&format!(
        "--instrument --events method --include java.lang.Thread --include Hello -- {java}"
    ));
    let run = tracer.current_dir(scratch.path()).run().succeeded();
    run.assert_says_once(&["archive of classes"]);
    assert!(
        ["Hello, world", "=> Hello.main", "=> java/lang/Thread."]
            .iter()
            .all(|text| run.stdout.contains(text))
    );
}

#[test]
fn a_loop_is_also_left_alone_if_it_mostly_rests_or_runs_on_a_virtual_thread() {
    for (jdk, arguments) in [(Jdk::jdk17(), "-Drests=true EventLoop"), (Jdk::jdk25(), "VirtualService loop")]
    {
        let jvm = jdk.java(arguments).start_ready();
        let run = interrupt(instrument(&jvm, "EventLoop::handle").start_tracing());
        run.assert_says_once(&["left alone", "long-running loop", "EventLoop"]);
        run.assert_says_once(&["no class of pid", "was changed"]);
    }
}
