//! One thread of a traced JVM: its name, its stack, and the virtual thread on it.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use observer_agent::rewrite::hooks::CLASS_PREFIX;
use observer_ebpf::record::Header;
use observer_ebpf::walk::RawFrame;
use observer_events::event::stack::{Stack, StackElement, StackEnd};
use observer_events::event::{Method, Thread, Value};
use observer_events::probe::Read;
use observer_events::stream::{EventPipeline, JavaThreadState, ThreadState};

use super::effort::CpuClock;
use super::hooks::Hook;
use super::jvm::Jvm;
use super::probes::Probe;
use super::unended::OpenWait;
use crate::clock::monotonic_ns;
use crate::hotspot::{self, Substitute};

/// A rename by another thread fires no probe, so an active thread's name is read again this often.
const RECHECK_NS: u64 = 1_000_000_000;
const FIRST_RETRY_NS: u64 = 1_000_000;
const LONGEST_RETRY_NS: u64 = 60 * RECHECK_NS;

pub struct LiveThread {
    pub track: ThreadState,
    pub instance: u32,
    pub cpu_clock: CpuClock,
    /// The parts so far of an event too large for one record.
    pub parts: Vec<u8>,
    /// The stack that its next event may claim, and how the walk of it ended.
    raw_frames: Vec<RawFrame>,
    walk_outcome: u16,
    /// Its own frames and waits, while a virtual thread is mounted on it.
    carrier: Option<JavaThreadState>,
    /// The virtual thread, or 0, that it was last told to mount. `None` if that one has since turned up elsewhere.
    pub mounted: Option<u64>,
    /// The one that the kernel last saw on it. The kernel reports only changes to that.
    pub mounted_for_kernel: u64,
    /// The one that the agent last saw, if that reports unmounts. On JDK 21 the kernel sees the carrier for moments.
    pub mounted_for_agent: u64,
    /// No probe has seen it, so the kernel will not report its exit.
    pub is_only_sampled: bool,
    /// Where it last ran.
    pub cpu: u16,
    /// For the agent's next call.
    call_stack: Option<Rc<Stack>>,
    /// The monitor that it last began to wait for, and that lock's class.
    contended: Option<(i64, Value)>,
    /// Its wait may have begun in a gap, and the kernel would then report the monitor of an earlier one.
    pub doubts_monitor: bool,
    pub wait: Option<OpenWait>,
    /// It is a launched JVM's `main`.
    is_main: bool,
    pub inner_tid: u32,
    name_due_ns: u64,
    retry_ns: u64,
    /// When the heap first showed that its `main` had returned.
    after_main_ns: Option<u64>,
    /// It has had an event of the selection, shown or not.
    has_fired: bool,
}

impl LiveThread {
    pub fn new(track: ThreadState, instance: u32, inner_tid: u32, runtime_ns: u64) -> Self {
        Self {
            cpu_clock: CpuClock::new(runtime_ns),
            track,
            instance,
            parts: Vec::new(),
            raw_frames: Vec::new(),
            walk_outcome: 0,
            carrier: None,
            mounted: Some(0),
            mounted_for_kernel: 0,
            mounted_for_agent: 0,
            is_only_sampled: false,
            cpu: 0,
            call_stack: None,
            contended: None,
            doubts_monitor: false,
            wait: None,
            is_main: false,
            inner_tid,
            name_due_ns: 0,
            retry_ns: 0,
            after_main_ns: None,
            has_fired: false,
        }
    }

    /// Takes the name that a hook gives, if it gives one.
    pub fn on_hook(&mut self, hook: Hook, values: &[Value], pipeline: &mut EventPipeline, event_ns: u64) {
        let name = match hook {
            Hook::Names(position) => values[position].text().cloned(),
            Hook::Starts(name_at, id_at) => {
                if let Some(Value::Int(id)) = id_at.map(|position| &values[position]) {
                    self.track.java_id = *id;
                }
                values[name_at].text().cloned()
            }
            Hook::Announced => {
                match values {
                    [_, Value::Int(id @ 1..)] => self.track.java_id = *id,
                    // The id is then read with the name.
                    _ => self.doubt_name(),
                }
                values[0].text().filter(|name| !name.is_empty()).cloned()
            }
            Hook::LastName(position) => return self.rename_late(pipeline, values[position].text().cloned()),
            // HotSpot gives these two threads their names itself, and fires nothing when it does.
            Hook::CreateVm | Hook::InitBegin => {
                self.is_main = true;
                Some("main".into())
            }
            Hook::DestroyVm => {
                (self.track.java_id, self.is_main) = (0, false);
                Some(Thread::AFTER_MAIN.into())
            }
            _ => None,
        };
        let Some(name) = name else { return };
        pipeline.rename(&mut self.track, Some(name));
        self.confirm_name(event_ns);
    }

