//! `jvmscope threads`, against `ThreadMXBean` and `Thread.dump_to_file`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::harness::{Cgroup, Finished, Jdk, Launch, NOBODY, Process, Scratch, wait_until};

fn threads(jvm: &Process, options: &str) -> Finished {
    Jdk::jdk17().jvmscope(&format!("threads -p {} {options}", jvm.pid())).run().succeeded()
}

fn parse(run: &Finished) -> Vec<Value> {
    run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn dump(jvm: &Process) -> Value {
    parse(&threads(jvm, "--json")).remove(0)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn dotted(class: &Value) -> String {
    class.as_str().unwrap_or("null").replace('/', ".")
}

fn named<'a>(dump: &'a Value, name: &str) -> &'a Value {
    list(&dump["threads"])
        .iter()
        .find(|thread| thread["thread"] == name)
        .unwrap_or_else(|| panic!("no {name} in {dump}"))
}

fn methods(thread: &Value) -> Vec<&str> {
    list(&thread["stack"]).iter().map(|frame| frame["method"].as_str().unwrap()).collect()
}

fn frames(thread: &Value) -> Vec<String> {
    let text = |frame: &Value| {
        format!(
            "{}.{}:{}",
            dotted(&frame["class"]),
            dotted(&frame["method"]),
            frame["line"].as_u64().unwrap_or(0)
        )
    };
    list(&thread["stack"]).iter().map(text).collect()
}

/// Each monitor that the thread holds, with the method that locked it.
fn monitors(thread: &Value) -> Vec<String> {
    let text = |held: &Value| {
        Some(format!("{}@{}", dotted(&held["class"]), methods(thread)[held["frame"].as_u64()? as usize]))
    };
    list(&thread["holds"]).iter().filter_map(text).collect()
}

fn deadlocks(dump: &Value) -> BTreeSet<String> {
    let names = |cycle: &Value| Vec::from_iter(list(cycle).iter().map(dotted)).join(" ");
    list(&dump["deadlocks"]).iter().map(names).collect()
}

fn collectors(jdk: Jdk) -> Vec<String> {
    let mut collectors = vec!["SerialGC", "ParallelGC -XX:-UseCompressedOops", "G1GC"];
    match jdk.version {
        8 => collectors.push("ConcMarkSweepGC"),
        21 => collectors.extend(["ZGC", "ZGC -XX:+ZGenerational", "ShenandoahGC"]),
        25 => collectors.extend([
            "ZGC",
            "ShenandoahGC",
            "G1GC -XX:+UseCompactObjectHeaders",
            "G1GC -XX:LockingMode=1",
        ]),
        _ => collectors.extend(["ZGC", "ShenandoahGC"]),
    }
    collectors
        .into_iter()
        .map(|collector| format!("-Xmx256m -XX:+UnlockExperimentalVMOptions -XX:+Use{collector}"))
        .collect()
}

on_jdks!(a_quiet_jvm_equals_thread_mxbean: jdk8, jdk11, jdk17, jdk21, jdk23, jdk24, jdk25, jdk26, jdk27, stripped);
fn a_quiet_jvm_equals_thread_mxbean(jdk: Jdk) {
    let modes =
        ["-Xbatch Standstill compiled", "Standstill", "-Xbatch -XX:TieredStopAtLevel=1 Standstill compiled"];
    for (collector, mode) in collectors(jdk).into_iter().zip(modes.into_iter().cycle()) {
        let jvm = jdk.java(&format!("-Dfile.encoding=UTF-8 {collector} {mode}")).start_ready();
        let (dump, jvm) = (dump(&jvm), jvm.finish().succeeded());
        assert_eq!(jvm.facts("THREAD").count(), 14);
        for truth in jvm.facts("THREAD") {
            let thread = named(&dump, truth.split('|').next().unwrap());
            let [name, state, class, owner] = [
                &thread["thread"],
                &thread["state"],
                &thread["waiting_on"]["class"],
                &thread["waiting_on"]["owner"],
            ]
            .map(dotted);
            let (id, held, stack) =
                (&thread["java_id"], monitors(thread).join(" "), frames(thread).join(" "));
            assert_eq!(
                format!("{name}|{id}|{state}|{class}|{owner}|{held}|{stack}"),
                truth,
                "{collector} {mode}"
            );
            assert_eq!((&thread["stack_end"], &thread["daemon"]), (&json!("complete"), &json!(true)));
        }
        let cycles = ["lock-1 lock-2", "mixed-1 mixed-2", "monitor-1 monitor-2"];
        assert_eq!(deadlocks(&dump), cycles.map(String::from).into(), "{collector}");
        assert_eq!(
            named(&dump, "lock-2")["holds"][0]["class"],
            "java/util/concurrent/locks/ReentrantLock$FairSync"
        );
        let is_compiled = list(&named(&dump, "holder")["stack"])
            .iter()
            .any(|frame| frame["method"] == "locked" && frame["kind"] != "interpreted");
        assert_eq!(is_compiled, mode.ends_with("compiled"), "{collector} {mode}");
        assert_eq!((&dump["safepoint"], &dump["incomplete"]), (&Value::Null, &json!([])));
    }
}

