//! A JDK that lacks a field gets no stacks and no profile, and everything else.

use std::fs;
use std::path::PathBuf;

use super::{AT_PARKS, marks};
use crate::harness::{Jdk, Launch, Scratch, trace_until_done};

/// Returns the `java` of a copy of the JDK whose tables call `field` something else.
fn copy_without(jdk: Jdk, field: &str, scratch: &Scratch) -> PathBuf {
    let mut libjvm = fs::read(jdk.libjvm_path()).unwrap();
    let name = format!("{field}\0");
    for start in 0..libjvm.len() {
        if libjvm[start..].starts_with(name.as_bytes()) {
            libjvm[start + 1] = b'X';
        }
    }
    jdk.copy_with(&libjvm, scratch)
}

fn assert_stacks_are_off_without(owner: &str, field: &str) {
    let (jdk, scratch) = (Jdk::jdk21(), Scratch::new());
    let jvm = jdk.command(copy_without(jdk, field, &scratch), "Deep 10 20").start_ready();
    let (_, tracer) = trace_until_done(jvm, AT_PARKS);
    tracer.assert_says_once(&["warning", "stacks are off", &format!("{owner}::{field}")]);
    let trace = tracer.trace();
    assert_eq!(marks(&trace).len(), 2);
    for mark in marks(&trace) {
        assert_eq!((mark.text("thread"), mark.frames()), ("main", Vec::new()));
        assert_eq!(mark.text("stack_reason"), "stacks are off for this JVM");
    }
}

#[test]
fn a_field_that_the_walk_needs() {
    assert_stacks_are_off_without("nmethod", "_orig_pc_offset");
}

#[test]
fn a_field_that_naming_needs() {
    assert_stacks_are_off_without("ConstMethod", "_constMethod_size");
}

on_jdks!(a_profile_is_refused_and_doctor_says_why: jdk21, without_probes);
fn a_profile_is_refused_and_doctor_says_why(jdk: Jdk) {
    let scratch = Scratch::new();
    let java = copy_without(jdk, "_orig_pc_offset", &scratch);
    let jvm = jdk.command(&java, "Idlers").start_ready();
    let words = ["cannot be walked", "nmethod::_orig_pc_offset", "8 to 27"];
    jdk.jvmscope(&format!("profile --duration 1s -p {}", jvm.pid())).run().assert_refused(1, &words);
    jdk.jvmscope("profile --json --").arg(&java).arg("Hello").run().assert_refused(1, &words);
    let doctor = jdk.jvmscope(&format!("doctor -p {}", jvm.pid())).run().exited(1).stdout;
    assert!(
        doctor.lines().any(|line| line.contains("problem  stacks") && line.contains(words[1])),
        "{doctor}"
    );
}
