//! bpftrace: the peer, and with an empty program the cost of a uprobe alone.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::Setup;
use super::running::Running;

/// Attaches a handler to each of HotSpot's marks, and returns once all are live.
pub fn start(setup: &Setup, pid: u32, handlers: &[(&str, &str)], output: &Path) -> Result<Running> {
    let provider = format!("usdt:{}:hotspot", setup.jdk().libjvm()?.display());
    // It prints nothing, not even BEGIN's line, until every probe is attached.
    let mut program = String::from(r#"BEGIN { printf("attached\n"); }"#);
    program.extend(handlers.iter().map(|(mark, body)| format!("\n{provider}:{mark} {{ {body} }}")));
    let mut command = Command::new("bpftrace");
    let mut running =
        Running::start(command.args(["-p", &pid.to_string(), "-e", &program]), File::create(output)?)?;
    running.await_text(output, "attached")?;
    Ok(running)
}
