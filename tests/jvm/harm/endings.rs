//! No breakpoint stays, however jvmscope ends. The harness compares the JVM's code with its files after each run.

use std::io::BufRead;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::{Jdk, Launch, Process, assert_left_alone, attach_to, seeded, wait_until};

/// The number of the system call.
const WRITE: u32 = 1;

fn rounds() -> u32 {
    std::env::var("JVMSCOPE_ENDINGS").map_or(2, |rounds| rounds.parse().unwrap())
}

/// With both kinds of link, in a JVM that hits the probes all the while.
fn repeat(end: impl Fn(&Process, &str)) {
    let jvm = Jdk::jdk17().java("Overload sync").start_ready();
    for _ in 0..rounds() {
        for links in ["--links auto", "--links perf"] {
            end(&jvm, links);
            assert_left_alone(jvm.pid());
        }
    }
}

fn signalled(signal: Signal) {
    repeat(|jvm, links| {
        let tracer = attach_to(jvm, &format!("--events monitor -o /dev/null {links}")).start_tracing();
        tracer.signal(signal);
        tracer.wait();
    });
}

macro_rules! on_signals {
    ($($name:ident: $signal:ident),+) => {
        $(#[test]
        fn $name() {
            signalled(Signal::$signal);
        })+
    };
}

// A panic aborts.
on_signals!(sigint: INT, sigterm: TERM, sighup: HUP, sigquit: QUIT, sigkill: KILL, an_abort: ABORT);

#[test]
fn a_duration() {
    repeat(|jvm, links| {
        Jdk::jdk17().jvmscope(&format!("tool gc -p {} --duration 0.1s {links}", jvm.pid())).run().succeeded();
    });
}

fn scripted(handler: &str, status: i32) {
    repeat(|jvm, links| {
        let script = format!("probe hotspot.monitor_contended_enter {{ {handler} }}");
        attach_to(jvm, links).args(["-e", &script]).run().exited(status);
    });
}

#[test]
fn a_scripts_exit() {
    scripted("exit()", 0);
}

#[test]
fn an_error() {
    scripted(r#"error("no")"#, 1);
}

#[test]
fn a_closed_pipe() {
    repeat(|jvm, links| {
        let (tracer, mut output) = attach_to(jvm, &format!("--events monitor {links}")).start_piped();
        output.read_line(&mut String::new()).unwrap();
        drop(output);
        tracer.wait().succeeded();
    });
}

#[test]
fn a_second_ctrl_c() {
    repeat(|jvm, links| {
        let (tracer, mut stalled) = attach_to(jvm, &format!("--events monitor {links}")).start_piped();
        stalled.read_line(&mut String::new()).unwrap();
        wait_until("the pipe is full, so that the first request cannot be met", || {
            let call = std::fs::read_to_string(format!("/proc/{}/syscall", tracer.pid())).unwrap();
            call.starts_with(&format!("{WRITE} "))
        });
        while !tracer.has_ended() {
            tracer.signal(Signal::INT);
            sleep(Duration::from_millis(100));
        }
        tracer.wait().exited(1).assert_says_once(&["interrupted again"]);
    });
}

/// The whole process group gets it, as from a service manager, and perhaps just as probes are being detached.
#[test]
fn a_kill_while_the_budget_detaches_probes() {
    let random = std::cell::RefCell::new(seeded());
    repeat(|jvm, links| {
        let tracer = attach_to(jvm, &format!("--max-overhead 1 -o /dev/null {links}")).start_tracing();
        tracer.await_output("are shed");
        sleep(Duration::from_millis(random.borrow_mut().u64(..100)));
        tracer.signal_group(Signal::KILL);
        tracer.wait();
    });
}
