//! Each thread's own state, and the mark that keeps a session alive while the thread uses it.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, compiler_fence};

use super::c::{self, Mutex};
use super::constructors::Constructors;
use super::lane::Lane;
use super::session::Session;

const NO_KEY: u32 = u32::MAX;
const LONGEST_WAIT_MS: u32 = 5000;

static KEY: AtomicU32 = AtomicU32::new(NO_KEY);
static ALL: Mutex<BTreeSet<*const Thread>> = Mutex::new(BTreeSet::new());

unsafe extern "C" {
    fn pthread_key_create(key: &mut u32, on_exit: unsafe extern "C" fn(*mut u8)) -> c_int;
    fn pthread_getspecific(key: u32) -> *mut u8;
    fn pthread_setspecific(key: u32, value: *mut u8) -> c_int;
}

#[derive(Default)]
pub struct Thread {
    /// How deep it is in the agent. Only the thread itself changes this.
    busy: AtomicU32,
    /// It is the agent's own, which nothing waits for.
    pub is_own: Cell<bool>,
    /// While it retransforms a batch: the classes that the JVM has yet to offer it, and when it offered the last.
    pub unoffered: Cell<usize>,
    pub offered_at_ns: Cell<Option<u64>>,
    /// The classes whose hooks the JVM offered it as a part of their own code.
    pub hooked_for_good: RefCell<BTreeSet<Vec<u8>>>,
    pub state: RefCell<State>,
}

/// For one session.
#[derive(Default)]
pub struct State {
    pub lane: Lane,
    pub constructors: Constructors,
}

/// Comes before all else here.
pub fn prepare() -> bool {
    let mut key = KEY.load(Relaxed);
    // SAFETY: the library is never unloaded, so the function stays.
    let made = key != NO_KEY || unsafe { pthread_key_create(&mut key, on_exit) } == 0;
    made.then(|| KEY.store(key, SeqCst)).is_some()
}

impl Thread {
    #[inline]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the key exists, and its value is null or this thread's own box.
        unsafe { pthread_getspecific(KEY.load(Relaxed)).cast::<Self>().as_ref() }.or_else(Self::create)
    }

    #[cold]
    fn create() -> Option<&'static Self> {
        let thread = Box::into_raw(Box::<Self>::default());
        // SAFETY: the key exists, and the box has just been made.
        unsafe {
            if pthread_setspecific(KEY.load(Relaxed), thread.cast()) != 0 {
                drop(Box::from_raw(thread));
                return None;
            }
            ALL.with(|all| all.insert(thread));
            thread.as_ref()
        }
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.busy.load(Acquire) != 0
    }

    /// Runs `work`, if a session is under way.
    #[inline]
    pub fn in_session<R>(&self, work: impl FnOnce(&Session) -> Option<R>) -> Option<R> {
        let depth = self.busy.load(Relaxed);
        self.busy.store(depth + 1, Relaxed);
        // The processor may hold that store back too, but not for the millisecond that `await_idle` allows.
        compiler_fence(SeqCst);
        // SAFETY: the thread is marked busy.
        let result = unsafe { Session::current() }.filter(|session| !session.is_stopped()).and_then(work);
        self.busy.store(depth, Release);
        result
    }
}

unsafe extern "C" fn on_exit(thread: *mut u8) {
    // SAFETY: it is the box that `create` made, and the thread has no more use for it.
    let thread = unsafe { Box::from_raw(thread.cast::<Thread>()) };
    thread
        .in_session(|session| thread.state.try_borrow_mut().ok().map(|mut state| state.lane.leave(session)));
    ALL.with(|all| all.remove(&&raw const *thread));
}

/// Whether every thread has left a session that is no longer current.
pub fn await_idle() -> bool {
    (0..LONGEST_WAIT_MS).any(|_| {
        c::sleep_ms(1);
        // SAFETY: a thread's state is freed only after it has left the set.
        ALL.with(|all| all.iter().all(|thread| !unsafe { &**thread }.is_busy()))
    })
}
