//! The agent's life in a JVM. It serves one jvmscope at a time, and between them has no thread, descriptor or hook.

mod batches;
mod c;
mod calls;
mod classes;
mod constructors;
mod discovery;
mod heat;
mod java;
mod jni;
mod jvmti;
mod keeper;
mod lane;
mod loaded;
mod loops;
mod mounts;
mod patches;
mod probes;
mod restoring;
mod session;
mod socket;
mod stacks;
mod threads;
mod virtual_threads;

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicI32};

use self::batches::Batches;
use self::classes::Work;
use self::java::Java;
use self::jni::{Handle, Jni, Vm};
use self::jvmti::{Callbacks, Event, Jvmti};
use self::keeper::Keeper;
use self::session::Session;
use self::socket::{Descriptor, Socket};
use self::stacks::Stacks;
use self::threads::Thread;
use crate::control::refusal;
use crate::message::Message;
use crate::record::Note;
use crate::rewrite::Refusal;

const CALLBACKS: Callbacks = Callbacks {
    vm_init: on_vm_init,
    before_class_file: [0; 3],
    class_file: classes::on_class_file,
    class_load: 0,
    class_prepare: java::on_class_prepare,
    vm_start: on_vm_start,
    before_virtual_thread_start: [0; 29],
    virtual_thread_start: virtual_threads::on_start,
};

/// What a jvmscope that came now would be told, or 0.
static OCCUPIED: AtomicI32 = AtomicI32::new(0);
/// That of the latest session.
static SOCKET: AtomicI32 = AtomicI32::new(-1);
static SAW_FIRST_CLASSES: AtomicBool = AtomicBool::new(false);

/// # Safety
/// `path` is null or a string.
unsafe fn connect(vm: Vm, path: *const c_char, needs_live_vm: bool) -> Result<(&'static Java, Socket), i32> {
    // The agent's thread notices only between batches that its jvmscope has gone.
    let soon_free =
        |refusal| if socket::has_hung_up(SOCKET.load(SeqCst)) { refusal::NOT_YET } else { refusal };
    OCCUPIED.compare_exchange(0, refusal::BUSY, SeqCst, SeqCst).map_err(soon_free)?;
    let connect = || {
        // A JVM that is still starting gives no environment.
        let java = Java::of(vm, &CALLBACKS).ok_or(refusal::NOT_YET)?;
        threads::prepare().then_some(()).ok_or(refusal::NO_THREAD)?;
        (!needs_live_vm || java.jvmti.is_live()).then_some(()).ok_or(refusal::NOT_YET)?;
        java.jvmti.acquire(jvmti::RETRANSFORM).then_some(()).ok_or(refusal::NO_JVMTI)?;
        // SAFETY: as the caller promises.
        let path = unsafe { path.as_ref().map(|path| CStr::from_ptr(path).to_bytes()) };
        let socket = path.and_then(Socket::connect).ok_or(refusal::NO_SOCKET)?;
        SOCKET.store(socket.0.0, SeqCst);
        Ok((java, socket))
    };
    connect().inspect_err(|_| OCCUPIED.store(0, SeqCst))
}

/// For a launched JVM, which any result but 0 would end.
///
/// # Safety
/// Only the JVM calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Agent_OnLoad(vm: Vm, socket_path: *const c_char, _: usize) -> i32 {
    // SAFETY: the JVM passes its option's text.
    let Ok((java, socket)) = (unsafe { connect(vm, socket_path, false) }) else { return 0 };
    let Some(session) = Session::begin(&socket) else {
        OCCUPIED.store(0, SeqCst);
        return 0;
    };
    core::mem::forget(socket);
    java.jvmti.notify(Event::VmInit, true);
    // Being that early turns off the archive of shared classes, so it is only for a selection that may need it.
    if session.may_select_jdk()
        && !session.orders.keeps_archive
        && java.jvmti.acquire(jvmti::EARLY)
        // No event can be asked for between now and when the JVM is up.
        && java.jvmti.notify(Event::ClassPrepare, true)
        && java.jvmti.notify(Event::VmStart, true)
    {
        SAW_FIRST_CLASSES.store(java.jvmti.notify(Event::ClassFile, true), SeqCst);
    }
    0
}

extern "C" fn on_vm_start(_: Jvmti, jni: Jni) {
    Java::get().and_then(|java| java.define_hooks(jni));
}

extern "C" fn on_vm_init(_: Jvmti, jni: Jni, _thread: Handle) {
    let Some(java) = Java::get() else { return };
    let socket = core::mem::ManuallyDrop::new(Socket(Descriptor(SOCKET.load(SeqCst))));
    if let Some(thread) = Thread::current() {
        thread.in_session(|session| hook_first_classes(Work { java, session, thread, jni }, &socket));
    }
    c::spawn(serve_launched, socket.0.0 as usize);
}

