//! One jvmscope's configuration and shared memory. A thread may use them only while it is marked as in the agent.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use super::socket::Socket;
use super::switches::Switches;
use super::sys::{Mapping, Mutex};
use super::threads;
use super::values::Layouts;
use crate::capture::Captures;
use crate::control::{AgentConfig, MAX_CONFIG_BYTES};
use crate::hierarchy::Hierarchy;
use crate::pool::Pool;
use crate::record::MAX_METHODS;
use crate::selection::{Patterns, Selection};

static CURRENT: AtomicPtr<Session> = AtomicPtr::new(null_mut());
static SESSIONS: AtomicU32 = AtomicU32::new(0);

pub struct Session {
    /// Sessions are numbered from 1.
    pub number: u32,
    pub config: AgentConfig,
    pub selection: Selection,
    pub hierarchy: Mutex<Hierarchy>,
    /// Names alone decide what is selected.
    pub is_flat: bool,
    /// Threads count up the first to ask the worker to hook the unresolved classes. It answers in the second.
    pub resolving_asked: AtomicU64,
    pub resolving_done: AtomicU64,
    /// The classes that were loaded before the session have their hooks.
    pub is_ready: AtomicBool,
    pub captures: Captures,
    pub layouts: Layouts,
    pub switches: Switches,
    pub pool: Pool<'static>,
    methods: AtomicU32,
    pub includes: Vec<Include>,
    /// The selected classes that the agent has seen, by name.
    pub classes: Mutex<BTreeMap<Vec<u8>, ClassState>>,
    /// The metadata that restoring the changed classes will take, and the headroom in the last permit.
    pub restoring_bytes: AtomicU64,
    pub headroom_bytes: AtomicU64,
    /// When a class was last hooked as it loaded.
    pub changed_at_ns: AtomicU64,
    /// Where stacks are sampled: when the next is due, less what a burst may borrow.
    pub stack_due_ns: AtomicU64,
    _memory: Mapping,
}

/// One `--include`.
pub struct Include {
    pub patterns: Patterns,
    pub has_wildcard: bool,
    /// The pattern selects so many classes that only those in a stack sample are hooked.
    pub is_wide: AtomicBool,
}

/// Classes of the same name share one state.
#[derive(Default)]
pub struct ClassState {
    /// The key is a [`method_key`]. A method keeps its id when its class is rewritten again.
    pub ids: BTreeMap<Vec<u8>, u32>,
    /// The class is selected through a type of another name.
    pub has_aliases: bool,
    /// The last value of [`Session::resolving_asked`] that was for this class.
    pub request: u64,
    pub was_sampled: bool,
    pub is_changed: bool,
    /// The methods that were on a stack when the class was changed. Restoring takes no compiled code from those frames.
    pub had_frames: BTreeSet<Vec<u8>>,
}

/// `loader` is the identity hash code of the class's loader, or 0.
pub fn method_key(loader: i32, name: &[u8], descriptor: &[u8]) -> Vec<u8> {
    [&loader.to_le_bytes(), name, descriptor].concat()
}

impl Session {
    /// Waits for the configuration, and makes a new session with it the current one.
    pub fn begin(socket: &Socket) -> Option<&'static Self> {
        let mut buffer = alloc::vec![0; MAX_CONFIG_BYTES];
        let (message, file) = socket.receive(&mut buffer)?;
        let (config, selection, includes, captures) = AgentConfig::decode(message)?;
        let memory = Mapping::new(file?.0, Pool::words(config.blocks as usize))?;
        let hierarchy = Hierarchy::new(&selection);
        let session = Box::leak(Box::new(Self {
            number: SESSIONS.fetch_add(1, Relaxed).wrapping_add(1),
            config,
            selection,
            is_flat: hierarchy.is_flat(),
            hierarchy: Mutex::new(hierarchy),
            captures,
            layouts: Layouts::new(),
            switches: Switches::new(),
            // SAFETY: the pool and the mapping go together.
            pool: Pool::new(unsafe { memory.words() }, config.blocks as usize)?,
            methods: AtomicU32::new(0),
            includes: Vec::from_iter(includes.into_iter().map(|text| Include {
                patterns: Patterns::new([text]),
                has_wildcard: text.iter().any(|byte| b"*+".contains(byte)),
                is_wide: AtomicBool::new(false),
            })),
            classes: Mutex::new(BTreeMap::new()),
            restoring_bytes: AtomicU64::new(0),
            headroom_bytes: AtomicU64::new(u64::MAX),
            changed_at_ns: AtomicU64::new(0),
            stack_due_ns: AtomicU64::new(0),
            resolving_asked: AtomicU64::new(0),
            resolving_done: AtomicU64::new(0),
            is_ready: AtomicBool::new(false),
            _memory: memory,
        }));
        CURRENT.store(session, SeqCst);
        Some(session)
    }

    /// # Safety
    /// The session may be used only while this thread is marked as in the agent, or by the thread that will end it.
    #[inline]
    pub unsafe fn current() -> Option<&'static Self> {
        // SAFETY: the session is freed only when no thread is in the agent.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.pool.stopped.load(Relaxed) != 0
    }

    /// The patterns whose classes are hooked without waiting to see them on a stack.
    pub fn narrow_includes(&self) -> impl Iterator<Item = &Patterns> {
        self.includes.iter().filter(|include| !include.is_wide.load(Relaxed)).map(|include| &include.patterns)
    }

    pub fn with_class<R>(&self, name: &[u8], work: impl FnOnce(&mut ClassState) -> R) -> R {
        self.classes.with(|classes| work(classes.entry(name.into()).or_default()))
    }

    pub fn class_is(&self, name: &[u8], test: impl FnOnce(&ClassState) -> bool) -> bool {
        self.classes.with(|classes| classes.get(name).is_some_and(test))
    }

    pub fn may_select_jdk(&self) -> bool {
        self.selection.include.reaches_jdk()
    }

    /// Ends the current session. `undo` is the last code to use it.
    pub fn end<R>(undo: impl FnOnce(&Self) -> R) -> Option<R> {
        let ended = CURRENT.swap(null_mut(), SeqCst);
        // SAFETY: only this function frees the session.
        let session = unsafe { ended.as_ref() }?;
        session.pool.stopped.store(1, SeqCst);
        let result = undo(session);
        if threads::await_idle() {
            // SAFETY: the session was a box, and no thread can reach it any more.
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
