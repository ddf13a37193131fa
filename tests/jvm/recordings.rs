//! `record` and `--replay`. A second jvmscope on the same JVM shows what a replay must.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{
    Finished, Host, Jdk, Launch, NOBODY, Scratch, binary, repository, trace_until_done_with, wait_until,
};

fn replay(file: &Path, options: &str) -> Finished {
    Jdk::jdk17().jvmscope(options).arg("--replay").arg(file).run()
}

fn record(file: &Path, options: &str, command: &str) -> Finished {
    let mut record = Jdk::jdk17().jvmscope(&format!("record {options} -o"));
    record.arg(file).arg("--").args(command.split(' ')).run()
}

on_jdks!(a_replay_shows_what_a_live_run_does);
fn a_replay_shows_what_a_live_run_does(jdk: Jdk) {
    let (scratch, jvm) = (
        Scratch::new(),
        jdk.java("-XX:+DTraceMethodProbes -XX:+DTraceMonitorProbes -XX:-Inline Stalls").start_ready(),
    );
    let selection = "--events method,gc,monitor,wait,thread --include Stalls$App --stack --thread worker";
    let (file, target) = (scratch.join("a run.jvms"), format!("-p {} {selection}", jvm.pid()));
    let recorder = jdk.jvmscope(&format!("record {target} -o")).arg(&file).start_tracing();
    let (_, live) = trace_until_done_with(jvm, &mut jdk.jvmscope(&format!("{target} --json")));
    recorder.wait().succeeded();
    // Each jvmscope reads the clock for itself.
    let timeless = |run: &Finished| {
        let mut events = Vec::from_iter(run.trace().events.into_iter().map(|event| event.0));
        for event in &mut events {
            event["time_ns"].take();
            event["duration_ns"] = Value::Bool(event["duration_ns"].is_u64());
        }
        events
    };
    let replayed = timeless(&replay(&file, &format!("{selection} --json")).succeeded());
    assert!(replayed.len() > 40);
    assert_eq!(replayed, timeless(&live));
}

#[test]
fn tools_and_timers_run_on_a_replay_with_no_root() {
    let (scratch, jvm) = (Scratch::for_nobody(), Jdk::jdk17().java("Ticker").start_ready());
    let file = scratch.join("run.jvms");
    let options = format!("record -p {} --events wait --duration 1300ms -o {}", jvm.pid(), file.display());
    let recorded = Jdk::jdk17().jvmscope(&options).run().succeeded().summary().0;
    std::os::unix::fs::chown(&file, Some(NOBODY), None).unwrap();
    let script =
        "global n, first probe begin { first = gettimeofday_ms() } probe hotspot.thread_sleep_* { n++ }
        probe timer.ms(500) { println(gettimeofday_ms() - first) } probe end { println(n) }";
    let mut nobody = Jdk::jdk17().command(scratch.join("jvmscope"), "--replay");
    let run = nobody.arg(&file).args(["-e", script]).uid(NOBODY).gid(NOBODY).run().succeeded();
    assert!(
        run.stdout.starts_with("500\n1000\n") && run.stdout.ends_with(&format!("\n{recorded}\n")),
        "{}",
        run.stdout
    );
    let cut =
        Jdk::jdk17().jvmscope("--duration 700ms --replay").arg(&file).args(["-e", script]).run().succeeded();
    assert_eq!(cut.stdout.lines().count(), 2, "{}", cut.stdout);

    record(&file, "--events gc,heap,safepoint --stack", "java Stalls").succeeded();
    assert!(replay(&file, "tool gc").succeeded().stdout.contains("Stalls$App.collect"));
}

#[test]
fn every_tool_runs_on_a_recording_of_everything() {
    let (scratch, groups) = (
        Scratch::new(),
        "method,gc,heap,monitor,thread,wait,class,init,jit,safepoint,vm,alloc,jni,exception,pinned,io",
    );
    let file = scratch.join("run.jvms");
    let java = format!("{} Stalls", Jdk::jdk21().java_path().display());
    record(&file, &format!("--events {groups} --include Stalls* --stack-depth 8"), &java).succeeded();
    for line in Jdk::jdk17().jvmscope("tool").run().stdout.lines() {
        let run = replay(&file, &format!("tool {}", line.split(' ').next().unwrap())).succeeded();
        assert!(!run.stdout.is_empty(), "{line}");
    }
}

#[test]
fn what_was_not_recorded_is_an_error() {
    let scratch = Scratch::new();
    let file = scratch.join("run.jvms");
    record(&file, "--events method --include Hello --no-cpu", "java Hello").succeeded();
    for (options, words) in [
        ("--events gc", "gc events were not"),
        ("--stack", "stacks were not"),
        ("calls --cpu-over 1ms", "CPU times were not"),
        ("tool classes", "class events were not"),
    ] {
        replay(&file, options).assert_refused(1, &[words]);
    }
    let script = |script| Jdk::jdk17().jvmscope("--replay").arg(&file).args(["-e", script]).run();
    script("probe jvmscope.call { println(cpu_ns) }").assert_refused(1, &["CPU times were not"]);
    script("probe hotspot.method_entry { println($arg2) }").assert_refused(1, &["not recorded"]);
    assert!(script("probe jvmscope.call { print_call_tree() }").succeeded().stdout.contains("Hello.main"));
    replay(&file, "calls").succeeded().assert_says_once(&["gc events", "not recorded"]);
    replay(&file, "top").assert_refused(2, &["running JVMs"]);
    replay(&scratch.join("absent"), "").assert_refused(1, &["absent", "No such file"]);
    replay(&repository("README.md"), "").assert_refused(1, &["README.md", "not a jvmscope recording"]);
}

