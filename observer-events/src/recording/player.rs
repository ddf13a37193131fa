//! Turns a chunk's records back into the stream. `None` stands for a record that makes no sense.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::coverage::Route;
use super::lanes::{Lane, MAX_LANES, MethodProbes};
use super::records::{self, Closing, Field, Record};
use super::samples;
use super::stamp::{Stamp, Stamper, Trail, kind, take, take_record};
use super::tables::Known;
use crate::event::coverage::Coverage;
use crate::event::facts::JvmInfo;
use crate::event::wait::UnendedWait;
use crate::event::{Flow, Method, Origin, Pid, Rewriting, Thread, Tid, Time, Unhooking, Update, Value};
use crate::stream::{EventPipeline, Gap, ProbeHit, Role, Spans};

/// The stream ticks this often in recorded time, as it does live.
const TICK_NS: u64 = 10_000_000;
const MOST_TICKS_AT_ONCE: u64 = 1000;
const MAX_SHARED_METHODS: usize = 1 << 17;

pub struct Player {
    pub pipeline: EventPipeline,
    routes: Vec<Option<Route>>,
    probes: MethodProbes,
    /// For an entry and for a return.
    method_stack_depths: [usize; 2],
    stamper: Stamper,
    known: Known,
    samples: samples::Reader,
    /// A method is the same object in every chunk, so that it is compared by its address.
    methods: FxHashSet<Rc<Method>>,
    /// By pid. A file of limited size repeats them.
    unhooked: FxHashSet<(u32, Rc<Method>)>,
    slots: Vec<(Pid, i64)>,
    /// It is kept out of `lanes`.
    current: Option<Box<Lane>>,
    lanes: FxHashMap<(Pid, i64), Box<Lane>>,
    spans: FxHashMap<Pid, Spans>,
    pub jvms: Vec<Pid>,
    values: [Vec<Value>; 2],
    /// Of the last tick.
    pub now: Time,
    /// The stream stops at this Unix time.
    deadline_ns: u64,
    next_tick_ns: u64,
    pub closing: Option<Closing>,
    pub unreadable: u64,
}

impl Player {
    pub fn new(
        pipeline: EventPipeline,
        routes: Vec<Option<Route>>,
        has_cpu: bool,
        now: Time,
        deadline_ns: u64,
    ) -> Self {
        let find = |role| routes.iter().flatten().find(|route| pipeline.role(route.probe) == role);
        let ends = [find(Role::MethodEntry), find(Role::MethodReturn)];
        let [entry, exit] = ends.map(|route| route.map(|route| route.probe));
        Self {
            probes: MethodProbes { entry, exit },
            method_stack_depths: ends.map(|route| route.map_or(0, |route| route.stack_depth)),
            pipeline,
            routes,
            stamper: Stamper { unix_ns: 0, has_cpu },
            known: Known::default(),
            samples: samples::Reader::default(),
            methods: FxHashSet::default(),
            unhooked: FxHashSet::default(),
            slots: Vec::new(),
            current: None,
            lanes: FxHashMap::default(),
            spans: FxHashMap::default(),
            jvms: Vec::new(),
            values: Default::default(),
            now,
            deadline_ns,
            next_tick_ns: 0,
            closing: None,
            unreadable: 0,
        }
    }

    pub fn begin_chunk(&mut self) {
        self.shelve();
        (self.known, self.stamper.unix_ns, self.closing) = (Known::default(), 0, None);
        self.slots.clear();
        self.lanes.retain(|_, lane| lane.track.thread.virtual_id.is_none() || !lane.is_empty());
        if self.lanes.len() > MAX_LANES {
            self.lanes.clear();
        }
        if self.methods.len() > MAX_SHARED_METHODS {
            self.methods.clear();
        }
    }

    /// An end among missing records would leave its beginning to pair with a later one.
    pub fn forget_waits(&mut self) {
        self.spans.clear();
        self.lanes.values_mut().for_each(|lane| lane.track.java_thread.forget_waits());
    }

