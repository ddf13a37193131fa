//! What a script may spend. No clock is read, so the same events always stop a script at the same place.

use super::error::{Result, RuntimeError};
use crate::limits::RunLimits;

/// An action may be cheap or costly, so work is counted too. Its unit is about one simple operation, and a
/// handler has this much for each action that it may take. The default then runs out in about a second.
const WORK_PER_ACTION: u64 = 40;

/// The work of some operations.
pub const CALL: usize = 8;
pub const LOOKUP: usize = 24;
pub const CONVERSION: usize = 24;
pub const CAUGHT_ERROR: usize = 200;
pub const WARNING: usize = 2000;

/// Copying this many bytes is one unit of work.
pub const BYTES_PER_UNIT: usize = 16;

/// The actions and work that remain for one run of one handler.
#[derive(Default)]
pub struct Budget {
    limit: u64,
    actions: u64,
    work_limit: u64,
    pub work: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self { limit, actions: 0, work_limit: Self::work_for(limit), work: 0 }
    }

    /// A low limit on actions was chosen for SystemTap, which does not count work.
    pub fn work_for(actions: u64) -> u64 {
        actions.max(RunLimits::ACTIONS).saturating_mul(WORK_PER_ACTION)
    }

    /// Counts a loop iteration or a call, of code that is `length` operations long.
    #[inline]
    pub fn count_action(&mut self, length: usize) -> Result<()> {
        self.actions += 1;
        if self.actions > self.limit { Err(self.exhausted()) } else { self.spend(length) }
    }

    #[inline]
    pub fn spend(&mut self, work: usize) -> Result<()> {
        self.work += work as u64;
        if self.work > self.work_limit { Err(self.exhausted()) } else { Ok(()) }
    }

    #[cold]
    fn exhausted(&self) -> RuntimeError {
        let spent = match self.actions > self.limit {
            true => format!("went over the limit of {} loop turns and calls", self.limit),
            false => format!(
                "did more work than the limit of {} actions allows",
                self.work_limit / WORK_PER_ACTION
            ),
        };
        RuntimeError::over_limit(format!("MAXACTION exceeded: one run of this handler {spent}"), "MAXACTION")
            .uncatchable()
    }
}

/// The bytes that arrays and string variables hold.
pub struct Memory {
    used: usize,
    limit: usize,
}

impl Memory {
    pub fn new(limit: usize) -> Self {
        Self { used: 0, limit }
    }

    /// Whether `more` bytes fit.
    #[inline]
    pub fn check(&self, more: usize) -> Result<()> {
        if self.used + more > self.limit { Err(self.exhausted()) } else { Ok(()) }
    }

    pub fn take(&mut self, bytes: usize) -> Result<()> {
        self.check(bytes).map(|()| self.used += bytes)
    }

    pub fn release(&mut self, bytes: usize) {
        self.used -= bytes;
    }

    /// Truncates `buffer` to `kept` bytes and appends `text`. The buffer's capacity counts towards the limit.
    #[inline]
    pub fn write(&mut self, buffer: &mut Vec<u8>, kept: usize, text: &[u8]) -> Result<()> {
        let (capacity, needed) = (buffer.capacity(), kept + text.len());
        if needed > capacity {
            let wanted = needed.max(2 * capacity);
            self.check(wanted - capacity)?;
            buffer.reserve_exact(wanted - buffer.len());
            self.used += buffer.capacity() - capacity;
        }
        buffer.truncate(kept);
        buffer.extend_from_slice(text);
        Ok(())
    }

    #[cold]
    fn exhausted(&self) -> RuntimeError {
        RuntimeError::over_limit(
            format!("the script needs more memory than the limit of {} KiB", self.limit >> 10),
            "STP_MAXMEMORY",
        )
    }
}
