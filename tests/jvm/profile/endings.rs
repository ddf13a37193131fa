//! `--detach`, which keeps the program after the profile, and `--max-size`, which keeps the profile's end.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::Profiled;
use crate::harness::{Jdk, Launch, Process, assert_left_alone, wait_until};

/// A JVM that has left its test's process group, and so must be ended by its id.
struct Detached(u32);

impl Detached {
    fn of(tracer: &Process) -> Self {
        tracer.await_output("READY\n");
        Self(tracer.fact("jvmscope: tracing pid").split(' ').next().unwrap().parse().unwrap())
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_raw(self.0 as i32).unwrap(), Signal::KILL);
    }
}

/// The program must still read what jvmscope would have, and answer where it would have.
fn assert_runs_on(mut tracer: Process, jvm: &Detached, profiled: &Profiled) {
    tracer.wait().succeeded().assert_says_once(&["detached", &format!("pid {}", jvm.0)]);
    assert_left_alone(jvm.0);
    assert!(!tracer.group_is_alive(), "a watchdog is left");
    tracer.send_line("still there");
    wait_until("it answers", || tracer.stdout().contains("HEARD 1\n"));
    assert!(profiled.json("")["samples"].as_u64().unwrap() > 0);
}

on_jdks!(detach_keeps_a_terminals_signals_from_the_program: jdk8, jdk17, without_probes);
fn detach_keeps_a_terminals_signals_from_the_program(jdk: Jdk) {
    let signal = match jdk.version {
        8 => Signal::HUP,
        17 => Signal::INT,
        _ => Signal::TERM,
    };
    let profiled = Profiled::new();
    let arguments = "profile --detach --alloc --lock --frequency 999 -o run.jvms -- java Listener";
    let tracer = profiled.jvmscope(jdk, arguments).start();
    let jvm = Detached::of(&tracer);
    tracer.signal_group(signal);
    assert_runs_on(tracer, &jvm, &profiled);
}

#[test]
fn detach_leaves_the_monitor_probes_as_the_user_had_them() {
    for (own, left) in [("", "false"), ("-XX:+DTraceMonitorProbes", "true")] {
        let mut tracer =
            Jdk::jdk17().jvmscope(&format!("profile --detach --lock -- java {own} Flags later")).start();
        let _jvm = Detached::of(&tracer);
        tracer.signal(Signal::INT);
        tracer.wait().succeeded();
        tracer.send_line("");
        wait_until("it answers", || tracer.stdout().contains("Inline "));
        assert_eq!(tracer.fact("DTraceMonitorProbes"), left);
    }
}

#[test]
fn detach_after_any_duration_leaves_nothing_stopped() {
    for milliseconds in [1, 30, 150, 1000] {
        let options = format!("profile --detach --duration {milliseconds}ms");
        let mut tracer = Jdk::jdk17().jvmscope_sh(&options, "echo PID $$; exec java Listener").start();
        // The command may speak only after jvmscope has ended.
        wait_until("it has started", || tracer.stdout().contains("PID "));
        let jvm = Detached(tracer.fact("PID").parse().unwrap());
        tracer.wait().succeeded();
        tracer.send_line("");
        wait_until("it answers", || tracer.stdout().contains("HEARD 1\n"));
        assert_left_alone(jvm.0);
    }
}

#[test]
fn a_program_that_ends_first_gives_its_status_and_misuse_is_refused() {
    let jdk = Jdk::jdk17();
    jdk.jvmscope_sh("profile --detach", "java Hello; exit 7").run().exited(7);
    jdk.jvmscope("profile --detach --replay run.jvms")
        .run()
        .assert_refused(2, &["--detach is for a command"]);
    jdk.jvmscope("profile --max-size 1M -- java Hello").run().assert_refused(2, &["-o FILE.jvms"]);
}

#[test]
fn max_size_keeps_the_newest_samples_with_their_stacks() {
    const MAX_BYTES: u64 = 200 << 10;
    let (whole, newest) = (Profiled::new(), Profiled::new());
    let mut program =
        whole.jvmscope(Jdk::jdk17(), "profile --frequency 4000 -o run.jvms -- java Regression 6000 1");
    program.run().succeeded();
    let mut copy =
        newest.jvmscope(Jdk::jdk17(), &format!("profile --max-size {MAX_BYTES} -o run.jvms --replay"));
    copy.arg(whole.0.join("run.jvms")).run().succeeded().assert_says_once(&["the newest part only"]);
    assert!(fs::metadata(newest.0.join("run.jvms")).unwrap().len() <= MAX_BYTES);
    newest.report("").succeeded().assert_says_once(&["lacks its first", "--max-size"]);

    let [all, kept] = [&whole, &newest].map(|profiled| profiled.json(""));
    let number = |overview: &serde_json::Value, key: &str| overview[key].as_u64().unwrap();
    let end = |overview| number(overview, "time_ns") + number(overview, "duration_ns");
    assert_eq!(end(&kept), end(&all));
    // A sample takes about 12 bytes. If each chunk repeated its code, there would be room for a few hundred.
    assert!(number(&kept, "samples") > MAX_BYTES / 50, "{kept}");

    let from = format!("--from {}ns", number(&kept, "time_ns") - number(&all, "time_ns"));
    let (expected, stacks) = (whole.folded(&from), newest.folded(""));
    assert_eq!(stacks.time_where(|stack| stack.contains("damaged")), 0);
    for frame in ["Regression.main", "Regression.parse", "Regression.query", "Regression.render"] {
        let (expected, found) = (expected.time_in(frame), stacks.time_in(frame));
        assert!(
            found > 0 && found.abs_diff(expected) * 20 <= expected,
            "{frame}: {found}, and not {expected}"
        );
    }
    assert!(
        newest.report("--view disassembly --function Regression.query").succeeded().stdout.contains("C2")
    );
}
