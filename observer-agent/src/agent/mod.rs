//! The agent's life in a JVM. It serves one jvmscope at a time, and between them has no thread, descriptor or hook.

mod c;
mod calls;
mod classes;
mod constructors;
mod java;
mod jni;
mod jvmti;
mod lane;
mod probes;
mod session;
mod socket;
mod threads;

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicI32};

use self::classes::Work;
use self::java::Java;
use self::jni::{Handle, Jni, Vm};
use self::jvmti::{Callbacks, Event, Jvmti};
use self::session::Session;
use self::socket::{Descriptor, Socket};
use self::threads::Thread;
use crate::control::refusal;
use crate::record::Note;

const CALLBACKS: Callbacks = Callbacks {
    vm_init: on_vm_init,
    before_class_file: [0; 3],
    class_file: classes::on_class_file,
    class_load: 0,
    class_prepare: java::on_class_prepare,
    vm_start: on_vm_start,
};

/// What a jvmscope that came now would be told, or 0.
static OCCUPIED: AtomicI32 = AtomicI32::new(0);
/// A launched JVM's socket, from loading until the JVM is up.
static EARLY_SOCKET: AtomicI32 = AtomicI32::new(-1);
static SAW_FIRST_CLASSES: AtomicBool = AtomicBool::new(false);

/// # Safety
/// `path` is null or a string.
unsafe fn connect(vm: Vm, path: *const c_char, needs_live_vm: bool) -> Result<(&'static Java, Socket), i32> {
    OCCUPIED.compare_exchange(0, refusal::BUSY, SeqCst, SeqCst)?;
    let connect = || {
        // A JVM that is still starting gives no environment.
        let java = Java::of(vm, &CALLBACKS).ok_or(refusal::NOT_YET)?;
        threads::prepare().then_some(()).ok_or(refusal::NO_THREAD)?;
        (!needs_live_vm || java.jvmti.is_live()).then_some(()).ok_or(refusal::NOT_YET)?;
        java.jvmti.acquire(jvmti::RETRANSFORM).then_some(()).ok_or(refusal::NO_JVMTI)?;
        // SAFETY: as the caller promises.
        let path = unsafe { path.as_ref().map(|path| CStr::from_ptr(path).to_bytes()) };
        Ok((java, path.and_then(Socket::connect).ok_or(refusal::NO_SOCKET)?))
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
    EARLY_SOCKET.store(core::mem::ManuallyDrop::new(socket).0.0, SeqCst);
    java.jvmti.notify(Event::VmInit, true);
    // Being that early turns off the archive of shared classes, so it is only for a selection that may need it.
    if session.may_select_jdk()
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
    start(java, jni, SAW_FIRST_CLASSES.load(SeqCst));
    c::spawn(await_end, EARLY_SOCKET.load(SeqCst) as usize);
}

/// For a running JVM.
///
/// # Safety
/// Only the JVM calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Agent_OnAttach(vm: Vm, socket_path: *const c_char, _: usize) -> i32 {
    // SAFETY: the JVM passes its option's text.
    match unsafe { connect(vm, socket_path, true) } {
        Ok((_, socket)) if c::spawn(serve, socket.0.0 as usize) => {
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

extern "C" fn serve(descriptor: usize) -> usize {
    let socket = Socket(Descriptor(descriptor as i32));
    let Some(java) = Java::get() else { return 0 };
    Thread::current().inspect(|thread| thread.is_own.set(true));
    if Session::begin(&socket).is_some() && java.vm.attached(|jni| start(java, jni, false)).is_some() {
        socket.receive(&mut [0]);
    }
    end(java, socket)
}

extern "C" fn await_end(descriptor: usize) -> usize {
    let socket = Socket(Descriptor(descriptor as i32));
    socket.receive(&mut [0]);
    Java::get().map_or(0, |java| end(java, socket))
}

/// `saw_all` says that every class so far has been offered as it loaded.
fn start(java: &Java, jni: Jni, saw_all: bool) -> Option<()> {
    let thread = Thread::current()?;
    thread.in_session(|session| {
        let work = Work { java, session, thread, jni };
        let offered = saw_all.then(|| classes::loaded_names(java.jvmti, jni)).flatten().unwrap_or_default();
        if session.may_select_jdk() {
            java.jvmti.notify(Event::ClassFile, false);
            java.rehearse_module_change(jni);
        }
        if jni.framed(|| java.prepare(jni)).is_none() || !java.jvmti.notify(Event::ClassFile, true) {
            return work.note(Note::Failed, &[b"the JVM would not define the class of the hooks"]);
        }
        work.hook_loaded(|name| offered.contains(name));
        Some(())
    })
}

fn end(java: &Java, socket: Socket) -> usize {
    OCCUPIED.store(refusal::NOT_YET, SeqCst);
    let unrestored = Session::end(|session| {
        let unrestored = classes::restore(java, session);
        java.vm.attached(|_| java.jvmti.notify(Event::ClassFile, false));
        unrestored
    });
    OCCUPIED.store(0, SeqCst);
    socket.send(&unrestored.unwrap_or_default().encode());
    0
}
