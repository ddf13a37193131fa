//! A replayed thread. It tracks all recorded calls, and passes the selected ones to the pipeline.

use std::rc::Rc;

use super::encoding::{Decoded, DeltaBase, Malformed, at, require};
use super::records::Checkpoint;
use super::tables::ReadTables;
use crate::event::{Method, OpenCalls, Origin, ProbeId, ThreadCounters, Time};
use crate::stream::{EventPipeline, ProbeHit, ThreadState};

/// Past this many threads at the end of a chunk, all are forgotten, and their calls begin anew.
pub const MAX_THREADS: usize = 1 << 19;
pub const MAX_DEPTH: u32 = 1 << 20;

/// The ids of the method probes in the replay's plan.
#[derive(Clone, Copy, Default)]
pub struct MethodProbes {
    pub entry: Option<ProbeId>,
    pub exit: Option<ProbeId>,
}

struct ReplayedCall {
    method: Rc<Method>,
    began_ns: u64,
}

pub struct ReplayedThread {
    pub state: ThreadState,
    pub delta_base: DeltaBase,
    probes: MethodProbes,
    calls: OpenCalls<ReplayedCall>,
}

fn hit(probe: ProbeId, time: Time, cpu: u16) -> ProbeHit {
    ProbeHit { probe, time, cpu, stack_pointer: 0 }
}

impl ReplayedThread {
    pub fn new(state: ThreadState, probes: MethodProbes) -> Self {
        Self { state, delta_base: DeltaBase::default(), probes, calls: OpenCalls::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.depth() == 0 && self.state.java_thread.is_empty()
    }

    #[inline]
    pub fn enter(
        &mut self,
        pipeline: &mut EventPipeline,
        method: &Rc<Method>,
        time: Time,
        cpu: u16,
        earlier_ns: Option<u64>,
    ) -> Decoded<()> {
        let began_ns = time.earlier_by(earlier_ns.unwrap_or(0)).running_ns;
        require(self.calls.depth() < MAX_DEPTH)?;
        self.calls.push(ReplayedCall { method: method.clone(), began_ns });
        if let Some(probe) = self.probes.entry.filter(|_| method.shown) {
            pipeline.enter(&mut self.state, hit(probe, time, cpu), method, earlier_ns, &[]);
        }
        Ok(())
    }

    /// A return is `named` only if its entry was not seen.
    #[inline]
    pub fn leave(
        &mut self,
        pipeline: &mut EventPipeline,
        named: Option<&Rc<Method>>,
        time: Time,
        cpu: u16,
        origin: Origin,
    ) -> Decoded<()> {
        let mut frame = None;
        if origin != Origin::Unmatched {
            require(self.calls.depth() > 0)?;
            frame = self.calls.pop();
        }
        let (method, was_unseen) =
            (frame.as_ref().map(|frame| &frame.method).or(named).ok_or(Malformed)?, frame.is_none());
        match self.probes.exit {
            Some(probe) if method.shown => {
                pipeline.leave(&mut self.state, hit(probe, time, cpu), method, origin, &[])
            }
            Some(_) if was_unseen && origin != Origin::Unmatched => pipeline.forget_frame(&mut self.state),
            _ => {}
        }
        Ok(())
    }

    /// Makes the open calls match a checkpoint. They differ where events or chunks are missing.
    pub fn apply_checkpoint(
        &mut self,
        pipeline: &mut EventPipeline,
        tables: &ReadTables,
        checkpoint: &Checkpoint,
    ) -> Decoded<()> {
        let (time, pairs) = (Time::from(checkpoint.time), self.calls.seen().iter().zip(&checkpoint.frames));
        let kept = pairs
            .take_while(|((depth, ours), theirs)| (*depth, ours.began_ns) == (theirs.depth, theirs.began_ns))
            .count();
        (self.state.stack, self.state.captured) = (None, None);
        while let Some(&(depth, _)) = self.calls.seen()[kept..].last() {
            self.set_depth(pipeline, depth + 1, time)?;
            self.leave(pipeline, None, time, 0, Origin::Unwound)?;
        }
        for frame in &checkpoint.frames[kept..] {
            self.set_depth(pipeline, frame.depth, time)?;
            self.state.java_thread.counters = ThreadCounters { cpu_ns: frame.cpu_ns, hits: frame.hits };
            let earlier_ns = time.running_ns.saturating_sub(frame.began_ns);
            self.enter(pipeline, at(&tables.methods, frame.method)?, time, 0, Some(earlier_ns))?;
        }
        self.set_depth(pipeline, checkpoint.depth, time)
    }

    /// Reaches `depth` by opening or closing calls whose entries were lost.
    fn set_depth(&mut self, pipeline: &mut EventPipeline, depth: u32, time: Time) -> Decoded<()> {
        let min_depth = self.calls.seen().last().map_or(0, |(depth, _)| depth + 1);
        require((min_depth..=MAX_DEPTH).contains(&depth))?;
        if self.probes.exit.is_some() {
            (depth..self.calls.depth()).for_each(|_| pipeline.forget_frame(&mut self.state));
            pipeline.open_unseen(&mut self.state, depth.saturating_sub(self.calls.depth()), time);
        }
        self.calls.set_depth(depth);
        Ok(())
    }
}
