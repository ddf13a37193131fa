//! Reads one JVM's memory: its VM structures, its flags and its list of threads.
//!
//! Threads are identified by their ids in the JVM's pid namespace. Where a method takes `alive_ns`, the thread
//! existed at that time, so the list is read again if it is older and lacks the thread.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::clock::monotonic_ns;
use crate::dump::ThreadReader;
use crate::hotspot::{Flags, MessageReader, ThreadDirectory, Vm};

pub struct VmReader {
    pub vm: Vm,
    pub flags: Flags,
    directory: Option<ThreadDirectory>,
    listed_at_ns: u64,
    messages: Option<MessageReader>,
    threads: Option<ThreadReader>,
    /// These are kept for threads that exit before their events are read.
    names_at_attach: FxHashMap<u32, Rc<str>>,
    ids_at_attach: FxHashMap<u32, i64>,
    /// Only ZGC needs these, since under other collectors the probe reads them.
    daemons_at_attach: FxHashMap<u32, bool>,
}

impl VmReader {
    pub fn new(vm: Vm, flags: Flags) -> Self {
        Self {
            vm,
            flags,
            directory: None,
            listed_at_ns: 0,
            messages: None,
            threads: None,
            names_at_attach: FxHashMap::default(),
            ids_at_attach: FxHashMap::default(),
            daemons_at_attach: FxHashMap::default(),
        }
    }

    pub fn remember_threads_at_attach(&mut self) -> anyhow::Result<()> {
        self.list()?;
        if let Some(directory) = &self.directory {
            self.names_at_attach =
                directory.listed().filter_map(|id| Some((id, directory.name(&self.vm, id)?))).collect();
            self.ids_at_attach =
                directory.listed().filter_map(|id| Some((id, directory.java_id(&self.vm, id)?))).collect();
            if self.flags.is_on(&self.vm, "UseZGC") {
                self.daemons_at_attach = directory
                    .listed()
                    .filter_map(|id| Some((id, directory.is_daemon(&self.vm, id)?)))
                    .collect();
            }
        }
        Ok(())
    }

    pub fn take_name_at_attach(&mut self, inner_tid: u32) -> Option<Rc<str>> {
        self.names_at_attach.remove(&inner_tid)
    }

    pub fn thread_name(&mut self, inner_tid: u32, alive_ns: u64) -> Option<Rc<str>> {
        let name = |reader: &Self| reader.directory.as_ref()?.name(&reader.vm, inner_tid);
        name(self).or_else(|| (self.listed_at_ns < alive_ns && self.list().is_ok()).then(|| name(self))?)
    }

    /// The address of the thread's `JavaThread`.
    pub fn java_thread(&mut self, inner_tid: u32, alive_ns: u64) -> Option<u64> {
        let address = |reader: &Self| reader.directory.as_ref()?.address(inner_tid);
        address(self)
            .or_else(|| (self.listed_at_ns < alive_ns && self.list().is_ok()).then(|| address(self))?)
    }

    /// The threads in the VM's list, as read at `alive_ns` or later.
    pub fn inner_tids(&mut self, alive_ns: u64) -> impl Iterator<Item = u32> {
        if self.listed_at_ns < alive_ns {
            let _ = self.list();
        }
        self.directory.iter().flat_map(ThreadDirectory::listed)
    }

    pub fn java_id(&self, inner_tid: u32) -> Option<i64> {
        let now = self.directory.as_ref()?.java_id(&self.vm, inner_tid);
        now.or_else(|| self.ids_at_attach.get(&inner_tid).copied())
    }

    pub fn was_daemon_at_attach(&self, inner_tid: u32) -> Option<bool> {
        self.daemons_at_attach.get(&inner_tid).copied()
    }

    pub fn lock_class(&self, monitor: u64, reference: Option<u64>) -> Option<Rc<str>> {
        self.directory.as_ref()?.lock_class(&self.vm, monitor, reference)
    }

    pub fn blocker_class(&self, inner_tid: u32) -> Option<Rc<str>> {
        self.directory.as_ref()?.blocker_class(&self.vm, inner_tid)
    }

    /// See [`MessageReader::message`].
    pub fn exception_message(&mut self, exception: u64, safepoints: u32) -> Option<String> {
        if self.messages.is_none() {
            self.messages = MessageReader::new(&self.vm, &self.flags).ok();
        }
        self.messages.as_ref()?.message(&self.vm, exception, safepoints).ok()
    }

    /// `None` if whole threads cannot be read, as on a JDK that jvmscope does not know.
    pub fn with_threads(&mut self) -> Option<(&ThreadReader, &Vm)> {
        if self.threads.is_none() {
            self.threads = ThreadReader::new(&self.vm, &self.flags).ok();
        }
        Some((self.threads.as_ref()?, &self.vm))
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
