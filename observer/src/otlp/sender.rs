//! The thread that sends the queue's requests in their order, and retries those that may be retried.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::client::{Client, Outcome};
use super::queue::{Batch, Queue};
use super::status::Status;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// An older request is dropped. This also limits the wait that a collector can ask for.
const MAX_AGE: Duration = Duration::from_secs(300);

pub fn start(client: Client, queue: Arc<Queue>, status: Arc<Status>) -> Result<()> {
    let send_all = move || {
        let mut backoff = Backoff::new();
        loop {
            let batch = queue.take();
            deliver(&batch, &client, &mut backoff, &status);
            queue.release(batch);
        }
    };
    thread::Builder::new()
        .name("otlp".into())
        .spawn(send_all)
        .map(drop)
        .context("cannot start a thread for --otlp")
}

/// It lasts from one request to the next, so that a collector that is down is not asked more often as requests expire.
struct Backoff {
    longest: Duration,
    random: fastrand::Rng,
}

impl Backoff {
    fn new() -> Self {
        Self {
            longest: FIRST_BACKOFF,
            random: fastrand::Rng::with_seed(crate::flight::random_number().into()),
        }
    }

    /// The jitter keeps a fleet's daemons from coming back all at once.
    fn next_wait(&mut self, retry_after: Duration) -> Duration {
        let half = self.longest / 2;
        self.longest = (self.longest * 2).min(LONGEST_BACKOFF);
        retry_after.clamp(half, MAX_AGE) + half.mul_f64(self.random.f64())
    }
}

fn deliver(batch: &Batch, client: &Client, backoff: &mut Backoff, status: &Status) {
    while batch.made_at.elapsed() < MAX_AGE {
        match client.post(&batch.body) {
            Outcome::Accepted { rejected, message } => {
                status.count_answered(batch.profiles, rejected, &message)
            }
            Outcome::Refused(reason) => status.count_answered(batch.profiles, batch.profiles, &reason),
            Outcome::Failed { reason, retry_after } => {
                status.count_failure(&reason);
                thread::sleep(backoff.next_wait(retry_after));
                continue;
            }
        }
        backoff.longest = FIRST_BACKOFF;
        return;
    }
    status.count_dropped(batch.profiles, "they have waited too long");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_a_limit_and_are_never_shorter_than_the_collector_asks() {
        let mut backoff = Backoff::new();
        for longest in [1, 2, 4, 8, 16, 30, 30].map(Duration::from_secs) {
            assert!((longest / 2..=longest).contains(&backoff.next_wait(Duration::ZERO)));
        }
        assert_ne!(backoff.next_wait(Duration::ZERO), backoff.next_wait(Duration::ZERO));
        assert!((100..=115).contains(&backoff.next_wait(Duration::from_secs(100)).as_secs()));
        assert!((300..=315).contains(&backoff.next_wait(Duration::MAX).as_secs()));
    }
}
