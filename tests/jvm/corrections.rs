//! Values that HotSpot passes wrongly: an alias has the true one or null, and a raw mark has HotSpot's.

use std::fs;

use crate::harness::{Event, Finished, Jdk, Launch, Scratch, run_until_done, trace_until_done};

const OF_THE_LOOP: &str = "--json --events alloc --thread sizer";
const CLASSES: [&str; 4] = ["Sized$Item", "[LSized$Item;", "[S", "[D"];
const ALLOCATIONS: usize = 4 * 2000;

/// With any that the JVM makes there for itself, as it does when the loop has been compiled.
fn of_the_loop(tracer: &Finished) -> Vec<Event> {
    let mut events = tracer.trace().events;
    let first = events.iter().position(|event| event.text("class") == CLASSES[0]).unwrap();
    let last = events.iter().rposition(|event| event.text("class") == CLASSES[0]).unwrap();
    let events = Vec::from_iter(events.drain(first..last + CLASSES.len()));
    assert_eq!(events.iter().filter(|event| CLASSES.contains(&event.text("class"))).count(), ALLOCATIONS);
    events
}

fn assert_sizes_add_up(jvm: &Finished, tracer: &Finished, flags: &str) {
    let events = of_the_loop(tracer);
    assert_eq!(
        events.iter().map(|event| event.int("size")).sum::<i64>(),
        jvm.number("BYTES"),
        "with {flags}"
    );
    assert!(events.iter().all(|event| event.int("thread_id") == jvm.number("THREAD_ID")));
    assert_eq!(tracer.messages_with(&["warning"]), [""; 0]);
}

on_jdks!(allocation_sizes_add_up_to_the_jvms_own_count: jdk8, jdk11, jdk17, jdk25);
fn allocation_sizes_add_up_to_the_jvms_own_count(jdk: Jdk) {
    for flags in [
        "-Xint -XX:ObjectAlignmentInBytes=16",
        "-Xbatch -XX:TieredStopAtLevel=1 -XX:-UseCompressedOops",
        "-Xbatch -XX:-TieredCompilation -XX:CompileThreshold=500",
    ] {
        let (jvm, tracer) =
            run_until_done(jdk, &format!("-XX:+DTraceAllocProbes {flags} Sized"), OF_THE_LOOP);
        assert_sizes_add_up(&jvm, &tracer, flags);
    }
    let run = jdk.jvmscope(&format!("{OF_THE_LOOP} -- java Sized")).run().succeeded();
    assert_sizes_add_up(&run, &run, "a launch");
}

#[test]
fn an_allocations_size_is_null_where_it_cannot_be_had() {
    let (jdk, scratch) = (Jdk::jdk11(), Scratch::new());
    jdk.command("strip", "-o").arg(scratch.join("stripped.so")).arg(jdk.libjvm_path()).run().succeeded();
    let java = jdk.copy_with(&fs::read(scratch.join("stripped.so")).unwrap(), &scratch);
    let (_, tracer) =
        trace_until_done(jdk.command(&java, "-XX:+DTraceAllocProbes Sized").start_ready(), OF_THE_LOOP);
    assert!(of_the_loop(&tracer).iter().all(|event| event.0["size"].is_null()));
    let tool = jdk.jvmscope("tool allocs --thread sizer --").arg(java).arg("Sized").run().succeeded();
    assert!(tool.stdout.contains(" 2000          unknown  Sized$Item\n"), "{}", tool.stdout);
}

on_jdks!(is_full_agrees_with_the_log_and_the_raw_mark_does_not: jdk17, jdk21);
fn is_full_agrees_with_the_log_and_the_raw_mark_does_not(jdk: Jdk) {
    let script = r#"global alias, raw; probe hotspot.gc_begin { alias += is_full }
        probe process("libjvm.so").mark("gc__begin") { raw += $arg1 }
        probe end { printf("ALIAS %d\nRAW %d\n", alias, raw) }"#;
    let java = "-XX:+UseSerialGC -Xmx24m -Xmn4m -XX:MaxTenuringThreshold=0 -Xlog:gc Tenured";
    let run = jdk.jvmscope("-e").arg(script).args(["--", "java"]).args(java.split(' ')).run().succeeded();
    let logged = run.stdout.matches("Pause Full").count() as i64;
    assert!(logged > 1 && run.number("ALIAS") == logged, "{}", run.stdout);
    assert_eq!(run.number("RAW"), 0);
}
