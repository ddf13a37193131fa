//! Java stacks, against the JVM's own.

mod causes;
mod depth;
mod exact;
mod method_probes;
mod stress;
mod unknown_layout;

use crate::harness::{Event, Finished, Frame, Testimony, Trace};

/// `Witness.mark` parks.
const AT_PARKS: &str = "--json --events wait --stack";
/// `Unsafe.park` and `LockSupport.parkUntil`, which are above the frame that made the `Throwable`.
const PARK_FRAMES: usize = 2;

/// With -Xbatch, whatever is hot is compiled before the fixture goes on.
const INTERPRETED: &str = "-Xint Routes 2";
const C1: &str = "-Xbatch -XX:TieredStopAtLevel=1 Routes 400";
const C2: &str = "-Xbatch -XX:-TieredCompilation -XX:CompileThreshold=500 Routes 1500";

fn marks(trace: &Trace) -> Vec<&Event> {
    trace.matching("thread_park_begin", "is_absolute", 1)
}

/// Asserts that there is an event for each mark, with the whole of that mark's stack.
#[track_caller]
fn assert_exact(jvm: &Finished, trace: &Trace) {
    let testimony = Testimony::of(jvm);
    assert_eq!(marks(trace).len() as i64, jvm.number("MARKS"));
    for mark in marks(trace) {
        let frames = mark.frames();
        assert_eq!(mark.text("stack_end"), "complete", "{}", mark.0);
        assert!(
            matches!(&frames[0], Frame::Native { method } if method.ends_with(".Unsafe.park")),
            "{}",
            mark.0
        );
        assert_eq!(frames[1].method(), "java.util.concurrent.locks.LockSupport.parkUntil");
        assert_eq!(frames[PARK_FRAMES..], testimony.frames(mark.int("time")), "{}", mark.0);
    }
}
