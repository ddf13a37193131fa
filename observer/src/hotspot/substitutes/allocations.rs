//! Sampled allocations, from the functions that tell JFR of them.

use anyhow::Result;

use super::context::{Context, FIRST, FOURTH, THIRD};
use crate::hotspot::steps::{Steps, register};
use crate::target::{Argument, Site};

/// The arguments are the class, the object, the new TLAB's size and the object's size.
const IN_NEW_TLAB: &[&str] = &[
    "_ZN11AllocTracer27send_allocation_in_new_tlabEP5KlassPP12HeapWordImplmm",
    "_ZN11AllocTracer27send_allocation_in_new_tlabEP5KlassP8HeapWordmm",
    "_ZN11AllocTracer33send_allocation_in_new_tlab_eventE11KlassHandleP8HeapWordmm",
];
/// The arguments are the class, the object and the object's size.
const OUTSIDE_TLAB: &[&str] = &[
    "_ZN11AllocTracer28send_allocation_outside_tlabEP5KlassPP12HeapWordImplm",
    "_ZN11AllocTracer28send_allocation_outside_tlabEP5KlassP8HeapWordm",
    "_ZN11AllocTracer34send_allocation_outside_tlab_eventE11KlassHandleP8HeapWordm",
];

pub fn sample(context: Context<'_>) -> Result<Vec<Site>> {
    let sites = [(context.entry(IN_NEW_TLAB)?, FOURTH), (context.entry(OUTSIDE_TLAB)?, THIRD)];
    let mut steps = Steps::default();
    let [name, length] = steps.class_name(context.running()?.0, FIRST, 0)?;
    let event = |(site, size)| {
        let [size, weight] = [size, THIRD].map(register).map(Argument::Value);
        steps.event(context.library, site, &[name, length, size, weight])
    };
    Ok(sites.map(event).into())
}
