//! A session of heap sampling, for `profile --live`. It shares no state with `--instrument`, and may run beside it.
//!
//! It has a JVMTI environment of its own, whose one capability is given back at the end.

mod canaries;
mod chooser;
mod countdown;
mod outbox;
mod sampler;
mod tracker;
mod worker;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use self::worker::Worker;
use super::jni::{Handle, Jni, Vm};
use super::jvmti::{CAN_GENERATE_SAMPLED_OBJECT_ALLOC_EVENTS, Event, Jvmti};
use super::socket::{self, Socket};
use super::sys::{self, Mutex};
use crate::control::attach_error;
use crate::live::interval::IntervalControl;
use crate::live::protocol::{Config, Record, Refusal};

const SAMPLING_SINCE: u32 = 11;
/// A JVM that is exiting waits this long, at most, for jvmscope to read the names of the survivors' methods.
const MAX_EXIT_DELAY_MS: u32 = 5000;

/// The start of `jvmtiEventCallbacks`.
#[repr(C)]
struct Callbacks {
    vm_init: extern "C" fn(Jvmti, Jni, Handle),
    vm_death: extern "C" fn(Jvmti, Jni),
    thread_start: extern "C" fn(Jvmti, Jni, Option<Handle>),
    others: [usize; Event::SampledObjectAlloc as usize - Event::ThreadStart as usize - 1],
    sampled_object_alloc: extern "C" fn(Jvmti, Jni, Option<Handle>, Handle, Handle, u64),
}

const CALLBACKS: Callbacks = Callbacks {
    vm_init: on_vm_init,
    vm_death: on_vm_death,
    thread_start: sampler::on_thread_start,
    others: [0; _],
    sampled_object_alloc: sampler::on_sample,
};

/// The environment is kept for the JVM's lifetime.
static ENVIRONMENT: Mutex<Option<Jvmti>> = Mutex::new(None);
/// The descriptor of the socket of the session that is under way.
static SERVING: Mutex<Option<i32>> = Mutex::new(None);
/// A session waits here for the JVM to come up, and then for its thread.
static STARTING: Mutex<Option<Session>> = Mutex::new(None);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

struct Session {
    vm: Vm,
    jvmti: Jvmti,
    socket: Socket,
    /// This is set once sampling is on.
    sampling: Option<(Config, IntervalControl)>,
}

impl Drop for Session {
    fn drop(&mut self) {
        SERVING.with(|serving| *serving = None);
    }
}

/// Begins a session in a JVM that is starting.
pub fn load(vm: Vm, open: impl FnOnce() -> Option<Socket>) {
    if let Ok(session) = Session::connect(vm, open, false)
        && session.await_greeting()
        && session.jvmti.set_event_enabled(Event::VmInit, true)
    {
        STARTING.with(|starting| *starting = Some(session));
    }
}

/// Begins a session in a running JVM. Returns 0, or one of [`attach_error`].
pub fn attach(vm: Vm, open: impl FnOnce() -> Option<Socket>) -> i32 {
    match Session::connect(vm, open, true).map(Session::spawn) {
        Ok(true) => 0,
        Ok(false) => attach_error::NO_THREAD,
        Err(code) => code,
    }
}

/// Sampling begins before `main`, and after the JVM's other agents have had the chance to take its capability.
extern "C" fn on_vm_init(jvmti: Jvmti, jni: Jni, _thread: Handle) {
    if let Some(mut session) = STARTING.with(Option::take)
        && session.start(jni)
        && !session.spawn()
    {
        stop(jvmti, jni);
    }
}

extern "C" fn on_vm_death(_: Jvmti, _: Jni) {
    IS_EXITING.store(true, SeqCst);
    wait_until(|| SERVING.with(|serving| serving.is_none()));
}

fn wait_until(mut is_done: impl FnMut() -> bool) {
    let deadline_ns = sys::monotonic_ns() + u64::from(MAX_EXIT_DELAY_MS) * 1_000_000;
    while !is_done() && sys::monotonic_ns() < deadline_ns {
        sys::sleep_ms(1);
    }
}

extern "C" fn serve(_: usize) -> usize {
    if let Some(session) = STARTING.with(Option::take) {
        session.serve();
    }
    0
}

