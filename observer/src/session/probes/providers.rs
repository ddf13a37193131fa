//! Each probe has an ordered list of providers, and a JVM gets the first one that it can support.
//!
//! To give a probe another provider, add it to the probe's row in [`of_mark`]. A new function of the VM also needs a
//! [`Substitute`], which says where the probe's arguments are found there.

use observer_events::probe::{Mark, Plan, Read};

use crate::capture::IO_NUMBER;
use crate::hotspot::substitutes::{Edge, Notify, Substitute, allocations, exceptions, monitors};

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

impl Provider {
    /// The names by which `ps` knows the providers.
    pub const USDT: &str = "usdt";
    pub const VM_FUNCTIONS: &str = "functions";
}

/// Whether the VM's functions can deliver the events of `mark`, and whether a USDT probe can.
pub fn has_function_and_usdt(mark: &Mark) -> (bool, bool) {
    let providers = of_mark(mark, false);
    (
        providers.iter().any(|provider| matches!(provider, Provider::VmFunction(_))),
        providers.contains(&Provider::Mark),
    )
}

/// Why a provider cannot serve in one JVM.
#[derive(Debug, PartialEq, Eq)]
pub enum Obstacle {
    FlagOff(String),
    /// The mark was added in this later JDK.
    TooOld(u32),
    /// The JDK was built without USDT probes.
    NoUsdt,
    /// The libjvm has no symbols for the functions that would serve.
    NoSymbols,
    /// The library, function or mark does not exist.
    Missing(String),
    Unusable(String),
}

/// The providers of the probe on `mark`, best first.
///
/// `is_instrumented` is for a method probe under `--instrument`.
pub fn of_mark(mark: &Mark, is_instrumented: bool) -> Vec<Provider> {
    match (mark.library.as_deref(), mark.provider.as_str()) {
        _ if is_instrumented => vec![Provider::Agent],
        _ if mark.kind.is_in_kernel() || *mark == Mark::io() => vec![Provider::Kernel],
        (None, "jvmscope") if let Some(substitute) = own_substitute(&mark.name) => {
            vec![Provider::VmFunction(substitute)]
        }
        (None, "hotspot" | "hs_private") => {
            [Provider::Mark].into_iter().chain(substitute_for(&mark.name).map(Provider::VmFunction)).collect()
        }
        _ => vec![Provider::Mark],
    }
}

/// No JDK has these marks.
fn own_substitute(mark: &str) -> Option<Substitute> {
    Some(match mark {
        "deoptimize" => Substitute::Deoptimization,
        "exception" => Substitute::Exception,
        "object__alloc__sample" => Substitute::AllocationSample,
        "virtual__thread__pinned" => Substitute::Pinned,
        _ => return None,
    })
}

/// Adds to `plan` what user space needs in order to complete an event, whatever the sink wants of it.
pub fn add_needs(plan: &mut Plan) {
    use exceptions::argument::{CLASS, FRAME, KIND, OBJECT, SAFEPOINTS};
    if let Some(id) = plan.find(&Mark::io()) {
        plan.capture(id, Read::Int { arg: IO_NUMBER });
    }
    if let Some(id) = plan.find(&Mark::new("jvmscope", "object__alloc__sample")) {
        for arg in allocations::argument::SIZE..=allocations::argument::CONTEXTS {
            plan.capture(id, Read::Int { arg });
        }
        for [pointer, length] in [allocations::argument::CLASS, allocations::argument::FOUND_CLASS] {
            plan.capture(id, Read::Text { pointer, length });
        }
    }
    let of_monitors =
        plan.iter().filter(|(_, probe)| substitute_for(&probe.mark.name).is_some_and(Substitute::is_monitor));
    for id in Vec::from_iter(of_monitors.filter(|(_, probe)| probe.mark.library.is_none()).map(|(id, _)| id))
    {
        plan.capture(id, Read::Int { arg: monitors::argument::MONITOR });
    }
    for mark in [Mark::new("jvmscope", "deoptimize"), Mark::new("jvmscope", "exception")] {
        let Some(id) = plan.find(&mark) else { continue };
        plan.capture_stack(id, 1);
        if mark.name == "exception" {
            plan.capture(id, Read::Text { pointer: CLASS[0], length: CLASS[1] });
            for arg in [OBJECT, SAFEPOINTS, KIND, FRAME] {
                plan.capture(id, Read::Int { arg });
            }
        }
    }
}

