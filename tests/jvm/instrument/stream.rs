//! The agent's calls in the stream: beside other events, with stacks, on virtual threads, and when there is no room.

use super::{METHODS, changed};
use crate::harness::{Finished, Jdk, Launch, Scratch, Tree, attach_to, run_attached, trace_until_done_with};

fn assert_waits_are_in_their_calls(calls: &Finished) {
    let [request] = &Tree::all(calls)[..] else { panic!("not one tree: {}", calls.stdout) };
    for (method, kind) in [("lock", "lock"), ("park", "park"), ("sleep", "sleep"), ("collect", "gc")] {
        let call = request.child(method);
        assert!((1..=call.number("elapsed_ns")).contains(&call.waited_ns(kind)), "{}", call.0);
        assert!(kind == "gc" || call.number("cpu_ns") < call.number("elapsed_ns") / 2, "{}", call.0);
    }
}

const STALLS: &str = "calls --instrument --json --include Stalls$App --thread worker";

on_jdks!(pauses_and_waits_are_inside_the_trees);
fn pauses_and_waits_are_inside_the_trees(jdk: Jdk) {
    let jvm = jdk.java("Stalls").start_ready();
    let mut calls = jdk.jvmscope(&format!("{STALLS} -p {}", jvm.pid()));
    assert_waits_are_in_their_calls(&trace_until_done_with(jvm, &mut calls).1);
}

#[test]
fn the_clock_serves_where_the_counter_does_not_even_in_a_time_namespace() {
    let (jdk, scratch) = (Jdk::jdk17(), Scratch::new());
    scratch.write("source", "kvm-clock\n");
    let jvm = jdk.command("unshare", "--time --monotonic 100000 --fork java Stalls").start_ready();
    let script = format!(
        "mount --bind {} /sys/devices/system/clocksource/clocksource0/current_clocksource; exec \"$0\" \"$@\"",
        scratch.join("source").display()
    );
    let mut calls = jdk.command("unshare", "--mount sh -ec");
    calls
        .arg(script)
        .arg(crate::harness::binary())
        .args(STALLS.split(' '))
        .arg("-p")
        .arg(jvm.outer_pid().to_string());
    assert_waits_are_in_their_calls(&trace_until_done_with(jvm, &mut calls).1);
}

#[test]
fn a_launch_on_a_stripped_jdk_says_what_it_lacks() {
    let run = Jdk::stripped()
        .jvmscope("--instrument --json --include Calls$* -- java Calls 10 2")
        .run()
        .succeeded();
    run.assert_says_once(&["stripped of its symbols", "gc, monitor, thread"]);
    assert_eq!(run.trace().matching("method_entry", "thread", "calls-1").len(), 101);
    assert_eq!(changed(&run), (6, 3));
}

on_jdks!(stacks_are_those_that_usdt_gives: jdk8, jdk25);
fn stacks_are_those_that_usdt_gives(jdk: Jdk) {
    let stacks = |options: &str| {
        let run = jdk
            .jvmscope(&format!("{options} --stack-depth 3 --include Calls$* -- java Calls 2 1"))
            .run()
            .succeeded();
        let trace = run.trace();
        Vec::from_iter(
            trace.events.iter().map(|event| (event.0["stack"].clone(), event.0["stack_end"].clone())),
        )
    };
    let hooked = stacks(METHODS);
    assert!(hooked.len() == 44 && hooked == stacks("--json --events method"), "{hooked:?}");
}

#[test]
fn many_launched_threads_lose_nothing_with_the_smallest_pool() {
    let options = "--instrument --events method --include Calls$Work --include Calls$Util --ring-size 256K -o /dev/null";
    let run = Jdk::jdk17().jvmscope(&format!("{options} -- java Calls 20000 64")).run().succeeded();
    assert_eq!(run.summary(), (64 * 20000 * 20, 0), "{}", run.stderr);
    assert_eq!(run.messages_with(&["warning"]), [""; 0]);
    run.assert_says_once(&["paused"]);
}

#[test]
fn a_paused_jvms_clock_never_runs_back_while_another_collects() {
    // A pause's kind makes the reader wait for that JVM's later records.
    let script = r#"
        global began, backwards, kinds
        probe hotspot.gc_begin { kinds[kind]++ }
        probe hotspot.method_entry { if (method == "step") began = local_clock_ns() }
        probe hotspot.method_return { if (method == "step" && local_clock_ns() < began) backwards++ }
        probe end { printf("YOUNG %d\nBACKWARDS %d\n", kinds["young"], backwards) }"#;
    let jvms = "for _ in 1 2 3; do java -Xmx64m -XX:+UseG1GC Churn; done & java Calls 500000 1; wait";
    let mut command =
        Jdk::jdk17().jvmscope("--instrument --include Calls$Work --include Calls$Util --ring-size 256K");
    let run = command.args(["-e", script, "--", "sh", "-c", jvms]).run().succeeded();
    run.assert_says_once(&["paused"]);
    assert!(run.number("YOUNG") > 0, "{}", run.stdout);
    assert_eq!((run.number("BACKWARDS"), run.summary().1), (0, 0));
}

#[test]
fn a_script_gets_the_probes_variables() {
    let mut jvm = Jdk::jdk17().java("Calls 10 1 wait").start_ready();
    let script = r#"probe hotspot.method_entry { if (thread_id > 1) printf("%s %s\n", execname(), sig) }"#;
    let tracer = attach_to(&jvm, "--instrument --include Calls$Work -e").arg(script).start_tracing();
    jvm.send_line("");
    jvm.finish().succeeded();
    assert_eq!(tracer.wait().succeeded().stdout, "calls-0 (J)J\n".repeat(10));
}

#[test]
fn a_pattern_that_selects_nothing_gets_near_matches() {
    let options =
        format!("{METHODS} --include Shapes$Ap --include Shapes$App::tabel --include java.lang.Runnable");
    let (_, tracer) = run_attached(Jdk::jdk17(), "Shapes", &options);
    tracer.assert_says_once(&["'Shapes$Ap'", "did you mean Shapes$App"]);
    tracer.assert_says_once(&["'Shapes$App::tabel'", "did you mean Shapes$App.table"]);
    tracer.assert_says_once(&["'java.lang.Runnable'", "abstract"]);
}

#[test]
fn wrong_calls_are_refused_and_usdts_faults_suggest_it() {
    let jdk = Jdk::jdk17();
    jdk.jvmscope("--instrument -- java Hello").run().assert_refused(2, &["--include"]);
    jdk.jvmscope("--instrument --include A --all").run().assert_refused(2, &["-c or -p"]);
    jdk.jvmscope("top --instrument").run().assert_refused(2, &["--instrument"]);
    jdk.jvmscope("--instrument --include A --events gc -- java Hello")
        .run()
        .assert_refused(1, &["method events"]);
    for jdk in [jdk, Jdk::without_probes()] {
        let jvm = jdk.java("Shapes").start_ready();
        attach_to(&jvm, "--events method").run().assert_refused(1, &["--instrument"]);
    }
    // Three threads on one core, so that each spends most of its elapsed time waiting for it.
    let run = jdk.jvmscope("calls --include Calls$1 -- taskset -c 0 java Calls 20000 3").run().succeeded();
    run.assert_says_once(&["most of a tree's CPU time is tracing", "--instrument"]);
}
