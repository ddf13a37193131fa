//! Waiting for a JVM to answer, which one that is stopped will not do.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use crate::target::Process;

/// For an answer, and for the last jvmscope's classes to be restored.
pub const LONG_PATIENCE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// One read, of 0 bytes if the JVM has hung up.
pub fn read(mut socket: &UnixStream, process: &Process, buffer: &mut [u8]) -> Result<usize> {
    socket.set_read_timeout(Some(LOOK_EVERY))?;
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
            began.elapsed() < LONG_PATIENCE,
            "it has been silent for {}s, and may be frozen, in a debugger or in a long pause",
            LONG_PATIENCE.as_secs()
        );
    }
}
