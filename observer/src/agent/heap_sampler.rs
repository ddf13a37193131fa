//! jvmscope's end of the socket to an agent that samples the heap. Dropping it makes the agent undo everything.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::sys::socket::{recv, send};
use observer_agent::live::protocol::{Config, MAX_PACKET_BYTES, Refusal};
use observer_events::event::Pid;

use super::connection::NONBLOCKING;
use super::{Connection, reply};
use crate::target::Process;

pub struct HeapSampler(UnixStream);

pub enum Received<'a> {
    Packet(&'a [u8]),
    Nothing,
    HungUp,
}

pub type PacketBuffer = [u8; MAX_PACKET_BYTES];

impl HeapSampler {
    pub fn greet(connection: Connection) -> Result<Self> {
        let sampler = Self(connection.socket);
        sampler.send(&[0])?;
        Ok(sampler)
    }

    pub fn configure(&self, config: &Config) -> Result<()> {
        self.send(&config.encode())
    }

    pub fn ask_for_last_report(&self) {
        // An agent that has gone shows at the next read.
        let _ = self.send(&[0]);
    }

    fn send(&self, message: &[u8]) -> Result<()> {
        send(self.0.as_raw_fd(), message, NONBLOCKING).map(drop).context("the agent has gone")
    }

    pub fn receive<'a>(&self, buffer: &'a mut PacketBuffer) -> Received<'a> {
        match recv(self.0.as_raw_fd(), buffer, NONBLOCKING) {
            Ok(length @ 1..) => Received::Packet(&buffer[..length]),
            Err(Errno::EAGAIN | Errno::EINTR) => Received::Nothing,
            _ => Received::HungUp,
        }
    }

    /// Fails if the JVM is stopped, or stays silent.
    pub fn await_packet<'a>(&self, process: &Process, buffer: &'a mut PacketBuffer) -> Result<Received<'a>> {
        Ok(match reply::read(&self.0, process, buffer)? {
            0 => Received::HungUp,
            length => Received::Packet(&buffer[..length]),
        })
    }
}

pub fn refusal_error(pid: Pid, why: Refusal) -> anyhow::Error {
    match why {
        Refusal::OldJdk => anyhow!(
            "--live needs JDK 11 or later, which can sample allocations for an agent, and pid {pid} is older; leave out --live, or use --alloc"
        ),
        Refusal::OtherAgent => anyhow!(
            "another agent is sampling the allocations of pid {pid}, and a JVM lets only one do that; turn off that profiler's allocation sampling, or leave out --live"
        ),
        Refusal::Failed => {
            anyhow!("pid {pid} would not report allocations to the agent; leave out --live, or use --alloc")
        }
    }
}
