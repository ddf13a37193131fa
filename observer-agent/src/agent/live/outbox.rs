//! The records that jvmscope has yet to be sent. Sending never blocks, so a stopped jvmscope cannot hold up the agent.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::agent::socket::Socket;
use crate::live::protocol::{MAX_PACKET_BYTES, Record};

#[derive(Default)]
pub struct Outbox(VecDeque<Vec<u8>>);

impl Outbox {
    pub fn add(&mut self, record: &Record<'_>) {
        let bytes = record.encode();
        match self.0.back_mut() {
            Some(packet) if packet.len() + bytes.len() <= MAX_PACKET_BYTES => packet.extend(bytes),
            _ => self.0.push_back(bytes),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sends as much as the socket takes.
    pub fn flush(&mut self, socket: &Socket) {
        while self.0.front().is_some_and(|packet| socket.try_send(packet)) {
            self.0.pop_front();
        }
    }
}
