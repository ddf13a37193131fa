//! Sampled allocations, from the functions that tell JFR of them.

use anyhow::Result;
use observer_ebpf::allocation::{place, register as input};
use observer_ebpf::spec::{Step, ZERO_REGISTER};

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

/// The arguments of the probe.
pub mod argument {
    pub const SIZE: u8 = 3;
    pub const WEIGHT: u8 = 4;
    /// Non-zero if nothing says what the bytes were for.
    pub const IS_UNSAMPLED: u8 = 5;
}

pub fn sample(context: Context<'_>) -> Result<Vec<Site>> {
    let (in_new_tlab, outside_tlab) = (context.entry(IN_NEW_TLAB)?, context.entry(OUTSIDE_TLAB)?);
    let (exit, vm) = (context.entry(EXIT)?, context.running()?.0);
    let words = [
        (input::RETIRED_BYTES, vm.offset(&["Thread::_allocated_bytes"])?),
        (input::TLAB_START, vm.tlab_offset("_start")?),
        (input::TLAB_TOP, vm.tlab_offset("_top")?),
        (input::TLAB_WORDS, vm.tlab_offset("_desired_size")?),
    ];
    let refills = vm.tlab_offset("_number_of_refills").or_else(|_| vm.tlab_offset("_num_refills")).ok();
    let event = |site, size, place, thread| -> Result<Site> {
        let mut steps = Steps::default();
        steps.set(input::SIZE, size);
        words.into_iter().for_each(|(into, at)| steps.set(into, value(thread, at, 8)));
        steps.set(input::REFILLS, refills.map_or(constant(u32::MAX.into()), |at| value(thread, at, 4)));
        let weight = steps.apply(Step::WEIGH_ALLOCATION, constant(place), ZERO_REGISTER);
        let class = match place {
            place::AT_EXIT => [Argument::Unknown, Argument::OfKey],
            _ => steps.class_name(vm, FIRST, 0)?,
        };
        let facts = [size, register(weight), register(input::IS_UNSAMPLED)].map(Argument::Value);
        Ok(steps.event(context.library, site, &[&class[..], &facts].concat()))
    };
    Ok(vec![
        event(in_new_tlab, register(FOURTH), place::IN_NEW_TLAB, FIFTH_ARGUMENT_REGISTER)?,
        event(outside_tlab, register(THIRD), place::OUTSIDE_TLAB, FOURTH)?,
        event(exit, constant(0), place::AT_EXIT, FIRST)?,
    ])
}
