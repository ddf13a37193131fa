//! `top`, driven in tmux, and its snapshots.

use std::process::Command;

use crate::harness::{Host, Jdk, Launch, Process, Scratch, Trace, binary, wait_until};
use crate::serve::reported;

/// A tmux server of the test's own, with one window.
struct Terminal {
    scratch: Scratch,
    _server: Process,
}

impl Terminal {
    fn open(host: &Host, columns: u16, script: &str) -> Terminal {
        let scratch = Scratch::new();
        let options = format!("-u -f /dev/null -D -S {}", scratch.join("socket").display());
        let terminal =
            Terminal { _server: host.enter(&Jdk::jdk17().command("tmux", &options)).start(), scratch };
        wait_until("tmux is up", || terminal.scratch.join("socket").exists());
        terminal.tmux(&["new-session", "-d", "-x", &columns.to_string(), "-y", "40", "sh", "-c", script]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        let run =
            tmux.args(["-u", "-N", "-S"]).arg(self.scratch.join("socket")).args(arguments).output().unwrap();
        assert!(run.status.success(), "{run:?}");
        String::from_utf8(run.stdout).unwrap()
    }

    fn await_screen(&self, what: &str, shows: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        wait_until(what, || {
            let last = std::mem::replace(&mut screen, self.tmux(&["capture-pane", "-p"]));
            if screen != last {
                eprintln!("{}", screen.trim_end());
            }
            shows(&screen)
        });
        screen
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }
}

fn is_above(screen: &str, first: &str, second: &str) -> bool {
    screen.find(first).zip(screen.find(second)).is_some_and(|(first, second)| first < second)
}

fn drive(columns: u16, titles: &[&str]) {
    let host = Host::new();
    let mut jvm = host.enter(&Jdk::jdk17().java("-XX:+UseG1GC Beans")).start_ready();
    let terminal = Terminal::open(
        &host,
        columns,
        &format!("{} top --sort pid; echo status $?; stty -a; cat", binary().display()),
    );
    terminal.await_screen("the first JVM has a row", |screen| {
        screen.contains("1 JVM, by PID") && screen.contains("Beans")
    });
    let later = host.enter(&Jdk::without_probes().java("Tally 1")).start_ready();
    let screen = terminal.await_screen("the second has too", |screen| is_above(screen, "Beans", "Tally"));
    titles.iter().for_each(|title| assert!(screen.contains(title), "{title}"));
    assert!(!screen.contains("tracing pid"));

    terminal.press(&["r"]);
    terminal.await_screen("the order is reversed", |screen| is_above(screen, "Tally", "Beans"));
    terminal.press(&["Down", "Enter"]);
    jvm.send_line("");
    jvm.await_output("DONE\n");
    let wanted =
        [&format!("pid {}: Beans", jvm.host_pid()), "C1 CompilerThread0", "collection full System.gc()"];
    terminal.await_screen("its threads and events show", |screen| {
        wanted.iter().all(|text| screen.contains(text))
    });

    terminal.press(&["Escape"]);
    later.finish().succeeded();
    terminal.await_screen("the row goes with its JVM", |screen| {
        screen.contains("1 JVM, by PID") && !screen.contains("Tally")
    });
    terminal.press(&["Right"]);
    terminal.await_screen("it sorts by the next column", |screen| {
        screen.contains(", by ") && !screen.contains("by PID")
    });
    terminal.press(&["q"]);
    let screen = terminal.await_screen("the shell is back", |screen| screen.contains("icanon"));
    assert!(screen.contains("0 lost\nstatus 0") && !screen.contains("-icanon"));
}

#[test]
fn at_80_columns() {
    drive(80, &["CPU%", "HEAP", "PAUSE%", "LONGEST", "LOCKS/s", "THREADS", "LOADS/s", "JIT/s", "MAIN CLASS"]);
}

#[test]
fn at_200_columns() {
    drive(200, &["USER", "CONTAINER", "JDK", "MAX", "GCS", "WAITED", "MAIN CLASS"]);
}

#[test]
fn it_ends_when_its_terminal_hangs_up() {
    // With the signal ignored, only the terminal itself can tell it.
    for on_hangup in [":", ""] {
        let (host, scratch) = (Host::new(), Scratch::new());
        let status = scratch.join("status");
        let script =
            format!("trap '{on_hangup}' HUP; {} top; echo $? > {}", binary().display(), status.display());
        let terminal = Terminal::open(&host, 80, &script);
        terminal.await_screen("it is up", |screen| screen.contains("0 JVMs"));
        terminal.tmux(&["kill-session"]);
        let read = || std::fs::read_to_string(&status).unwrap_or_default();
        wait_until("it has ended", || !read().is_empty());
        assert_eq!(read(), "0\n");
    }
}

#[test]
fn snapshots_agree_with_the_mxbeans() {
    let host = Host::new();
    let mut jvm = host.enter(&Jdk::jdk17().java("-XX:+UseSerialGC -Xmx128m Beans")).start_ready();
    let top = host.start_jvmscope("top --json");
    jvm.send_line("");
    jvm.await_output("DONE\n");
    let seen = top.stdout().lines().count();
    wait_until("both readings behind a snapshot are new", || top.stdout().lines().count() > seen + 3);
    let last = Trace::parse(&top.interrupt_inside().stdout).events.pop().unwrap();
    let collections: f64 = reported(&jvm, "COLLECTOR").iter().map(|(_, counts)| counts[1]).sum();
    assert_eq!(
        (last.int("collections"), last.int("threads").to_string()),
        (collections as i64, jvm.fact("THREADS"))
    );
    assert!((7..10).contains(&last.int("lock_waits")) && last.int("lock_wait_ns") > 7 * 4_000_000);
    assert!(last.int("longest_pause_ns") > 0 && last.int("max_heap_bytes") == 128 << 20);
    assert_eq!(last.0["lock_waits_per_second"], 0.0);

    let text = host.start_jvmscope("top");
    text.await_output("Beans\n");
    assert!(text.interrupt_inside().stdout.starts_with("PID "));
}