#[test]
fn a_killed_recorder_leaves_what_it_had_flushed() {
    let (scratch, jvm) = (Scratch::new(), Jdk::jdk17().java("-XX:+DTraceMethodProbes Ticker").start_ready());
    let file = scratch.join("run.jvms");
    let recorder = Jdk::jdk17()
        .jvmscope(&format!("record -p {} --include Ticker -o {}", jvm.pid(), file.display()))
        .start_tracing();
    wait_until("it can be read", || replay(&file, "").stdout.contains("Ticker.tick"));
    recorder.signal(Signal::KILL);
    recorder.wait();
    let run = replay(&file, "calls").succeeded();
    assert!(run.stdout.contains("Ticker.tick()"));
    run.assert_says_once(&["cut short", "killed"]);
}

#[test]
fn a_full_disk_ends_the_recording_and_keeps_its_chunks() {
    let (scratch, host) = (Scratch::new(), Host::new());
    let (folder, binary) = (scratch.path().display(), crate::harness::binary());
    let script = format!(
        "mount -t tmpfs -o size=1M none {folder}; {0} record -o {folder}/run -- java Calls 500000 1; echo STATUS $?; {0} --replay {folder}/run -o /dev/null",
        binary.display()
    );
    let run = host.enter(Jdk::jdk17().command("sh", "-c").arg(script)).run().succeeded();
    assert!(run.number("STATUS") == 1 && run.summary().0 > 100_000);
    run.assert_says_once(&["No space left", "recording ends there"]);
    run.assert_says_once(&["cut short"]);
}

#[test]
fn max_size_keeps_the_newest_part() {
    let scratch = Scratch::new();
    let file = scratch.join("run.jvms");
    record(&file, "--include Calls* --max-size 100K", "java Calls 20000 2").succeeded();
    assert!((50 << 10..=100 << 10).contains(&fs::metadata(&file).unwrap().len()));
    let run = replay(&file, "calls --json --thread main").succeeded();
    run.assert_says_once(&["--max-size dropped"]);
    let main = crate::harness::Tree::parse(run.stdout.trim());
    assert!(
        main.0["began_earlier"] == true && main.child("round").number("elapsed_ns") > 100_000_000,
        "{}",
        main.0
    );
}

#[test]
fn a_run_that_fails_to_start_leaves_an_existing_recording() {
    let (scratch, good) = (Scratch::new(), fs::read(repository("tests/recordings/v1.jvms")).unwrap());
    let (file, absent) = (scratch.join("run.jvms"), scratch.join("new.jvms"));
    fs::write(&file, &good).unwrap();
    let untraceable = format!("env {} Hello", Jdk::stripped().java_path().display());
    for command in ["no-such-program", "true", "java -XX:+NoSuchFlag Hello", &untraceable] {
        for file in [&file, &absent] {
            assert_ne!(record(file, "--events gc", command).status, Some(0), "{command}");
        }
    }
    Jdk::jdk17().jvmscope("record -p 2147483647 -o").arg(&file).run().exited(1);
    replay(&file, &format!("record -o {}", file.display())).assert_refused(2, &["overwrite"]);
    assert!(fs::read(&file).unwrap() == good && !absent.exists());
}

#[test]
fn several_jvms_and_virtual_threads_survive_a_pipe() {
    let binary = crate::harness::binary();
    let script = format!(
        "{0} record --include Carriers::work -o - -- sh -c 'java Carriers & java Carriers; wait' </dev/null | {0} calls --json --replay -",
        binary.display()
    );
    let run = Jdk::jdk21().command("sh", "-c").arg(script).run().succeeded();
    let trees = crate::harness::Tree::all(&run);
    let threads = std::collections::BTreeSet::from_iter(
        trees.iter().map(|tree| (tree.number("pid"), tree.number("virtual_thread_id"))),
    );
    assert_eq!((trees.len(), threads.len()), (24, 24));
}

#[test]
fn a_recording_on_standard_input_is_not_overwritten() {
    let scratch = Scratch::new();
    scratch.write("run.jvms", "precious");
    for command in ["report - -o run.jvms", "record --replay - -o run.jvms", "- -o run.jvms"] {
        let mut shell = Jdk::jdk17().command("sh", "-c");
        shell.arg(format!("\"$0\" {command} < run.jvms")).arg(binary()).current_dir(scratch.path());
        shell.run().assert_refused(2, &["would overwrite"]);
    }
    assert_eq!(scratch.read("run.jvms"), "precious");
}
