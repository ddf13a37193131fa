//! Every kind of jvmscope at once on one JVM, for as long as was asked.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use super::soak_seconds;
use crate::harness::{Jdk, Launch, Process, Scratch, Tree, assert_left_alone, print_figure};

const KINDS: [(&str, &str); 6] = [
    ("script", "count.stp"),
    ("calls --instrument", "calls --instrument --include Workshop$App --aggregate --json"),
    (
        "trace with stacks",
        "--events method,gc,monitor,thread,class,jit,alloc --include Workshop* --include Job* --stack -o /dev/null",
    ),
    ("record", "record --include Workshop* --include Job* --max-size 1M -o run.jvms"),
    ("profile", "profile --wall -o profile.jvms"),
    ("top", "top --json -o /dev/null"),
];

/// The ring is left out: its size is fixed, and its pages become resident as they are first used.
fn megabytes(process: &Process) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).expect("jvmscope has ended");
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}

#[test]
fn mixed_tracing_keeps_every_call_and_its_memory_flat() {
    let (scratch, jdk, third) =
        (Scratch::new(), Jdk::jdk25(), Duration::from_secs(soak_seconds().unwrap_or(9)) / 3);
    scratch.write("count.stp", r#"global n probe hotspot.method_entry { if (class == "Workshop$App" && method == "request") n++ } probe end { println("CALLS ", n) }"#);
    let mut jvm = jdk.java("-XX:+DTraceMethodProbes -XX:-Inline -Xmx128m Workshop").start_ready();
    let tracers = KINDS.map(|(_, options)| {
        jdk.jvmscope(&format!("{options} -p {}", jvm.pid())).current_dir(scratch.path()).start_tracing()
    });
    jvm.send_line("");
    let [early, middle, late] = [(); 3].map(|()| {
        sleep(third);
        tracers.each_ref().map(megabytes)
    });
    jvm.send_line("");
    jvm.await_output("DONE\n");
    let runs = tracers.map(|tracer| {
        tracer.signal(Signal::INT);
        tracer.wait().succeeded()
    });
    assert_left_alone(jvm.pid());

    let requests = jvm.finish().succeeded().number("REQUESTS");
    for (kind, ((name, _), run)) in KINDS.iter().zip(&runs).enumerate() {
        let ((events, lost), memory) = (run.summary(), [early[kind], middle[kind], late[kind]]);
        print_figure(format_args!(
            "soak of {:?}, {name}: {events} events, {lost} lost, {memory:.1?} MB after each third",
            3 * third
        ));
    }
    for (kind, (name, _)) in KINDS.iter().enumerate() {
        // A short run is all warming up.
        assert!(soak_seconds().is_none() || late[kind] - early[kind] < 2.0, "{name} grows");
    }
    assert_eq!(runs[0].number("CALLS"), requests);
    assert_eq!(Tree::all(&runs[1])[0].number("count"), requests as u64);
    for file in ["run.jvms", "profile.jvms"] {
        jdk.jvmscope("report -o page.html").arg(file).current_dir(scratch.path()).run().succeeded();
    }
}
