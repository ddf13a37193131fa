//! Warnings about events that a JDK is known to leave out or to merge.

use observer_events::event::Pid;
use observer_events::notice;

use super::probe::Probe;
use crate::hotspot::{Flags, Vm};

/// With this flag, which is on by default, generated stubs that have no marks serve `Get<Primitive>Field`.
pub const FAST_JNI_ACCESSORS: &str = "UseFastJNIAccessors";

pub fn wants_jni_field_reads(probes: &[Probe]) -> bool {
    const PRIMITIVES: [&str; 8] = ["Boolean", "Byte", "Char", "Short", "Int", "Long", "Float", "Double"];
    let wanted = probes.iter().filter(|probe| probe.requirement.is_some());
    let mut getters =
        wanted.filter_map(|probe| probe.name.strip_prefix("hotspot.jni.Get")?.split_once("Field"));
    getters.any(|(kind, _)| PRIMITIVES.contains(&kind))
}

/// Warns of what this JDK, with these flags, is known to leave out.
pub fn warn_of_known_faults(pid: Pid, probes: &[Probe], vm: &Vm, flags: &Flags, has_usdt: bool) {
    let release = vm.release().unwrap_or(0);
    let fires = |name: &str| {
        let enabled = |probe: &Probe| {
            !probe.is_instrumented() && probe.flag.as_ref().is_none_or(|flag| flags.is_on(vm, flag))
        };
        probes.iter().any(|probe| probe.requirement.is_some() && probe.name == name && enabled(probe))
    };
    let collector = flags.collector(vm);
    let pauses = fires("hotspot.gc_begin") || fires("hotspot.gc_end");
    if pauses && release < 25 && matches!(collector, "Serial" | "Parallel") {
        notice::warn(format_args!(
            "on JDK {release} (pid {pid}) one gc event of the {collector} collector may hold a young collection and then a full one, and is shown as the full one"
        ));
    }
    if has_usdt && wants_jni_field_reads(probes) && flags.is_on(vm, FAST_JNI_ACCESSORS) {
        notice::warn(format_args!(
            "pid {pid} reads primitive fields through stubs that fire no probe, so jni.GetIntField and its like miss most calls; -XX:-{FAST_JNI_ACCESSORS} avoids it"
        ));
    }
    let calls = fires("hotspot.method_entry") || fires("hotspot.method_return");
    if has_usdt && calls && flags.is_on(vm, "Inline") && flags.is_on(vm, "UseCompiler") {
        notice::warn(format_args!(
            "pid {pid} inlines: compiled code hides some intrinsic calls, and exceptions lose returns, which are shown as unwound; -XX:-Inline avoids both"
        ));
    }
}
