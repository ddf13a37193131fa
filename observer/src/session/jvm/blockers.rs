//! Names the classes and the threads that the kernel gives by address and by id.

use std::rc::Rc;

use observer_ebpf::blocker::Blocker;
use rustc_hash::FxHashMap;

use super::vm_reader::VmReader;
use crate::hotspot::{Address, LockQueues, ObjectModel, QueuedLock};

/// Nothing says when another thread is renamed.
const THREAD_NAMES_LAST_NS: u64 = 200_000_000;

#[derive(Default)]
pub struct BlockerNames {
    model: Option<ObjectModel>,
    /// The key is the thread's id in the JVM's pid namespace.
    threads: FxHashMap<u32, Option<Rc<str>>>,
    forget_at_ns: u64,
}

impl BlockerNames {
    /// The blocker's class, and its owner's name.
    pub fn of(
        &mut self,
        reader: &mut VmReader,
        blocker: &Blocker,
        now_ns: u64,
    ) -> (Option<Rc<str>>, Option<Rc<str>>) {
        let Some((class, is_ownable)) = self.class(reader, blocker) else { return (None, None) };
        let owner = match (blocker.owner_id, blocker.owner_inner_tid) {
            _ if !is_ownable => None,
            (0, _) => None,
            // The owner is virtual, or has ended.
            (java_id, 0) => Some(format!("thread #{java_id}").into()),
            (_, inner_tid) => self.thread(reader, inner_tid, now_ns),
        };
        (Some(class), owner)
    }

    /// The blocker's class, and whether that has an owner.
    pub fn class(&mut self, reader: &VmReader, blocker: &Blocker) -> Option<(Rc<str>, bool)> {
        let model = (blocker.class != 0).then(|| self.model(reader))??;
        let class = model.objects(&reader.vm).class(Address(blocker.class)).ok()?;
        Some((class.name.clone(), class.is_ownable))
    }

    /// The lock that a thread waits for, if a condition has signalled it.
    pub fn after_signal(
        &mut self,
        reader: &VmReader,
        java_thread: u64,
        queues: &mut LockQueues,
    ) -> Option<QueuedLock> {
        let objects = self.model(reader)?.objects(&reader.vm);
        // A pinned virtual thread parks its carrier, and has the blocker itself.
        let field =
            if reader.vm.has_virtual_threads() { "JavaThread::_vthread" } else { "JavaThread::_threadObj" };
        queues.after_signal(objects, &objects.held_by(Address(java_thread), field).ok()??)
    }

    fn model(&mut self, reader: &VmReader) -> Option<&ObjectModel> {
        if self.model.is_none() {
            self.model = ObjectModel::read(&reader.vm, &reader.flags).ok();
        }
        self.model.as_ref()
    }

    pub fn thread(&mut self, reader: &mut VmReader, inner_tid: u32, now_ns: u64) -> Option<Rc<str>> {
        self.recent_threads(now_ns)
            .entry(inner_tid)
            .or_insert_with(|| reader.thread_name(inner_tid, now_ns))
            .clone()
    }

    /// A lock's owner may have exited by the time that its waiter runs again.
    pub fn remember(&mut self, inner_tid: u32, name: Rc<str>, now_ns: u64) {
        self.recent_threads(now_ns).insert(inner_tid, Some(name));
    }

    fn recent_threads(&mut self, now_ns: u64) -> &mut FxHashMap<u32, Option<Rc<str>>> {
        if now_ns >= self.forget_at_ns {
            self.threads.clear();
            self.forget_at_ns = now_ns + THREAD_NAMES_LAST_NS;
        }
        &mut self.threads
    }
}
