//! A JVM that was started with the agent's file can be instrumented, although it refuses dynamic agents.

use std::fs;

use super::METHODS;
use crate::harness::{Jdk, Launch, NOBODY, Scratch, attach_to, binary, trace_until_done};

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

#[test]
fn another_user_cannot_wake_the_agent_even_with_the_right_to_load_ebpf() {
    let (jdk, scratch) = (Jdk::jdk17(), Scratch::for_nobody());
    let library = scratch.join("libjvmscope.so");
    jdk.jvmscope("instrument --write-agent").arg(&library).run().succeeded();
    fs::copy(binary(), scratch.join("jvmscope")).unwrap();
    let jvm = jdk
        .java(&format!("-agentpath:{} -XX:+DisableAttachMechanism Lineage", library.display()))
        .start_ready();
    // A socket with a name could be reached with no right over the JVM.
    let descriptors = fs::read_dir(format!("/proc/{}/fd", jvm.pid())).unwrap();
    let targets =
        descriptors.map(|entry| fs::read_link(entry.unwrap().path()).unwrap().display().to_string());
    let inodes =
        Vec::from_iter(targets.filter_map(|target| Some(target.strip_prefix("socket:[")?.replace(']', ""))));
    let table = fs::read_to_string("/proc/net/unix").unwrap();
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let names = rows
        .filter(|row| row[4] == "0005" && inodes.iter().any(|inode| inode == row[6]))
        .map(|row| row.get(7).copied());
    assert_eq!(Vec::from_iter(names), [None; 2]);

    let capabilities = "--inh-caps +bpf,+perfmon --ambient-caps +bpf,+perfmon";
    let options = format!("{METHODS} --include Lineage$SqlRepo::save -p {}", jvm.pid());
    let mut command =
        jdk.command("setpriv", &format!("--reuid {NOBODY} {capabilities} ./jvmscope {options}"));
    let refused = command.current_dir(scratch.path()).run().exited(1);
    assert_eq!(refused.stdout, "");
    refused.assert_says_once(&["error", "root"]);
}
