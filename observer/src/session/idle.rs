//! The reader's sleep between polls of the ring buffer.

use std::os::fd::AsFd;

use anyhow::Result;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

const RING: u64 = 0;
const OUTPUT: u64 = 1;

pub struct Idle(Epoll);

impl Idle {
    pub fn new(ring: impl AsFd, output: impl AsFd) -> Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        // The ring is edge-triggered, so that only a record that asks for it wakes the reader.
        epoll.add(ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, RING))?;
        // A regular file cannot be watched, and never closes.
        let _ = epoll.add(output, EpollEvent::new(EpollFlags::empty(), OUTPUT));
        Ok(Self(epoll))
    }

    /// Sleeps, unless a hold or a pause cuts that short. Returns whether the output's reader has gone.
    pub fn sleep(&self, milliseconds: u8) -> bool {
        let mut events = [EpollEvent::empty(); 2];
        let ready = self.0.wait(&mut events, milliseconds).unwrap_or(0);
        events[..ready].iter().any(|event| event.data() == OUTPUT)
    }
}
