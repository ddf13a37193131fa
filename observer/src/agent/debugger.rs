//! Keeps a debugger's breakpoints, which the JVM clears in any class that is changed.

use std::rc::Rc;

use observer_agent::message::ClassNames;
use observer_events::notice;

use super::method_table::{MethodTable, first_of};
use crate::hotspot::Vm;
use crate::target::{Library, Process};

/// The JDWP agent of one JVM.
#[derive(Default)]
pub struct Debugger {
    has_warned: bool,
}

impl Debugger {
    pub fn of(process: &Process) -> Option<Self> {
        Library::mapped(process, "libjdwp.so").ok().flatten().map(|_| Self::default())
    }

    fn classes(&mut self, vm: &Vm, methods: &MethodTable) -> Vec<Rc<str>> {
        vm.classes_with_breakpoints().unwrap_or_else(|_| {
            if !std::mem::replace(&mut self.has_warned, true) {
                notice::warn(format_args!(
                    "pid {} can be debugged, and its breakpoints cannot be listed; any in the selected classes are cleared, now and at the end, so set them again",
                    methods.pid
                ));
            }
            Vec::new()
        })
    }

    /// Returns the classes that the agent must skip.
    pub fn classes_to_skip(&mut self, vm: &Vm, methods: &MethodTable) -> ClassNames {
        let mut names = ClassNames::default();
        for class in self.classes(vm, methods) {
            names.add(&simd_cesu8::mutf8::encode(&class));
        }
        names
    }

    /// Restoring cannot wait for breakpoints that were set during the run.
    pub fn warn_before_restoring(&mut self, vm: &Vm, methods: &MethodTable) {
        let classes = self.classes(vm, methods);
        let changed =
            Vec::from_iter(classes.iter().map(|class| &**class).filter(|class| methods.has_changed(class)));
        if !changed.is_empty() {
            notice::warn(format_args!(
                "restoring clears the debugger's breakpoints in these classes of pid {}, so set them again: {}",
                methods.pid,
                first_of(&changed)
            ));
        }
    }
}
