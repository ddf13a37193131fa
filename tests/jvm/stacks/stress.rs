//! While code is deoptimised, unloaded and collected, a frame may be unknown, but never wrong.

use super::{AT_PARKS, PARK_FRAMES};
use crate::harness::{Event, Frame, Jdk, Testimony, is_consistent, print_figure, run_until_done};

const PLUGINS: usize = 100;
const CALLS: usize = 500;
/// A mark's park has a stack as it begins and as it ends.
const STACKS: usize = 2 * PLUGINS * CALLS;
/// Low thresholds, so that each plugin is compiled in its short life.
const EAGER: &str = "-Xmx64m -XX:Tier3InvocationThreshold=50 -XX:Tier4InvocationThreshold=200 \
    -XX:Tier0InvokeNotifyFreqLog=4 -XX:Tier3InvokeNotifyFreqLog=6 \
    -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Upheaval::disturb";

fn survives(jdk: Jdk, collector: &str) {
    let java = format!("-XX:+Use{collector}GC {EAGER} Upheaval {PLUGINS} {CALLS}");
    let (jvm, tracer) = run_until_done(jdk, &java, &format!("{AT_PARKS} --thread main --ring-size 128M"));
    assert_eq!(tracer.summary().1, 0, "events were lost");
    assert!(jvm.number("UNLOADED") > 0);

    let testimony = Testimony::of(&jvm);
    let (mut truth, mut stacks, mut broken, mut unknown, mut compiled) = (Vec::new(), 0, 0, 0, 0);
    // One at a time, because the whole trace would take gigabytes.
    for line in tracer.stdout.lines().filter(|line| line.contains("hotspot.thread_park_")) {
        let event = Event(serde_json::from_str(line).unwrap());
        let frames = event.frames();
        if event.probe() == "thread_park_begin" {
            truth = testimony.frames(event.int("time"));
        }
        let complete = event.text("stack_end") == "complete";
        let below_park =
            frames.iter().position(|frame| !frame.method().contains(".park")).unwrap_or(frames.len());
        let seen = &frames[below_park..];
        let is_whole = complete && !frames.contains(&Frame::Unknown);
        let is_right = if is_whole {
            below_park == PARK_FRAMES && seen == truth
        } else {
            is_consistent(seen, &truth, complete)
        };
        assert!(is_right, "{line} is not {truth:?}");
        stacks += 1;
        broken += usize::from(!complete);
        unknown += usize::from(frames.contains(&Frame::Unknown));
        let mut plugin = event.json_frames().iter().filter(|frame| frame["method"] == "run");
        compiled += usize::from(plugin.any(|frame| frame["kind"] != "interpreted"));
    }
    assert_eq!(stacks, STACKS);
    let share = |count: usize| format!("{:.3}%", 100.0 * count as f64 / STACKS as f64);
    print_figure(format_args!(
        "JDK {}, {collector}: of {STACKS} stacks, {} broken, {} with an unknown frame",
        jdk.version,
        share(broken),
        share(unknown)
    ));
    assert!(compiled > 0 && broken + unknown < STACKS);
}

on_jdks!(under_g1: jdk11, jdk21);
fn under_g1(jdk: Jdk) {
    survives(jdk, "G1");
}

on_jdks!(under_parallel: jdk8, jdk17);
fn under_parallel(jdk: Jdk) {
    survives(jdk, "Parallel");
}

on_jdks!(under_zgc: jdk17, jdk25);
fn under_zgc(jdk: Jdk) {
    survives(jdk, "Z");
}