/// A launched JVM serves nobody yet, so its classes need no pacing.
fn hook_first_classes(work: Work<'_>, socket: &Socket) -> Option<()> {
    let Work { java, jni, thread, .. } = work;
    // If it was early, every class so far has been offered as it loaded.
    let offered =
        if SAW_FIRST_CLASSES.load(SeqCst) { loaded::names(java.jvmti, jni) } else { Default::default() };
    start(work)?;
    let due = work.survey(|name| offered.contains(name)).due;
    loaded::with_classes(
        java.jvmti,
        jni,
        |name| due.binary_search_by(|due| due.as_slice().cmp(name)).is_ok(),
        |classes| {
            Batches::new(java, thread, socket)
                .retransform(&classes, &mut |name| _ = work.leave_alone(name, Refusal::Rejected));
        },
    );
    work.note(Note::Ready, &[])
}

/// For a running JVM.
///
/// # Safety
/// Only the JVM calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Agent_OnAttach(vm: Vm, socket_path: *const c_char, _: usize) -> i32 {
    // SAFETY: the JVM passes its option's text.
    match unsafe { connect(vm, socket_path, true) } {
        Ok((_, socket)) if c::spawn(serve_attached, socket.0.0 as usize) => {
            core::mem::forget(socket);
            0
        }
        Ok(_) => {
            OCCUPIED.store(0, SeqCst);
            refusal::NO_THREAD
        }
        Err(refusal) => refusal,
    }
}

extern "C" fn serve_attached(descriptor: usize) -> usize {
    let socket = Socket(Descriptor(descriptor as i32));
    serve(Session::begin(&socket), &socket, true);
    0
}

extern "C" fn serve_launched(descriptor: usize) -> usize {
    // SAFETY: this is the thread that will end it.
    serve(unsafe { Session::current() }, &Socket(Descriptor(descriptor as i32)), false);
    0
}

/// Keeps the session until jvmscope hangs up, and then ends it.
fn serve(session: Option<&Session>, socket: &Socket, must_start: bool) {
    let mut outcome = None;
    if let Some(java) = Java::get()
        && let Some(thread) = Thread::current()
        && let Some(session) = session
    {
        thread.is_own.set(true);
        let mut batches = Batches::new(java, thread, socket);
        let mut keeper = Keeper::new(session, socket, &mut batches);
        let mut is_starting = must_start;
        while is_starting || keeper.await_work() {
            let was_attached = java.vm.attached(|jni| {
                let work = Work { java, session, thread, jni };
                if core::mem::take(&mut is_starting) {
                    start(work)?;
                    // A class that began to load before the session was not offered, and is not yet listed.
                    c::sleep_ms(restoring::LOADING_MS);
                    keeper.adopt_loaded(work);
                }
                keeper.work(work, &mut Stacks::new(java, jni));
                Some(())
            });
            if was_attached.is_none() {
                break;
            }
        }
        OCCUPIED.store(refusal::NOT_YET, SeqCst);
        outcome = Session::end(|session| {
            if session.orders.follows_mounts {
                java.vm.attached(|_| mounts::follow(java, false));
            }
            let mut outcome = restoring::restore(java, session, &mut batches);
            for name in thread.hooked_for_good.take() {
                outcome.refused.add(&name);
            }
            java.vm.attached(|_| java.jvmti.notify(Event::ClassFile, false));
            outcome
        });
    }
    // It ends here only if it could not be kept, and then it has changed nothing.
    Session::end(|_| ());
    OCCUPIED.store(0, SeqCst);
    let restoring::Outcome { kept, unfit, refused } = outcome.unwrap_or_default();
    socket.send(&Message::Kept(kept));
    socket.send(&Message::Unfit(unfit));
    socket.send(&Message::Unrestored(refused));
}

/// Has each class hooked as it loads, from here on.
fn start(work: Work<'_>) -> Option<()> {
    let Work { java, session, jni, .. } = work;
    if session.may_select_jdk() {
        java.jvmti.notify(Event::ClassFile, false);
        java.rehearse_module_change(jni);
    }
    if jni.framed(|| java.prepare(jni)).is_none() || !java.jvmti.notify(Event::ClassFile, true) {
        work.note(Note::Failed, &[b"the JVM would not define the class of the hooks"]);
        return None;
    }
    if session.orders.follows_mounts && !mounts::follow(java, true) {
        work.note(Note::Failed, &[b"the JVM would not report the mounts of virtual threads; add --no-cpu"]);
        return None;
    }
    Some(())
}
