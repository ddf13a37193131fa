//! What one JVM can show of what was asked for. Whatever it cannot is refused or said.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use observer_events::event::Pid;
use observer_events::notice;
use observer_events::probe::{Demand, Mark, MarkKind};

use super::collections::Clue;
use super::hooks::Hook;
use super::probes::{Probe, Source};
use super::sites::{Absent, Sites};
use crate::hotspot::{self, Flags, Substitute, Vm};
use crate::target::{Library, Process};

const INSTRUMENT: &str = "chosen methods can be traced as it is, with --instrument --include PATTERN";

pub fn no_probes(pid: Pid, library: &Library) -> anyhow::Error {
    anyhow::anyhow!(
        "the JDK of pid {pid} was built without USDT probes ({}); run it on a build that has them: \
         Eclipse Temurin, or the OpenJDK of Debian, Ubuntu or Red Hat; {INSTRUMENT}",
        library.path.display()
    )
}

pub enum Obstacle {
    FlagOff(String),
    /// The mark came with this later JDK.
    TooOld(u32),
    /// Its JDK was built without any.
    NoMarks,
    Unusable(String),
}

/// Whether samples are wanted, and every allocation will not be traced instead.
pub fn samples_allocations(probes: &[Probe], flag_is_on: impl Fn(&str) -> bool) -> Option<&Probe> {
    let exact = probes
        .iter()
        .any(|probe| probe.name == "hotspot.object_alloc" && probe.flag.as_deref().is_some_and(&flag_is_on));
    probes.iter().find(|probe| !exact && probe.substitute() == Some(Substitute::AllocationSample))
}

/// Which of the probes that were asked for can fire in one JVM.
pub struct Assessment<'a> {
    pub sites: Sites,
    pub usable: Vec<&'a Probe>,
    pub blocked: Vec<(&'a Probe, Obstacle)>,
    pub samples: bool,
    /// Its libjvm lacks the symbols that give collections their causes.
    pub is_stripped: bool,
}

/// A launched JVM has no `running` VM yet, and will get every flag that it needs.
pub fn assess<'a>(
    process: &Process,
    probes: &'a [Probe],
    library: &Library,
    running: Option<(&Vm, &Flags)>,
) -> Result<Assessment<'a>> {
    let (pid, mut sites) = (process.pid, Sites::default());
    let flag_is_on = |flag: &str| running.is_none_or(|(vm, flags)| flags.is_on(vm, flag));
    let samples = samples_allocations(probes, flag_is_on).is_some();
    let (mut usable, mut blocked, mut is_stripped) = (Vec::new(), Vec::new(), false);
    let has_marks = library.has_hotspot_marks();
    for probe in probes {
        let flag_off = probe.flag.clone().filter(|flag| !flag_is_on(flag));
        let added = match (probe.substitute(), flag_off, running) {
            _ if probe.in_kernel().is_some()
                || probe.is_timer()
                || matches!(probe.source, Source::Agent | Source::AgentFunction(_)) =>
            {
                Ok(())
            }
            _ if has_marks
                && matches!(
                    (&probe.source, probe.hook),
                    (Source::Function(_), Some(Hook::LaidOut | Hook::DestroyVm | Hook::Shutdown))
                ) =>
            {
                continue;
            }
            (Some(Substitute::AllocationSample), ..) if !samples => continue,
            // Its sites depend on the VM's tables, so a launched JVM gets them later.
            (Some(Substitute::AllocationSample), _, None) => Ok(()),
            (Some(substitute @ Substitute::AllocationSample), _, Some(running)) => sites
                .add_substitute(probe, substitute, library, running)
                .map_err(|error| Obstacle::Unusable(format!("{error:#}"))),
            (Some(substitute), Some(flag), Some(running)) => {
                sites.add_substitute(probe, substitute, library, running).map_err(|_| Obstacle::FlagOff(flag))
            }
            (_, Some(flag), _) => Err(Obstacle::FlagOff(flag)),
            _ if sites.is_superseded(probe, process, library) => continue,
            (_, None, _) if probe.sizes_allocations() && hotspot::can_size_allocations(library) => sites
                .add_sized_allocations(probe, library, running)
                .map_err(|error| Obstacle::Unusable(format!("{error:#}"))),
            (_, None, _) => match sites.add(probe, process, library) {
                Err(error) if probe.demand == Some(Demand::Optional) && error.is::<Absent>() => {
                    tracing::debug!(%pid, "skipping an optional probe: {error}");
                    sites.silent.push(probe.name.clone());
                    continue;
                }
                added => added.map_err(|error| match (probe.since, &probe.source) {
                    (Some(release), Source::Mark(mark)) if !library.marks.contains_key(mark) => {
                        Obstacle::TooOld(release)
                    }
                    _ => Obstacle::Unusable(format!("{error:#}")),
                }),
            },
        };
        let Err(obstacle) = added else {
            usable.extend(probe.demand.map(|_| probe));
            continue;
        };
        let is_own_mark =
            matches!(&probe.source, Source::Mark(Mark { kind: MarkKind::Usdt, library: None, .. }));
        match (probe.demand, probe.hook, if is_own_mark && !has_marks { Obstacle::NoMarks } else { obstacle })
        {
            (Some(_), _, obstacle) => blocked.push((probe, obstacle)),
            (None, Some(Hook::ClassUnloaded | Hook::InitBegin), Obstacle::Unusable(why)) => {
                bail!("pid {pid} cannot be traced correctly without {}: {why}", probe.name)
            }
            (None, Some(Hook::Collection(Clue::Start)), _) => is_stripped = has_marks,
            _ => {}
        }
    }
    Ok(Assessment { sites, usable, blocked, samples, is_stripped })
}

