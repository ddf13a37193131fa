//! Gives an alias the true value where HotSpot passes its mark a wrong one, or says that it is unknown.

use observer_events::event::{ProbeId, Value};
use observer_events::probe::{Mark, Plan, Read};

use super::jvm::Jvm;
use super::thread::LiveThread;
use crate::hotspot::{self, Flags, Vm};

/// Numbers are positions among the event's values. A pause's `is_full` comes with its kind instead.
#[derive(Clone, Copy)]
pub enum Correction {
    AllocationSize {
        size: usize,
        passed_size: usize,
        thread_id: usize,
    },
    /// The result of JNI's `MonitorEnter` or `MonitorExit`, which may be read at other sites.
    MonitorResult(usize),
    /// Some marks give JNI's negative error codes as unsigned numbers.
    Status(usize),
}

/// What one JVM's allocation events say of sizes.
#[derive(Clone, Copy, Default)]
pub enum Sizes {
    #[default]
    Passed,
    /// They have the object's layout. Its size is a multiple of this.
    FromLayout {
        alignment: u64,
    },
    Unknown,
}

impl Sizes {
    /// For a JVM that runs Java code. `has_layouts` says that its sites give those.
    pub fn of(vm: &Vm, flags: &Flags, has_layouts: bool) -> Self {
        match flags.size(vm, "ObjectAlignmentInBytes").filter(|_| has_layouts) {
            // The flag is a C++ `int` in some JDKs.
            Some(alignment) => Self::FromLayout { alignment: u64::from(alignment as u32) },
            None if vm.release().is_ok_and(|release| release >= hotspot::RIGHT_ALLOCATION_SIZES_SINCE) => {
                Self::Passed
            }
            None => Self::Unknown,
        }
    }
}

/// Adds to `plan` what the corrections take.
pub fn plan(plan: &mut Plan) -> Vec<(ProbeId, Correction)> {
    let wanted = Vec::from_iter(
        plan.iter().filter_map(|(id, probe)| Some((id, probe.mark.clone(), probe.corrected()?))),
    );
    let correction = |(id, mark, at): (ProbeId, Mark, usize)| match (&*mark.provider, &*mark.name) {
        ("hotspot", "object__alloc") => {
            let [thread_id, passed_size] = [1, 4].map(|arg| plan.capture(id, Read::Int { arg }));
            Some((id, Correction::AllocationSize { size: at, passed_size, thread_id }))
        }
        ("hotspot_jni", "MonitorEnter__return" | "MonitorExit__return") => {
            Some((id, Correction::MonitorResult(at)))
        }
        ("hotspot_jni", _) => Some((id, Correction::Status(at))),
        _ => None,
    };
    wanted.into_iter().filter_map(correction).collect()
}

impl Correction {
    pub fn apply(self, values: &mut [Value], thread: &mut LiveThread, jvm: &mut Jvm, event_ns: u64) {
        match (self, jvm.allocation_sizes) {
            (Self::Status(at) | Self::MonitorResult(at), _) => {
                if let Value::Int(status) = &mut values[at] {
                    *status = (*status as i32).into();
                }
            }
            (Self::AllocationSize { .. }, Sizes::Passed) => {}
            (Self::AllocationSize { size, .. }, Sizes::Unknown) => values[size] = Value::Unreadable,
            (Self::AllocationSize { size, passed_size, thread_id }, Sizes::FromLayout { alignment }) => {
                if let (&Value::Int(facts), &Value::Int(passed)) = (&values[size], &values[passed_size]) {
                    values[size] = Value::Int(hotspot::allocated_bytes(facts, passed, alignment));
                }
                values[thread_id] = Value::Int(thread.allocating_id(jvm, event_ns));
            }
        }
    }
}
