//! A profile's reader wakes seldom. With cold caches, waking costs it more than several samples do.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use observer_ebpf::state::Control;
use observer_events::event::sample::SampleType;
use observer_events::probe::Plan;

use crate::clock::is_due;

const YOUNG_BATCH: Duration = Duration::from_millis(10);
/// Code may be freed if its samples wait for too long.
const BATCH: Duration = Duration::from_millis(250);
/// The kernel wakes the reader for a batch that has grown to this size, or to an eighth of the ring.
const BATCH_BYTES: u64 = 2 << 20;
/// A short program exits before the names in a long batch can be read.
const YOUNG: Duration = Duration::from_secs(3);
/// After this long with no record, the reader sleeps until the kernel wakes it, and for at most as long.
const QUIET: Duration = Duration::from_secs(1);
/// A search for new waiters reads every thread.
const SEEK_WAITERS_EVERY: Duration = Duration::from_secs(1);

pub struct Batching {
    batch_bytes: u64,
    /// When the newest JVM was first traced, and when the last record was read.
    young_since: Instant,
    quiet_since: Instant,
    sought_at: Instant,
}

impl Batching {
    /// `None` for a run whose events are shown as they come, or whose sources must be polled often.
    pub fn new(plan: &Plan, ring_bytes: u32) -> Option<Self> {
        let (_, sampling) = plan.timer().filter(|_| plan.may_be_batched)?;
        let is_polled = sampling.wall && !sampling.is_flight()
            || [SampleType::Live, SampleType::Nativemem].iter().any(|each| sampling.types.contains(*each));
        let (batch_bytes, now) = (BATCH_BYTES.min(u64::from(ring_bytes) / 8), Instant::now());
        (!is_polled).then_some(Self { batch_bytes, young_since: now, quiet_since: now, sought_at: now })
    }

    pub fn note_new_jvm(&mut self) {
        self.young_since = Instant::now();
    }

    /// Whether it is time to look for threads that have begun to wait for a lock, unseen by any probe.
    pub fn seeks_waiters(&mut self) -> bool {
        is_due(&mut self.sought_at, SEEK_WAITERS_EVERY) || self.young_since.elapsed() < YOUNG
    }

    /// Gives the time to sleep, and tells the kernel when to cut that short.
    ///
    /// `may_rest` says that nothing but the ring needs the reader.
    pub fn sleep(&mut self, has_read: bool, may_rest: bool, control: &Control) -> Duration {
        if has_read || !may_rest {
            self.quiet_since = Instant::now();
        }
        let (sleep, wake_at_bytes) = match self.young_since.elapsed() < YOUNG {
            true => (YOUNG_BATCH, self.batch_bytes),
            false if self.quiet_since.elapsed() >= QUIET => (QUIET, 1),
            false => (BATCH, self.batch_bytes),
        };
        control.wake_at_bytes.store(wake_at_bytes, SeqCst);
        sleep
    }
}
