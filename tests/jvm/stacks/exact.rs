//! On a JVM with no probe flags, stacks equal `Throwable`'s, frame for frame and line for line.

use std::collections::BTreeSet;

use super::{AT_PARKS, C1, C2, INTERPRETED, PARK_FRAMES, assert_exact, marks};
use crate::harness::{Jdk, Launch, Line, Testimony, Trace, attach_to, run_until_done, trace_until_done_with};

fn exact_trace(jdk: Jdk, java: &str) -> Trace {
    let (jvm, tracer) = run_until_done(jdk, java, AT_PARKS);
    let trace = tracer.trace();
    assert_exact(&jvm, &trace);
    for method in ["<clinit>", "<init>", "forName0", "loadClass", "invoke", "ifPresent", "longLoop"] {
        assert!(!kinds_of(&trace, |name| name == method).is_empty(), "no stack passes through {method}");
    }
    trace
}

fn kinds_of(trace: &Trace, is_wanted: impl Fn(&str) -> bool) -> BTreeSet<&str> {
    let frames = marks(trace).into_iter().flat_map(|mark| mark.json_frames());
    let wanted = frames.filter(|frame| is_wanted(frame["method"].as_str().unwrap()));
    wanted.map(|frame| frame["kind"].as_str().unwrap()).collect()
}

fn assert_compiled(trace: &Trace) {
    assert_eq!(kinds_of(trace, |_| true), ["compiled", "inlined", "interpreted", "native"].into());
    // Its frame is deoptimised between its two marks.
    let loading = kinds_of(trace, |method| method == "loading");
    assert!(loading.len() == 2 && loading.contains("interpreted"), "no deoptimisation: {loading:?}");
    assert!(kinds_of(trace, |method| method == "middle").contains("inlined"));
    assert!(kinds_of(trace, |method| method == "longLoop").contains("compiled"), "no on-stack replacement");
}

on_jdks!(interpreted: jdk8, jdk11, jdk17, jdk21, jdk25, jdk26, jdk27);
fn interpreted(jdk: Jdk) {
    assert_eq!(kinds_of(&exact_trace(jdk, INTERPRETED), |_| true), ["interpreted", "native"].into());
}

on_jdks!(compiled_by_c1: jdk8, jdk11, jdk17, jdk21, jdk25, jdk26, jdk27);
fn compiled_by_c1(jdk: Jdk) {
    assert_compiled(&exact_trace(jdk, C1));
}

on_jdks!(compiled_by_c2: jdk8, jdk11, jdk17, jdk21, jdk25, jdk26, jdk27);
fn compiled_by_c2(jdk: Jdk) {
    assert_compiled(&exact_trace(jdk, C2));
}

on_jdks!(at_a_function_of_a_jdk_without_marks: jdk23, jdk24);
fn at_a_function_of_a_jdk_without_marks(jdk: Jdk) {
    // Its arguments are JNI's two, whether the time is absolute, and the time.
    let script = r#"probe process("libjvm.so").function("Unsafe_Park") { if ($arg3 & 1) printf("AT %d\n%s", $arg4, java_stack(256)) }"#;
    for java in [INTERPRETED, C1, C2] {
        let jvm = jdk.java(java).start_ready();
        let mut tracer = attach_to(&jvm, "-e");
        let (jvm, tracer) = trace_until_done_with(jvm, tracer.arg(script));
        let (testimony, stacks) = (Testimony::of(&jvm), Vec::from_iter(tracer.stdout.split("AT ").skip(1)));
        assert_eq!(stacks.len() as i64, jvm.number("MARKS"));
        for stack in stacks {
            let mut lines = stack.lines().map(|line| line.trim_start_matches("\tat "));
            let number = lines.next().unwrap().parse().unwrap();
            assert_eq!(Vec::from_iter(lines.skip(PARK_FRAMES)), testimony.printed(number), "with {java}");
        }
    }
}

on_jdks!(tiered_without_shared_classes: jdk17, jdk25);
fn tiered_without_shared_classes(jdk: Jdk) {
    assert_compiled(&exact_trace(jdk, "-Xshare:off -Xbatch Routes 400"));
}

on_jdks!(a_launched_jvm_is_named_to_its_last_event);
fn a_launched_jvm_is_named_to_its_last_event(jdk: Jdk) {
    let run = jdk.jvmscope(&format!("{AT_PARKS} --events vm,class -- java Routes 0")).run().succeeded();
    let trace = run.trace();
    assert_exact(&run, &trace);
    for event in &trace.events {
        assert_eq!(event.text("stack_end"), "complete", "{}", event.0);
        assert!(event.json_frames().iter().all(|frame| frame["kind"] != "unknown"), "{}", event.0);
    }
    assert_eq!(trace.of("vm_shutdown").len(), 1);
}

on_jdks!(text_is_as_java_prints_it: jdk8, jdk25);
fn text_is_as_java_prints_it(jdk: Jdk) {
    let (jvm, tracer) = run_until_done(jdk, C1, "--events wait --stack");
    let testimony = Testimony::of(&jvm);
    let (mut lines, mut compared) = (tracer.stdout.lines(), 0);
    while let Some(line) = lines.next() {
        let Some(park) = Line::parse(line).filter(|line| line.event.contains("thread_park_begin")) else {
            continue;
        };
        let number = park.event.rsplit_once("time=").unwrap().1.parse().unwrap();
        let shown: Vec<_> = lines.clone().take_while(|line| line.starts_with('\t')).collect();
        let expected: Vec<_> =
            testimony.printed(number).iter().map(|frame| format!("\tat {frame}")).collect();
        assert!(shown[0].ends_with(".Unsafe.park(Native Method)"), "{}", shown[0]);
        assert_eq!(shown[PARK_FRAMES..], expected);
        compared += 1;
    }
    assert_eq!(compared, jvm.number("MARKS"));
}
