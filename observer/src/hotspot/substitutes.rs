//! Probes on the VM's own functions, in place of marks whose flag is off. Each gives a mark's arguments.

use anyhow::{Context, Result};
use observer_ebpf::spec::{Operand, X86_64_ARGUMENTS, ZERO_REGISTER};
use observer_events::probe::Mark;

use super::heap::Heap;
use super::prelude::{Prelude, value};
use super::{Flags, Vm};
use crate::target::{Arguments, Library, Site};

/// Each is called once by a thread that is about to block, in one JDK or another.
const CONTEND: &[&str] = &[
    "_ZN13ObjectMonitor26enter_with_contention_markEP10JavaThreadR27ObjectMonitorContentionMarkb",
    "_ZN13ObjectMonitor26enter_with_contention_markEP10JavaThreadR27ObjectMonitorContentionMark",
    "_ZN13ObjectMonitor6EnterIEP10JavaThread",
    "_ZN13ObjectMonitor6EnterIEP6Thread",
];
const WAKE_SUCCESSOR: &[&str] = &[
    "_ZN13ObjectMonitor11exit_epilogEP10JavaThreadP12ObjectWaiter",
    "_ZN13ObjectMonitor10ExitEpilogEP10JavaThreadP12ObjectWaiter",
    "_ZN13ObjectMonitor10ExitEpilogEP6ThreadP12ObjectWaiter",
];
/// The class, the object, the new buffer's size, the object's size.
const IN_NEW_BUFFER: &[&str] = &[
    "_ZN11AllocTracer27send_allocation_in_new_tlabEP5KlassPP12HeapWordImplmmP10JavaThread",
    "_ZN11AllocTracer27send_allocation_in_new_tlabEP5KlassP8HeapWordmmP6Thread",
    "_ZN11AllocTracer33send_allocation_in_new_tlab_eventE11KlassHandleP8HeapWordmmP6Thread",
];
/// The class, the object, the object's size.
const OUTSIDE_BUFFER: &[&str] = &[
    "_ZN11AllocTracer28send_allocation_outside_tlabEP5KlassPP12HeapWordImplmP10JavaThread",
    "_ZN11AllocTracer28send_allocation_outside_tlabEP5KlassP8HeapWordmP6Thread",
    "_ZN11AllocTracer34send_allocation_outside_tlab_eventE11KlassHandleP8HeapWordmP6Thread",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Substitute {
    ContendedEnter,
    ContendedEntered,
    ContendedExit,
    /// It has no mark of its own.
    AllocationSample,
}

impl Substitute {
    pub fn of(mark: &Mark) -> Option<Self> {
        Some(match (mark.library.as_ref(), mark.provider.as_str(), mark.name.as_str()) {
            (None, "hotspot", "monitor__contended__enter") => Self::ContendedEnter,
            (None, "hotspot", "monitor__contended__entered") => Self::ContendedEntered,
            (None, "hotspot", "monitor__contended__exit") => Self::ContendedExit,
            (None, "jvmscope", "object__alloc__sample") => Self::AllocationSample,
            _ => return None,
        })
    }

    pub fn sites(self, library: &Library, vm: &Vm, flags: &Flags) -> Result<Vec<Site>> {
        anyhow::ensure!(cfg!(target_arch = "x86_64"), "that is done on x86-64 only");
        let function = |names: &[&'static str]| {
            let found = names.iter().find_map(|name| Some((*name, library.function(name)?)));
            found.context("its libjvm has been stripped of its symbols, or is of an unknown version")
        };
        let with = |site: Site, prelude: &[Operand], values: &[Operand]| Site {
            arguments: Arguments::Computed {
                prelude: prelude.to_vec(),
                values: values.to_vec(),
                correction: None,
            },
            ..site
        };
        let argument = |position: usize| value(X86_64_ARGUMENTS[position], 0, 0);
        let mut prelude = Prelude::default();
        if self == Self::AllocationSample {
            let [name, length] = prelude.class_name(vm, X86_64_ARGUMENTS[0], 0)?;
            return Ok(vec![
                with(function(IN_NEW_BUFFER)?.1, &prelude.0, &[name, length, argument(3), argument(2)]),
                with(function(OUTSIDE_BUFFER)?.1, &prelude.0, &[name, length, argument(2), argument(2)]),
            ]);
        }

        let monitor = prelude.push(argument(0));
        let [name, length] = lock_class(&mut prelude, monitor, vm, flags)?;
        // The Java thread id is for user space to fill in.
        let values = [value(ZERO_REGISTER, 0, 0), value(monitor, 0, 0), name, length];
        Ok(match self {
            // The monitor's address is gone by then, but what the entry computed is still there.
            Self::ContendedEntered => library
                .exits(function(CONTEND)?.0)?
                .into_iter()
                .map(|exit| with(exit, &[], &values))
                .collect(),
            Self::ContendedExit => vec![with(function(WAKE_SUCCESSOR)?.1, &prelude.0, &values)],
            _ => vec![with(function(CONTEND)?.1, &prelude.0, &values)],
        })
    }
}

/// Under ZGC the reference may be stale, so the name is left empty for user space to find.
fn lock_class(prelude: &mut Prelude, monitor: u8, vm: &Vm, flags: &Flags) -> Result<[Operand; 2]> {
    if flags.is_on(vm, "UseZGC") {
        return Ok([value(ZERO_REGISTER, 0, 0); 2]);
    }
    let mut object = prelude.push(value(monitor, vm.offset(&["ObjectMonitor::_object"])?, 8));
    if vm.holds_objects_by_handle()? {
        object = prelude.push(value(object, 0, 8));
    }
    let word = Heap::read(vm, flags)?.class_word();
    let distance = prelude.class_of(object, &word);
    prelude.class_name(vm, distance, word.base)
}
