//! Who called `System.gc()`, and who loaded a class.

use crate::harness::{Frame, Jdk, Scratch, Testimony, run_until_done};

fn assert_collection_is_blamed(jdk: Jdk, collector: &str) {
    let (jvm, tracer) =
        run_until_done(jdk, &format!("-XX:+Use{collector}GC Causes"), "--json --events gc --stack");
    let (trace, truth) = (tracer.trace(), Testimony::of(&jvm).frames(1));
    let begins = trace.matching("gc_begin", "cause", "System.gc()");
    assert!(!begins.is_empty(), "{}", tracer.stdout);
    for begin in begins {
        let frames = begin.frames();
        let top: Vec<_> = frames.iter().take(2).map(Frame::method).collect();
        assert_eq!(top, ["java.lang.Runtime.gc", "java.lang.System.gc"], "{}", begin.0);
        assert_eq!(frames[2..], truth);
    }
}

on_jdks!(a_collection_by_g1_has_its_callers_stack);
fn a_collection_by_g1_has_its_callers_stack(jdk: Jdk) {
    assert_collection_is_blamed(jdk, "G1");
}

on_jdks!(a_collection_by_zgc_has_its_callers_stack: jdk17, jdk21, jdk25);
fn a_collection_by_zgc_has_its_callers_stack(jdk: Jdk) {
    assert_collection_is_blamed(jdk, "Z");
}

/// From `\tat java.lang.Class.forName(java.base@25/Class.java:467)`.
fn logged_frame(line: &str) -> Option<Frame> {
    line.trim_start().strip_prefix("at ").map(|frame| match frame.split_once('(').unwrap() {
        (method, place) if place.ends_with("Native Method)") => Frame::Native { method: method.into() },
        _ => Frame::parse(frame),
    })
}

#[test]
fn class_loads_have_the_causes_that_the_jvm_logs() {
    let scratch = Scratch::new();
    let log = format!("-Xlog:class+load+cause:file={}:none", scratch.join("log").display());
    let java = format!("{log} -XX:LogClassLoadingCauseFor=Causes$ Causes");
    let (_, tracer) = run_until_done(Jdk::jdk25(), &java, "--json --events class --stack --include Causes$*");
    let (trace, log) = (tracer.trace(), scratch.read("log"));
    for name in ["Shape", "Base", "Derived", "Part", "Named"] {
        let class = format!("Causes${name}");
        let (_, after) = log.split_once(&format!("Java stack when loading {class}:\n")).unwrap();
        let lines = after.lines().take_while(|line| !line.starts_with("Java stack"));
        let mut logged: Vec<_> = lines.filter_map(logged_frame).collect();
        // The log shows hidden frames, which Throwable leaves out.
        logged.retain(|frame| !frame.method().contains("$$Lambda"));
        assert_eq!(trace.only("class_loaded", "class", class).frames(), logged);
    }
}
