//! Gives the kernel's records their threads and names, and hands them to the stream.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use observer_ebpf::record::{Header, HoldRecord, ThreadRecord};
use observer_ebpf::state::{METHOD_SLOTS, MethodSlot};
use rustc_hash::FxHashMap;

use super::clock::{Clock, Pauses};
use super::collections::{Clue, Pause};
use super::jvm::{Jvm, Stage};
use super::names::{self, NameCheck};
use super::probes::{Hook, Probe};
use crate::capture::Records;
use crate::event::{ProbeId, Thread, Tid, Time, Value};
use crate::stream::{Firing, Gap, Method, Role, Shaper, Track};

const LONGEST_WAIT_FOR_PAUSE_NS: u64 = 10_000_000_000;

struct LiveThread {
    track: Track,
    instance: u32,
    inner_tid: u32,
    name_check: NameCheck,
    /// It has had an event of the selection, shown or not.
    has_fired: bool,
    /// The parts so far of an event too large for one record.
    parts: Vec<u8>,
}

pub enum Accepted {
    Done,
    /// The caller's to act on.
    Hold(HoldRecord),
    /// The record needs later ones, so offer it again.
    NotYet,
}

pub struct Resolver {
    pub shaper: Shaper,
    pub probes: Vec<Probe>,
    /// By instance.
    pub jvms: FxHashMap<u32, Jvm>,
    clock: Clock,
    /// Events with a value that could not be read from the JVM.
    pub unreadable: u64,
    threads: FxHashMap<u32, LiveThread>,
    /// What each slot of the kernel's cache stands for, at this point of the ring.
    methods: Vec<Option<Rc<Method>>>,
    values: Vec<Value>,
    /// For the `gc__begin` being accepted.
    foreseen: Pause,
}

