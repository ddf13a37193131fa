//! Scripts on live events. The language itself is tested without a JVM, beside its source.

use crate::harness::{Jdk, Launch, Scratch, attach_to};

const COUNTING_SCRIPT: &str = r#"
    global steps, mixes
    probe calls.entry = hotspot.method_entry { callee = class . "." . method }
    probe calls.entry {
        if (callee == "Calls$Work.step") { steps++; next }
        if (callee == "Calls$Util.mix") mixes += 1
    }
    probe hotspot.method_return {
        if (class == "Calls" && method == "round") printf("COUNTED %d %d %s\n", steps, mixes, sig)
    }"#;

#[test]
fn globals_count_across_the_threads_of_a_launched_jvm() {
    let run =
        Jdk::jdk17().jvmscope("-e").args([COUNTING_SCRIPT, "-c", "java Calls 1000 3"]).run().succeeded();
    assert_eq!(run.fact("COUNTED"), "3000 27000 (II)V");
}

#[test]
fn a_script_file_runs_on_an_attached_jvm() {
    let scratch = Scratch::new();
    scratch.write("count.stp", COUNTING_SCRIPT);
    let mut jvm = Jdk::jdk21().java("-XX:+DTraceMethodProbes Calls 100 2 wait").start_ready();
    let tracer = attach_to(&jvm, "count.stp").current_dir(scratch.path()).start_tracing();
    jvm.send_line("");
    jvm.finish().succeeded();
    assert_eq!(tracer.wait().succeeded().stdout, "COUNTED 200 1800 (II)V\n");
}

#[test]
fn a_script_gets_the_flags_of_its_probes_and_no_others() {
    let script = "probe hotspot.monitor_contended_enter { next }";
    let run = Jdk::jdk17().jvmscope("-e").args([script, "-c", "java Flags"]).run().succeeded();
    let flags = ["DTraceMonitorProbes", "DTraceMethodProbes", "DTraceAllocProbes"].map(|flag| run.fact(flag));
    assert_eq!(flags, ["true", "false", "false"]);
}

#[test]
fn probestr_has_the_tapsets_format() {
    let script = r#"probe hotspot.gc_begin, hotspot.gc_end { log(name . " " . probestr) }"#;
    let run =
        Jdk::jdk17().jvmscope("-e").args([script, "-c", "java -XX:+UseG1GC com.acme.Shop"]).run().succeeded();
    assert_eq!(run.stdout, "gc_begin gc_begin(is_full=1)\ngc_end gc_end\n");
}
