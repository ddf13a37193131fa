//! Timers, which follow the stream's time.

use super::*;

fn at_ms(ms: u64) -> Time {
    Time { unix_ns: ms * 1_000_000, running_ns: ms * 1_000_000 }
}

#[test]
fn timers_fire_in_order_among_events_at_their_own_times() {
    let mut run = Run::start(
        r#"probe timer.ms(20) { print("a", gettimeofday_ms(), " ") } probe timer.hz(20) { print("b", local_clock_ms(), " ") }
           probe hotspot.gc_end { print("event ") } probe timer.s(1) { exit() }"#,
    );
    run.time = at_ms(45);
    run.fire("gc__end", &[]);
    assert_eq!(run.evaluator.update(Update::Tick(at_ms(60)), &mut run.out), Flow::Continue);
    assert_eq!(run.out, b"a20 a40 event b50 a60 ");
    assert_eq!(run.evaluator.update(Update::Tick(at_ms(5000)), &mut run.out), Flow::Stop);
    assert!(run.output().ends_with("a1000 b1000 "));
}

#[test]
fn a_randomized_timer_stays_within_its_bounds() {
    let mut run = Run::start(
        "global last, gaps probe timer.ms(10).randomize(2) { gaps <<< gettimeofday_us() - last; last = gettimeofday_us() }
         probe end { print(@min(gaps) >= 8000, @min(gaps) < 9000, @max(gaps) > 11000, @max(gaps) <= 12000) }",
    );
    run.evaluator.update(Update::Tick(at_ms(5000)), &mut run.out);
    assert_eq!(run.output(), "1111");
}

#[test]
fn timers_that_cannot_catch_up_skip_ahead_and_say_so() {
    let mut run = Run::with_limits("probe timer.ms(1) { print(1) }", "MAXOUTPUT=10");
    run.evaluator.update(Update::Tick(at_ms(1 << 40)), &mut run.out);
    assert!(run.said.take().contains("cannot keep up"));
    assert_eq!(run.output().len(), 11);
}
