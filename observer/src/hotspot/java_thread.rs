//! The VM's own record of a thread, and of the monitors that it waits for.

use std::ops::Range;

use anyhow::{Context, Result};

use super::Vm;
use super::memory::{Address, Memory};
use super::threads::{THREAD_IN_JAVA, list, thread_id};

const MAX_THREAD_BYTES: u64 = 1 << 16;
const MAX_LOCK_STACK_WORDS: u64 = 64;
/// The owner of a monitor that was inflated while another thread held it on its lock stack.
const ANONYMOUS_OWNER: u64 = 1;
/// This value marks a monitor that is being deflated.
const DEFLATER: u64 = 2;
/// An `ObjectWaiter` has two links and two ways to name its thread before its monitor. The type is not exported.
const WAITER_MONITOR_AT: u64 = 32;

/// The fields of a `JavaThread` that change as it runs, from one read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JavaThread {
    /// The stack pointer, pc and frame pointer of its last Java frame. It is not valid while it runs Java code.
    pub anchor: [u64; 3],
    pub is_in_java: bool,
    pub stack: Range<u64>,
    /// The `ObjectMonitor` that it waits to enter.
    pub pending_monitor: Option<Address>,
    /// The `ObjectMonitor` on whose object it has called `Object.wait`.
    pub waiting_monitor: Option<Address>,
    /// The objects that it has locked without a monitor, where the JDK has lightweight locking.
    pub lock_stack: Vec<u64>,
}

/// How an `ObjectMonitor` names its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MonitorOwner {
    /// The address of a `JavaThread`, or of a lock in its stack.
    Address(u64),
    JavaId(i64),
    /// It is the thread that has the object on its lock stack.
    Anonymous,
}

impl Vm {
    pub fn java_threads(&self) -> Result<Vec<Address>> {
        list(self)
    }

    /// The thread's id in the JVM's own pid namespace.
    pub fn inner_tid(&self, thread: Address) -> Result<u32> {
        thread_id(self, thread)
    }

    /// From JDK 21, a `JavaThread` has a second handle, for the virtual thread that may be mounted on it.
    pub fn has_virtual_threads(&self) -> bool {
        self.has("JavaThread::_vthread")
    }

    pub fn java_thread(&self, thread: Address) -> Result<JavaThread> {
        let bytes = self.memory.bytes(thread, self.size("JavaThread")?.min(MAX_THREAD_BYTES) as usize)?;
        let at = |offset: u64| {
            let word = bytes.get(offset as usize..).and_then(|rest| rest.first_chunk());
            word.copied().map(u64::from_le_bytes).context("a field lies outside its JavaThread")
        };
        let field = |names: &[&str]| at(self.offset(names)?);
        let monitor = |names| Ok::<_, anyhow::Error>(Some(Address(field(names)?)).filter(|at| !at.is_null()));
        let (anchor, base) = (self.offset(&["JavaThread::_anchor"])?, field(&["JavaThread::_stack_base"])?);
        let mut lock_stack = Vec::new();
        if self.has("JavaThread::_lock_stack") {
            let start = self.offset(&["JavaThread::_lock_stack"])?;
            // The top is an offset from the thread.
            let top = at(start.wrapping_add(self.offset(&["LockStack::_top"])?))? & u64::from(u32::MAX);
            let first = start.wrapping_add(self.offset(&["LockStack::_base[0]"])?);
            for offset in (first..top).step_by(8).take(MAX_LOCK_STACK_WORDS as usize) {
                lock_stack.push(at(offset)?);
            }
        }
        Ok(JavaThread {
            anchor: [at(anchor)?, at(anchor.wrapping_add(8))?, at(anchor.wrapping_add(16))?],
            is_in_java: field(&["JavaThread::_thread_state"])? as u32 == THREAD_IN_JAVA,
            stack: base.wrapping_sub(field(&["JavaThread::_stack_size"])?)..base,
            pending_monitor: monitor(&[
                "JavaThread::_current_pending_monitor",
                "Thread::_current_pending_monitor",
            ])?,
            waiting_monitor: monitor(&[
                "JavaThread::_current_waiting_monitor",
                "Thread::_current_waiting_monitor",
            ])?,
            lock_stack,
        })
    }

    /// `None` if the monitor is free.
    pub fn monitor_owner(&self, monitor: Address) -> Result<Option<MonitorOwner>> {
        Ok(self.owner_named_by(self.field(monitor, "ObjectMonitor::_owner")?, monitor))
    }

    /// `word` is what the monitor's field for its owner has held.
    pub fn owner_named_by(&self, word: u64, monitor: Address) -> Option<MonitorOwner> {
        // From JDK 24 the owner is a thread's id, which is never 1 or 2.
        let is_id = self.has("JavaThread::_monitor_owner_id");
        match word {
            0 | DEFLATER | u64::MAX => None,
            ANONYMOUS_OWNER => Some(match self.field(monitor, "ObjectMonitor::_stack_locker") {
                Ok(lock @ 1..) => MonitorOwner::Address(lock),
                _ => MonitorOwner::Anonymous,
            }),
            id if is_id => Some(MonitorOwner::JavaId(id as i64)),
            address => Some(MonitorOwner::Address(address)),
        }
    }

    /// The monitor of the `ObjectWaiter` that an unmounted virtual thread has, from JDK 24.
    pub fn monitor_of_waiter(&self, waiter: Address) -> Result<Address> {
        self.memory.read(waiter.plus(WAITER_MONITOR_AT))
    }
}
