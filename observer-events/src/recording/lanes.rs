//! A replayed thread. It has all the recorded calls, of which the stream gets those that the replay selects.

use std::rc::Rc;

use super::records::Frames;
use super::stamp::Trail;
use super::tables::Known;
use crate::event::{Method, OpenCalls, Origin, ProbeId, ThreadCounters, Time};
use crate::stream::{EventPipeline, ProbeHit, ThreadState};

/// Past this many threads at the end of a chunk, all are forgotten, and their calls begin anew.
pub const MAX_LANES: usize = 1 << 19;
pub const MAX_DEPTH: u32 = 1 << 20;

/// The replay's own ids, of those that it wants.
#[derive(Clone, Copy, Default)]
pub struct MethodProbes {
    pub entry: Option<ProbeId>,
    pub exit: Option<ProbeId>,
}

struct Call {
    method: Rc<Method>,
    began_ns: u64,
}

pub struct Lane {
    pub track: ThreadState,
    pub trail: Trail,
    probes: MethodProbes,
    calls: OpenCalls<Call>,
}

fn hit(probe: ProbeId, time: Time, cpu: u16) -> ProbeHit {
    ProbeHit { probe, time, cpu, stack_pointer: 0 }
}

impl Lane {
    pub fn new(track: ThreadState, probes: MethodProbes) -> Self {
        Self { track, trail: Trail::default(), probes, calls: OpenCalls::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.depth() == 0 && self.track.java_thread.is_empty()
    }

    #[inline]
    pub fn enter(
        &mut self,
        pipeline: &mut EventPipeline,
        method: &Rc<Method>,
        time: Time,
        cpu: u16,
        earlier_ns: Option<u64>,
    ) -> Option<()> {
        let began_ns = time.earlier_by(earlier_ns.unwrap_or(0)).running_ns;
        (self.calls.depth() < MAX_DEPTH).then_some(())?;
        self.calls.push(Call { method: method.clone(), began_ns });
        if let Some(probe) = self.probes.entry.filter(|_| method.shown) {
            pipeline.enter(&mut self.track, hit(probe, time, cpu), method, earlier_ns, &[]);
        }
        Some(())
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
    ) -> Option<()> {
        let mut frame = None;
        if origin != Origin::Unmatched {
            (self.calls.depth() > 0).then_some(())?;
            frame = self.calls.pop();
        }
        let (method, was_unseen) = (frame.as_ref().map(|frame| &frame.method).or(named)?, frame.is_none());
        match self.probes.exit {
            Some(probe) if method.shown => {
                pipeline.leave(&mut self.track, hit(probe, time, cpu), method, origin, &[])
            }
            Some(_) if was_unseen && origin != Origin::Unmatched => pipeline.forget_frame(&mut self.track),
            _ => {}
        }
        Some(())
    }

    /// Makes its calls those that the recording says are open. They differ where events or chunks are missing.
    pub fn restate(&mut self, pipeline: &mut EventPipeline, known: &Known, stated: &Frames) -> Option<()> {
        let (time, pairs) = (Time::from(stated.time), self.calls.seen().iter().zip(&stated.frames));
        let kept = pairs
            .take_while(|((depth, ours), theirs)| (*depth, ours.began_ns) == (theirs.depth, theirs.began_ns))
            .count();
        self.track.stack = None;
        while let Some(&(depth, _)) = self.calls.seen()[kept..].last() {
            self.move_unseen(pipeline, depth + 1, time)?;
            self.leave(pipeline, None, time, 0, Origin::Unwound)?;
        }
        for frame in &stated.frames[kept..] {
            self.move_unseen(pipeline, frame.depth, time)?;
            self.track.java_thread.counters = ThreadCounters { cpu_ns: frame.cpu_ns, hits: frame.hits };
            let earlier_ns = time.running_ns.saturating_sub(frame.began_ns);
            self.enter(pipeline, known.methods.get(frame.method as usize)?, time, 0, Some(earlier_ns))?;
        }
        self.move_unseen(pipeline, stated.depth, time)
    }

    /// Opens or closes calls whose entries were not seen, so as to be at `depth`.
    fn move_unseen(&mut self, pipeline: &mut EventPipeline, depth: u32, time: Time) -> Option<()> {
        (self.calls.seen().last().map_or(0, |(depth, _)| depth + 1)..=MAX_DEPTH)
            .contains(&depth)
            .then_some(())?;
        if self.probes.exit.is_some() {
            (depth..self.calls.depth()).for_each(|_| pipeline.forget_frame(&mut self.track));
            pipeline.open_unseen(&mut self.track, depth.saturating_sub(self.calls.depth()), time);
        }
        self.calls.set_depth(depth);
        Some(())
    }
}
