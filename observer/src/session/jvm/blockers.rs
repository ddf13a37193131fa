//! Names the classes and the threads that the kernel gives by address and by id.

use std::rc::Rc;

use observer_ebpf::blocker::Blocker;
use rustc_hash::FxHashMap;

use super::vm_reader::VmReader;
use crate::hotspot::{Address, ObjectModel};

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
        if blocker.class != 0 && self.model.is_none() {
            self.model = ObjectModel::read(&reader.vm, &reader.flags).ok();
        }
        let model = self.model.as_ref().filter(|_| blocker.class != 0)?;
        let class = model.objects(&reader.vm).class(Address(blocker.class)).ok()?;
        Some((class.name.clone(), class.is_ownable))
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
