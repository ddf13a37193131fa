//! However jvmscope ends, the JVM gets its own code back and keeps nothing that grows.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::{
    Jdk, Launch, Process, Scratch, contained, leftovers_in, print_figure, seeded, wait_until,
};

/// So that the JVM starts no thread, and maps no heap, of its own accord.
const STEADY: &str = "-XX:+UseSerialGC -Xms64m -Xmx64m -XX:-UseDynamicNumberOfCompilerThreads";

struct Busy {
    jvm: Process,
    pid: u32,
    asked: usize,
}

impl Busy {
    fn start(jdk: Jdk) -> Self {
        let jvm = contained(jdk, "", &format!("java {STEADY} Busy"));
        Self { pid: jvm.outer_pid(), jvm, asked: 0 }
    }

    fn is_hooked(&mut self) -> bool {
        self.asked += 1;
        self.jvm.send_line("");
        self.jvm.await_output(&format!("PLACE_{} ", self.asked));
        self.jvm.fact(&format!("PLACE_{}", self.asked)) != "0"
    }

    fn tracer(&self, pattern: &str) -> std::process::Command {
        Jdk::jdk17().jvmscope(&format!(
            "calls --instrument --events method --include {pattern} -o /dev/null -p {}",
            self.pid
        ))
    }

    /// Threads, descriptors, mappings of files, and all mappings.
    fn holdings(&self) -> [usize; 4] {
        let count = |folder| fs::read_dir(format!("/proc/{}/{folder}", self.pid)).unwrap().count();
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.pid)).unwrap();
        [
            count("task"),
            count("fd"),
            maps.lines().filter(|map| map.contains('/')).count(),
            maps.lines().count(),
        ]
    }
}

on_jdks!(the_code_is_restored_after_an_exit_and_after_a_kill: jdk11, jdk17, jdk21, jdk25);
fn the_code_is_restored_after_an_exit_and_after_a_kill(jdk: Jdk) {
    let mut busy = Busy::start(jdk);
    for signal in [Signal::INT, Signal::KILL, Signal::TERM] {
        assert!(!busy.is_hooked());
        let tracer = busy.tracer("Busy$App").start_tracing();
        assert!(busy.is_hooked());
        tracer.signal(signal);
        tracer.wait();
        wait_until("the agent has restored the class", || signal != Signal::KILL || !busy.is_hooked());
    }
    assert!(!busy.is_hooked());
}

on_jdks!(a_hundred_rounds_leave_no_growth: jdk17, jdk25);
fn a_hundred_rounds_leave_no_growth(jdk: Jdk) {
    let (mut busy, mut random) = (Busy::start(jdk), seeded());
    let mut rounds = |busy: &mut Busy, count: usize| {
        for round in 0..count {
            let mut command = busy
                .tracer(["Busy$App", "Busy*::triangle", "java.util.concurrent.locks.LockSupport"][round % 3]);
            let tracer = if round % 4 == 1 { command.start() } else { command.start_tracing() };
            sleep(Duration::from_millis(random.u64(0..if round % 4 == 1 { 200 } else { 20 })));
            tracer.signal(if round % 4 < 2 && round + 1 < count { Signal::KILL } else { Signal::INT });
            assert!(tracer.wait().status.is_none_or(|status| status == 0));
        }
        assert!(!busy.is_hooked());
        wait_until("every file has been removed", || {
            leftovers_in(&format!("/proc/{}/root/tmp", busy.pid)).is_empty()
        });
    };
    rounds(&mut busy, 8);
    let before = busy.holdings();
    rounds(&mut busy, 100);
    wait_until("the agent's thread has ended", || busy.holdings()[..3] <= before[..3]);
    let after = busy.holdings();
    print_figure(format_args!(
        "threads, descriptors, mapped files and mappings: {before:?}, and {after:?} after 100 rounds"
    ));
    // The JVM's own metaspace and malloc arenas split and merge a few.
    assert!(after[..3] == before[..3] && after[3] <= before[3] + 8);
    assert!(!busy.jvm.finish().succeeded().stdout.contains("Full thread dump"));
}

#[test]
fn a_run_that_ends_before_the_agent_is_ready_blames_no_pattern() {
    let mut busy = Busy::start(Jdk::jdk17());
    let tracer = busy.tracer("Busy$App").start();
    let maps = format!("/proc/{}/maps", busy.pid);
    wait_until("the agent has its pool", || fs::read_to_string(&maps).unwrap().contains("memfd:jvmscope"));
    tracer.signal(Signal::INT);
    assert_eq!(tracer.wait().succeeded().messages_with(&["selects no method"]), [""; 0]);
    assert!(!busy.is_hooked());
}

#[test]
fn a_stopped_jvm_is_named_as_such_and_restores_its_code_once_continued() {
    let jvm = Jdk::jdk17().java("Busy").start_ready();
    let mut busy = Busy { pid: jvm.pid(), jvm, asked: 0 };
    let tracer = busy.tracer("Busy$App").start_tracing();
    assert!(busy.is_hooked());
    busy.jvm.stop();
    tracer.signal(Signal::INT);
    let run = tracer.wait().succeeded();
    run.assert_says_once(&["restored its classes: it is stopped;"]);
    assert!(!run.stderr.contains("os error"));
    busy.tracer("Busy$App").run().assert_refused(1, &["is stopped"]);
    busy.jvm.signal(Signal::CONT);
    wait_until("the agent has restored the class", || !busy.is_hooked());

    // While the agent starts.
    let maps = format!("/proc/{}/maps", busy.pid);
    let has_pool = || fs::read_to_string(&maps).unwrap().contains("memfd:jvmscope");
    wait_until("the agent has let go of its pool", || !has_pool());
    let tracer = busy.tracer("Busy$App").args(["--duration", "2s"]).start();
    wait_until("the agent has its pool", has_pool);
    busy.jvm.stop();
    assert!(!tracer.wait().messages_with(&["is stopped"]).is_empty());
    busy.jvm.signal(Signal::CONT);
    wait_until("the agent has restored the class", || !has_pool() && !busy.is_hooked());
}

#[test]
fn a_class_that_the_jvm_will_not_restore_is_named() {
    let (jdk, scratch) = (Jdk::jdk17(), Scratch::new());
    scratch.write("manifest", "Premain-Class: Spoils\nCan-Retransform-Classes: true\n");
    jdk.command("jar", "cfm agent.jar manifest manifest").current_dir(scratch.path()).run().succeeded();
    let jvm = jdk.java("-javaagent:agent.jar=Busy$App Busy").current_dir(scratch.path()).start_ready();
    let mut busy = Busy { pid: jvm.pid(), jvm, asked: 0 };
    let tracer = busy.tracer("Busy*").start_tracing();
    tracer.signal(Signal::INT);
    let run = tracer.wait().succeeded();
    assert!(run.messages_with(&["would not restore 1 class,"])[0].ends_with(": Busy$App"));
    assert!(busy.is_hooked());
    busy.jvm.finish().succeeded();
}