impl Session {
    fn connect(vm: Vm, open: impl FnOnce() -> Option<Socket>, needs_live_vm: bool) -> Result<Self, i32> {
        match SERVING.with(|serving| *serving) {
            Some(socket) if socket::has_hung_up(socket) => return Err(attach_error::NOT_YET),
            Some(_) => return Err(attach_error::BUSY),
            None => {}
        }
        // A JVM that is still starting gives no environment.
        let jvmti = ENVIRONMENT.with(|known| *known).or_else(|| Jvmti::new(vm, &CALLBACKS));
        ENVIRONMENT.with(|known| *known = jvmti);
        let jvmti = jvmti.filter(|jvmti| !needs_live_vm || jvmti.is_live()).ok_or(attach_error::NOT_YET)?;
        let socket = open().ok_or(attach_error::NO_SOCKET)?;
        match SERVING.with(|serving| *serving.get_or_insert(socket.0.0)) == socket.0.0 {
            true => Ok(Self { vm, jvmti, socket, sampling: None }),
            false => Err(attach_error::BUSY),
        }
    }

    fn await_greeting(&self) -> bool {
        self.socket.receive(&mut [0]).is_some()
    }

    /// Returns false, having dropped the session, if there is no thread for it.
    fn spawn(self) -> bool {
        STARTING.with(|starting| *starting = Some(self));
        sys::spawn(serve, 0) || STARTING.with(Option::take).is_none()
    }

    /// Turns sampling on, and tells jvmscope whether that has worked.
    fn start(&mut self, jni: Jni) -> bool {
        self.socket.send_bytes(&Record::Ready.encode());
        let config = self.socket.receive(&mut [0; 128]).and_then(|(message, _)| Config::decode(message));
        let Some(config) = config else { return false };
        let started = start_sampling(self.jvmti, jni, config);
        self.socket.send_bytes(
            &started.as_ref().map_or_else(|why| Record::Refused(*why), |_| Record::Started).encode(),
        );
        self.sampling = started.ok().map(|interval| (config, interval));
        self.sampling.is_some()
    }

    fn serve(mut self) {
        if self.sampling.is_none() && !self.await_greeting() {
            return;
        }
        let vm = self.vm;
        chooser::ignore_this_thread();
        let sample = |session: &mut Self, jni| {
            if session.sampling.is_none() {
                session.start(jni);
                // The first session creates the thread-local word only as it starts.
                chooser::ignore_this_thread();
            }
            let (config, interval) = session.sampling.take()?;
            let mut worker = Worker::new(session.jvmti, jni, config.share, interval);
            worker.run(&session.socket);
            let outbox = worker.finish();
            stop(session.jvmti, jni);
            Some(outbox)
        };
        // A thread cannot attach while the heap is full. Sampling that is already on can be stopped only by one that has.
        let mut attached = vm.with_attached_thread(|jni| sample(&mut self, jni));
        while attached.is_none() && self.sampling.is_some() && !IS_EXITING.load(SeqCst) {
            sys::sleep_ms(100);
            attached = vm.with_attached_thread(|jni| sample(&mut self, jni));
        }
        let Some(mut outbox) = attached.flatten() else { return };
        while !outbox.is_empty() && !socket::has_hung_up(self.socket.0.0) {
            outbox.flush(&self.socket);
            sys::sleep_ms(1);
        }
        // A JVM that is exiting is held until jvmscope hangs up.
        while self.socket.receive(&mut [0]).is_some() {}
    }
}

const EVENTS: [Event; 3] = [Event::VmDeath, Event::ThreadStart, Event::SampledObjectAlloc];

fn start_sampling(jvmti: Jvmti, jni: Jni, config: Config) -> Result<IntervalControl, Refusal> {
    if jvmti.major_version() < SAMPLING_SINCE {
        return Err(Refusal::OldJdk);
    }
    // Only one environment can have this capability, so no other agent is using the interval, which is global.
    if !jvmti.add_capabilities(CAN_GENERATE_SAMPLED_OBJECT_ALLOC_EVENTS) {
        return Err(Refusal::OtherAgent);
    }
    let is_open = jni.with_local_frame(|| sampler::open(jvmti, jni, config)).flatten().is_some();
    let interval = worker::first_interval(config.share);
    chooser::set_interval(jvmti, interval.bytes);
    if is_open && EVENTS.into_iter().all(|event| jvmti.set_event_enabled(event, true)) {
        return Ok(interval);
    }
    stop(jvmti, jni);
    Err(Refusal::Failed)
}

/// `VMDeath` stays enabled, since the last report may still be on its way. It costs nothing between sessions.
fn stop(jvmti: Jvmti, jni: Jni) {
    jvmti.set_event_enabled(Event::SampledObjectAlloc, false);
    jvmti.set_event_enabled(Event::ThreadStart, false);
    chooser::close(jvmti);
    jvmti.relinquish_capabilities(CAN_GENERATE_SAMPLED_OBJECT_ALLOC_EVENTS);
    sampler::close(jni);
}
