//! One agent at work, as jvmscope sees it: starts it, answers it, and tells the user how it is getting on.

use std::io::IoSlice;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{ControlMessage, MsgFlags, recv, send, sendmsg};
use observer_agent::message::{self, Clearance, Message, Names, Stops};
use observer_events::event::{Method, decode_name};
use observer_events::notice;

use super::debugger::Debugger;
use super::ledger::{Ledger, counted, first_of};
use super::load::Load;
use super::memory::Memory;
use super::reader::Reader;
use super::room::Room;
use super::timebase::{Timebase, call_cost_ns};
use super::{Brief, Connection, answer, room};
use crate::clock::monotonic_ns;
use crate::hotspot::{Flags, Vm};
use crate::target::Process;

const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// Methods are unhooked, and classes left alone, a few at a time.
const WARNINGS_EVERY: Duration = Duration::from_secs(10);
const ROOM_EVERY: Duration = Duration::from_secs(2);
const AT_ONCE: MsgFlags = MsgFlags::MSG_NOSIGNAL.union(MsgFlags::MSG_DONTWAIT);

/// Dropping it has the classes restored, without waiting for that.
pub struct Agent {
    pub reader: Reader,
    /// With an overhead budget.
    pub load: Option<Load>,
    process: Arc<Process>,
    socket: UnixStream,
    debugger: Option<Debugger>,
    began: Instant,
    /// For a running JVM: what to say of it once its loaded classes have been changed.
    greeting: Option<String>,
    is_attached: bool,
    /// What limited the last clearance.
    limit: Option<String>,
    stops: Stops,
    said_progress: Instant,
    warned: Instant,
    measured: Instant,
    has_left: bool,
}

impl Agent {
    pub fn start(
        connection: Connection,
        process: Arc<Process>,
        vm: &Vm,
        brief: &Brief,
        greeting: Option<String>,
    ) -> Result<Self> {
        let (memory, file) = Memory::new(brief.orders.blocks as usize)
            .context("cannot make the agent's buffers; lower --ring-size")?;
        let memory = Arc::new(memory);
        brief.pools.add(&memory);
        let timebase = match brief.orders.reads_counter {
            true => Timebase::counter(),
            false => Timebase::Clock { offset_ns: process.clock_offset_ns() },
        };
        let reader = Reader::new(memory, Ledger::new(process.pid, &brief.include), timebase);
        let keeps_archive = greeting.is_none() && brief.may_select_jdk() && vm.needs_its_archive();
        if keeps_archive {
            notice::warn(format_args!(
                "pid {} starts from an archive of classes, so the JDK's own calls are seen only once the JVM is up",
                process.pid
            ));
        }
        let (orders, rights) = (
            brief.message(keeps_archive, vm.profile_offset().unwrap_or(0)),
            [ControlMessage::ScmRights(&[file.as_raw_fd()])],
        );
        sendmsg::<()>(connection.socket.as_raw_fd(), &[IoSlice::new(&orders)], &rights, AT_ONCE, None)
            .context("the agent has gone")?;
        let now = Instant::now();
        Ok(Self {
            reader,
            load: brief.share.map(|share| Load::new(share, call_cost_ns(), monotonic_ns())),
            debugger: Debugger::of(&process),
            process,
            socket: connection.socket,
            began: now,
            is_attached: greeting.is_some(),
            greeting,
            limit: None,
            stops: Stops::default(),
            said_progress: now,
            warned: now,
            measured: now,
            has_left: false,
        })
    }

    /// Whether a running JVM's classes are still being changed.
    pub fn is_starting(&self) -> bool {
        self.greeting.is_some()
    }

    /// Unhooks what the budget cannot afford. All calls up to `time_ns` must have been counted.
    #[inline]
    pub fn review_load(&mut self, time_ns: u64, mut unhooked: impl FnMut(&Rc<Method>)) {
        if let Some(load) = self.load.as_mut().filter(|load| load.is_due(time_ns)) {
            for method in load.review(time_ns, monotonic_ns(), self.reader.lost()) {
                self.reader.mute(method);
                self.reader.ledger.method(method).into_iter().for_each(&mut unhooked);
            }
            if load.take_need_to_unhook() {
                self.reader.unhook_muted();
            }
        }
    }

