//! Counts agree with what a fixture did, or with the JVM's own log.

use crate::harness::{Jdk, Launch, Scratch, run_attached};

on_jdks!(calls);
fn calls(jdk: Jdk) {
    // Enough for the methods to be compiled on the way.
    let trace = jdk
        .jvmscope("--json --events method --include Calls$* -- java Calls 2000 3")
        .run()
        .succeeded()
        .trace();
    assert_eq!(trace.calls("Calls$Work.step").len(), 3 * 2000);
    assert_eq!(trace.calls("Calls$Util.mix").len(), 3 * 2000 * 9);
    assert!(!trace.events.iter().any(|event| event.is("unwound")));
    trace.assert_nested();
}

on_jdks!(contended_locks);
fn contended_locks(jdk: Jdk) {
    let (jvm, tracer) =
        run_attached(jdk, "-XX:+DTraceMonitorProbes Contention 20", "--json --events monitor");
    let trace = tracer.trace();
    let enters = trace.matching("monitor_contended_enter", "class", "Contention$Lock");
    let entereds = trace.matching("monitor_contended_entered", "class", "Contention$Lock");
    assert_eq!((enters.len(), entereds.len(), jvm.number("ENTERED")), (20, 20, 20));
    for (index, (enter, entered)) in enters.iter().zip(entereds).enumerate() {
        assert_eq!(enter.text("thread"), format!("contender-{index}"));
        assert_eq!((entered.int("tid"), entered.int("id")), (enter.int("tid"), enter.int("id")));
        assert_eq!(entered.int("duration_ns"), entered.int("time_ns") - enter.int("time_ns"));
    }
}

on_jdks!(threads);
fn threads(jdk: Jdk) {
    let run = jdk.jvmscope("--json --events thread -- java Workers 50").run().succeeded();
    let trace = run.trace();
    for name in (0..50).map(|index| format!("a-worker-with-a-long-name-{index}")) {
        for probe in ["thread_start", "thread_stop"] {
            let event = trace.only(probe, "thread_name", name.as_str());
            let seen = format!("{} {} {}", event.int("id"), event.int("native_id"), event.int("is_daemon"));
            assert_eq!(seen, run.fact(&name));
            assert_eq!((event.text("thread"), event.int("tid")), (name.as_str(), event.int("native_id")));
        }
    }
}

on_jdks!(class_loads);
fn class_loads(jdk: Jdk) {
    let scratch = Scratch::new();
    let logging = if jdk.version == 8 { "-XX:+TraceClassLoading" } else { "-Xlog:class+load::none" };
    let mut command = jdk.jvmscope_sh("--json --events class", &format!("java {logging} com.acme.Shop >log"));
    let trace = command.current_dir(scratch.path()).run().succeeded().trace();

    let log = scratch.read("log");
    let names = log.lines().filter_map(|line| match jdk.version {
        8 => line.strip_prefix("[Loaded ")?.split(' ').next(),
        _ => Some(line.split_once(" source: ")?.0),
    });
    let mut logged: Vec<String> = names.map(|name| name.replace('.', "/")).collect();
    let mut traced: Vec<&str> = trace.of("class_loaded").iter().map(|event| event.text("class")).collect();
    logged.sort();
    traced.sort();
    assert!(traced.contains(&"com/acme/Db"));
    assert_eq!(traced, logged);
}

on_jdks!(g1_collections);
fn g1_collections(jdk: Jdk) {
    let scratch = Scratch::new();
    let logging = if jdk.version == 8 { "-Xloggc:log" } else { "-Xlog:gc:file=log" };
    let mut command =
        jdk.jvmscope(&format!("--json --events gc -- java -XX:+UseG1GC -Xmx256m -Xmn16m {logging} Garbage"));
    let trace = command.current_dir(scratch.path()).run().succeeded().trace();

    let log = scratch.read("log");
    let (pause, full) = if jdk.version == 8 { (" secs]", "[Full GC") } else { (" Pause ", " Pause Full") };
    let logged: Vec<bool> =
        log.lines().filter(|line| line.contains(pause)).map(|line| line.contains(full)).collect();
    let traced: Vec<bool> = trace.of("gc_begin").iter().map(|begin| begin.int("is_full") == 1).collect();
    assert!(logged.contains(&true) && logged.contains(&false));
    assert_eq!(traced, logged);
    assert_eq!(trace.of("gc_end").len(), logged.len());
}