    pub fn add_frames(&mut self, header: &Header, frames: &[u8]) {
        if header.flags & Header::CONTINUES == 0 {
            self.raw_frames.clear();
        }
        self.raw_frames
            .extend(frames.chunks_exact(size_of::<RawFrame>()).map(bytemuck::pod_read_unaligned::<RawFrame>));
        self.walk_outcome = header.slot;
    }

    /// Names the stack that came before the event, if one did. `method` is a method event's, which may be hidden.
    pub fn stack(
        &self,
        header: &Header,
        probe: &Probe,
        jvm: &mut Jvm,
        method: Option<&Method>,
    ) -> Option<Rc<Stack>> {
        (header.flags & Header::AFTER_STACK != 0 && method.is_none_or(|method| method.shown)).then(|| {
            let stack = match (&mut jvm.frames, &jvm.names) {
                (Some(frames), Some(names)) => {
                    let entered = method.map(|method| (&*method.class, &*method.name));
                    frames.name(
                        &names.vm,
                        &self.raw_frames,
                        self.walk_outcome,
                        probe.captured_frames.into(),
                        entered,
                    )
                }
                _ => Stack { frames: Vec::new(), end: hotspot::end_of(self.walk_outcome) },
            };
            jvm.finish_stack(stack)
        })
    }

    /// Keeps a stack that was taken in a hook, without the hook's own frames.
    pub fn keep_call_stack(&mut self, stack: Option<Rc<Stack>>, depth: u16) {
        self.call_stack = stack.map(|mut stack| {
            let Stack { frames, end } = Rc::make_mut(&mut stack);
            frames.retain(
                |frame| !matches!(frame, StackElement::Java { frame, .. } if frame.class.starts_with(CLASS_PREFIX)),
            );
            if frames.len() > depth.into() {
                frames.truncate(depth.into());
                *end = StackEnd::Cut;
            }
            stack
        });
    }

    pub fn take_call_stack(&mut self) -> Rc<Stack> {
        let lost = || {
            Rc::new(Stack {
                frames: Vec::new(),
                end: StackEnd::Broken("there was no room for it in the ring".into()),
            })
        };
        self.call_stack.take().unwrap_or_else(lost)
    }

    /// From here on its events are those of this virtual thread, or its own if that is 0.
    pub fn mount(&mut self, id: u64, jvm: &mut Jvm) {
        self.mounted = Some(id);
        // On JDK 21 under ZGC, two references to the carrier itself can differ.
        let next = Some(id).filter(|id| *id != 0 && *id as i64 != self.track.java_id && self.may_carry());
        if next == self.track.thread.virtual_id {
            return;
        }
        let incoming = next.map_or_else(
            || self.carrier.take().unwrap_or_default(),
            |id| jvm.unmounted.take(id, self.track.thread.tid),
        );
        let outgoing = std::mem::replace(&mut self.track.java_thread, incoming);
        match std::mem::replace(&mut self.track.thread.virtual_id, next) {
            Some(id) => jvm.unmounted.keep(id, outgoing),
            None => self.carrier = Some(outgoing),
        }
    }

    /// The virtual thread, or 0, that the kernel's next event belongs to.
    #[inline]
    pub fn running(&self) -> u64 {
        if self.mounted_for_kernel == 0 { self.mounted_for_agent } else { self.mounted_for_kernel }
    }

    /// The JDK's scheduler names its carriers so, and they cannot be renamed by what they carry.
    fn may_carry(&self) -> bool {
        self.track.thread.java_name.as_ref().is_none_or(|name| name.starts_with("ForkJoinPool-"))
    }

    /// For a thread that has ended.
    pub fn into_track(mut self, jvm: &mut Jvm) -> ThreadState {
        self.mount(0, jvm);
        self.track
    }

