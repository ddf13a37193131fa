//! What the sampler needs to know of an event at which a profile takes a sample.

use std::rc::Rc;

use observer_events::event::Value;
use observer_events::event::coverage::Family;
use observer_events::event::sample::SampleType;
use observer_events::event::stack::Stack;

use super::allocations;
use crate::session::jvm::CheckedSample;
use crate::session::probes::{Probe, Sampled};

pub struct SampledEvent {
    pub sample_type: SampleType,
    pub family: Option<Family>,
    pub ends_wait: bool,
    pub class: Option<Rc<str>>,
    pub amount: u64,
    pub checked: Option<CheckedSample>,
    /// It is the stack that the kernel has walked, and not copied.
    pub stack: Option<Rc<Stack>>,
}

impl SampledEvent {
    /// `None` unless the probe is sampled.
    pub fn of(probe: &Probe, values: &[Value], stack: &Option<Rc<Stack>>) -> Option<Self> {
        let Sampled { sample_type, class_at, weight_at, ends_wait } = probe.sampled?;
        let [class, weight] = [class_at, weight_at].map(|at| values.get(at?));
        Some(Self {
            sample_type,
            family: probe.declared_family,
            ends_wait,
            class: class.and_then(Value::text).cloned(),
            amount: if let Some(Value::Int(weight)) = weight { *weight as u64 } else { 1 },
            checked: allocations::checked(probe, values),
            stack: stack.clone(),
        })
    }
}
