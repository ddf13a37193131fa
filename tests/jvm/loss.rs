//! No loss is silent, and no death of jvmscope's harms a target.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Event, Jdk, Launch, Line, Scratch, Trace, attach_to, live_stat_field, wait_until};

/// Four threads of a million events each.
const BUSY_JVM: &str = "java Calls 50000 4";
const BUSY_METHODS: &str = "--events method --include Calls$Work --include Calls$Util";

fn assert_all_arrive_after_a_stall(options: &str, stall: Duration) {
    let (tracer, pipe) =
        Jdk::jdk17().jvmscope(&format!("{BUSY_METHODS} {options} -- {BUSY_JVM}")).start_piped();
    tracer.await_output("tracing pid");
    thread::sleep(stall);

    let mut counts: HashMap<String, usize> = HashMap::new();
    for text in pipe.lines().map(Result::unwrap).filter(|text| !text.starts_with("ELAPSED_NS")) {
        let line = Line::parse(&text).unwrap_or_else(|| panic!("not a trace line: {text:?}"));
        let count = counts.entry(line.thread.to_owned()).or_default();
        let expected = match *count % 20 {
            0 => (0, "=> Calls$Work.step(J)J"),
            19 => (0, "<= Calls$Work.step(J)J"),
            position if position % 2 == 1 => (1, "=> Calls$Util.mix(J)J"),
            _ => (1, "<= Calls$Util.mix(J)J"),
        };
        assert_eq!((line.indent, line.event), expected, "event {count} of {}", line.thread);
        *count += 1;
    }
    assert_eq!(counts, (0..4).map(|thread| (format!("calls-{thread}"), 1_000_000)).collect());
    assert_eq!(tracer.finish().succeeded().summary(), (4_000_000, 0));
}

#[test]
fn a_launched_jvm_loses_nothing_through_a_pipe_that_stalls_for_ten_seconds() {
    assert_all_arrive_after_a_stall("", Duration::from_secs(10));
}

#[test]
fn a_launched_jvm_loses_nothing_with_the_smallest_ring() {
    assert_all_arrive_after_a_stall("--ring-size 256K", Duration::from_secs(1));
}

#[test]
fn many_launched_threads_lose_nothing_with_the_smallest_ring() {
    let command = format!("{BUSY_METHODS} --ring-size 256K -o /dev/null -- java Calls 500 64");
    assert_eq!(Jdk::jdk17().jvmscope(&command).run().succeeded().summary(), (64 * 500 * 20, 0));
}

on_jdks!(an_attached_jvm_never_waits_and_every_event_is_shown_or_counted: jdk8, jdk17, jdk25);
fn an_attached_jvm_never_waits_and_every_event_is_shown_or_counted(jdk: Jdk) {
    assert_shown_or_counted(jdk, "-XX:+DTraceMethodProbes -XX:-Inline", "");
}

on_jdks!(the_same_holds_for_the_agent: jdk8, jdk25);
fn the_same_holds_for_the_agent(jdk: Jdk) {
    assert_shown_or_counted(jdk, "", "--instrument --include Storm");
}

fn assert_shown_or_counted(jdk: Jdk, flags: &str, options: &str) {
    let scratch = Scratch::new();
    let mut jvm = jdk.java(&format!("{flags} Storm")).start_ready();
    let (tracer, mut pipe) =
        attach_to(&jvm, &format!("--json --events method --ring-size 256K {options}")).start_piped();
    tracer.await_output("tracing pid");
    jvm.send_line("");
    // Nothing has read the pipe yet, so a JVM that was made to wait would never get here.
    jvm.await_output("CALM");

    let mut copy = File::create(scratch.join("trace")).unwrap();
    let reader = thread::spawn(move || io::copy(&mut pipe, &mut copy).unwrap());
    wait_until("events get through again", || {
        jvm.send_line("");
        tracer.has_ended() || scratch.read("trace").contains("\"beat\"")
    });
    let fired = jvm.finish().succeeded().number("FIRED");
    let run = tracer.wait().succeeded();
    reader.join().unwrap();

    let trace = Trace::parse(&scratch.read("trace"));
    let lost = |gaps: Vec<&Event>| gaps.iter().map(|gap| gap.int("count")).sum::<i64>();
    assert_eq!(lost(trace.of("jvmscope.lost")), run.summary().1 as i64);
    let shown = [
        trace.matching("method_entry", "thread", "storm"),
        trace.matching("method_return", "thread", "storm"),
    ];
    let shown: Vec<&Event> = shown.into_iter().flatten().filter(|event| !event.is("unwound")).collect();
    let lost = lost(trace.matching("jvmscope.lost", "thread", "storm"));
    assert!(lost > 0, "the fixture lost nothing");
    assert_eq!(shown.len() as i64 + lost, fired, "{} shown and {lost} lost", shown.len());

    let depths = HashMap::from([("storm", 0), ("step", 1), ("leaf", 2), ("calm", 1), ("beat", 2)]);
    for event in shown {
        assert_eq!(event.int("depth"), depths[event.text("method")], "wrong depth in {}", event.0);
    }
    let entry_was_shown = !trace.calls("Storm.calm").is_empty();
    assert_ne!(trace.only("method_return", "method", "calm").is("entry_lost"), entry_was_shown);
}

