//! Sampled allocations, from the functions that tell JFR of them.

use anyhow::Result;

use super::context::{Context, FIRST, FOURTH, THIRD};
use super::threads::EXIT;
use crate::arch::x86_64::FIFTH_ARGUMENT_REGISTER;
use crate::hotspot::steps::{Steps, constant, register, value};
use crate::target::{Argument, Site};

/// The arguments are the class, the object, the new TLAB's size, the object's size and the thread.
const IN_NEW_TLAB: &[&str] = &[
    "_ZN11AllocTracer27send_allocation_in_new_tlabEP5KlassPP12HeapWordImplmm",
    "_ZN11AllocTracer27send_allocation_in_new_tlabEP5KlassP8HeapWordmm",
    "_ZN11AllocTracer33send_allocation_in_new_tlab_eventE11KlassHandleP8HeapWordmm",
];
/// The arguments are the class, the object, the object's size and the thread.
const OUTSIDE_TLAB: &[&str] = &[
    "_ZN11AllocTracer28send_allocation_outside_tlabEP5KlassPP12HeapWordImplm",
    "_ZN11AllocTracer28send_allocation_outside_tlabEP5KlassP8HeapWordm",
    "_ZN11AllocTracer34send_allocation_outside_tlab_eventE11KlassHandleP8HeapWordm",
];

/// The arguments of the probe. User space works out the weight from those after it.
pub mod argument {
    pub const SIZE: u8 = 3;
    pub const WEIGHT: u8 = 4;
    /// One of the constants below.
    pub const PLACE: u8 = 5;
    /// What the thread has allocated, besides what is in its current TLAB.
    pub const RETIRED_BYTES: u8 = 6;
    pub const TLAB_START: u8 = 7;
    pub const TLAB_TOP: u8 = 8;
    pub const TLAB_WORDS: u8 = 9;
    /// The number of TLABs that the thread has taken since the last collection.
    pub const REFILLS: u8 = 10;

    pub const IN_NEW_TLAB: u64 = 0;
    pub const OUTSIDE_TLAB: u64 = 1;
    pub const AT_EXIT: u64 = 2;
}

pub fn sample(context: Context<'_>) -> Result<Vec<Site>> {
    let (in_new_tlab, outside_tlab) = (context.entry(IN_NEW_TLAB)?, context.entry(OUTSIDE_TLAB)?);
    let (exit, vm, mut steps) = (context.entry(EXIT)?, context.running()?.0, Steps::default());
    let (retired, tlab) = (vm.offset(&["Thread::_allocated_bytes"])?, vm.offset(&["Thread::_tlab"])?);
    let in_tlab = |field: &str| vm.offset(&[&format!("ThreadLocalAllocBuffer::{field}")]).map(|at| tlab + at);
    let words = [retired, in_tlab("_start")?, in_tlab("_top")?, in_tlab("_desired_size")?];
    let refills = in_tlab("_number_of_refills").or_else(|_| in_tlab("_num_refills")).ok();
    let event = |steps: &Steps, site, class: [Argument; 2], size, place, thread| {
        let facts = [size, size, constant(place)].into_iter().chain(words.map(|at| value(thread, at, 8)));
        let refills = refills.map_or(constant(u32::MAX.into()), |at| value(thread, at, 4));
        let values = Vec::from_iter(class.into_iter().chain(facts.chain([refills]).map(Argument::Value)));
        steps.event(context.library, site, &values)
    };
    let (class, no_class) = (steps.class_name(vm, FIRST, 0)?, [Argument::Unknown, Argument::OfKey]);
    Ok(vec![
        event(&steps, in_new_tlab, class, register(FOURTH), argument::IN_NEW_TLAB, FIFTH_ARGUMENT_REGISTER),
        event(&steps, outside_tlab, class, register(THIRD), argument::OUTSIDE_TLAB, FOURTH),
        event(&Steps::default(), exit, no_class, constant(0), argument::AT_EXIT, FIRST),
    ])
}
