//! Finds out what one JVM's threads are called.
//!
//! A thread that starts or renames itself says its name in the stream, which is exact. Any other name
//! is read from the JVM's heap, a little after the event.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::safepoints::Sighting;
use crate::clock::monotonic_ns;
use crate::hotspot::{Flags, ThreadDirectory, Vm};

pub struct Names {
    pub vm: Vm,
    pub flags: Flags,
    pub last_safepoint: Sighting,
    directory: Option<ThreadDirectory>,
    listed_at_ns: u64,
    /// From the time of attaching, for threads that are gone before their events are read.
    at_attach: FxHashMap<u32, Rc<str>>,
    ids_at_attach: FxHashMap<u32, i64>,
}

impl Names {
    pub fn new(vm: Vm, flags: Flags) -> Self {
        Self {
            vm,
            flags,
            last_safepoint: None,
            directory: None,
            listed_at_ns: 0,
            at_attach: FxHashMap::default(),
            ids_at_attach: FxHashMap::default(),
        }
    }

    pub fn remember_all(&mut self) -> anyhow::Result<()> {
        self.list()?;
        if let Some(directory) = &self.directory {
            self.at_attach =
                directory.listed().filter_map(|id| Some((id, directory.name(&self.vm, id)?))).collect();
            self.ids_at_attach =
                directory.listed().filter_map(|id| Some((id, directory.java_id(&self.vm, id)?))).collect();
        }
        Ok(())
    }

    pub fn take_remembered(&mut self, inner_tid: u32) -> Option<Rc<str>> {
        self.at_attach.remove(&inner_tid)
    }

    /// The name now, of a thread that existed at `alive_ns`.
    pub fn read(&mut self, inner_tid: u32, alive_ns: u64) -> Option<Rc<str>> {
        let name = |names: &Self| names.directory.as_ref()?.name(&names.vm, inner_tid);
        name(self).or_else(|| (self.listed_at_ns < alive_ns && self.list().is_ok()).then(|| name(self))?)
    }

    /// The address of the `JavaThread` of one that existed at `alive_ns`.
    pub fn java_thread(&mut self, inner_tid: u32, alive_ns: u64) -> Option<u64> {
        let address = |names: &Self| names.directory.as_ref()?.address(inner_tid);
        address(self)
            .or_else(|| (self.listed_at_ns < alive_ns && self.list().is_ok()).then(|| address(self))?)
    }

    /// Those that the VM has listed at `alive_ns` or later.
    pub fn listed(&mut self, alive_ns: u64) -> impl Iterator<Item = u32> {
        if self.listed_at_ns < alive_ns {
            let _ = self.list();
        }
        self.directory.iter().flat_map(ThreadDirectory::listed)
    }

    pub fn java_id(&self, inner_tid: u32) -> Option<i64> {
        let now = self.directory.as_ref()?.java_id(&self.vm, inner_tid);
        now.or_else(|| self.ids_at_attach.get(&inner_tid).copied())
    }

    pub fn lock_class(&self, monitor: u64) -> Option<Rc<str>> {
        self.directory.as_ref()?.lock_class(&self.vm, monitor)
    }

    pub fn blocker_class(&self, inner_tid: u32) -> Option<Rc<str>> {
        self.directory.as_ref()?.blocker_class(&self.vm, inner_tid)
    }

    fn list(&mut self) -> anyhow::Result<()> {
        self.listed_at_ns = monotonic_ns();
        let directory = match &mut self.directory {
            Some(directory) => directory,
            unopened => unopened.insert(ThreadDirectory::open(&self.vm, &self.flags)?),
        };
        directory.refresh(&self.vm)
    }
}