fn read<T: bytemuck::Pod>(record: &[u8]) -> Option<T> {
    record.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

impl Resolver {
    pub fn new(shaper: Shaper, probes: Vec<Probe>) -> Self {
        Self {
            shaper,
            probes,
            jvms: FxHashMap::default(),
            clock: Clock::new(),
            unreadable: 0,
            threads: FxHashMap::default(),
            methods: vec![None; METHOD_SLOTS],
            values: Vec::new(),
            foreseen: Pause::default(),
        }
    }

    /// `later` holds the records after this one. In the `last_round` no more will come.
    pub fn accept(
        &mut self,
        record: &[u8],
        later: &Records<'_>,
        last_round: bool,
        slots: &[MethodSlot],
    ) -> Accepted {
        let Some(header) = read::<Header>(record) else { return Accepted::Done };
        if header.kind == Header::EVENT && self.clue(&header) == Some(Clue::Begin) {
            let (pause, may_go_on) = self.foresee_pause(&header, later.clone()).unwrap_or_default();
            let waited_ns = super::clock::monotonic_ns().saturating_sub(header.time_ns);
            if may_go_on
                && !pause.settled
                && !last_round
                && later.leave_room()
                && waited_ns < LONGEST_WAIT_FOR_PAUSE_NS
            {
                return Accepted::NotYet;
            }
            self.foreseen = pause;
        }
        match header.kind {
            Header::HOLD => return read(record).map_or(Accepted::Done, Accepted::Hold),
            Header::THREAD => read(record).and_then(|record| self.on_thread(&record)),
            _ => self.on_event(&header, &record[size_of::<Header>()..], slots),
        };
        Accepted::Done
    }

    fn clue(&self, header: &Header) -> Option<Clue> {
        match self.probes.get(usize::from(header.probe))?.hook? {
            Hook::Collection(clue) => Some(clue),
            _ => None,
        }
    }

    /// What the records so far say of the pause that `begin` begins, and whether more could come.
    fn foresee_pause(&mut self, begin: &Header, later: Records<'_>) -> Option<(Pause, bool)> {
        let jvm = self.jvms.get(&self.threads.get(&begin.tid)?.instance)?;
        let mut pause = jvm.collections.beginning();
        for record in later {
            let header: Header = read(record)?;
            match header.kind {
                _ if pause.settled => break,
                _ if header.tid != begin.tid => {}
                Header::THREAD if header.flags & Header::THREAD_GAP != 0 => return None,
                Header::EVENT => {
                    if let Some(clue) = self.clue(&header) {
                        let recipe = &self.probes[usize::from(header.probe)].recipe;
                        recipe.decode(&record[size_of::<Header>()..], &mut self.values)?;
                        pause.observe(clue, &self.values, &jvm.collections.causes);
                    }
                }
                _ => {}
            }
        }
        Some((pause, jvm.attachment.state().ended.load(SeqCst) == 0))
    }

    fn on_event(&mut self, header: &Header, body: &[u8], slots: &[MethodSlot]) -> Option<()> {
        let thread = self.threads.get_mut(&header.tid)?;
        let jvm = self.jvms.get_mut(&thread.instance)?;
        let time = self.clock.advance(header.time_ns, &jvm.pauses);
        let firing = Firing {
            probe: ProbeId(header.probe),
            time,
            cpu: header.cpu,
            stack_pointer: header.stack_pointer,
        };
        if header.kind == Header::CACHED_METHOD {
            check_name(thread, jvm, &mut self.shaper, header.time_ns);
            self.shaper.method_event(
                &mut thread.track,
                firing,
                self.methods.get(header.slot as usize)?.as_ref()?,
                &[],
            );
            return Some(());
        }

        if header.flags & Header::CONTINUES == 0 {
            thread.parts.clear();
        }
        thread.parts.extend_from_slice(body);
        if header.flags & Header::MORE != 0 {
            return None;
        }
        let probe = self.probes.get(firing.probe.index())?;
        let slot_version = probe.recipe.decode(&thread.parts, &mut self.values)?;
        if let Some(Hook::Collection(clue)) = probe.hook {
            let ended = jvm.collections.observe(Tid(header.tid), clue, &self.values);
            for (position, fact) in &probe.facts {
                self.values[*position] =
                    jvm.collections.fact(ended.as_ref().unwrap_or(&self.foreseen), *fact);
            }
        }
        self.unreadable += u64::from(probe.demand.is_some() && self.values.contains(&Value::Unreadable));

        let said_name = match probe.hook {
            Some(Hook::Names(position)) => self.values[position].text().cloned(),
            // HotSpot gives these two threads their names itself, and fires nothing when it does.
            Some(Hook::InitBegin) => Some("main".into()),
            Some(Hook::DestroyVm) => Some("DestroyJavaVM".into()),
            _ => None,
        };
        if jvm.stage == Stage::Starting && matches!(probe.hook, Some(Hook::Names(_))) {
            jvm.missed_start();
        }
        if said_name.as_deref().is_some_and(names::serves_virtual_threads) {
            jvm.warn_of_virtual_threads();
        }
        if let Some(Hook::LastName(position)) = probe.hook {
            rename_late(thread, &mut self.shaper, self.values[position].text().cloned());
        }
        if said_name.is_some() {
            self.shaper.rename(&mut thread.track, said_name);
            thread.name_check = NameCheck::confirmed(header.time_ns);
            if probe.hook == Some(Hook::DestroyVm) {
                thread.track.java_id = 0;
            }
        }
        if self.shaper.role(firing.probe) == Role::Other {
            if probe.demand.is_some() {
                check_name(thread, jvm, &mut self.shaper, header.time_ns);
                self.shaper.event(&mut thread.track, &mut jvm.spans, firing, &self.values);
            }
            return Some(());
        }

        let (java_id, method) = self.shaper.method_of(firing.probe, &self.values)?;
        // The id is 0 until the Thread object has one. Any other change is a native thread attaching anew.
        if thread.track.java_id != 0 && thread.track.java_id != java_id {
            thread.name_check = NameCheck::default();
        }
        thread.track.java_id = java_id;
        check_name(thread, jvm, &mut self.shaper, header.time_ns);
        if method.carries_virtual_thread() {
            jvm.warn_of_virtual_threads();
        }
        let method = Rc::new(method);
        if let Some(slot) = slots.get(header.slot as usize) {
            // With no verdict a hidden method still arrives.
            if method.shown || !method.carries_virtual_thread() {
                slot.verdict.store(slot_version + u64::from(method.shown), Relaxed);
            }
            self.methods[header.slot as usize] = Some(method.clone());
        }
        self.shaper.method_event(&mut thread.track, firing, &method, &self.values);
        Some(())
    }

    fn on_thread(&mut self, record: &ThreadRecord) -> Option<()> {
        let ThreadRecord { header, instance, inner_tid, uid, gid, gap, kernel_name } = *record;
        let jvm = self.jvms.get_mut(&instance)?;
        let time = self.clock.advance(header.time_ns, &jvm.pauses);
        let kernel_name = String::from_utf8_lossy(kernel_name.split(|byte| *byte == 0).next()?).into();
        if header.flags & Header::THREAD_NEW != 0 {
            let java_name = jvm.names.as_mut().and_then(|names| names.take_remembered(inner_tid));
            let thread =
                Thread { pid: jvm.process.pid, tid: Tid(header.tid), uid, gid, java_name, kernel_name };
            let track = self.shaper.track(thread);
            let new = LiveThread {
                track,
                instance,
                inner_tid,
                name_check: NameCheck::default(),
                has_fired: false,
                parts: Vec::new(),
            };
            // The id's last holder, whose exit fell into a gap.
            if let Some(old) = self.threads.insert(header.tid, new) {
                self.shaper.thread_ended(old.track, time);
            }
        } else {
            self.threads.get_mut(&header.tid)?.track.thread.kernel_name = kernel_name;
        }

        let thread = self.threads.get_mut(&header.tid)?;
        if header.flags & Header::THREAD_GAP != 0 {
            // A rename may have been among what was lost.
            thread.name_check = NameCheck::default();
            check_name(thread, jvm, &mut self.shaper, header.time_ns);
            jvm.reported_losses += gap.events;
            if thread.track.java_id == 0 {
                jvm.collections.forget();
            }
            let gap = Gap {
                events: gap.events,
                frames_closed: gap.frames_closed,
                frames_opened: gap.frames_opened,
            };
            self.shaper.gap(&mut thread.track, &mut jvm.spans, time, gap);
        }
        if header.flags & Header::THREAD_EXITED != 0 {
            self.shaper.thread_ended(self.threads.remove(&header.tid)?.track, time);
        }
        Some(())
    }

    /// Closes the account of a JVM whose last record has been read.
    pub fn retire(&mut self, instance: u32) -> Option<Jvm> {
        let jvm = self.jvms.remove(&instance)?;
        let (state, time) = (jvm.attachment.state(), self.clock.latest(&jvm.pauses));
        let unreported = state.lost_events.load(SeqCst).saturating_sub(jvm.reported_losses);
        if unreported > 0 {
            self.shaper.unplaced_loss(jvm.process.pid, time, unreported);
        }
        let mut threads: Vec<_> = self.threads.extract_if(|_, thread| thread.instance == instance).collect();
        // The frames of a JVM that runs on have not ended.
        if state.ended.load(SeqCst) != 0 {
            threads.sort_by_key(|(tid, _)| *tid);
            threads.into_iter().for_each(|(_, thread)| self.shaper.thread_ended(thread.track, time));
        }
        Some(jvm)
    }

    pub fn now(&mut self) -> Time {
        self.watermark(super::clock::monotonic_ns())
    }

    /// Promises that no later event has an earlier time. It must be one at which the ring had been read to its end.
    pub fn watermark(&mut self, monotonic_ns: u64) -> Time {
        self.clock.advance(monotonic_ns, &Pauses::default())
    }
}

#[inline]
fn check_name(thread: &mut LiveThread, jvm: &mut Jvm, shaper: &mut Shaper, event_ns: u64) {
    if event_ns >= thread.name_check.due_ns {
        read_name(thread, jvm, shaper, event_ns);
    }
    thread.has_fired = true;
}

#[cold]
fn read_name(thread: &mut LiveThread, jvm: &mut Jvm, shaper: &mut Shaper, event_ns: u64) {
    let name = jvm.names.as_mut().and_then(|names| names.read(thread.inner_tid, event_ns));
    // If some thread has named itself since the event, the heap may be ahead of the stream.
    let maybe_early = jvm.attachment.state().renamed_at_ns.load(SeqCst) > event_ns;
    let known = &thread.track.thread.java_name;
    if name.is_none() || maybe_early && known.is_some() && name != *known {
        thread.name_check.failed(event_ns);
    } else {
        rename_late(thread, shaper, name);
        thread.name_check = NameCheck::confirmed(event_ns);
    }
}

/// For a name that was taken at some unknown earlier time.
fn rename_late(thread: &mut LiveThread, shaper: &mut Shaper, name: Option<Rc<str>>) {
    let (was_named, was_shown) = (thread.track.thread.java_name.is_some(), thread.track.is_shown());
    shaper.rename(&mut thread.track, name);
    shaper.totals.late_renames +=
        u64::from(was_named && thread.has_fired && was_shown != thread.track.is_shown());
}
