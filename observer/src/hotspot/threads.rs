//! The JVM's threads and their full names, by the id that each has in the JVM's own pid namespace.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::heap::{Heap, well_known_class};
use super::memory::{Address, Memory};
use super::stable_read::{LastValue, StableReader};
use super::{Flags, Vm, fields};

pub(super) const MAX_THREADS: usize = 1 << 17;
/// Values of `JavaThreadState`.
const THREAD_IN_VM: u32 = 6;
pub(super) const THREAD_IN_JAVA: u32 = 8;
const THREAD_BLOCKED: u32 = 10;

const MAX_MONITORS: usize = 4096;

/// The offsets of fields in a `java.lang.Thread`.
pub(super) struct ThreadFields {
    pub name: u64,
    pub id: u64,
    /// `eetop`, which has the address of the `JavaThread` until the thread exits.
    java_thread: u64,
    blocker: Option<u64>,
    /// From JDK 19, `daemon` is a field of the object that this one refers to.
    pub holder: Option<u64>,
    pub daemon: Option<u64>,
}

impl ThreadFields {
    /// Fails early in start-up, before the VM has loaded `Thread`.
    pub fn read(vm: &Vm) -> Result<Self> {
        let field = |class: &str, name: &str| {
            fields::instance_offset(vm, well_known_class(vm, class)?, name)?
                .with_context(|| format!("{class} has no field `{name}`"))
        };
        let holder = field("Thread", "holder").ok();
        Ok(Self {
            name: field("Thread", "name")?,
            id: field("Thread", "tid")?,
            java_thread: field("Thread", "eetop")?,
            blocker: field("Thread", "parkBlocker").ok(),
            holder,
            daemon: field(if holder.is_some() { "Thread_FieldHolder" } else { "Thread" }, "daemon").ok(),
        })
    }
}

pub struct ThreadDirectory {
    heap: Heap,
    stable_reader: StableReader,
    fields: ThreadFields,
    /// The threads at the last refresh, by id. Each is checked before use.
    java_threads: FxHashMap<u32, ListedThread>,
    /// The class that each monitor's object had when a probe's reference last led to it.
    lock_classes: RefCell<FxHashMap<u64, Address>>,
}

struct ListedThread {
    address: Address,
    name: LastValue<Rc<str>>,
    java_id: LastValue<i64>,
}

impl ThreadDirectory {
    /// Fails early in start-up, before the VM has loaded `Thread`.
    pub fn open(vm: &Vm, flags: &Flags) -> Result<Self> {
        let (fields, heap, stable_reader) =
            (ThreadFields::read(vm)?, Heap::read(vm, flags)?, StableReader::of(vm)?);
        Ok(Self {
            heap,
            stable_reader,
            fields,
            java_threads: FxHashMap::default(),
            lock_classes: RefCell::default(),
        })
    }

    /// Reads the VM's list of threads again.
    pub fn refresh(&mut self, vm: &Vm) -> Result<()> {
        let with_id = |address| {
            let id = thread_id(vm, address).ok()?;
            let known = self.java_threads.remove(&id).filter(|known| known.address == address);
            Some((id, known.unwrap_or(ListedThread { address, name: None.into(), java_id: None.into() })))
        };
        self.java_threads = list(vm)?.into_iter().filter_map(with_id).collect();
        Ok(())
    }

    pub fn listed(&self) -> impl Iterator<Item = u32> {
        self.java_threads.keys().copied()
    }

    /// The address of a thread's `JavaThread`, at the last refresh.
    pub fn address(&self, id: u32) -> Option<u64> {
        self.java_threads.get(&id).map(|thread| thread.address.0)
    }

    /// `None` for a thread that was not listed, has exited, or has no `Thread` object yet, and during a long collection.
    pub fn name(&self, vm: &Vm, id: u32) -> Option<Rc<str>> {
        let Some(thread) = self.java_threads.get(&id) else {
            let vm_thread = vm.memory.read(vm.vm_thread?).ok()?;
            return (thread_id(vm, vm_thread).ok()? == id).then(|| "VM Thread".into());
        };
        self.of_live_thread(vm, id, &thread.name, |object| {
            Ok(self.heap.string(vm, self.heap.reference(vm, object, self.fields.name)?)?.into())
        })
    }

    /// What `Thread.getId` gives.
    pub fn java_id(&self, vm: &Vm, id: u32) -> Option<i64> {
        let last = &self.java_threads.get(&id)?.java_id;
        self.of_live_thread(vm, id, last, |object| vm.memory.read(object.plus(self.fields.id)))
    }

    pub fn is_daemon(&self, vm: &Vm, id: u32) -> Option<bool> {
        let daemon = self.fields.daemon?;
        self.of_live_thread(vm, id, &LastValue::default(), |thread| {
            let holder =
                self.fields.holder.map_or(Ok(thread), |holder| self.heap.reference(vm, thread, holder))?;
            Ok(vm.memory.read::<u8>(holder.plus(daemon))? != 0)
        })
    }