    /// Answers it, and says what has come of starting, once that is known.
    pub fn tend(&mut self, vm: &Vm, flags: &Flags) -> Result<()> {
        let mut buffer = [0; message::MAX_BYTES];
        while !self.has_left
            && let Ok(length) = recv(self.socket.as_raw_fd(), &mut buffer, AT_ONCE)
        {
            match Message::decode(&buffer[..length]) {
                Some(Message::MayChange) => self.clear_batch(vm, flags),
                Some(Message::Kept(_) | Message::Unfit(_) | Message::Unrestored(_)) | None => {
                    self.has_left = true
                }
                Some(message) => self.hear(&message, "instrumenting"),
            }
        }
        if self.limit.is_some() && self.measured.elapsed() >= ROOM_EVERY && !self.process.is_stopped() {
            self.measure_room(vm, flags);
        }
        let (pid, ledger) = (self.process.pid, &mut self.reader.ledger);
        if let Some(failure) = &ledger.failure {
            bail!("the agent cannot work in pid {pid}: {failure}");
        }
        if let Some(greeting) = self.greeting.take_if(|_| ledger.is_ready) {
            ledger.warn(false);
            notice::say(format_args!(
                "{greeting}: instrumented {} in {:.2}s; native methods, and calls already under way, are not seen",
                ledger.changes(),
                self.began.elapsed().as_secs_f64()
            ));
        } else if self.is_attached && ledger.is_ready && self.warned.elapsed() >= WARNINGS_EVERY {
            ledger.warn(false);
            self.warned = Instant::now();
        }
        // `--duration` has not begun, so nothing else would end the wait.
        ensure!(
            self.greeting.is_none() || !self.process.is_stopped(),
            "pid {pid} is stopped, and cannot finish instrumenting; continue it, and try again"
        );
        ensure!(
            !self.has_left || ledger.is_ready || self.process.is_exiting(),
            "the agent could not start in pid {pid}, which may be short of memory or descriptors"
        );
        Ok(())
    }

    /// A launched JVM's attach socket is not opened for this.
    fn measure_room(&mut self, vm: &Vm, flags: &Flags) -> Option<Room> {
        self.measured = Instant::now();
        let room = self.is_attached.then(|| room::measure(&self.process, vm, flags))??;
        if let Some(bytes) = room.restoring_bytes {
            self.reader.set_restoring_room(bytes);
        }
        Some(room)
    }

    fn clear_batch(&mut self, vm: &Vm, flags: &Flags) {
        let room = self.measure_room(vm, flags);
        let debugged =
            self.debugger.as_mut().map(|debugger| debugger.classes_to_spare(vm, &self.reader.ledger));
        let clearance = Clearance {
            room_bytes: room.as_ref().map_or(u64::MAX, |room| room.bytes),
            debugged: debugged.unwrap_or_default(),
        };
        self.limit = room.map(|room| room.limit);
        // If it has gone, the next read says so.
        let _ = send(self.socket.as_raw_fd(), &clearance.encode(), AT_ONCE);
    }

    fn hear(&mut self, message: &Message, activity: &str) {
        let pid = self.process.pid;
        match *message {
            Message::Matched { classes, sampled: 0 } => {
                notice::say(format_args!(
                    "the patterns match {} in pid {pid}",
                    counted(classes as usize, "loaded class")
                ));
            }
            Message::Matched { classes, sampled } => {
                self.reader.ledger.is_sampled = true;
                notice::warn(format_args!(
                    "the patterns match {classes} loaded classes in pid {pid}, too many to change at once. {sampled} of them are hooked only after a sample of the stacks has shown them, and without their trivial methods, so earlier calls are not seen; a narrower pattern, or --max-overhead off, hooks all"
                ));
            }
            Message::OutOfRoom => notice::warn(format_args!(
                "no more classes of pid {pid} are instrumented, so that there is room to restore them: {}, or select fewer",
                self.limit.as_deref().unwrap_or("it is short of memory")
            )),
            Message::Progress { classes_left, stops } => {
                self.stops = stops;
                let is_awaited = self.is_starting() || self.has_left;
                if is_awaited && classes_left > 0 && self.said_progress.elapsed() >= PROGRESS_EVERY {
                    self.said_progress = Instant::now();
                    notice::say(format_args!(
                        "{activity} pid {pid}: {} to go",
                        counted(classes_left as usize, "class")
                    ));
                }
            }
            _ => {}
        }
    }

