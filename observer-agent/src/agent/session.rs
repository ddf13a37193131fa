//! One jvmscope's orders and memory, which threads may use only while they are marked busy.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use super::c::{Mapping, Mutex};
use super::socket::Socket;
use super::threads;
use crate::control::{MAX_ORDER_BYTES, Orders};
use crate::pool::Pool;
use crate::record::MAX_METHODS;
use crate::rewrite::JDK_PACKAGES;
use crate::selection::Selection;

static CURRENT: AtomicPtr<Session> = AtomicPtr::new(null_mut());
static SESSIONS: AtomicU32 = AtomicU32::new(0);

pub struct Session {
    /// From 1.
    pub number: u32,
    pub orders: Orders,
    pub selection: Selection,
    pub pool: Pool<'static>,
    methods: AtomicU32,
    /// The names of the classes that have been hooked, and when the last was.
    pub changed: Mutex<BTreeSet<Vec<u8>>>,
    pub changed_at_ns: AtomicU64,
    _memory: Mapping,
}

impl Session {
    /// Waits for the orders, and makes them the current session's.
    pub fn begin(socket: &Socket) -> Option<&'static Self> {
        let mut buffer = alloc::vec![0; MAX_ORDER_BYTES];
        let (message, file) = socket.receive(&mut buffer)?;
        let (orders, selection) = Orders::decode(message)?;
        let memory = Mapping::new(file?.0, Pool::words(orders.blocks as usize))?;
        let session = Box::leak(Box::new(Self {
            number: SESSIONS.fetch_add(1, Relaxed).wrapping_add(1),
            orders,
            selection,
            // SAFETY: the pool and the mapping go together.
            pool: Pool::new(unsafe { memory.words() }, orders.blocks as usize)?,
            methods: AtomicU32::new(0),
            changed: Mutex::new(BTreeSet::new()),
            changed_at_ns: AtomicU64::new(0),
            _memory: memory,
        }));
        CURRENT.store(session, SeqCst);
        Some(session)
    }

    /// # Safety
    /// It must be used only while this thread is busy, or by the one that will end it.
    #[inline]
    pub unsafe fn current() -> Option<&'static Self> {
        // SAFETY: it is freed only when no thread is busy.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.pool.stopped.load(Relaxed) != 0
    }

    pub fn may_select_jdk(&self) -> bool {
        JDK_PACKAGES.iter().any(|package| self.selection.include.reaches_package(package))
    }

    /// Ends the current session, which `undo` has the last use of.
    pub fn end<R>(undo: impl FnOnce(&Self) -> R) -> Option<R> {
        let ended = CURRENT.swap(null_mut(), SeqCst);
        // SAFETY: only this function frees it.
        let session = unsafe { ended.as_ref() }?;
        session.pool.stopped.store(1, SeqCst);
        let result = undo(session);
        if threads::await_idle() {
            // SAFETY: it was a box, and no thread can reach it any more.
            drop(unsafe { Box::from_raw(ended) });
        }
        Some(result)
    }

    /// An id has the session's number above the method's, so that a call from an earlier session is ignored.
    pub fn next_id(&self) -> Option<u32> {
        let method =
            self.methods.fetch_update(Relaxed, Relaxed, |count| (count < MAX_METHODS).then_some(count + 1));
        method.ok().map(|method| self.number.wrapping_mul(MAX_METHODS) | method)
    }

    #[inline]
    pub fn owns(&self, id: u32) -> bool {
        id ^ self.number.wrapping_mul(MAX_METHODS) < MAX_METHODS
    }
}
