//! Each probe has an ordered list of providers, and a JVM gets the first one that it can support.
//!
//! To give a probe another provider, add it to the probe's row in [`of_mark`]. A new function of the VM also needs a
//! [`Substitute`], which says where the probe's arguments are found there. Whether a JDK without USDT probes is traced at
//! all is decided earlier, by `work_without_usdt`.

use observer_events::probe::Mark;

use crate::hotspot::Substitute;

/// A mechanism that can deliver a probe's events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// Uprobes on the probe's own mark: a USDT probe, or a native function that a script names.
    Mark,
    /// Uprobes on functions of the VM, which compute the mark's arguments.
    VmFunction(Substitute),
    /// A uprobe on the entry of this symbol of libjvm, with the function's own arguments.
    VmSymbol(&'static str),
    /// Bytecode that the agent has instrumented.
    Agent,
    /// A uprobe on this function of the agent, attached when the agent connects.
    AgentSymbol(&'static str),
    /// A tracepoint, a system call or the sampling timer. These are attached once for the whole run.
    Kernel,
}

/// Why a provider cannot serve in one JVM.
#[derive(Debug, PartialEq, Eq)]
pub enum Obstacle {
    FlagOff(String),
    /// The mark was added in this later JDK.
    TooOld(u32),
    /// The JDK was built without USDT probes.
    NoUsdt,
    /// The library, function or mark does not exist.
    Missing(String),
    Unusable(String),
}

/// The providers of the probe on `mark`, best first.
///
/// `launches` says that jvmscope starts the JVMs. `is_instrumented` is for a method probe under `--instrument`.
pub fn of_mark(mark: &Mark, launches: bool, is_instrumented: bool) -> Vec<Provider> {
    use Provider::{Agent, Kernel, VmFunction};
    use Substitute::{AllocationSample, ContendedEnter, ContendedEntered, ContendedExit};

    // A launched JVM is given the flag that such a mark needs.
    let if_flag_is_off = |substitute| match launches {
        true => vec![Provider::Mark],
        false => vec![Provider::Mark, VmFunction(substitute)],
    };
    match (mark.library.as_deref(), mark.provider.as_str(), mark.name.as_str()) {
        _ if is_instrumented => vec![Agent],
        _ if mark.kind.is_in_kernel() => vec![Kernel],
        (None, "hotspot", "monitor__contended__enter") => if_flag_is_off(ContendedEnter),
        (None, "hotspot", "monitor__contended__entered") => if_flag_is_off(ContendedEntered),
        (None, "hotspot", "monitor__contended__exit") => if_flag_is_off(ContendedExit),
        // No JDK has this mark.
        (None, "jvmscope", "object__alloc__sample") => vec![VmFunction(AllocationSample)],
        _ => vec![Provider::Mark],
    }
}

/// Tries the providers in order until one succeeds. If none does, the error is the first provider's, since its
/// remedy gives the best events.
///
/// A mark that exists but cannot be used ends the search, so that the fault is reported.
pub fn first_usable<T>(
    providers: &[Provider],
    mut attempt: impl FnMut(Provider) -> Result<T, Obstacle>,
) -> Result<T, Obstacle> {
    let mut first_obstacle = None;
    for &provider in providers {
        let obstacle = match attempt(provider) {
            Ok(outcome) => return Ok(outcome),
            Err(obstacle) => obstacle,
        };
        let is_faulty_mark = provider == Provider::Mark && matches!(obstacle, Obstacle::Unusable(_));
        first_obstacle.get_or_insert(obstacle);
        if is_faulty_mark {
            break;
        }
    }
    Err(first_obstacle.unwrap_or_else(|| Obstacle::Unusable("it has no provider".into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FUNCTION: Provider = Provider::VmFunction(Substitute::ContendedEnter);

    /// Chooses between a mark and a VM function that meet these obstacles.
    fn choose(mark: Option<Obstacle>, function: Option<Obstacle>) -> Result<Provider, Obstacle> {
        let mut obstacles = [mark, function].into_iter();
        first_usable(&[Provider::Mark, FUNCTION], |provider| {
            obstacles.next().unwrap().map_or(Ok(provider), Err)
        })
    }

    fn flag_off() -> Obstacle {
        Obstacle::FlagOff("DTraceMonitorProbes".into())
    }

    #[test]
    fn a_vm_function_serves_only_where_the_mark_is_off_or_missing() {
        assert_eq!(choose(None, None), Ok(Provider::Mark));
        assert_eq!(choose(Some(flag_off()), None), Ok(FUNCTION));
        assert_eq!(choose(Some(Obstacle::Missing("no mark".into())), None), Ok(FUNCTION));
        let bad_operand = || Obstacle::Unusable("bad operand".into());
        assert_eq!(choose(Some(bad_operand()), None), Err(bad_operand()));
    }

    #[test]
    fn the_first_obstacle_is_reported_when_no_provider_serves() {
        assert_eq!(choose(Some(flag_off()), Some(Obstacle::Unusable("stripped".into()))), Err(flag_off()));
    }

    #[test]
    fn monitor_probes_have_a_fallback_only_in_the_libjvm_of_an_attached_jvm() {
        let mark = Mark::new("hotspot", "monitor__contended__enter");
        assert_eq!(of_mark(&mark, false, false), [Provider::Mark, FUNCTION]);
        assert_eq!(of_mark(&mark, true, false), [Provider::Mark]);
        let elsewhere = Mark { library: Some("libother.so".into()), ..mark };
        assert_eq!(of_mark(&elsewhere, false, false), [Provider::Mark]);
    }

    #[test]
    fn some_probes_need_no_mark() {
        assert_eq!(of_mark(&Mark::new("hotspot", "method__entry"), true, true), [Provider::Agent]);
        assert_eq!(of_mark(&Mark::profile(), true, false), [Provider::Kernel]);
        assert_eq!(
            of_mark(&Mark::new("jvmscope", "object__alloc__sample"), true, false),
            [Provider::VmFunction(Substitute::AllocationSample)]
        );
    }
}
