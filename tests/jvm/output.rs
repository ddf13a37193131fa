//! Where output goes, and what shape it has.

use std::io::{BufRead, Read};
use std::time::SystemTime;

use crate::harness::{Jdk, Launch, Line, Scratch, Trace, attach_to, binary};

fn unix_ns() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64
}

#[test]
fn json_has_the_documented_fields_and_standard_output_to_itself() {
    let began = unix_ns();
    let run = Jdk::jdk25()
        .jvmscope("--json --events method --include Identity::marker -- java Identity")
        .run()
        .succeeded();
    let trace = run.trace();
    let entry = trace.only("method_entry", "method", "marker");
    assert!((began..unix_ns()).contains(&entry.int("time_ns")));
    let expected = serde_json::json!({
        "time_ns": entry.int("time_ns"), "pid": run.number("PID"), "tid": run.number("TID"), "thread": "main",
        "probe": "hotspot.method_entry", "depth": 0,
        "thread_id": run.number("JAVA_ID"), "class": "Identity", "method": "marker", "sig": "()V",
    });
    assert_eq!(entry.0, expected);
    assert!(run.stderr.contains("READY\n"));
    assert_eq!(run.summary(), (2, 0));
}

#[test]
fn times_are_the_wall_clock_s_when_jvmscope_is_in_a_time_namespace() {
    for offset_seconds in [100_000, -10] {
        let mut command =
            Jdk::jdk17().command("unshare", &format!("--time --monotonic={offset_seconds} --fork"));
        command.arg(binary()).args("--json --events method --include Identity::marker".split(' '));
        let began = unix_ns();
        let run = command.args(["-c", "java Identity"]).run().succeeded();
        let time_ns = run.trace().only("method_entry", "method", "marker").int("time_ns");
        assert!((began..unix_ns()).contains(&time_ns), "{offset_seconds}");
    }
}

#[test]
fn a_file_takes_the_trace_and_leaves_the_command_its_output() {
    let scratch = Scratch::new();
    scratch.write("trace", &"stale\n".repeat(1000));
    let mut command = Jdk::jdk17().jvmscope("--json --events method --include Hello -o trace -- java Hello");
    let run = command.current_dir(scratch.path()).run().succeeded();
    assert_eq!(run.stdout, "Hello, world\n");
    assert_eq!(Trace::parse(&scratch.read("trace")).events.len(), 2);
    assert!(run.stderr.lines().all(|line| line.starts_with("jvmscope: ")));
}

#[test]
fn text_shows_other_events_at_their_threads_depth() {
    let run = Jdk::jdk17().jvmscope("--include Contention::enter -- java Contention 1").run().succeeded();
    let lines = run.lines();
    let on_contender = lines.iter().filter(|line| line.thread == "contender-0");
    let call: Vec<&Line> = on_contender.skip_while(|line| !line.event.starts_with("=>")).take(4).collect();
    assert_eq!(call.iter().map(|line| line.indent).collect::<Vec<_>>(), [0, 1, 1, 0]);
    assert_eq!(call[1].event, "-- monitor_contended_enter Contention$Lock");
    let duration = call[2].event.strip_prefix("-- monitor_contended_entered Contention$Lock").unwrap();
    assert!(
        duration.contains(|c: char| c.is_ascii_digit()) && duration.contains('s'),
        "no duration: {duration:?}"
    );
    assert_eq!(call[3].event, "<= Contention.enter()V");
}

#[test]
fn lines_stay_whole_on_a_pipe_shared_with_the_command() {
    let (tracer, pipe) =
        Jdk::jdk17().jvmscope("--events method --ring-size 256K -- java Chatter").start_piped();
    let (chatter, trace): (Vec<String>, _) =
        pipe.lines().map(Result::unwrap).partition(|line| line == "CHATTER");
    assert_eq!(chatter.len(), 2000);
    assert_eq!(trace.iter().find(|line| Line::parse(line).is_none()), None);
    tracer.finish().succeeded();
}

#[test]
fn a_closed_pipe_quietly_ends_a_launched_command() {
    let (tracer, mut pipe) =
        Jdk::jdk17().jvmscope("--events method --include Ticker::tick -- java Ticker").start_piped();
    tracer.await_output("READY");
    assert!(pipe.skip_until(b'\n').unwrap() > 0);
    drop(pipe);
    let run = tracer.wait().succeeded();
    assert!(
        run.stderr.contains("SHUTDOWN_HOOK") && !run.stderr.contains("error") && !run.stderr.contains("pipe")
    );
    assert!(!tracer.group_is_alive());
}

#[test]
fn a_pipe_closed_on_a_paused_command_ends_it_too() {
    let (tracer, mut pipe) =
        Jdk::jdk17().jvmscope("--events method --ring-size 256K -- java Calls 2000000000 2").start_piped();
    assert!(pipe.by_ref().lines().any(|line| line.unwrap().contains("Calls$Util.mix")));
    drop(pipe);
    tracer.wait().succeeded();
    assert!(!tracer.group_is_alive());
}

#[test]
fn a_closed_pipe_quietly_ends_an_attach_and_not_the_jvm() {
    let jvm = Jdk::jdk17().java("-XX:+DTraceMethodProbes Ticker").start_ready();
    let (tracer, mut pipe) = attach_to(&jvm, "--events method").start_piped();
    assert!(pipe.skip_until(b'\n').unwrap() > 0);
    drop(pipe);
    assert!(!tracer.wait().succeeded().stderr.contains("error"));
    jvm.finish().succeeded();
}

#[test]
fn a_full_disk_is_a_failure() {
    let run = Jdk::jdk17().jvmscope("--events method -o /dev/full -- java Hello").run().exited(1);
    run.assert_says_once(&["error", "No space left"]);
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let is_coloured_on_a_terminal = |environment: &[(&str, &str)]| {
        let line = format!("'{}' --events method --include Hello -c 'java Hello'", binary().display());
        let mut command = Jdk::jdk17().command("script", "--quiet --return /dev/null --command");
        let run = command.arg(line).env("TERM", "xterm").envs(environment.iter().copied()).run().succeeded();
        assert!(run.stdout.contains("([Ljava/lang/String;)V"));
        run.stdout.contains('\x1b')
    };
    assert!(is_coloured_on_a_terminal(&[]));
    assert!(!is_coloured_on_a_terminal(&[("NO_COLOR", "1")]));
    let to_a_file =
        Jdk::jdk17().jvmscope("--include Hello -- java Hello").env("TERM", "xterm").run().succeeded();
    assert!(!to_a_file.stdout.contains('\x1b') && !to_a_file.stderr.contains('\x1b'));
}