fn substitute_for(mark: &str) -> Option<Substitute> {
    use Edge::{Begin, End};
    Some(match mark {
        "class__loaded" => Substitute::ClassLoaded,
        "class__unloaded" => Substitute::ClassUnloaded,
        "compiled__method__load" => Substitute::CompiledMethodLoad,
        "compiled__method__unload" => Substitute::CompiledMethodUnload,
        "gc__begin" => Substitute::Gc(Begin),
        "gc__end" => Substitute::Gc(End),
        "mem__pool__gc__begin" => Substitute::Pools(Begin),
        "mem__pool__gc__end" => Substitute::Pools(End),
        "method__compile__begin" => Substitute::Compile(Begin),
        "method__compile__end" => Substitute::Compile(End),
        "monitor__contended__enter" => Substitute::Contention(Begin),
        "monitor__contended__entered" => Substitute::Contention(End),
        "monitor__contended__exit" => Substitute::ContendedExit,
        "monitor__notify" => Substitute::Notify(Notify::One),
        "monitor__notifyAll" => Substitute::Notify(Notify::All),
        "monitor__wait" => Substitute::ObjectWait(Begin),
        "monitor__waited" => Substitute::ObjectWait(End),
        "safepoint__begin" => Substitute::Safepoint(Begin),
        "safepoint__end" => Substitute::Safepoint(End),
        "thread__park__begin" => Substitute::Park(Begin),
        "thread__park__end" => Substitute::Park(End),
        "thread__sleep__begin" => Substitute::Sleep(Begin),
        "thread__sleep__end" => Substitute::Sleep(End),
        "thread__start" => Substitute::ThreadStart,
        "thread__stop" => Substitute::ThreadStop,
        "thread__unpark" => Substitute::Unpark,
        "thread__yield" => Substitute::Yield,
        "vmops__begin" => Substitute::Operation(Begin),
        "vmops__end" => Substitute::Operation(End),
        "vmops__request" => Substitute::OperationRequest,
        _ => return None,
    })
}

/// Tries the providers in order until one succeeds. If none does, the error is the first provider's, since its
/// remedy gives the best events. A JDK without USDT probes has no such remedy, and gets the next provider's error.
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
        if first_obstacle.as_ref().is_none_or(|first| *first == Obstacle::NoUsdt) {
            first_obstacle = Some(obstacle);
        }
        if is_faulty_mark {
            break;
        }
    }
    Err(first_obstacle.unwrap_or_else(|| Obstacle::Unusable("it has no provider".into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FUNCTION: Provider = Provider::VmFunction(Substitute::Contention(Edge::Begin));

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
        assert_eq!(choose(Some(Obstacle::NoUsdt), Some(Obstacle::NoSymbols)), Err(Obstacle::NoSymbols));
    }

    #[test]
    fn only_the_marks_of_libjvm_have_a_fallback() {
        let mark = Mark::new("hotspot", "monitor__contended__enter");
        assert_eq!(of_mark(&mark, false), [Provider::Mark, FUNCTION]);
        let elsewhere = Mark { library: Some("libother.so".into()), ..mark };
        assert_eq!(of_mark(&elsewhere, false), [Provider::Mark]);
    }

    #[test]
    fn some_probes_need_no_mark() {
        assert_eq!(of_mark(&Mark::new("hotspot", "method__entry"), true), [Provider::Agent]);
        assert_eq!(of_mark(&Mark::profile(), false), [Provider::Kernel]);
        assert_eq!(
            of_mark(&Mark::new("jvmscope", "object__alloc__sample"), false),
            [Provider::VmFunction(Substitute::AllocationSample)]
        );
    }
}
