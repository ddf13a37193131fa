//! Gives an alias the true value where HotSpot passes its mark a wrong one, or says that it is unknown.

use observer_events::event::{ProbeId, Value};
use observer_events::probe::{Mark, Plan, Read};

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

/// Where the sizes in one JVM's allocation events come from.
#[derive(Clone, Copy, Default)]
pub enum AllocationSizes {
    /// The mark passes the right size.
    #[default]
    Passed,
    /// The size is computed from the layout of the object's class, and rounded up to `alignment`.
    FromLayout {
        alignment: u64,
    },
    Unknown,
}

impl AllocationSizes {
    /// The JVM must be ready to run Java code. `has_layouts` says that its sites read the layouts of classes.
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

/// Adds to `plan` the values that the corrections need.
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
    /// `java_id` is called only where the event lacks its Java thread id.
    pub fn apply(self, values: &mut [Value], sizes: AllocationSizes, java_id: impl FnOnce() -> i64) {
        match (self, sizes) {
            (Self::Status(at) | Self::MonitorResult(at), _) => {
                if let Value::Int(status) = &mut values[at] {
                    *status = (*status as i32).into();
                }
            }
            (Self::AllocationSize { .. }, AllocationSizes::Passed) => {}
            (Self::AllocationSize { size, .. }, AllocationSizes::Unknown) => values[size] = Value::Unreadable,
            (
                Self::AllocationSize { size, passed_size, thread_id },
                AllocationSizes::FromLayout { alignment },
            ) => {
                if let (&Value::Int(facts), &Value::Int(passed)) = (&values[size], &values[passed_size]) {
                    values[size] = Value::Int(hotspot::allocated_bytes(facts, passed, alignment));
                }
                values[thread_id] = Value::Int(java_id());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unsigned_jni_status_becomes_negative() {
        let mut values = [Value::Int(0xffff_fffe)];
        Correction::Status(0).apply(&mut values, AllocationSizes::Passed, || 0);
        assert_eq!(values, [Value::Int(-2)]);
    }

    #[test]
    fn an_allocation_size_is_kept_computed_or_unknown() {
        let corrected = |sizes| {
            // The first value has the layout helper of a 24-byte object in its high half.
            let mut values = [24 << 32, 192, 0].map(Value::Int);
            Correction::AllocationSize { size: 0, passed_size: 1, thread_id: 2 }.apply(
                &mut values,
                sizes,
                || 7,
            );
            values
        };
        assert_eq!(corrected(AllocationSizes::Passed), [24 << 32, 192, 0].map(Value::Int));
        assert_eq!(corrected(AllocationSizes::FromLayout { alignment: 8 }), [24, 192, 7].map(Value::Int));
        assert_eq!(corrected(AllocationSizes::Unknown)[0], Value::Unreadable);
    }
}
