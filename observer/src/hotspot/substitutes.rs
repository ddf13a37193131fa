//! Uprobes on the VM's own functions, which stand in for USDT probes and compute the same arguments.
//!
//! The session's table of providers says which probe each one serves.

use anyhow::{Context, Result};
use observer_ebpf::spec::{Operand, ZERO_REGISTER};

use super::heap::Heap;
use super::operands::{Temporaries, value};
use super::{Flags, Vm};
use crate::arch::x86_64::{self, ARGUMENT_REGISTERS};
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
/// The arguments are the class, the object, the new TLAB's size and the object's size.
const IN_NEW_TLAB: &[&str] = &[
    "_ZN11AllocTracer27send_allocation_in_new_tlabEP5KlassPP12HeapWordImplmmP10JavaThread",
    "_ZN11AllocTracer27send_allocation_in_new_tlabEP5KlassP8HeapWordmmP6Thread",
    "_ZN11AllocTracer33send_allocation_in_new_tlab_eventE11KlassHandleP8HeapWordmmP6Thread",
];
/// The arguments are the class, the object and the object's size.
const OUTSIDE_TLAB: &[&str] = &[
    "_ZN11AllocTracer28send_allocation_outside_tlabEP5KlassPP12HeapWordImplmP10JavaThread",
    "_ZN11AllocTracer28send_allocation_outside_tlabEP5KlassP8HeapWordmP6Thread",
    "_ZN11AllocTracer34send_allocation_outside_tlab_eventE11KlassHandleP8HeapWordmP6Thread",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Substitute {
    ContendedEnter,
    ContendedEntered,
    ContendedExit,
    /// An allocation needs a new TLAB, or is made outside any. HotSpot has no USDT probe for this.
    AllocationSample,
}

impl Substitute {
    pub fn is_monitor(self) -> bool {
        matches!(self, Self::ContendedEnter | Self::ContendedEntered | Self::ContendedExit)
    }

    pub fn sites(self, library: &Library, vm: &Vm, flags: &Flags) -> Result<Vec<Site>> {
        anyhow::ensure!(x86_64::IS_HOST, "the VM's functions can be probed on x86-64 only");
        match self {
            Self::ContendedEnter => {
                let (temporaries, values) = monitor_arguments(vm, flags)?;
                Ok(vec![computing(find(library, CONTEND)?.1, &temporaries.0, &values)])
            }
            Self::ContendedEntered => {
                let (_, values) = monitor_arguments(vm, flags)?;
                let exits = library.exits(find(library, CONTEND)?.0)?;
                // The monitor's address is gone at the exit, but the values that the entry computed are still there.
                Ok(exits.into_iter().map(|exit| computing(exit, &[], &values)).collect())
            }
            Self::ContendedExit => {
                let (temporaries, values) = monitor_arguments(vm, flags)?;
                Ok(vec![computing(find(library, WAKE_SUCCESSOR)?.1, &temporaries.0, &values)])
            }
            Self::AllocationSample => {
                let mut temporaries = Temporaries::default();
                let [name, length] = temporaries.class_name(vm, ARGUMENT_REGISTERS[0], 0)?;
                let (in_new_tlab, outside_tlab) =
                    (find(library, IN_NEW_TLAB)?.1, find(library, OUTSIDE_TLAB)?.1);
                Ok(vec![
                    computing(in_new_tlab, &temporaries.0, &[name, length, argument(3), argument(2)]),
                    computing(outside_tlab, &temporaries.0, &[name, length, argument(2), argument(2)]),
                ])
            }
        }
    }
}

/// Gives the name and the entry of the first of `symbols` that this JDK has.
fn find(library: &Library, symbols: &[&'static str]) -> Result<(&'static str, Site)> {
    let found = symbols.iter().find_map(|symbol| Some((*symbol, library.function(symbol)?)));
    found.context("its libjvm has been stripped of its symbols, or is of an unknown version")
}

/// Makes `site` run `temporaries`, and report `values` as the mark's arguments.
fn computing(site: Site, temporaries: &[Operand], values: &[Operand]) -> Site {
    let arguments =
        Arguments::Computed { temporaries: temporaries.to_vec(), values: values.to_vec(), correction: None };
    Site { arguments, ..site }
}

fn argument(position: usize) -> Operand {
    value(ARGUMENT_REGISTERS[position], 0, 0)
}

/// Computes a monitor mark's arguments at the entry of a method of `ObjectMonitor`.
fn monitor_arguments(vm: &Vm, flags: &Flags) -> Result<(Temporaries, [Operand; 4])> {
    let mut temporaries = Temporaries::default();
    let monitor = temporaries.push(argument(0));
    let [name, length] = lock_class(&mut temporaries, monitor, vm, flags)?;
    // User space fills in the first, which is the Java thread id.
    Ok((temporaries, [value(ZERO_REGISTER, 0, 0), value(monitor, 0, 0), name, length]))
}

/// Under ZGC the reference may be stale, so the name is left empty for user space to find.
fn lock_class(temporaries: &mut Temporaries, monitor: u8, vm: &Vm, flags: &Flags) -> Result<[Operand; 2]> {
    if flags.is_on(vm, "UseZGC") {
        return Ok([value(ZERO_REGISTER, 0, 0); 2]);
    }
    let mut object = temporaries.push(value(monitor, vm.offset(&["ObjectMonitor::_object"])?, 8));
    if vm.holds_objects_by_handle()? {
        object = temporaries.push(value(object, 0, 8));
    }
    let word = Heap::read(vm, flags)?.class_word();
    let distance = temporaries.class_of(object, &word);
    temporaries.class_name(vm, distance, word.base)
}
