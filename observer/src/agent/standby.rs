//! Wakes an agent that the JVM was started with. This needs neither the attach mechanism nor dynamic loading.

use std::io::IoSlice;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, getsockopt, sockopt,
};
use observer_agent::control::STANDBY_SYMBOL;
use observer_agent::live::protocol::MODE_PREFIX;

use super::files::{AGENT, Connection, Mode, NAME, is_from};
use super::reply;
use crate::target::{Library, Process};

/// The file's name must begin like this. A copy that jvmscope itself has loaded has a `-` next.
const FILE_STEM: &str = "libjvmscope";

pub struct Standby {
    library: Library,
    socket: UnixStream,
}

impl Standby {
    /// Returns `None` for a JVM that has no agent on standby, and an error for one that cannot be used.
    pub fn find(process: &Process) -> Result<Option<Self>> {
        let is_installed =
            |name: &[u8]| name.strip_prefix(FILE_STEM.as_bytes()).is_some_and(|rest| !rest.starts_with(b"-"));
        let Some(library) = Library::mapped_as(process, is_installed)? else { return Ok(None) };
        let (pid, path) = (process.pid, library.path.display());
        let mut contents = vec![0; 2 * AGENT.len()];
        let length = library.file.read_at(&mut contents, 0)?;
        ensure!(
            memchr::memmem::find(&contents[..length], NAME.as_bytes()).is_some(),
            "pid {pid} was started with {path} of another jvmscope; use that version, or restart it with the file of `jvmscope instrument --write-agent`"
        );
        let (address, mut descriptor) = (library.loaded_symbol(STANDBY_SYMBOL).context("no symbol")?, [0; 4]);
        process.memory(false)?.read_exact_at(&mut descriptor, address)?;
        let Ok(descriptor) = i32::from_ne_bytes(descriptor).try_into() else { return Ok(None) };
        let socket = process
            .copy_descriptor(descriptor)
            .with_context(|| format!("cannot reach the agent in pid {pid}; run jvmscope as root"))?;
        let socket = UnixStream::from(socket);
        // A program that closes every descriptor may have used the number again.
        ensure!(
            is_from(&socket, process) && getsockopt(&socket, sockopt::SockType) == Ok(SockType::SeqPacket),
            "pid {pid} has closed its agent's socket; restart it"
        );
        Ok(Some(Self { library, socket }))
    }

    /// Returns the new session's socket, and the agent's return code.
    pub fn wake(&self, process: &Process, mode: Mode) -> Result<(UnixStream, i32)> {
        let (own, theirs): (OwnedFd, OwnedFd) =
            socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        let (rights, flags) = ([theirs.as_raw_fd()], MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT);
        socket::sendmsg::<()>(
            self.socket.as_raw_fd(),
            &[IoSlice::new(if mode == Mode::Live { MODE_PREFIX.as_bytes() } else { &[0] })],
            &[ControlMessage::ScmRights(&rights)],
            flags,
            None,
        )?;
        drop(theirs);
        let (own, mut code) = (UnixStream::from(own), [0; 4]);
        ensure!(reply::read(&own, process, &mut code)? == code.len(), "it has hung up");
        Ok((own, i32::from_le_bytes(code)))
    }

    pub fn into_connection(self, socket: UnixStream) -> Connection {
        Connection { socket, library: self.library }
    }
}
