//! A JDK that lacks a field gets no stacks, and everything else.

use std::fs;

use super::{AT_PARKS, marks};
use crate::harness::{Jdk, Launch, Scratch, trace_until_done};

/// Starts `Deep` on a copy of the JDK whose tables call `field` something else.
fn assert_stacks_are_off_without(owner: &str, field: &str) {
    let (jdk, scratch) = (Jdk::jdk21(), Scratch::new());
    let mut libjvm = fs::read(jdk.libjvm_path()).unwrap();
    let name = format!("{field}\0");
    for start in 0..libjvm.len() {
        if libjvm[start..].starts_with(name.as_bytes()) {
            libjvm[start + 1] = b'X';
        }
    }
    let jvm = jdk.command(jdk.copy_with(&libjvm, &scratch), "Deep 10 20").start_ready();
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
