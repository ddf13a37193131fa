//! What a consumer of the stream implements.

use super::coverage::Coverage;
use super::facts::{JvmInfo, Reading};
use super::wait::UnendedWait;
use super::{Effort, Event, Loss, Pid, Rewriting, Start, Thread, Time, Unhooking};

/// Whether a sink wants more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Stop,
}

/// A consumer of the stream. It appends its output to `out`, which the caller writes in whole lines.
pub trait Sink {
    /// Called once, before any event.
    fn begin(&mut self, _start: Start, _out: &mut Vec<u8>) -> Flow {
        Flow::Continue
    }

    /// If not, a method event's `values` may be empty, which saves a third of the time.
    fn reads_method_values(&self) -> bool {
        true
    }

    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow;

    fn loss(&mut self, loss: &Loss<'_>, out: &mut Vec<u8>);

    /// Probes have been detached or attached, to stay within the overhead budget.
    fn coverage(&mut self, _coverage: &Coverage, _out: &mut Vec<u8>) {}

    fn unhooking(&mut self, _unhooking: Unhooking<'_>, _out: &mut Vec<u8>) {}

    fn rewriting(&mut self, _rewriting: Rewriting) {}

    /// Every event before `now` has been delivered. Called at least every few hundredths of a second.
    fn tick(&mut self, _now: Time, _out: &mut Vec<u8>) -> Flow {
        Flow::Continue
    }

    /// Comes just before the thread leaves, if the plan asks for such waits.
    fn unended_wait(&mut self, _thread: &Thread, _wait: &UnendedWait, _out: &mut Vec<u8>) {}

    /// The thread is `exiting`, or else tracing is ending. The calls that it still has open never return,
    /// although returns are supplied for those of one that exits.
    fn thread_leaving(
        &mut self,
        _now: Time,
        _thread: &Thread,
        _effort: Effort,
        _exiting: bool,
        _out: &mut Vec<u8>,
    ) {
    }

    /// No more events will come from `thread`, and its id may be reused.
    fn thread_ended(&mut self, _thread: &Thread) {}

    /// Comes before the JVM's first event, and may come before [`Sink::begin`].
    fn jvm_began(&mut self, _info: &JvmInfo) {}

    /// It has exited, and its pid may be reused.
    fn jvm_ended(&mut self, _now: Time, _pid: Pid, _out: &mut Vec<u8>) {}

    /// Comes each second for a JVM that is watched rather than traced.
    fn reading(&mut self, _reading: Reading) {}

    /// Comes each second under `--all`: how many running JVMs have been named and skipped.
    fn untraceable(&mut self, _jvms: usize) {}

    /// Whether the JVM's next reading should list its threads.
    fn wants_threads(&self, _pid: Pid) -> bool {
        false
    }

    /// Called once, last, also after `Flow::Stop`. An error makes the run fail.
    fn end(&mut self, _now: Time, _out: &mut Vec<u8>) -> anyhow::Result<()> {
        Ok(())
    }

    /// What it has made of the run, for the last lines.
    fn summary(&self) -> Option<String> {
        None
    }
}
