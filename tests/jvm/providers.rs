//! The VM's functions give the same events as its USDT probes, and a JDK with neither says what it lacks.

use std::collections::BTreeMap;

use rustix::process::Signal;

use crate::harness::{Event, Jdk, Launch, Process, Trace, attach_to, run_until_done, wait_until};

const GROUPS: &str = "gc,heap,safepoint,monitor,wait,thread,class,jit";
/// Without marks, the end of what began before the attach is left out.
const ENDS: [&str; 6] = [
    "thread_sleep_end",
    "thread_park_end",
    "monitor_waited",
    "monitor_contended_entered",
    "method_compile_end",
    "safepoint_end",
];

/// Counts each distinct event, with its kernel thread and its stack.
fn tally(trace: &Trace, is_zgc: bool) -> BTreeMap<String, usize> {
    let mut tally = BTreeMap::new();
    let began_earlier = |event: &Event| ENDS.contains(&event.probe()) && event.0["duration_ns"].is_null();
    for event in trace.events.iter().filter(|event| !began_earlier(event)) {
        let mut fields = event.0.as_object().unwrap().clone();
        fields.retain(|name, _| !["time_ns", "duration_ns", "thread"].contains(&name.as_str()));
        // Under ZGC, a lock's class is read after the event, and its monitor may be gone by then.
        if is_zgc && event.probe().starts_with("monitor") {
            fields.remove("class");
        }
        *tally.entry(serde_json::Value::from(fields).to_string()).or_default() += 1;
    }
    tally
}

/// Traces one JVM twice at once. It is stopped while the two attach and detach, so that both see the same time.
fn trace_both_ways(mut jvm: Process) -> [Trace; 2] {
    jvm.stop();
    let options = format!("--json --stack --events {GROUPS}");
    let tracers = [
        attach_to(&jvm, &options).start_tracing(),
        attach_to(&jvm, &options).env("JVMSCOPE_IGNORE_USDT", "1").start_tracing(),
    ];
    jvm.signal(Signal::CONT);
    jvm.send_line("");
    jvm.await_output("DONE\n");
    jvm.stop();
    tracers.iter().for_each(|tracer| tracer.signal(Signal::INT));
    wait_until("both tracers have ended", || tracers.iter().all(Process::has_ended));
    tracers.map(|tracer| tracer.wait().succeeded().trace())
}

fn assert_same_events(jdk: Jdk, options: &str) -> Trace {
    let limits = "-Xmx64m -XX:MaxNodeLimit=1000 -XX:NodeLimitFudgeFactor=100";
    let java = format!(
        "-XX:+UnlockExperimentalVMOptions {options} -XX:+DTraceMonitorProbes -Xbatch {limits} Providers"
    );
    let [by_marks, by_functions] = trace_both_ways(jdk.java(&java).start_ready());
    let [expected, seen] = [&by_marks, &by_functions].map(|trace| tally(trace, options.contains("ZGC")));
    assert!(!by_functions.matching("monitor_wait", "class", "Providers$Lock").is_empty(), "{options}");
    let differs = |event: &&String| expected.get(*event) != seen.get(*event);
    let describe =
        |event: &String| format!("{:?} and {:?} of {event:.600}", expected.get(event), seen.get(event));
    let differences =
        Vec::from_iter(expected.keys().chain(seen.keys()).filter(differs).take(6).map(describe));
    assert!(differences.is_empty(), "with {options}, marks and functions gave:\n{}", differences.join("\n"));
    by_functions
}

on_jdks!(functions_give_the_events_of_marks: jdk8, jdk11, jdk17, jdk21, jdk25, jdk27);
fn functions_give_the_events_of_marks(jdk: Jdk) {
    let trace = assert_same_events(jdk, "-XX:+UseG1GC");
    let listed = |group| jdk.jvmscope(&format!("-l {group}")).run().succeeded().stdout;
    let all = String::from_iter(GROUPS.split(',').map(listed));
    let with_marks =
        all.lines().map(|name| name.trim_start_matches("hotspot.")).filter(|name| *name != "deoptimize");
    let silent = with_marks.filter(|name| trace.of(name).is_empty());
    assert_eq!(Vec::from_iter(silent), [""; 0]);
    assert!(!trace.matching("method_compile_end", "success", 0).is_empty());
}

on_jdks!(so_they_do_under_each_collector: jdk11, jdk17, jdk21, jdk25);
fn so_they_do_under_each_collector(jdk: Jdk) {
    let of_this_jdk: &[&str] = match jdk.version {
        11 => &["-XX:+UseConcMarkSweepGC"],
        17 => &["-XX:+UseShenandoahGC", "-XX:-UseCompressedOops -XX:-UseCompressedClassPointers"],
        21 => &["-XX:+UseZGC -XX:+ZGenerational"],
        _ => &["-XX:+UseShenandoahGC", "-XX:+UseCompactObjectHeaders"],
    };
    for options in ["-XX:+UseSerialGC", "-XX:+UseParallelGC", "-XX:+UseZGC"].iter().chain(of_this_jdk) {
        assert!(!assert_same_events(jdk, options).of("gc_end").is_empty(), "{options}");
    }
}

