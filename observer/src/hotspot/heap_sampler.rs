//! HotSpot's `ThreadHeapSampler`, which chooses the allocations that an agent is told of.

use anyhow::{Result, ensure};
use observer_agent::live::protocol::ThreadOffsets;

use super::Vm;

/// From this release, the sampler keeps a true count of the bytes inside and outside TLABs.
const FAIR_SINCE: u32 = 25;

impl Vm {
    pub fn samples_unfairly(&self) -> bool {
        self.release().is_ok_and(|release| release < FAIR_SINCE)
    }

    /// The sampler is not exported. From JDK 11 to 24 it follows `_allocated_bytes`, and begins with its countdown.
    pub fn sampler_offsets(&self) -> Result<ThreadOffsets> {
        let (retired_bytes, tlab) =
            (self.offset(&["Thread::_allocated_bytes"])?, self.offset(&["Thread::_tlab"])?);
        ensure!(tlab < retired_bytes, "this JVM's threads have an unknown layout");
        Ok(ThreadOffsets {
            retired_bytes,
            tlab_start: self.tlab_offset("_start")?,
            tlab_top: self.tlab_offset("_top")?,
            tlab_end: self.tlab_offset("_end")?,
            countdown: retired_bytes.saturating_add(size_of::<u64>() as u64),
        })
    }
}
