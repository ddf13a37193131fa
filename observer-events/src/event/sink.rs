//! What a consumer of the stream implements.

use super::coverage::Coverage;
use super::facts::{JvmInfo, JvmStats};
use super::wait::UnendedWait;
use super::{Event, Loss, Pid, Rewriting, Start, Thread, ThreadCounters, Time, Unhooking};

/// Whether a sink wants more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Stop,
}

/// All that the stream says besides its events. A sink ignores what it has no use for.
#[derive(Clone, Copy, Debug)]
pub enum Update<'a> {
    /// It comes once, before any event.
    Begin(Start),
    /// Every event before this time has been delivered. It comes at least every few hundredths of a second.
    Tick(Time),
    Loss(&'a Loss<'a>),
    /// Probes have been detached or attached, to stay within the overhead budget.
    Coverage(&'a Coverage),
    Unhooking(Unhooking<'a>),
    Rewriting(Rewriting),
    /// It comes just before the thread leaves, if the plan asks for such waits.
    UnendedWait(&'a Thread, &'a UnendedWait),
    /// The thread is `exiting`, or else tracing is ending. The calls that it still has open never return,
    /// although returns are supplied for those of a thread that exits.
    ThreadLeaving {
        now: Time,
        thread: &'a Thread,
        counters: ThreadCounters,
        exiting: bool,
    },
    /// No more events will come from the thread, and its id may be reused.
    ThreadEnded(&'a Thread),
    /// It comes before the JVM's first event, and may come before [`Update::Begin`].
    JvmBegan(&'a JvmInfo),
    /// The JVM has exited, and its pid may be reused.
    JvmEnded(Time, Pid),
    /// It comes each second for a JVM that is watched rather than traced.
    Stats(&'a JvmStats),
    /// It comes each second under `--all`, and counts the running JVMs that were skipped.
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

    /// It is called once, last, also after `Flow::Stop`. An error makes the run fail.
    fn end(&mut self, _now: Time, _out: &mut Vec<u8>) -> anyhow::Result<()> {
        Ok(())
    }

    /// What the sink has made of the run, for the last lines.
    fn summary(&self) -> Option<String> {
        None
    }

    /// If not, a method event's `values` may be empty, which saves a third of the time.
    fn reads_method_values(&self) -> bool {
        true
    }

    /// Whether the JVM's next [`Update::Stats`] should list its threads.
    fn wants_threads(&self, _pid: Pid) -> bool {
        false
    }
}