/// The JDK's line for a frame, such as `java.base/java.lang.Thread.run(Thread.java:7)`, as [`frames`] gives it.
fn from_jdk_dump(frame: &Value) -> String {
    let (method, place) = frame.as_str().unwrap().rsplit('/').next().unwrap().split_once('(').unwrap();
    format!("{method}:{}", place.trim_end_matches(')').split_once(':').map_or("0", |(_, line)| line))
}

on_jdks!(virtual_threads_equal_the_jdks_own_dump: without_probes, jdk23, jdk24, jdk25, jdk26, jdk27);
fn virtual_threads_equal_the_jdks_own_dump(jdk: Jdk) {
    // With a large crowd, its frames are compiled.
    for (collector, crowd) in collectors(jdk).into_iter().zip([3000, 50].into_iter().cycle()) {
        let scratch = Scratch::new();
        let options =
            format!("-Djdk.virtualThreadScheduler.parallelism=6 {collector} VirtualStandstill {crowd}");
        let jvm = jdk.java(&options).arg(scratch.join("dump.json")).start_ready();
        let mut ours = Value::Null;
        wait_until("the mounted thread is reading", || {
            ours = dump(&jvm);
            methods(named(&ours, "mounted")).contains(&"readBytes")
        });
        jvm.finish().succeeded();
        let theirs: Value = serde_json::from_str(&scratch.read("dump.json")).unwrap();
        let all = list(&theirs["threadDump"]["threadContainers"])
            .iter()
            .flat_map(|container| list(&container["threads"]));
        let theirs = all.map(|thread| {
            let id =
                thread["tid"].as_i64().unwrap_or_else(|| thread["tid"].as_str().unwrap().parse().unwrap());
            (id, Vec::from_iter(list(&thread["stack"]).iter().map(from_jdk_dump)))
        });
        let theirs = BTreeMap::from_iter(
            theirs.filter(|(_, stack)| stack.last().is_some_and(|root| root.contains("VirtualThread.run"))),
        );
        let listed = list(&ours["threads"])
            .iter()
            .filter(|thread| thread["virtual"] == true && thread["thread"] != "mounted");
        let listed =
            BTreeMap::from_iter(listed.map(|thread| (thread["java_id"].as_i64().unwrap(), frames(thread))));
        assert_eq!((listed.len(), theirs.len()), (crowd + 7, crowd + 7), "{collector}");
        for (ours, theirs) in listed.iter().zip(&theirs) {
            assert_eq!(ours, theirs, "{collector}");
        }

        let mounted = named(&ours, "mounted");
        assert_eq!(methods(mounted).iter().filter(|method| **method == "descend").count(), 51, "{collector}");
        let carrier =
            list(&ours["threads"]).iter().find(|thread| thread["carries"] == mounted["java_id"]).unwrap();
        assert_eq!(
            (methods(carrier)[..2].join(" "), &carrier["tid"]),
            ("run runContinuation".into(), &mounted["tid"])
        );
        let states = ["deep", "sleeper", "holder", "blocked", "waiting"]
            .map(|name| dotted(&named(&ours, name)["state"]));
        assert_eq!(states, ["WAITING", "TIMED_WAITING", "WAITING", "BLOCKED", "WAITING"], "{collector}");
        assert_eq!(named(&ours, "blocked")["waiting_on"]["owner"], "holder", "{collector}");
        assert_eq!(
            monitors(named(&ours, "holder")),
            ["Standstill$Inner@locked", "Standstill$Outer@locked"],
            "{collector}"
        );
        assert_eq!(monitors(named(&ours, "waiting")), ["Standstill$Inner@locked"], "{collector}");
        assert_eq!(deadlocks(&ours), ["lock-1 lock-2".into()].into(), "{collector}");
    }
}

