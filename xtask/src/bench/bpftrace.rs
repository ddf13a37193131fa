//! bpftrace: the peer, and with an empty program the cost of a uprobe alone.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::Setup;
use super::running::Running;
use crate::jdk::Jdk;

/// Attaches a handler to each of HotSpot's marks, and returns once all are live.
pub fn start(setup: &Setup, pid: u32, handlers: &[(&str, &str)], output: &Path) -> Result<Running> {
    start_in(&setup.jdk(), Some(pid), handlers, output)
}

/// With no pid, it takes every process of that JDK.
pub fn start_in(jdk: &Jdk, pid: Option<u32>, handlers: &[(&str, &str)], output: &Path) -> Result<Running> {
    let provider = format!("usdt:{}:hotspot", jdk.libjvm()?.display());
    // It prints nothing, not even BEGIN's line, until every probe is attached.
    let mut program = String::from(r#"BEGIN { printf("attached\n"); }"#);
    program.extend(handlers.iter().map(|(mark, body)| format!("\n{provider}:{mark} {{ {body} }}")));
    let mut command = Command::new("bpftrace");
    command.args(pid.into_iter().flat_map(|pid| ["-p".into(), pid.to_string()]));
    let mut running = Running::start(command.args(["-e", &program]), File::create(output)?)?;
    running.await_text(output, "attached")?;
    Ok(running)
}
