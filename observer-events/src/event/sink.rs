//! What a consumer of the stream implements.

use super::coverage::Coverage;
use super::jvm::{JvmInfo, JvmStats};
use super::wait::{Deadlock, OffCpu, PolledWaits, UnendedWait, Wakeup};
use super::{Event, Loss, Pid, Rewriting, Start, Thread, ThreadCounters, Time, Unhooking, Unrecorded};

/// Whether a sink wants more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Stop,
}

/// Everything that the stream reports besides events. A sink ignores the updates that it does not need.
#[derive(Clone, Copy, Debug)]
pub enum Update<'a> {
    /// Sent once, before any event.
    Begin(Start),
    /// Every event before this time has been delivered. A tick is sent at least every few hundredths of a second.
    Tick(Time),
    Loss(&'a Loss<'a>),
    /// Probes have been detached or attached, to stay within the overhead budget.
    Coverage(&'a Coverage),
    /// Sent as the gap ends.
    Unrecorded(Unrecorded),
    Unhooking(Unhooking<'a>),
    Rewriting(Rewriting),
    /// Sent just before `ThreadLeaving`, if the plan asks for unended waits.
    UnendedWait(&'a Thread, &'a UnendedWait),
    /// Sent if the plan asks for unended waits.
    PolledWaits(&'a Thread, &'a PolledWaits),
    /// These two are sent for a thread that is inside a call, if the plan has CPU times.
    OffCpu(&'a Thread, &'a OffCpu),
    Wakeup(&'a Thread, &'a Wakeup),
    /// Sent once for each deadlock, if the plan asks for unended waits.
    Deadlock(Time, Pid, &'a Deadlock),
    /// The thread is `exiting`, or else tracing is ending. The calls that it still has open never return,
    /// although returns are synthesised for a thread that exits.
    ThreadLeaving {
        now: Time,
        thread: &'a Thread,
        counters: ThreadCounters,
        exiting: bool,
    },
    /// No more events will come from the thread, and its id may be reused.
    ThreadEnded(&'a Thread),
    /// Sent before the JVM's first event, and possibly before [`Update::Begin`].
    JvmBegan(&'a JvmInfo),
    /// The JVM has exited, and its pid may be reused.
    JvmEnded(Time, Pid),
    /// Sent each second under `top` and `serve`.
    Stats(&'a JvmStats),
    /// Sent each second under `--all`, with the number of running JVMs that were skipped.
    Untraceable(usize),
}

/// A sink that needs no events, and calls a function at each [`Update::Tick`].
pub struct OnTick<F>(pub F);

impl<F: FnMut(Time, &mut Vec<u8>)> Sink for OnTick<F> {
    fn event(&mut self, _: &Event<'_>, _: &mut Vec<u8>) -> Flow {
        Flow::Continue
    }

    fn update(&mut self, update: Update<'_>, out: &mut Vec<u8>) -> Flow {
        if let Update::Tick(now) = update {
            (self.0)(now, out);
        }
        Flow::Continue
    }
}

/// A consumer of the stream. It appends its output to `out`, which the caller writes in whole lines.
pub trait Sink {
    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow;

    fn update(&mut self, update: Update<'_>, out: &mut Vec<u8>) -> Flow;

    /// Is called once at the end, even after `Flow::Stop`. An error makes the run fail.
    fn end(&mut self, _now: Time, _out: &mut Vec<u8>) -> anyhow::Result<()> {
        Ok(())
    }

    /// A line about the sink's result, for the run's closing summary.
    fn summary(&self) -> Option<String> {
        None
    }

    /// If this is false, a method event's `values` may be empty, which saves a third of the time.
    fn reads_method_values(&self) -> bool {
        true
    }

    /// Whether the JVM's next [`Update::Stats`] should list its threads.
    fn wants_threads(&self, _pid: Pid) -> bool {
        false
    }
}
