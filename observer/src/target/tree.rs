//! The live processes of a launched command. The kernel adds them as they fork and drops them as they exit.

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use observer_events::event::Pid;

pub struct ProcessTree(HashMap<MapData, u32, u32>);

impl ProcessTree {
    pub fn new(map: HashMap<MapData, u32, u32>) -> Self {
        Self(map)
    }

    /// Makes whatever `spawn` forks the root of the tree.
    pub fn spawn_root<T>(&mut self, spawn: impl FnOnce() -> T) -> Result<T> {
        let own = std::process::id();
        self.0.insert(own, 0, 0)?;
        let spawned = spawn();
        self.0.remove(&own)?;
        Ok(spawned)
    }

    /// A pid may come twice, since the walk restarts when its process exits.
    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.0.keys().map_while(Result::ok).map(Pid)
    }

    pub fn descriptor(&self) -> std::os::fd::BorrowedFd<'_> {
        std::os::fd::AsFd::as_fd(aya::maps::IterableMap::map(&self.0).fd())
    }
}
