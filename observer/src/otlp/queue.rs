//! The requests that wait for the collector. Adding one never waits, since the oldest make room.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::status::Status;

const MAX_BYTES: usize = 16 << 20;

pub struct Batch {
    pub body: Vec<u8>,
    pub profiles: u64,
    pub made_at: Instant,
}

pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    status: Arc<Status>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Batch>,
    /// These two include the batch that is being sent.
    bytes: usize,
    profiles: u64,
}

impl State {
    fn forget(&mut self, batch: &Batch) {
        self.bytes -= batch.body.len();
        self.profiles -= batch.profiles;
    }
}

impl Queue {
    pub fn new(status: Arc<Status>) -> Self {
        Self { state: Mutex::default(), changed: Condvar::new(), status }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn announce(&self, state: MutexGuard<'_, State>) {
        self.status.set_queue_bytes(state.bytes);
        self.changed.notify_all();
    }

    pub fn push(&self, profiles: u64, body: Vec<u8>) {
        if body.len() > MAX_BYTES {
            return self.status.count_dropped(profiles, "they are larger than the queue");
        }
        let mut state = self.lock();
        state.bytes += body.len();
        state.profiles += profiles;
        state.waiting.push_back(Batch { body, profiles, made_at: Instant::now() });
        while state.bytes > MAX_BYTES
            && let Some(oldest) = state.waiting.pop_front()
        {
            state.forget(&oldest);
            self.status.count_dropped(oldest.profiles, "the queue is full");
        }
        self.announce(state);
    }

    /// Waits for the oldest batch, which keeps its room until it is released.
    pub fn take(&self) -> Batch {
        let mut state = self.lock();
        loop {
            match state.waiting.pop_front() {
                Some(batch) => return batch,
                None => state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    pub fn release(&self, batch: Batch) {
        let mut state = self.lock();
        state.forget(&batch);
        self.announce(state);
    }

    /// Waits until all have been released, but no longer than `limit`. Returns the number of profiles that are left.
    pub fn drain(&self, limit: Duration) -> u64 {
        let waited = self.changed.wait_timeout_while(self.lock(), limit, |state| state.profiles > 0);
        waited.unwrap_or_else(PoisonError::into_inner).0.profiles
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::otlp::status::{DROPPED, QUEUE_BYTES};

    #[test]
    fn the_oldest_that_waits_makes_room_and_is_counted() {
        let (status, fleet) = Status::for_test();
        let queue = Queue::new(status);
        queue.push(1, vec![0; 5 << 20]);
        let being_sent = queue.take();
        for (profiles, megabytes) in [(2, 5), (4, 5), (8, 5), (16, 17)] {
            queue.push(profiles, vec![0; megabytes << 20]);
        }
        assert_eq!(
            [DROPPED, QUEUE_BYTES].map(|metric| fleet.lock().own[&metric]),
            [18.0, f64::from(15 << 20)]
        );
        queue.release(being_sent);
        assert_eq!((queue.drain(Duration::ZERO), queue.take().profiles), (12, 4));
    }
}