    /// Plays one record.
    #[inline]
    pub fn play(&mut self, input: &mut &[u8]) -> Option<()> {
        let first_byte = *input.split_off_first()?;
        match first_byte & kind::MASK {
            kind::SPELT_OUT => return take_record(input)?.map_or(Some(()), |record| self.apply(record)),
            kind::SWITCH => return self.switch(take(input)?),
            _ => {}
        }
        let stamp = self.stamper.take(input, first_byte, &mut self.current.as_mut()?.trail)?;
        let Stamp { time, cpu, counters, origin, stack } = stamp;
        if time.unix_ns >= self.next_tick_ns && self.reach(time.unix_ns) == Flow::Stop {
            return Some(());
        }
        let (lane, kind) = (self.current.as_mut()?, first_byte & kind::MASK);
        if kind > kind::RETURN {
            return self.play_other(kind, stamp, input);
        }
        lane.track.java_thread.counters = counters;
        lane.track.stack = stack_of(&self.known, stack, self.method_stack_depths[usize::from(kind)])?;
        let mut method = || self.known.methods.get(take::<usize>(input)?);
        match (kind, origin) {
            (kind::ENTRY, _) => lane.enter(&mut self.pipeline, method()?, time, cpu, None),
            (_, Origin::Fired | Origin::Unwound) => lane.leave(&mut self.pipeline, None, time, cpu, origin),
            _ => lane.leave(&mut self.pipeline, Some(method()?), time, cpu, origin),
        }
    }

    fn play_other(
        &mut self,
        kind: u8,
        Stamp { time, cpu, counters, stack, .. }: Stamp,
        input: &mut &[u8],
    ) -> Option<()> {
        let track = &mut self.current.as_mut()?.track;
        let spans = self.spans.entry(track.thread.pid).or_default();
        match kind {
            kind::LOSS => self.pipeline.gap(
                track,
                spans,
                time,
                Gap { events: take(input)?, frames_closed: 0, frames_opened: 0 },
            ),
            kind::LEAVING => {
                track.java_thread.counters = counters;
                match take(input)? {
                    true => self.pipeline.thread_ended(self.current.take()?.track, time),
                    false => self.pipeline.thread_leaving(track, time, false),
                }
            }
            kind::EVENT => {
                let ([recorded, picked], (probe, count)) = (&mut self.values, take::<(usize, usize)>(input)?);
                recorded.clear();
                for _ in 0..count {
                    recorded.push(self.known.value(take::<Field>(input)?)?);
                }
                let sample = self.samples.pending.take();
                let Some(route) = self.routes.get(probe)? else { return Some(()) };
                if let Some(sample) = sample {
                    self.pipeline.sample(
                        track,
                        ProbeHit { probe: route.probe, time, cpu, stack_pointer: 0 },
                        sample,
                    );
                    return Some(());
                }
                (self.pipeline.role(route.probe) == Role::Other).then(|| picked.clear())?;
                for position in &route.picks {
                    picked.push(recorded.get(*position)?.clone());
                }
                self.unreadable += u64::from(picked.contains(&Value::Unreadable));
                (track.java_thread.counters, track.stack) =
                    (counters, stack_of(&self.known, stack, route.stack_depth)?);
                self.pipeline.event(
                    track,
                    spans,
                    ProbeHit { probe: route.probe, time, cpu, stack_pointer: 0 },
                    picked,
                );
            }
            _ => return None,
        }
        Some(())
    }

    /// Ticks up to this time, or to the deadline.
    #[cold]
    pub fn reach(&mut self, unix_ns: u64) -> Flow {
        let goal_ns = unix_ns.min(self.deadline_ns);
        let step_ns = TICK_NS.max(goal_ns.saturating_sub(self.now.unix_ns) / MOST_TICKS_AT_ONCE);
        while self.now.unix_ns < goal_ns && self.pipeline.flow == Flow::Continue {
            self.now = self.now.later_by(step_ns.min(goal_ns - self.now.unix_ns));
            self.pipeline.tick(self.now);
        }
        self.next_tick_ns = self.now.unix_ns.saturating_add(TICK_NS).min(self.deadline_ns);
        if unix_ns >= self.deadline_ns {
            self.pipeline.flow = Flow::Stop;
        }
        self.pipeline.flow
    }

    /// That of the last record or tick.
    pub fn latest(&self) -> Time {
        self.now.later_by(self.stamper.unix_ns.min(self.deadline_ns).saturating_sub(self.now.unix_ns))
    }

    fn shelve(&mut self) {
        if let Some(lane) = self.current.take() {
            self.lanes.insert(lane.track.thread.identity(), lane);
        }
    }

    fn switch(&mut self, slot: usize) -> Option<()> {
        self.shelve();
        self.current = Some(self.lanes.remove(self.slots.get(slot)?)?);
        Some(())
    }

