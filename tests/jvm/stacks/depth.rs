//! A stack is whole up to the limit, and past that says that it was cut.

use super::{AT_PARKS, PARK_FRAMES, marks};
use crate::harness::{Jdk, Testimony, run_until_done};

fn assert_limit(jdk: Jdk, limit: usize, option: &str) {
    let java = format!("-XX:MaxJavaStackTraceDepth=5000 Deep {} {limit} {} 3000", limit - 1, limit + 1);
    let (jvm, tracer) = run_until_done(jdk, &java, &format!("{AT_PARKS} {option}"));
    let (trace, testimony) = (tracer.trace(), Testimony::of(&jvm));
    let shapes: Vec<_> =
        marks(&trace).iter().map(|mark| (mark.frames().len(), mark.text("stack_end"))).collect();
    assert_eq!(shapes, [(limit - 1, "complete"), (limit, "complete"), (limit, "cut"), (limit, "cut")]);
    for mark in marks(&trace) {
        assert!(testimony.frames(mark.int("time")).starts_with(&mark.frames()[PARK_FRAMES..]));
    }
}

on_jdks!(the_default_is_256: jdk8, jdk25);
fn the_default_is_256(jdk: Jdk) {
    assert_limit(jdk, 256, "");
}

on_jdks!(it_can_be_raised_to_2048: jdk11, jdk21);
fn it_can_be_raised_to_2048(jdk: Jdk) {
    assert_limit(jdk, 2048, "--stack-depth 2048");
}

#[test]
fn text_labels_the_cut() {
    let (_, tracer) = run_until_done(Jdk::jdk17(), "Deep 20", "--events wait --stack-depth 5");
    let stack: Vec<_> = tracer.stdout.lines().skip(1).take_while(|line| line.starts_with('\t')).collect();
    assert_eq!(stack.len(), 6);
    assert_eq!(stack[5], "\t... more frames than were asked for");
}
