//! The kernel's table of the sampled blocks of native memory that have not been freed.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use observer_ebpf::native::{BlockKey, MAX_BLOCKS};
use observer_ebpf::state::Control;
use observer_events::notice;

use super::Mapped;
use super::object::Object;

/// Each time that this many more blocks are unfreed, half as many new ones are sampled.
const BLOCKS_PER_THINNING: usize = MAX_BLOCKS as usize / 12;

pub struct NativeBlocks {
    /// The value is the time of the allocation.
    table: HashMap<MapData, BlockKey, u64>,
    control: Arc<Mapped<Control>>,
    /// What it costs to single-step a probed instruction, in traps.
    pub step_traps: u8,
}

impl NativeBlocks {
    pub(super) fn new(object: &Object, control: Arc<Mapped<Control>>, step_traps: u8) -> Result<Self> {
        Ok(Self { table: object.typed_map("NATIVE_BLOCKS")?, control, step_traps })
    }

    /// The time tells a block from a later one at its address.
    pub fn is_unfreed(&self, instance: u32, address: u64, time_ns: u64) -> bool {
        self.table.get(&[instance.into(), address], 0).is_ok_and(|known_ns| known_ns == time_ns)
    }

    /// Samples less as the table fills, so that it lasts through a long run.
    pub fn thin_out(&self, unfreed_blocks: usize) {
        let thinning = unfreed_blocks.min(MAX_BLOCKS as usize) / BLOCKS_PER_THINNING;
        self.control.native_thinning.store(thinning as u64, SeqCst);
    }

    /// Makes room for other JVMs' blocks, and warns if there has been none.
    pub fn remove_jvm(&mut self, instance: u32) {
        if self.control.stopped.load(SeqCst) == 0 {
            let keys = self.table.keys().take(2 * MAX_BLOCKS as usize).flatten();
            for key in Vec::from_iter(keys.filter(|[owner, _]| *owner == u64::from(instance))) {
                let _ = self.table.remove(&key);
            }
        }
        if let count @ 1.. = self.control.unfollowed_blocks.swap(0, SeqCst) {
            notice::warn(format_args!(
                "{count} sampled blocks of native memory are left out, since at most {MAX_BLOCKS} unfreed ones are followed; take a shorter profile"
            ));
        }
    }
}