#[test]
fn the_text_has_jstacks_layout_with_deadlocks_first_and_equal_virtual_threads_grouped() {
    let jvm = Jdk::jdk17().java("Standstill").start_ready();
    let jstack = Jdk::jdk17().command("jstack", &format!("-l {}", jvm.pid())).run().succeeded().stdout;
    let ours = Jdk::jdk17().jvmscope(&format!("jstack -l {}", jvm.pid())).run().succeeded().stdout;
    assert!(ours.starts_with("Found one Java-level deadlock:\n"), "{ours}");
    let (findings, dump) = ours.split_once("\nFull thread dump ").unwrap();
    assert!(findings.contains("Found 3 deadlocks."), "{findings}");
    let block = |text: &str, name: &str| {
        let block = text.split(&format!("\n\"{name}\" #")).nth(1).unwrap().split("\n\"").next().unwrap();
        let is_shared = |line: &&str| !line.contains("$$Lambda") && !line.starts_with("\t- which is held by");
        Vec::from_iter(block.lines().skip(1).filter(is_shared).map(|line| line.replace("(java.base@", "(@")))
    };
    for name in ["lock-1", "mixed-1"] {
        let without_modules = |line: String| match line.split_once("(@").zip(line.rsplit_once('/')) {
            Some(((method, _), (_, place))) => format!("{method}({place}"),
            None => line,
        };
        assert_eq!(block(dump, name), Vec::from_iter(block(&jstack, name).into_iter().map(without_modules)));
    }

    let jvm =
        Jdk::jdk25().java("-Djdk.virtualThreadScheduler.parallelism=6 VirtualStandstill 500").start_ready();
    let text = threads(&jvm, "").stdout;
    assert!(
        text.contains("   500 virtual threads have this stack: ") && text.lines().count() < 1000,
        "{text}"
    );
}

on_jdks!(a_jvm_that_locks_and_collects_shows_no_false_deadlock_or_wrong_frame: jdk8, jdk17, jdk25);
fn a_jvm_that_locks_and_collects_shows_no_false_deadlock_or_wrong_frame(jdk: Jdk) {
    let collector = if jdk.version == 25 { "ZGC -Xmx64m" } else { "SerialGC -Xmn2m" };
    let jvm = jdk.java(&format!("-XX:+Use{collector} Turmoil")).start_ready();
    let (mut stacks, mut waits) = (0, 0);
    for dump in parse(&threads(&jvm, "--json --thread worker-* --count 350 --interval 1ms")) {
        assert_eq!(dump["deadlocks"], json!([]));
        assert_eq!(list(&dump["threads"]).len(), 8, "{dump}");
        for thread in list(&dump["threads"]).iter().filter(|thread| thread["stack_end"] == "complete") {
            let own = list(&thread["stack"]).iter().rev().filter(|frame| frame["class"] == "Turmoil");
            let own = Vec::from_iter(own.skip(1).map(|frame| dotted(&frame["method"]))).join(" ");
            let chains = ["work monitor1 monitor2 monitor3", "work lock1 lock2 lock3"];
            assert!(chains.iter().any(|chain| chain.starts_with(&own)), "{thread}");
            assert_eq!(methods(thread).last(), Some(&"run"), "{thread}");
            // On JDK 8, the thread that has asked for a collection holds the lock of the pending references.
            assert!(
                monitors(thread)
                    .iter()
                    .all(|held| held.starts_with("java.lang.Object@") || held.contains("Reference$Lock")),
                "{thread}"
            );
            let asks_for_collection = thread["waiting_on"]["class"] == "java/lang/ref/Reference$Lock";
            if thread["state"] == "BLOCKED" && own.contains("monitor") && !asks_for_collection {
                assert_eq!(
                    (methods(thread)[0], &thread["waiting_on"]["class"]),
                    ("monitor2", &json!("java/lang/Object"))
                );
                waits += 1;
            }
            stacks += 1;
        }
    }
    assert!(stacks > 350 * 8 * 95 / 100 && waits > 0, "{stacks} stacks, {waits} waits");
}

