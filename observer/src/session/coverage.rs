//! What one JVM can show of what was asked for. Whatever it cannot is refused or said.

use anyhow::{Result, bail};
use observer_ebpf::spec::Spec;

use super::collections::Clue;
use super::probes::{Hook, Probe, Source};
use crate::event::Pid;
use crate::hotspot::{Flags, Vm};
use crate::notice;
use crate::probe::Demand;
use crate::target::{Library, Site};

pub fn no_probes(pid: Pid, library: &Library) -> anyhow::Error {
    anyhow::anyhow!(
        "the JDK of pid {pid} was built without USDT probes ({}); run it on a build that has them: \
         Eclipse Temurin, or the OpenJDK of Debian, Ubuntu or Red Hat",
        library.path.display()
    )
}

enum Obstacle {
    FlagOff(String),
    Unusable(String),
}

/// The sites to attach. `flag_is_on` is asked only of flags that a probe needs.
pub fn choose_sites(
    pid: Pid,
    probes: &[Probe],
    library: &Library,
    flag_is_on: impl Fn(&str) -> bool,
) -> Result<Vec<(Site, Spec)>> {
    let mut sites = Vec::new();
    let (mut usable, mut blocked) = (Vec::new(), Vec::new());
    for probe in probes {
        let obstacle = match (probe.specs(library), &probe.flag) {
            (_, Some(flag)) if !flag_is_on(flag) => Obstacle::FlagOff(flag.clone()),
            (Err(error), _) => Obstacle::Unusable(format!("{error:#}")),
            (Ok(specs), _) if specs.is_empty() => Obstacle::Unusable(missing(probe, library)),
            (Ok(specs), _) => {
                sites.extend(specs);
                usable.extend(probe.demand.map(|_| probe));
                continue;
            }
        };
        match (probe.demand, probe.hook, obstacle) {
            (Some(_), _, obstacle) => blocked.push((probe, obstacle)),
            (None, Some(Hook::ClassUnloaded | Hook::InitBegin), Obstacle::Unusable(why)) => {
                bail!("pid {pid} cannot be traced correctly without {}: {why}", probe.name)
            }
            (None, Some(Hook::Collection(Clue::Start)), _) => notice::warn(format_args!(
                "the libjvm of pid {pid} has been stripped of its symbols, so collections' causes and some kinds are unknown"
            )),
            _ => {}
        }
    }

    let (mut errors, mut warnings) = (Vec::new(), Vec::new());
    for (probe, obstacle) in blocked {
        let (message, fires_in_part) = match obstacle {
            Obstacle::FlagOff(flag) => {
                let group = probe.group.as_deref().unwrap_or("these");
                let remedy = "restart the JVM with it, or launch it with jvmscope -c";
                (format!("{group} events cannot fire: pid {pid} runs without -XX:+{flag}; {remedy}"), false)
            }
            Obstacle::Unusable(why) => (
                format!("{} is disabled for pid {pid}: {why}", probe.name),
                usable.iter().any(|other| other.group.is_some() && other.group == probe.group),
            ),
        };
        let fatal = usable.is_empty() || probe.demand == Some(Demand::Named) && !fires_in_part;
        let messages = if fatal { &mut errors } else { &mut warnings };
        if !messages.contains(&message) {
            messages.push(message);
        }
    }
    if !errors.is_empty() {
        bail!(errors.join("\n"));
    }
    warnings.into_iter().for_each(notice::warn);
    Ok(sites)
}

fn missing(probe: &Probe, library: &Library) -> String {
    let names = library.marks.keys().map(|mark| mark.name.as_str());
    match &probe.source {
        Source::Mark(mark) => {
            match crate::script::nearest(&mark.name, names).filter(|near| *near != mark.name) {
                Some(near) => format!("its libjvm has no mark {mark}; did you mean {near}?"),
                None => format!("its libjvm has no mark {mark}"),
            }
        }
        Source::Function(name) => format!("its libjvm has no function {name}"),
    }
}

/// Warns of what this JDK, with these flags, is known to report wrongly.
pub fn warn_of_faults(pid: Pid, probes: &[Probe], vm: &Vm, flags: &Flags) {
    let release = vm.release().unwrap_or(0);
    let fires = |name: &str| {
        let enabled = |probe: &Probe| probe.flag.as_ref().is_none_or(|flag| flags.is_on(vm, flag));
        probes.iter().any(|probe| probe.demand.is_some() && probe.name == name && enabled(probe))
    };
    if fires("hotspot.object_alloc") && release < 18 {
        notice::warn(format_args!(
            "JDK {release} (pid {pid}) gives wrong allocation sizes, except in code that C2 compiled; classes and counts are right"
        ));
    }
    let collector = flags.collector(vm);
    let pauses = fires("hotspot.gc_begin") || fires("hotspot.gc_end");
    if pauses && release < 25 && matches!(collector, "Serial" | "Parallel") {
        notice::warn(format_args!(
            "on JDK {release} (pid {pid}) one gc event of the {collector} collector may hold several collections, and is_full misses most full ones; kind does not"
        ));
    }
    let calls = fires("hotspot.method_entry") || fires("hotspot.method_return");
    if calls && flags.is_on(vm, "Inline") && flags.is_on(vm, "UseCompiler") {
        notice::warn(format_args!(
            "pid {pid} inlines: compiled code hides some intrinsic calls, and exceptions lose returns, which are shown as unwound; -XX:-Inline avoids both"
        ));
    }
}
