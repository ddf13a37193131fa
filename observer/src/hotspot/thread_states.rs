//! The states of the platform threads that `ThreadMXBean` lists, in as few reads as there can be.

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashMap;

use super::heap::{Heap, well_known_class};
use super::memory::{Address, Memory};
use super::stable_read::{LastValue, StableReader};
use super::threads::{ThreadFields, list};
use super::{Flags, Vm, fields};

/// A collection spoils the reading of only this many threads, which are then read again.
const BATCH: usize = 64;
const ATTEMPTS: usize = 3;
/// The VM's own threads are of subclasses of `JavaThread`. It hides all of those but these.
const VISIBLE_VM_THREADS: [&str; 2] = ["Notification Thread", "Attach Listener"];
const MAX_SUBCLASSES: usize = 64;

pub struct ThreadStatus {
    pub is_daemon: bool,
    /// The bits of JVMTI's thread states.
    pub bits: u32,
}

pub struct ThreadStates {
    heap: Heap,
    pauses: StableReader,
    fields: ThreadFields,
    status_offset: u64,
    /// Whether threads are listed, by the address of their C++ class's virtual table.
    is_visible: FxHashMap<Address, bool>,
}

impl ThreadStates {
    pub fn open(vm: &Vm, flags: &Flags) -> Result<Self> {
        let fields = ThreadFields::read(vm)?;
        let owner =
            well_known_class(vm, if fields.holder.is_some() { "Thread_FieldHolder" } else { "Thread" })?;
        // The oldest thread is a plain `JavaThread`. JDK 8 lists it last.
        let threads = list(vm)?;
        let oldest = if vm.has("Threads::_thread_list") { threads.last() } else { threads.first() };
        let plain = vm.memory.read(*oldest.context("the JVM has no threads")?)?;
        Ok(Self {
            heap: Heap::read(vm, flags)?,
            pauses: StableReader::of(vm)?,
            fields,
            status_offset: fields::instance_offset(vm, owner, "threadStatus")?.context("no thread status")?,
            is_visible: FxHashMap::from_iter([(plain, true)]),
        })
    }

    /// A thread that starts or exits meanwhile may be left out.
    pub fn read(&mut self, vm: &Vm) -> Result<Vec<ThreadStatus>> {
        let mut statuses = Vec::new();
        for batch in list(vm)?.chunks(BATCH) {
            statuses.extend(self.read_batch(vm, batch)?);
        }
        Ok(statuses)
    }

    fn read_batch(&mut self, vm: &Vm, threads: &[Address]) -> Result<Vec<ThreadStatus>> {
        for _ in 0..ATTEMPTS {
            if let Some(before) = self.pauses.collections(&*vm.memory)? {
                let mut is_visible = self.is_visible.clone();
                let status = |thread: &Address| self.status(vm, *thread, &mut is_visible).ok()?;
                let statuses = threads.iter().filter_map(status).collect();
                if self.pauses.collections(&*vm.memory)? == Some(before) {
                    self.is_visible = is_visible;
                    return Ok(statuses);
                }
            }
            // This waits for the end of the pause.
            self.pauses.confirm(&*vm.memory, &LastValue::default(), || Ok(())).context("a long pause")?;
        }
        bail!("collections keep moving the threads")
    }

    /// `None` for a hidden thread.
    fn status(
        &self,
        vm: &Vm,
        thread: Address,
        is_visible: &mut FxHashMap<Address, bool>,
    ) -> Result<Option<ThreadStatus>> {
        let (heap, class) = (&self.heap, vm.memory.read(thread)?);
        let object = || heap.held_by(vm, thread, "JavaThread::_threadObj");
        if !is_visible.contains_key(&class) && is_visible.len() < MAX_SUBCLASSES {
            let name = heap.string(vm, heap.reference(vm, object()?, self.fields.name)?)?;
            is_visible.insert(class, VISIBLE_VM_THREADS.contains(&&*name));
        }
        if is_visible.get(&class) != Some(&true) {
            return Ok(None);
        }
        let object = object()?;
        let holder = self.fields.holder.map_or(Ok(object), |holder| heap.reference(vm, object, holder))?;
        Ok(Some(ThreadStatus {
            is_daemon: vm.memory.read::<u8>(holder.plus(self.fields.daemon.context("no daemon field")?))?
                != 0,
            bits: vm.memory.read(holder.plus(self.status_offset))?,
        }))
    }
}
