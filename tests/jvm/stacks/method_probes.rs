//! Stacks at method probes, where the JVM has not recorded its last Java frame.

use super::{C1, C2, INTERPRETED};
use crate::harness::{Event, Finished, Frame, Jdk, Launch, Testimony, Trace, is_consistent, run_until_done};

const AT_MARK: &str = "--json --events method,wait --stack --include Witness::mark";

/// Each entry and return of `Witness.mark`, with the stack that it marked.
fn with_truth<'a>(jvm: &Finished, trace: &'a Trace) -> Vec<(&'a Event, Vec<Frame>)> {
    let testimony = Testimony::of(jvm);
    let (entries, returns) = (trace.of("method_entry"), trace.of("method_return"));
    assert_eq!([entries.len(), returns.len()], [jvm.number("MARKS") as usize; 2]);
    let truths = super::marks(trace).into_iter().map(|mark| testimony.frames(mark.int("time")));
    let calls = entries.into_iter().zip(returns).zip(truths);
    calls.flat_map(|((entry, exit), truth)| [(entry, truth.clone()), (exit, truth)]).collect()
}

/// Compiled code has no record of the probe's own place, so only there may the line be missing.
fn assert_exact(jvm: &Finished, trace: &Trace) {
    for (event, mut truth) in with_truth(jvm, trace) {
        let top = &event.json_frames()[0];
        if top["kind"] == "compiled" && top["line"].is_null() {
            truth[0] = Frame::Java { method: "Witness.mark".into(), line: None };
        }
        assert_eq!((event.frames(), event.text("stack_end")), (truth, "complete"), "{}", event.0);
    }
}

on_jdks!(launched);
fn launched(jdk: Jdk) {
    let run = jdk.jvmscope(&format!("{AT_MARK} -- java Routes 0")).run().succeeded();
    assert_exact(&run, &run.trace());
}

on_jdks!(attached);
fn attached(jdk: Jdk) {
    for (java, kind) in [(INTERPRETED, "interpreted"), (C1, "compiled"), (C2, "compiled")] {
        let (jvm, tracer) =
            run_until_done(jdk, &format!("-XX:+DTraceMethodProbes -XX:-Inline {java}"), AT_MARK);
        let trace = tracer.trace();
        assert_exact(&jvm, &trace);
        assert_eq!(trace.of("method_entry")[0].json_frames()[0]["kind"], kind);
    }
}

on_jdks!(inlined_probes_show_no_wrong_frame);
fn inlined_probes_show_no_wrong_frame(jdk: Jdk) {
    let (jvm, tracer) = run_until_done(jdk, &format!("-XX:+DTraceMethodProbes {C1}"), AT_MARK);
    let trace = tracer.trace();
    for (event, truth) in with_truth(&jvm, &trace) {
        let frames = event.frames();
        assert!(is_consistent(&frames, &truth, true), "{} is not {truth:?}", event.0);
        assert!(!frames[1..].contains(&Frame::Unknown) && frames.last() == truth.last(), "{}", event.0);
    }
}