/// The sites to attach.
pub fn choose_sites(
    process: &Process,
    probes: &[Probe],
    library: &Library,
    running: Option<(&Vm, &Flags)>,
) -> Result<Sites> {
    let Assessment { mut sites, usable, blocked, samples, is_stripped } =
        assess(process, probes, library, running)?;
    let pid = process.pid;
    if is_stripped {
        notice::warn(format_args!(
            "the libjvm of pid {pid} has been stripped of its symbols, so collections' causes and some kinds are unknown"
        ));
    }
    let (mut errors, mut warnings) = (Vec::new(), Vec::new());
    for (probe, obstacle) in &blocked {
        let group = probe.group.as_deref().unwrap_or("these");
        let fires_in_part = usable.iter().any(|other| other.group.is_some() && other.group == probe.group);
        let remedy = "restart the JVM with it, or launch it with jvmscope -c";
        let message = match obstacle {
            Obstacle::NoMarks => {
                let alike = blocked.iter().filter(|(_, obstacle)| matches!(obstacle, Obstacle::NoMarks));
                let groups = alike.map(|(other, _)| match &other.group {
                    Some(group) if usable.iter().any(|usable| usable.group == other.group) => {
                        format!("some {group}")
                    }
                    Some(group) => group.clone(),
                    None => other.name.clone(),
                });
                let groups = Vec::from_iter(BTreeSet::from_iter(groups)).join(", ");
                format!(
                    "the JDK of pid {pid} was built without USDT probes, so these events cannot fire: {groups}"
                )
            }
            Obstacle::FlagOff(flag) if group == "method" => {
                format!(
                    "method events cannot fire: pid {pid} runs without -XX:+{flag}; {remedy}; {INSTRUMENT}"
                )
            }
            Obstacle::FlagOff(flag) if !fires_in_part => {
                format!("{group} events cannot fire: pid {pid} runs without -XX:+{flag}; {remedy}")
            }
            Obstacle::FlagOff(flag) if samples && group == "alloc" && probe.demand < Some(Demand::Named) => {
                format!(
                    "pid {pid} runs without -XX:+{flag}, so allocations are sampled, and figures are estimates"
                )
            }
            Obstacle::FlagOff(flag) => {
                let alike = blocked.iter().filter(|(other, _)| other.flag == probe.flag);
                let names: Vec<_> =
                    alike.map(|(other, _)| other.name.trim_start_matches("hotspot.")).collect();
                format!("{} cannot fire: pid {pid} runs without -XX:+{flag}; {remedy}", names.join(", "))
            }
            // A group or a wildcard means the probes that this JDK has.
            Obstacle::TooOld(_) if probe.demand < Some(Demand::Named) && !usable.is_empty() => continue,
            Obstacle::TooOld(release) => {
                format!("{} needs JDK {release} or later, and pid {pid} runs an older one", probe.name)
            }
            Obstacle::Unusable(why) => format!("{} is disabled for pid {pid}: {why}", probe.name),
        };
        let fatal = match probe.demand {
            // An operand that cannot be read disables only its own probe.
            Some(Demand::Named) => !(fires_in_part && matches!(obstacle, Obstacle::Unusable(_))),
            Some(Demand::Group) => !fires_in_part,
            Some(Demand::Optional) => false,
            _ => usable.is_empty(),
        };
        let messages = if fatal { &mut errors } else { &mut warnings };
        if !messages.contains(&message) {
            messages.push(message);
        }
    }
    if !errors.is_empty() {
        bail!(errors.join("\n"));
    }
    if usable.is_empty() && !sites.silent.is_empty() {
        warnings
            .push(format!("pid {pid} has none of the script's optional points: {}", sites.silent.join(", ")));
    }
    warnings.into_iter().for_each(notice::warn);
    let sampler =
        probes.iter().filter(|probe| !samples && probe.substitute() == Some(Substitute::AllocationSample));
    sites
        .silent
        .extend(blocked.iter().map(|(probe, _)| *probe).chain(sampler).map(|probe| probe.name.clone()));
    Ok(sites)
}

