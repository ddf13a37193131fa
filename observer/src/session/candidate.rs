//! A running JVM that has been read and not yet touched.

use std::time::Duration;

use anyhow::{Context, Result};
use observer_events::event::Pid;

use crate::hotspot::{Exports, Vm};
use crate::target::{LIBJVM, Library, Process};

/// A process younger than this may be a JVM that has not come up yet, as after `java ... &`.
const STARTING_UP: Duration = Duration::from_millis(1500);

/// A process and its libjvm.
pub struct Mapping {
    pub process: Process,
    pub library: Library,
    pub exports: Exports,
}

impl Mapping {
    pub fn find(process: Process) -> Result<Option<Self>> {
        let library = Library::mapped(&process, LIBJVM)?;
        Ok(library.map(|library| Self { exports: Exports::of(&library), process, library }))
    }

    pub fn read_vm(&self) -> Result<Vm> {
        Vm::read(self.process.memory(false)?, &self.exports)
            .with_context(|| format!("cannot read the VM of pid {}", self.process.pid))
    }
}

pub struct Candidate {
    pub mapping: Mapping,
    pub vm: Vm,
}

impl Candidate {
    pub fn examine(pid: Pid) -> Result<Self> {
        loop {
            let process = Process::open(pid)?;
            let starting = process.age().is_some_and(|age| age < STARTING_UP);
            match Self::read(process) {
                Ok(candidate) if candidate.vm.is_up() || !starting => return Ok(candidate),
                Err(error) if !starting => return Err(error),
                _ => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    fn read(process: Process) -> Result<Self> {
        let (pid, program) = (process.pid, process.executable());
        let mapping = Mapping::find(process)?.with_context(|| {
            format!(
                "pid {pid} is not a JVM: {} has no libjvm.so loaded; find the JVM's pid with `jvmscope ps`",
                program.display()
            )
        })?;
        Ok(Self { vm: mapping.read_vm()?, mapping })
    }
}
