//! Waits for a JVM's reply, and gives up on a JVM that is stopped.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use crate::target::Process;

/// How long to wait for a reply, or for the previous jvmscope's classes to be restored.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Reads once. Returns 0 if the JVM has hung up.
pub fn read(mut socket: &UnixStream, process: &Process, buffer: &mut [u8]) -> Result<usize> {
    socket.set_read_timeout(Some(POLL_INTERVAL))?;
    let began = Instant::now();
    loop {
        match socket.read(buffer) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(0),
            read => return Ok(read?),
        }
        if process.is_stopped() {
            bail!("it is stopped");
        }
        ensure!(
            began.elapsed() < REPLY_TIMEOUT,
            "it has been silent for {}s, and may be frozen, in a debugger or in a long pause",
            REPLY_TIMEOUT.as_secs()
        );
    }
}