on_jdks!(without_probes_every_one_fires: jdk23, jdk24, ..without_probes);
fn without_probes_every_one_fires(jdk: Jdk) {
    let (_, tracer) =
        run_until_done(jdk, "-XX:+UseG1GC -Xbatch -Xmx64m Providers", &format!("--json --events {GROUPS}"));
    assert_eq!(tracer.messages_with(&["warning"]), [""; 0]);
    assert_eq!(tracer.messages_with(&["unreadable"]), [""; 0]);
    let trace = tracer.trace();
    assert_eq!(
        trace.probes().iter().filter(|name| **name != "deoptimize").count(),
        30,
        "{:?}",
        trace.probes()
    );
    // The fixture wakes waiters in six rounds, by the one method and the other, before C2 has compiled that and after.
    let on_lock = |probe| trace.matching(probe, "class", "Providers$Lock").len();
    assert_eq!([on_lock("monitor_notify"), on_lock("monitor_notifyAll")], [6, 8]);
    assert_eq!(on_lock("monitor_wait"), on_lock("monitor_waited"));
    // Whoever blocked on the lock was woken by an exit, also where the compiler has inlined the waking.
    assert!(on_lock("monitor_contended_exit") >= on_lock("monitor_contended_entered").max(1));
    assert_eq!(trace.only("thread_stop", "thread_name", "woken-界").int("is_daemon"), 0);
    assert!(!trace.matching("compiled_method_unload", "class", "EveryAlias$Doomed").is_empty());
}

#[test]
fn with_no_symbols_either_sleeps_and_parks_are_left() {
    let (_, tracer) = run_until_done(Jdk::stripped(), "Providers", "--json --events wait");
    tracer.assert_says_once(&["stripped of its symbols", "some wait", "jvmscope doctor"]);
    let trace = tracer.trace();
    let sleeper = trace.only("thread_sleep_begin", "sleep_millis", 600_000).int("tid");
    assert_eq!(trace.only("thread_sleep_end", "interrupted", 1).int("tid"), sleeper);
    assert_eq!(trace.only("thread_park_begin", "time", 12_345).int("is_absolute"), 1);
    assert_eq!(trace.of("thread_park_begin").len(), trace.of("thread_park_end").len());
    assert!(trace.of("thread_park_end").iter().all(|end| end.0["parker"].is_null()));
    assert_eq!(trace.of("thread_yield").len(), 1);

    let launched = Jdk::stripped().jvmscope("--json --events wait -- java Providers").run().succeeded();
    assert_eq!(launched.trace().matching("thread_sleep_begin", "sleep_millis", 600_000).len(), 1);

    let jvm = Jdk::stripped().java("Ticker").start_ready();
    attach_to(&jvm, "--events gc").run().assert_refused(1, &["stripped of its symbols", "cannot fire: gc"]);
    let report = Jdk::jdk17().jvmscope(&format!("doctor -p {}", jvm.pid())).run().succeeded().stdout;
    assert!(report.contains("its libjvm is stripped") && report.contains("libjvm.debuginfo"), "{report}");
}

#[test]
fn a_function_that_has_gone_turns_off_its_own_probe() {
    let (jdk, scratch) = (Jdk::without_probes(), crate::harness::Scratch::new());
    jdk.command("objcopy", "--strip-symbol=_ZN6Parker6unparkEv")
        .arg(jdk.libjvm_path())
        .arg(scratch.join("changed.so"))
        .run()
        .succeeded();
    let java = jdk.copy_with(&std::fs::read(scratch.join("changed.so")).unwrap(), &scratch);
    let (_, tracer) = crate::harness::trace_until_done(
        jdk.command(java, "Providers").start_ready(),
        "--json --events wait",
    );
    tracer.assert_says_once(&["hotspot.thread_unpark is disabled", "Parker::unpark"]);
    assert_eq!(tracer.trace().probes().len(), 5);
}

on_jdks!(a_launched_jdk_without_probes_traces_methods_through_the_agent: ..without_probes);
fn a_launched_jdk_without_probes_traces_methods_through_the_agent(jdk: Jdk) {
    let run = jdk.jvmscope("--json -c").arg("java -XX:+ExtendedDTraceProbes Hello").run().succeeded();
    run.assert_says_once(&["no USDT probes", "through the agent", "native methods"]);
    assert_eq!(run.messages_with(&["native methods have no bytecode"]), [""; 0]);
    let trace = run.trace();
    trace.assert_nested();
    assert_eq!(trace.calls("Hello.main").len(), 1);
    assert!(!trace.calls("java/io/PrintStream.println").is_empty() && !trace.of("thread_start").is_empty());
}

on_jdks!(a_launched_jdk_without_probes_has_every_group: ..without_probes);
fn a_launched_jdk_without_probes_has_every_group(jdk: Jdk) {
    let run =
        jdk.jvmscope(&format!("--json --events {GROUPS} -- java -XX:+UseG1GC Providers")).run().succeeded();
    assert_eq!(run.messages_with(&["warning"]), [""; 0]);
    let trace = run.trace();
    assert_eq!(trace.matching("class_loaded", "class", "java/lang/Object").len(), 1);
    assert_eq!(trace.matching("monitor_notifyAll", "class", "Providers$Lock").len(), 8);
}