    fn apply(&mut self, record: Record) -> Option<()> {
        match record {
            Record::Opening(_) => return None,
            Record::Closing(closing) => self.closing = Some(closing),
            Record::Profile(part) => self.samples.take(part)?,
            Record::Text(text) => self.known.texts.push(text.into()),
            Record::Method(names) => {
                let new = self.pipeline.method(self.known.names(names)?);
                self.methods.insert(new.clone());
                self.known.methods.push(self.methods.get(&new)?.clone());
            }
            Record::Stack(stack) => self.known.add_stack(stack)?,
            Record::Thread(thread) => self.declare(&thread)?,
            Record::Frames(frames) => {
                if self.reach(Time::from(frames.time).unix_ns) == Flow::Continue {
                    self.current.as_mut()?.restate(&mut self.pipeline, &self.known, &frames)?;
                }
            }
            Record::JvmBegan(jvm) => self.begin_jvm(jvm),
            Record::JvmEnded { pid, time } => self.end_jvm(Pid(pid), time.into()),
            Record::Coverage { pid, time, family, change } => {
                let time = Time::from(time);
                self.reach(time.unix_ns);
                self.pipeline.coverage(&Coverage { time, pid: Pid(pid), family, change });
            }
            Record::Rewriting { pid, time, is_stopped } => {
                self.pipeline.update(Update::Rewriting(Rewriting {
                    time: time.into(),
                    pid: Pid(pid),
                    is_stopped,
                }));
            }
            Record::Unhooking { pid, time, method } => {
                let method = self.known.methods.get(method as usize)?;
                if self.unhooked.insert((pid, method.clone())) {
                    self.pipeline.unhooking(Unhooking { time: time.into(), pid: Pid(pid), method });
                }
            }
            Record::UnendedWait { time, kind, class, elapsed_ns, stack } => {
                let (class, stack) =
                    (self.known.optional_text(class)?, stack_of(&self.known, stack, usize::MAX)?);
                let wait = UnendedWait { time: time.into(), kind, class, elapsed_ns, stack };
                if self.reach(wait.time.unix_ns) == Flow::Continue {
                    self.pipeline.unended_wait(&self.current.as_ref()?.track.thread, &wait);
                }
            }
            Record::Loss { pid, time, count } => self.pipeline.unplaced_loss(Pid(pid), time.into(), count),
        }
        Some(())
    }

    fn declare(&mut self, record: &records::Thread) -> Option<()> {
        let records::Thread { slot, pid, tid, uid, gid, virtual_id, java_id, java_name, kernel_name } =
            *record;
        let (java_name, kernel_name) = (self.known.optional_text(java_name)?, self.known.text(kernel_name)?);
        let thread = Thread {
            pid: Pid(pid),
            tid: Tid(tid),
            uid,
            gid,
            virtual_id,
            java_name: java_name.clone(),
            kernel_name,
        };
        self.shelve();
        let known = self.lanes.remove(&thread.identity());
        let lane =
            self.current
                .insert(known.unwrap_or_else(|| {
                    Box::new(Lane::new(self.pipeline.track(thread.clone()), self.probes))
                }));
        if slot as usize == self.slots.len() {
            self.slots.push(thread.identity());
            lane.trail = Trail::default();
        }
        (lane.track.thread, lane.track.java_id) = (thread, java_id);
        self.pipeline.rename(&mut lane.track, java_name);
        Some(())
    }

    pub fn begin_jvm(&mut self, jvm: records::Jvm) {
        let info = JvmInfo::from(jvm);
        self.jvms.push(info.pid);
        self.pipeline.update(Update::JvmBegan(&info));
    }

    pub fn end_jvm(&mut self, pid: Pid, time: Time) {
        if self.reach(time.unix_ns) == Flow::Continue {
            self.shelve();
            self.lanes.retain(|(owner, _), _| *owner != pid);
            self.spans.remove(&pid);
            self.jvms.retain(|known| *known != pid);
            self.pipeline.jvm_ended(time, pid);
        }
    }
}

#[inline]
fn stack_of(
    known: &Known,
    position: Option<u32>,
    depth: usize,
) -> Option<Option<Rc<crate::event::stack::Stack>>> {
    position.filter(|_| depth > 0).map_or(Some(None), |position| known.stack(position, depth).map(Some))
}