#[test]
fn backing_off_with_try_lock_is_no_deadlock() {
    let jvm = Jdk::jdk17().java("Turmoil backs-off").start_ready();
    let dumps = parse(&threads(&jvm, "--json --count 4 --interval 1ms"));
    assert!(dumps.len() == 4 && dumps.iter().all(|dump| dump["deadlocks"] == json!([])));
}

on_jdks!(a_stalled_safepoint_names_the_thread_that_holds_it_up: jdk8, jdk25);
fn a_stalled_safepoint_names_the_thread_that_holds_it_up(jdk: Jdk) {
    let mut jvm = jdk.java("-XX:+UseSerialGC -Xbatch Frozen").start_ready();
    jvm.send_line("");
    jvm.await_output("DONE\n");
    let mut stalled = Value::Null;
    wait_until("only the culprit holds up the safepoint", || {
        stalled = dump(&jvm);
        stalled["safepoint"]["waiting_for"] == json!(["culprit"])
    });
    assert!(dotted(&stalled["safepoint"]["operation"]).contains("Collect"), "{}", stalled["safepoint"]);
    assert_eq!(methods(named(&stalled, "culprit")), ["spin", "lambda$main$1", "run"]);
    assert_eq!(methods(named(&stalled, "bystander")), ["lambda$main$0", "run"]);
    assert!(threads(&jvm, "").stdout.contains("held up by \"culprit\".\n"));
}

/// The fixture's `spinner` thread is in a loop in Java code.
fn spinning(command: &mut std::process::Command) -> Process {
    let mut jvm = command.start_ready();
    jvm.send_line("");
    jvm.await_output("DONE\n");
    jvm
}

#[test]
fn a_stopped_or_frozen_jvm_has_the_stacks_of_its_running_threads() {
    for (mode, freezes) in [("-Xint", false), ("-Xbatch", true)] {
        let jvm = spinning(&mut Jdk::jdk17().java(&format!("{mode} Spinning")));
        let _frozen = freezes.then(|| Cgroup::freezing(jvm.pid()));
        if !freezes {
            jvm.stop();
        }
        let dump = dump(&jvm);
        let spinner = named(&dump, "spinner");
        assert_eq!(
            (&spinner["state"], methods(spinner)),
            (&json!("RUNNABLE"), vec!["spin", "lambda$main$0", "run"])
        );
        assert_eq!((monitors(spinner), &dump["incomplete"]), (vec!["Spinning$Held@spin".into()], &json!([])));
        assert_eq!(named(&dump, "blocked")["waiting_on"]["owner"], "spinner");
    }
}

