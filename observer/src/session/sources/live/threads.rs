//! Finds the thread of a sample, of which the agent knows the name and the id in the JVM's own pid namespace.

use std::rc::Rc;

use anyhow::Result;
use observer_agent::live::protocol::Allocation;
use observer_events::event::{Thread, Tid, decode_name};
use rustc_hash::FxHashMap;

use super::pace::Pace;
use crate::session::jvm::Registry;
use crate::target::Process;

pub struct AllocatingThreads {
    /// This has the process's ids.
    template: Thread,
    /// The tids by inner tid, as last listed. `None` if the JVM is in jvmscope's own pid namespace.
    listed: Option<FxHashMap<u32, Tid>>,
    pace: Pace,
}

impl AllocatingThreads {
    pub fn of(process: &Process) -> Result<Self> {
        let status = process.proc.status()?;
        let inner_pid = status.nspid.and_then(|ids| ids.last().copied()).unwrap_or(status.pid);
        Ok(Self {
            template: Thread { uid: status.ruid, gid: status.rgid, ..Thread::exited(process.pid) },
            listed: (inner_pid as u32 != process.pid.0).then(FxHashMap::default),
            pace: Pace::default(),
        })
    }

    /// As in a CPU sample, a virtual thread has its carrier's name.
    pub fn find(
        &mut self,
        allocation: &Allocation<'_>,
        instance: u32,
        time_ns: u64,
        registry: &mut Registry,
    ) -> Thread {
        let known = registry.tid_of(instance, allocation.tid).and_then(|tid| registry.threads.get(&tid));
        let known = known.map(|known| known.state.thread.clone());
        let mut jvm = registry.jvms.get_mut(&instance);
        let tid = known
            .as_ref()
            .map(|known| known.tid)
            .or_else(|| self.tid_of(allocation.tid, &jvm.as_ref()?.process));
        let name: Option<Rc<str>> = match allocation.thread {
            [] => known
                .and_then(|known| known.java_name)
                .or_else(|| jvm.as_mut()?.reader.as_mut()?.thread_name(allocation.tid, time_ns)),
            name => Some(decode_name(name, Some(name.len()))),
        };
        let name = name.unwrap_or_else(|| self.template.kernel_name.clone());
        Thread {
            tid: tid.unwrap_or(Tid::NONE),
            virtual_id: Some(allocation.virtual_id).filter(|id| *id != 0),
            java_name: Some(name.clone()),
            kernel_name: name,
            ..self.template.clone()
        }
    }

    /// `None` for a thread in a container that has exited, or that must wait for the next listing.
    fn tid_of(&mut self, inner_tid: u32, process: &Process) -> Option<Tid> {
        let Some(listed) = &mut self.listed else { return Some(Tid(inner_tid)) };
        if !listed.contains_key(&inner_tid) {
            self.pace.run(false, || {
                *listed = process
                    .threads()
                    .into_iter()
                    .flatten()
                    .map(|thread| (thread.inner_tid, thread.tid))
                    .collect();
            });
        }
        listed.get(&inner_tid).copied()
    }
}
