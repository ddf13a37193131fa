//! The heap in use, in `top` and `serve`, against `MemoryMXBean`.

use serde_json::Value;

use crate::harness::{Daemon, Jdk, Launch, Process};

const HEAP: &str = "type=\"heap\"";
/// The fixture allocates a little after it has asked, which may take a buffer or a region more.
const SLACK_BYTES: f64 = (12 << 20) as f64;

fn collectors(jdk: Jdk) -> Vec<&'static str> {
    let (generational, z) = ("-XX:+UseZGC -XX:+ZGenerational", "-XX:+UseZGC -XX:-ZGenerational");
    let mut all = vec!["-XX:+UseSerialGC", "-XX:+UseParallelGC", "-XX:+UseG1GC -XX:-UsePerfData"];
    all.extend(
        (jdk.version > 8).then_some(["-XX:+UseShenandoahGC", "-XX:+UseEpsilonGC"]).into_iter().flatten(),
    );
    all.extend(match jdk.version {
        8 => vec!["-XX:+UseConcMarkSweepGC"],
        11 => vec!["-XX:+UseConcMarkSweepGC", "-XX:+UseZGC"],
        21 | 23 => vec![generational, z],
        _ => vec!["-XX:+UseZGC"],
    });
    all
}

fn start(jdk: Jdk, collector: &str) -> Process {
    jdk.java(&format!(
        "-XX:+UnlockExperimentalVMOptions {collector} -Xms1500m -Xmx1500m -XX:TLABSize=64k HeapUse"
    ))
    .start_ready()
}

#[track_caller]
fn assert_near(seen: Option<f64>, jvm: &Process, fact: &str, collector: &str) {
    let (seen, truth) =
        (seen.unwrap_or_else(|| panic!("{collector} has no figure")), jvm.fact(fact).parse::<f64>().unwrap());
    assert!((seen - truth).abs() <= SLACK_BYTES, "{collector}: {fact} is {truth}, and not {seen}");
}

on_jdks!(serve_has_the_heap_of_every_collector: jdk8, jdk11, jdk17, jdk21, jdk23, jdk24, jdk25, jdk26, jdk27);
fn serve_has_the_heap_of_every_collector(jdk: Jdk) {
    let jvms =
        Vec::from_iter(collectors(jdk).into_iter().map(|collector| (collector, start(jdk, collector))));
    let pids = String::from_iter(jvms.iter().map(|(_, jvm)| format!(" -p {}", jvm.pid())));
    let daemon = Daemon::of(&mut jdk.jvmscope(&format!("serve --listen 127.0.0.1:0 {pids}")));
    daemon.await_sum("jvm_info", &[], jvms.len() as f64);
    for (collector, jvm) in &jvms {
        let pid = format!("pid=\"{}\"", jvm.pid());
        assert_near(daemon.sum("jvm_memory_used_bytes", &[&pid, HEAP]), jvm, "USED", collector);
        assert_near(daemon.sum("jvm_memory_committed_bytes", &[&pid, HEAP]), jvm, "COMMITTED", collector);
    }
}

#[test]
fn top_has_it_too() {
    let (jdk, collector) = (Jdk::jdk25(), "-XX:+UseSerialGC");
    let jvm = start(jdk, collector);
    let top = jdk.jvmscope(&format!("top --json -p {}", jvm.pid())).start();
    top.await_output("}\n");
    let row: Value = serde_json::from_str(top.stdout().lines().next().unwrap()).unwrap();
    assert_near(row["heap_bytes"].as_f64(), &jvm, "USED", collector);
}