    /// Fills in what a monitor probe's substitute leaves out. False for an event that the mark would not have fired.
    pub fn complete_monitor_event(
        &mut self,
        probe: &Probe,
        id_at: usize,
        values: &mut [Value],
        jvm: &Jvm,
    ) -> bool {
        let (Value::Int(id), Some(names)) = (&values[id_at], &jvm.names) else { return false };
        let (id, kind) = (*id, probe.substitute());
        let waited = self
            .contended
            .take_if(|_| kind == Some(Substitute::ContendedEntered))
            .filter(|(monitor, _)| *monitor == id);
        // The wait began before the attach, or a virtual thread is leaving to wait unmounted.
        let unmounts =
            self.track.thread.virtual_id.is_some() && names.vm.release().is_ok_and(|release| release >= 24);
        self.doubts_monitor &= kind != Some(Substitute::ContendedEnter);
        if kind == Some(Substitute::ContendedEntered) && (id == 0 || unmounts || self.doubts_monitor) {
            return false;
        }
        for (read, value) in probe.reads.iter().zip(values) {
            match read {
                Read::Int { arg: 1 } => {
                    if self.track.java_id == 0 {
                        self.track.java_id = names.java_id(self.inner_tid).unwrap_or(0);
                    }
                    *value = if self.track.java_id == 0 {
                        Value::Unreadable
                    } else {
                        Value::Int(self.track.java_id)
                    };
                }
                Read::Text { pointer: 3, .. } if value.text().is_some_and(|class| class.is_empty()) => {
                    let now = || names.lock_class(id as u64).map_or(Value::Unreadable, Value::Text);
                    *value = waited.clone().map_or_else(now, |(_, class)| class);
                    if kind == Some(Substitute::ContendedEnter) {
                        self.contended = Some((id, value.clone()));
                    }
                }
                _ => {}
            }
        }
        true
    }

    /// For an allocation before JDK 18, where `main`'s id is always 1. As HotSpot gives it, it is 0 if there is none.
    pub fn allocating_id(&mut self, jvm: &mut Jvm, event_ns: u64) -> i64 {
        if self.track.java_id == 0
            && !self.is_main
            && let Some(names) = &mut jvm.names
        {
            names.java_thread(self.inner_tid, event_ns);
            self.track.java_id = names.java_id(self.inner_tid).unwrap_or(0);
        }
        if self.is_main { 1 } else { self.track.java_id }
    }

    pub fn set_java_id(&mut self, java_id: i64) {
        // The id is 0 until the Thread object has one. Any other change is a native thread attaching anew.
        if self.track.java_id != 0 && self.track.java_id != java_id {
            self.doubt_name();
        }
        self.track.java_id = java_id;
    }

    pub fn doubt_name(&mut self) {
        (self.name_due_ns, self.retry_ns) = (0, 0);
    }

    /// Comes before each of its events.
    #[inline]
    pub fn check_name(&mut self, jvm: &mut Jvm, pipeline: &mut EventPipeline, event_ns: u64) {
        if event_ns >= self.name_due_ns {
            self.read_name(jvm, pipeline, event_ns);
        }
        self.has_fired = true;
    }

    #[cold]
    fn read_name(&mut self, jvm: &mut Jvm, pipeline: &mut EventPipeline, event_ns: u64) {
        let name = jvm.names.as_mut().and_then(|names| names.read(self.inner_tid, event_ns));
        if name.as_deref() == Some(Thread::AFTER_MAIN) {
            // A stripped JDK without marks has no hook for this rename.
            self.after_main_ns.get_or_insert_with(monotonic_ns);
        }
        // If some thread has named itself since the event, the heap may be ahead of the stream.
        let renamed_at_ns = jvm.attachment.state().renamed_at_ns.load(SeqCst);
        let maybe_early = renamed_at_ns.max(self.after_main_ns.unwrap_or(0)) > event_ns;
        let known = &self.track.thread.java_name;
        if name.is_none() || maybe_early && known.is_some() && name != *known {
            self.retry_ns = (self.retry_ns * 2).clamp(FIRST_RETRY_NS, LONGEST_RETRY_NS);
            self.name_due_ns = event_ns + self.retry_ns;
        } else {
            if self.track.java_id == 0 && !pipeline.has_stack_pointers {
                // The agent could not give it: the thread was carrying a virtual one, or the JVM was not yet up.
                self.track.java_id =
                    jvm.names.as_ref().and_then(|names| names.java_id(self.inner_tid)).unwrap_or(0);
            }
            self.rename_late(pipeline, name);
            self.confirm_name(event_ns);
        }
    }

    fn confirm_name(&mut self, at_ns: u64) {
        (self.name_due_ns, self.retry_ns) = (at_ns + RECHECK_NS, 0);
    }

    /// For a name that was taken at some unknown earlier time.
    fn rename_late(&mut self, pipeline: &mut EventPipeline, name: Option<Rc<str>>) {
        let (was_named, was_shown) = (self.track.thread.java_name.is_some(), self.track.is_shown());
        pipeline.rename(&mut self.track, name);
        pipeline.totals.late_renames +=
            u64::from(was_named && self.has_fired && was_shown != self.track.is_shown());
    }
}
