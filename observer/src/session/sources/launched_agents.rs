//! The launched JVMs that have been given the option that loads the agent, and whose agents have not connected yet.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use crate::agent::{AgentFiles, Connection, Mode};
use crate::hotspot::{self, OriginalOptions};
use crate::session::jvm::Jvm;

pub struct LaunchedAgents {
    mode: Mode,
    /// The key is the JVM's instance.
    expected: FxHashMap<u32, (AgentFiles, OriginalOptions)>,
}

impl LaunchedAgents {
    pub fn new(mode: Mode) -> Self {
        Self { mode, expected: FxHashMap::default() }
    }

    /// Adds the agent to the options of a launched JVM that is held at `JNI_CreateJavaVM`.
    pub fn add_to_options(&mut self, jvm: &mut Jvm, arguments: u64, stack_pointer: u64) -> Result<()> {
        let (files, reader) = (AgentFiles::new(&jvm.process, true, self.mode)?, jvm.open_reader()?);
        let original_options =
            hotspot::add_option(&reader.vm, arguments, stack_pointer, files.option().as_bytes())?;
        self.expected.insert(jvm.instance(), (files, original_options));
        Ok(())
    }

    /// Fails if a launched JVM is about to run Java code, and its agent has never connected.
    pub fn ensure_connected(&mut self, instance: u32) -> Result<()> {
        ensure!(self.expected.remove(&instance).is_none(), "it has started without the agent");
        Ok(())
    }

    /// If the JVM's agent has just connected, gives the JVM its own options back.
    pub fn accept(&mut self, jvm: &mut Jvm) -> Result<Option<Connection>> {
        let Some((files, _)) = self.expected.get(&jvm.instance()) else { return Ok(None) };
        let Some(connection) = files.accept(&jvm.process)? else { return Ok(None) };
        if let Some((_, original_options)) = self.expected.remove(&jvm.instance()) {
            original_options.restore(&jvm.open_reader()?.vm)?;
        }
        Ok(Some(connection))
    }

    pub fn remove(&mut self, instance: u32) {
        self.expected.remove(&instance);
    }
}