#[test]
fn the_jvms_own_user_gets_all_but_the_stacks_of_running_threads() {
    let scratch = Scratch::for_nobody();
    let as_nobody = |program: &std::path::Path, arguments: &str| {
        let mut command =
            Jdk::jdk17().command("setpriv", &format!("--reuid {NOBODY} --regid {NOBODY} --clear-groups"));
        command.arg(program).args(arguments.split(' ')).env("CLASSPATH", scratch.join("classes"));
        command
    };
    // Under Yama, only an ancestor may read a process, so jvmscope takes the place of the JVM's parent.
    let script = "mkfifo in out; java Spinning <in >out & exec 3>in 4<out; echo >&3; grep -q DONE <&4; exec ./jvmscope threads --json -p $!";
    let run = as_nobody("sh".as_ref(), "-c").arg(script).current_dir(scratch.path()).run().succeeded();
    run.assert_says_once(&["1 of the threads have no stack", "from a sample", "sudo"]);
    let dump = &parse(&run)[0];
    assert_eq!(
        (&named(dump, "spinner")["state"], &named(dump, "spinner")["stack_end"]),
        (&json!("RUNNABLE"), &json!("broken"))
    );
    assert_eq!(
        (methods(named(dump, "blocked"))[0], &named(dump, "blocked")["waiting_on"]["owner"]),
        ("spin", &json!("spinner"))
    );
}

#[test]
fn count_marks_only_the_threads_that_have_not_run() {
    let jvm = spinning(&mut Jdk::jdk25().java("Spinning"));
    let dumps = parse(&threads(&jvm, "--json --count 3 --interval 200ms"));
    let unmoved =
        |name: &str| Vec::from_iter(dumps.iter().map(|dump| named(dump, name)["unmoved_ns"].as_u64()));
    assert_eq!((unmoved("spinner"), unmoved("napper")), (vec![None; 3], vec![None; 3]));
    assert!(matches!(unmoved("blocked")[..], [None, _, Some(190_000_000..)]), "{:?}", unmoved("blocked"));
    assert_eq!(methods(named(&dumps[0], "spinner")), ["spin", "lambda$main$0", "run"]);
    assert_eq!(named(&dumps[0], "blocked")["waiting_on"]["owner"], "spinner");
    assert!(named(&dumps[2], "spinner")["cpu_ns"].as_u64() > named(&dumps[0], "spinner")["cpu_ns"].as_u64());
}

#[test]
fn virtual_threads_that_keep_waking_are_neither_deadlocked_nor_unmoved() {
    let jvm = Jdk::jdk25().java("VirtualTurmoil").start_ready();
    let dumps = parse(&threads(&jvm, "--json --count 3 --interval 400ms"));
    for dump in &dumps {
        assert_eq!(deadlocks(dump), ["patient-1 patient-2".into()].into());
    }
    let is_unmoved = |name: &str| named(&dumps[2], name)["unmoved_ns"].is_u64();
    assert_eq!(["starved", "blocked", "patient-1"].map(is_unmoved), [true; 3]);
    assert_eq!(["consumer", "brief-1"].map(is_unmoved), [false; 2]);
}

#[test]
fn collections_hide_neither_a_deadlock_nor_a_running_threads_monitor() {
    // Under these options, the locks move in each collection.
    for collector in [
        "ZGC -XX:ZFragmentationLimit=0 -XX:ZYoungCompactionLimit=0",
        "ShenandoahGC -XX:ShenandoahGCHeuristics=aggressive -XX:+UseCompactObjectHeaders",
        "G1GC -XX:+NeverTenure",
    ] {
        // The frame that holds the monitor must be a caller's, since the compiled code of the top one has no record of it.
        let options =
            "-Xmx64m -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,VirtualTurmoil::allocate";
        let jvm = Jdk::jdk25()
            .java(&format!(
                "-XX:+UnlockDiagnosticVMOptions -XX:+Use{collector} {options} VirtualTurmoil collects"
            ))
            .start_ready();
        let dumps = parse(&threads(&jvm, "--json --count 60 --interval 1ms"));
        let whole = Vec::from_iter(dumps.iter().filter(|dump| dump["incomplete"] == json!([])));
        assert!(whole.len() > 50, "{collector}: {} whole dumps", whole.len());
        for dump in whole {
            assert_eq!(deadlocks(dump), ["platform virtual".into()].into(), "{collector}");
            let allocator = named(dump, "allocator");
            assert!(
                methods(allocator)[0] == "holdAndAllocate"
                    || monitors(allocator) == ["Standstill$Outer@holdAndAllocate"],
                "{collector}: {allocator}"
            );
        }
    }
}