    /// `running` is for a JVM that is to run on, whose restoring is awaited.
    pub fn finish(mut self, running: Option<(&Vm, &Flags)>) {
        let pid = self.process.pid;
        self.reader.warn_of_faults();
        if self.is_starting() {
            self.reader.ledger.forget_unmatched();
        }
        self.reader.ledger.warn(true);
        let changes = self.reader.ledger.changes();
        if self.is_starting() {
            notice::warn(format_args!(
                "tracing ended before all the selected classes of pid {pid} were instrumented"
            ));
        }
        if let Some((vm, flags)) = running.filter(|_| !self.process.is_stopped()) {
            self.limit = self.measure_room(vm, flags).map(|room| room.limit);
            if let Some(debugger) = &mut self.debugger {
                debugger.warn_before_restoring(vm, &self.reader.ledger);
            }
        }
        match running.map(|_| self.await_restoring()) {
            Some(Ok(true)) if self.reader.ledger.is_unchanged() => {
                notice::say(format_args!("no class of pid {pid} was changed"))
            }
            Some(Ok(true)) => {
                notice::say(format_args!("pid {pid} has its own code back, in place of {changes}"))
            }
            Some(Ok(false)) => {}
            Some(Err(error)) if !self.process.is_exiting() => notice::warn(format_args!(
                "pid {pid} has not said that it has restored its classes: {error:#}; it will restore them when it runs again"
            )),
            _ => {
                notice::say(format_args!("instrumented {changes} in pid {pid}; native methods are not seen"))
            }
        }
        if let Stops { count: count @ 1.., total_ns, longest_ns } = self.stops {
            notice::say(format_args!(
                "changing classes stopped pid {pid} {}, for {:.0} ms in all and at most {:.0} ms at once",
                counted(count as usize, "time"),
                total_ns as f64 / 1e6,
                longest_ns as f64 / 1e6
            ));
        }
    }

    /// Says whether all is restored. If this gives up, the agent goes on restoring by itself.
    fn await_restoring(&mut self) -> Result<bool> {
        self.socket.shutdown(Shutdown::Write)?;
        (self.has_left, self.said_progress) = (true, Instant::now() - PROGRESS_EVERY);
        let (pid, mut buffer, mut is_whole) = (self.process.pid, [0; message::MAX_BYTES], true);
        loop {
            let length = answer::read(&self.socket, &self.process, &mut buffer)?;
            match Message::decode(&buffer[..length]).context("its agent has hung up")? {
                Message::Kept(names) => {
                    is_whole &= warn_of(&names, |classes| {
                        format!("so that a busy loop stays compiled, pid {pid} has not restored {classes}")
                    });
                }
                Message::Unfit(names) => {
                    let limit = self.limit.as_deref().unwrap_or("it is short of memory");
                    is_whole &= warn_of(&names, |classes| {
                        format!("pid {pid} has no room ({limit}) to restore {classes}")
                    });
                }
                Message::Unrestored(names) => {
                    return Ok(warn_of(&names, |classes| format!("pid {pid} would not restore {classes}"))
                        && is_whole);
                }
                message => self.hear(&message, "restoring"),
            }
        }
    }
}

/// For classes that keep their hooks. Says whether there are none.
fn warn_of(classes: &Names, why: impl FnOnce(String) -> String) -> bool {
    let names = Vec::from_iter(classes.iter().map(|name| decode_name(name, Some(name.len()))));
    if classes.count > 0 {
        let names = Vec::from_iter(
            names.iter().map(|name| &**name).inspect(|name| tracing::debug!(?name, "not restored")),
        );
        notice::warn(format_args!(
            "{}, whose hooks stay and do nothing: {}",
            why(counted(classes.count as usize, "class")),
            first_of(&names)
        ));
    }
    classes.count == 0
}