    /// The class of the object that the `ObjectMonitor` at this address locks.
    /// A monitor is freed and used again once it is idle. So if a probe has read its reference, that must still lead to
    /// the monitor's object. Later collections make it lead nowhere, and then the class must be what it was before.
    pub fn lock_class(&self, vm: &Vm, monitor: u64, reference: Option<u64>) -> Option<Rc<str>> {
        let read = || {
            let object = self.heap.held_by(vm, Address(monitor), "ObjectMonitor::_object")?;
            let is_same =
                reference.map(|reference| self.heap.decode(vm, reference).is_ok_and(|then| then == object));
            Ok((self.heap.class(vm, object)?, is_same))
        };
        let (class, is_same) = self.stable_reader.confirm(&*vm.memory, &LastValue::default(), read)?;
        let mut known = self.lock_classes.borrow_mut();
        if known.len() == MAX_MONITORS {
            known.clear();
        }
        match is_same {
            Some(true) => _ = known.insert(monitor, class),
            Some(false) if known.get(&monitor) != Some(&class) => return None,
            _ => {}
        }
        vm.symbol(vm.field(class, "Klass::_name").ok()?).ok()
    }

    /// The class of the object that a thread is parked on, if it has named one.
    pub fn blocker_class(&self, vm: &Vm, id: u32) -> Option<Rc<str>> {
        let field = self.fields.blocker?;
        let java_thread = Address(self.address(id)?);
        let class = self.of_live_thread(vm, id, &LastValue::default(), |own| {
            // A pinned virtual thread parks its carrier, and has the blocker itself.
            let thread = if vm.has_virtual_threads() {
                self.heap.held_by(vm, java_thread, "JavaThread::_vthread")?
            } else {
                own
            };
            let blocker = self.heap.reference(vm, thread, field)?;
            (!blocker.is_null()).then(|| self.heap.class(vm, blocker)).transpose()
        })??;
        vm.symbol(vm.field(class, "Klass::_name").ok()?).ok()
    }

    /// What `read` finds in the `Thread` object. No collection is waited for if the thread's id shows that it has exited.
    fn of_live_thread<T: PartialEq>(
        &self,
        vm: &Vm,
        id: u32,
        last: &LastValue<T>,
        read: impl Fn(Address) -> Result<T>,
    ) -> Option<T> {
        let is_live = |thread: &Address| thread_id(vm, *thread).ok() == Some(id);
        let thread = self.address(id).map(Address).filter(is_live)?;
        let read = || {
            let object = self.heap.held_by(vm, thread, "JavaThread::_threadObj")?;
            let value = read(object)?;
            // A freed `JavaThread` can look alive, and its stale reference can lead to another thread's object.
            let owner: Address = vm.memory.read(object.plus(self.fields.java_thread))?;
            ensure!(owner == thread, "the thread has exited");
            Ok(value)
        };
        self.stable_reader.confirm(&*vm.memory, last, read).filter(|_| is_live(&thread))
    }
}

impl Vm {
    /// Whether start-up has come far enough for its flags to be final, and its threads and frames to be read.
    pub fn is_initialised(&self) -> bool {
        list(self).is_ok_and(|threads| threads.len() > 1)
    }

    /// The `ObjectMonitor` that a `JavaThread` is waiting to enter, and that monitor's word for its owner.
    pub fn pending_monitor(&self, thread: u64) -> Option<(u64, u64)> {
        let names = ["JavaThread::_current_pending_monitor", "Thread::_current_pending_monitor"];
        let monitor: Address = self.memory.read(Address(thread).plus(self.offset(&names).ok()?)).ok()?;
        (!monitor.is_null()).then(|| Some((monitor.0, self.field(monitor, "ObjectMonitor::_owner").ok()?)))?
    }

    /// Whether a `JavaThread` is blocked in the VM, as it is in `LockSupport.park`.
    pub fn is_blocked(&self, thread: u64) -> bool {
        self.state_of(thread) == Some(THREAD_BLOCKED)
    }

    pub(super) fn is_in_java(&self, thread: u64) -> bool {
        self.state_of(thread) == Some(THREAD_IN_JAVA)
    }

    /// Whether a `JavaThread` is in Java code or in the VM's.
    pub fn is_running(&self, thread: u64) -> bool {
        matches!(self.state_of(thread), Some(THREAD_IN_VM | THREAD_IN_JAVA))
    }

    fn state_of(&self, thread: u64) -> Option<u32> {
        self.field(Address(thread), "JavaThread::_thread_state").ok()
    }
}

pub(super) fn thread_id(vm: &Vm, thread: Address) -> Result<u32> {
    let os_thread =
        vm.memory.read(thread.plus(vm.offset(&["Thread::_osthread", "JavaThread::_osthread"])?))?;
    vm.field(os_thread, "OSThread::_thread_id")
}

pub(super) fn list(vm: &Vm) -> Result<Vec<Address>> {
    if vm.has("Threads::_thread_list") {
        let (mut thread, mut threads) = (vm.static_value::<Address>(&["Threads::_thread_list"])?, Vec::new());
        while !thread.is_null() {
            ensure!(threads.len() < MAX_THREADS, "the JVM lists more than {MAX_THREADS} threads");
            threads.push(thread);
            thread = vm.field(thread, "JavaThread::_next")?;
        }
        return Ok(threads);
    }
    let list: Address = vm.static_value(&["ThreadsSMRSupport::_java_thread_list"])?;
    let count = vm.field::<u32>(list, "ThreadsList::_length")? as usize;
    ensure!(count <= MAX_THREADS, "the JVM lists more than {MAX_THREADS} threads");
    Ok(bytemuck::pod_collect_to_vec(&vm.memory.bytes(vm.field(list, "ThreadsList::_threads")?, count * 8)?))
}