/// With this flag, which is on by default, generated stubs that have no marks serve `Get<Primitive>Field`.
pub const FAST_FIELD_READS: &str = "UseFastJNIAccessors";

pub fn wants_field_reads(probes: &[Probe]) -> bool {
    const PRIMITIVES: [&str; 8] = ["Boolean", "Byte", "Char", "Short", "Int", "Long", "Float", "Double"];
    let wanted = probes.iter().filter(|probe| probe.demand.is_some());
    let mut getters =
        wanted.filter_map(|probe| probe.name.strip_prefix("hotspot.jni.Get")?.split_once("Field"));
    getters.any(|(kind, _)| PRIMITIVES.contains(&kind))
}

/// Warns of what this JDK, with these flags, is known to leave out.
pub fn warn_of_faults(pid: Pid, probes: &[Probe], vm: &Vm, flags: &Flags) {
    let release = vm.release().unwrap_or(0);
    let fires = |name: &str| {
        let enabled = |probe: &Probe| {
            matches!(probe.source, Source::Mark(_))
                && probe.flag.as_ref().is_none_or(|flag| flags.is_on(vm, flag))
        };
        probes.iter().any(|probe| probe.demand.is_some() && probe.name == name && enabled(probe))
    };
    let collector = flags.collector(vm);
    let pauses = fires("hotspot.gc_begin") || fires("hotspot.gc_end");
    if pauses && release < 25 && matches!(collector, "Serial" | "Parallel") {
        notice::warn(format_args!(
            "on JDK {release} (pid {pid}) one gc event of the {collector} collector may hold a young collection and then a full one, and is shown as the full one"
        ));
    }
    if wants_field_reads(probes) && flags.is_on(vm, FAST_FIELD_READS) {
        notice::warn(format_args!(
            "pid {pid} reads primitive fields through stubs that fire no probe, so jni.GetIntField and its like miss most calls; -XX:-{FAST_FIELD_READS} avoids it"
        ));
    }
    let calls = fires("hotspot.method_entry") || fires("hotspot.method_return");
    if calls && flags.is_on(vm, "Inline") && flags.is_on(vm, "UseCompiler") {
        notice::warn(format_args!(
            "pid {pid} inlines: compiled code hides some intrinsic calls, and exceptions lose returns, which are shown as unwound; -XX:-Inline avoids both"
        ));
    }
}
