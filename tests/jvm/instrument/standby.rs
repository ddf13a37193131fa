//! A JVM that was started with the agent's file can be instrumented, although it refuses dynamic agents.

use super::METHODS;
use crate::harness::{Jdk, Launch, Scratch, attach_to, trace_until_done};

on_jdks!(the_agents_file_is_woken_again_and_again: jdk8, jdk17, jdk25);
fn the_agents_file_is_woken_again_and_again(jdk: Jdk) {
    let scratch = Scratch::new();
    let library = scratch.join("libjvmscope.so");
    jdk.jvmscope("instrument --write-agent").arg(&library).run().succeeded();
    let refusal = if jdk.version > 8 { "-XX:-EnableDynamicAgentLoading" } else { "" };
    let flags = format!("-agentpath:{} {refusal} -XX:+DisableAttachMechanism", library.display());
    let jvm = jdk.java(&format!("{flags} Lineage")).start_ready();
    let options = format!("{METHODS} --include Lineage$SqlRepo::save");
    attach_to(&jvm, &format!("{options} --duration 10ms")).run().succeeded().assert_says_once(&["restored"]);
    let (jvm, tracer) = trace_until_done(jvm, &options);
    assert_eq!(tracer.trace().calls("Lineage$SqlRepo.save").len(), 3);
    assert_eq!(jvm.stderr, "");

    let launched = jdk.jvmscope(&format!("{options} -- java {flags} Lineage")).run().succeeded();
    assert_eq!(launched.trace().calls("Lineage$SqlRepo.save").len(), 4);
}