/// A JVM that may have left the test's process group. It is known by the `stat` line that its shell wrote down.
struct Stray(Scratch);

impl Stray {
    /// Its pid, while it lives. The start time tells it from a later process; its folder would not, since HotSpot
    /// leaves that for a moment as it starts.
    fn pid(&self) -> Option<Pid> {
        let start_time = |stat: &str| live_stat_field(stat, 22).map(str::to_owned);
        let written = self.0.read("stat");
        let pid = written.split_once(' ')?.0.parse().ok()?;
        let now = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        (start_time(&now)? == start_time(&written)?).then(|| Pid::from_raw(pid))?
    }
}

impl Drop for Stray {
    fn drop(&mut self) {
        if let Some(pid) = self.pid() {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

/// Kills jvmscope while it loads, holds the JVM, traces, or has it paused behind a pipe that nobody reads.
fn assert_the_jvm_survives_kills(wrapper: &str, environment: &[(&str, &str)]) {
    let mut random = crate::harness::seeded();
    let mut survivors = 0;
    for round in 0..16 {
        let jvm = Stray(Scratch::new());
        let script =
            format!("read -r own </proc/self/stat; echo $own >stat; exec {wrapper} {BUSY_JVM} >output");
        let mut command = Jdk::jdk17().jvmscope_sh(&format!("{BUSY_METHODS} --ring-size 256K"), &script);
        let (tracer, _unread) =
            command.envs(environment.iter().copied()).current_dir(jvm.0.path()).start_piped();

        // Counting from each stage covers them all, however fast the machine. The holds are brief, so short
        // delays are the likeliest.
        match round % 4 {
            0 => {}
            1 | 2 => wait_until("the command starts", || jvm.pid().is_some() || tracer.has_ended()),
            _ => tracer.await_output("tracing pid"),
        }
        let delay = Duration::from_secs_f64(random.f64().powi(4) * 1.5);
        thread::sleep(delay);
        eprintln!("round {round}: killing jvmscope after {delay:?}");
        tracer.signal(Signal::KILL);
        assert_eq!(tracer.wait().status, None, "jvmscope had already ended");

        wait_until("the JVM ends", || !tracer.group_is_alive() && jvm.pid().is_none());
        if jvm.0.join("stat").exists() {
            let output = jvm.0.read("output");
            assert!(output.starts_with("ELAPSED_NS"), "the JVM did not finish cleanly: {output:?}");
            survivors += 1;
        }
    }
    assert!(survivors >= 12);
}

#[test]
fn a_launched_jvm_finishes_whenever_jvmscope_is_killed() {
    assert_the_jvm_survives_kills("", &[]);
}

#[test]
fn a_jvm_behind_setsid_finishes_whenever_jvmscope_is_killed() {
    assert_the_jvm_survives_kills("setsid", &[]);
}

/// Perf links are slow to close, so their probes go on firing after jvmscope has died.
#[test]
fn a_jvm_under_perf_links_finishes_whenever_jvmscope_is_killed() {
    assert_the_jvm_survives_kills("", &[("JVMSCOPE_LINKS", "perf")]);
}
