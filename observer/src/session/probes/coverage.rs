//! Tells the user which of the requested probes cannot fire in a JVM, as an error or as a warning.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use observer_events::event::Pid;
use observer_events::notice;
use observer_events::probe::Requirement;

use super::availability::{Assessment, assess};
use super::probe::Probe;
use super::providers::Obstacle;
use super::sites::Sites;
use crate::hotspot::{Flags, Vm};
use crate::target::{Library, Process};

pub const BUILDS_WITH_USDT: &str = "run it on Eclipse Temurin, or the OpenJDK of Debian, Ubuntu or Red Hat";
const INSTRUMENT: &str =
    "selected methods can be traced without a restart, with --instrument --include PATTERN";

/// Gives the sites to attach, unless a probe that cannot fire matters too much.
pub fn choose_sites(
    process: &Process,
    probes: &[Probe],
    libjvm: &Library,
    running: Option<(&Vm, &Flags)>,
) -> Result<Sites> {
    let (pid, assessment) = (process.pid, assess(process, probes, libjvm, running)?);
    if assessment.is_stripped {
        notice::warn(format_args!(
            "the libjvm of pid {pid} has been stripped of its symbols, so the causes and some kinds of garbage collections are unknown"
        ));
    }
    let (mut errors, mut warnings) = (Vec::new(), Vec::new());
    for (probe, obstacle) in &assessment.blocked {
        let group_fires =
            assessment.usable.iter().any(|(other, _)| other.group.is_some() && other.group == probe.group);
        let Some(message) = explain(pid, &assessment, probe, obstacle, group_fires) else { continue };
        let is_fatal = is_fatal(probe.requirement, obstacle, group_fires, !assessment.usable.is_empty());
        let messages = if is_fatal { &mut errors } else { &mut warnings };
        if !messages.contains(&message) {
            messages.push(message);
        }
    }
    if !errors.is_empty() {
        bail!(errors.join("\n"));
    }
    let Assessment { mut sites, usable, blocked, samples_allocations, .. } = assessment;
    if usable.is_empty() && !sites.silent.is_empty() {
        warnings
            .push(format!("pid {pid} has none of the script's optional points: {}", sites.silent.join(", ")));
    }
    for warning in warnings {
        notice::warn(warning);
    }
    let unused_samplers = probes.iter().filter(|probe| !samples_allocations && probe.samples_allocations());
    let silent = blocked.iter().map(|(probe, _)| *probe).chain(unused_samplers);
    sites.silent.extend(silent.map(|probe| probe.name.clone()));
    Ok(sites)
}

/// `group_fires` says that another probe of the same group can fire, and `any_fires` that any requested probe can.
fn is_fatal(
    requirement: Option<Requirement>,
    obstacle: &Obstacle,
    group_fires: bool,
    any_fires: bool,
) -> bool {
    match requirement {
        // An operand that cannot be read disables only its own probe.
        Some(Requirement::Named) => {
            !(group_fires && matches!(obstacle, Obstacle::Missing(_) | Obstacle::Unusable(_)))
        }
        Some(Requirement::Group) => !group_fires,
        Some(Requirement::Optional) => false,
        Some(Requirement::Default) | None => !any_fires,
    }
}

/// `None` if the probe's absence is not worth a message.
fn explain(
    pid: Pid,
    Assessment { usable, blocked, samples_allocations, .. }: &Assessment<'_>,
    probe: &Probe,
    obstacle: &Obstacle,
    group_fires: bool,
) -> Option<String> {
    let (group, is_named) =
        (probe.group.as_deref().unwrap_or("these"), probe.requirement == Some(Requirement::Named));
    let remedy = "restart the JVM with it, or launch it with jvmscope -c";
    let groups_blocked_by = |obstacle: &Obstacle| {
        let alike = blocked.iter().filter(|(other, its_obstacle)| {
            its_obstacle == obstacle && other.group.as_deref() != Some("method")
        });
        let groups = alike.map(|(other, _)| match &other.group {
            Some(group) if usable.iter().any(|(usable, _)| usable.group == other.group) => {
                format!("some {group}")
            }
            Some(group) => group.clone(),
            None => other.name.clone(),
        });
        Vec::from_iter(BTreeSet::from_iter(groups)).join(", ")
    };
    Some(match obstacle {
        Obstacle::NoUsdt if *samples_allocations && group == "alloc" && group_fires && !is_named => {
            format!(
                "the JDK of pid {pid} has no USDT probes, so allocations are sampled, and figures are estimates"
            )
        }
        Obstacle::NoUsdt if group == "method" => {
            format!(
                "method events cannot fire: the JDK of pid {pid} was built without USDT probes; {INSTRUMENT}"
            )
        }
        Obstacle::NoUsdt => format!(
            "the JDK of pid {pid} was built without USDT probes, so these events cannot fire: {}; {BUILDS_WITH_USDT}",
            groups_blocked_by(obstacle)
        ),
        Obstacle::NoSymbols => format!(
            "the libjvm of pid {pid} has been stripped of its symbols, so these events cannot fire: {}; `jvmscope doctor -p {pid}` names the debug symbols to install",
            groups_blocked_by(obstacle)
        ),
        Obstacle::FlagOff(flag) if group == "method" => {
            format!("method events cannot fire: pid {pid} runs without -XX:+{flag}; {remedy}; {INSTRUMENT}")
        }
        Obstacle::FlagOff(flag) if !group_fires => {
            format!("{group} events cannot fire: pid {pid} runs without -XX:+{flag}; {remedy}")
        }
        Obstacle::FlagOff(flag) if *samples_allocations && group == "alloc" && !is_named => {
            format!(
                "pid {pid} runs without -XX:+{flag}, so allocations are sampled, and figures are estimates"
            )
        }
        Obstacle::FlagOff(flag) => {
            let alike = blocked.iter().filter(|(other, _)| other.flag == probe.flag);
            let names: Vec<_> = alike.map(|(other, _)| other.name.trim_start_matches("hotspot.")).collect();
            format!("{} cannot fire: pid {pid} runs without -XX:+{flag}; {remedy}", names.join(", "))
        }
        // A group or a wildcard means the probes that this JDK has.
        Obstacle::TooOld(_) if !is_named && !usable.is_empty() => return None,
        Obstacle::TooOld(release) => {
            format!("{} needs JDK {release} or later, and pid {pid} runs an older one", probe.name)
        }
        Obstacle::Missing(why) | Obstacle::Unusable(why) => {
            format!("{} is disabled for pid {pid}: {why}", probe.name)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_probe_is_fatal_according_to_how_it_was_requested() {
        // The three cases: nothing fires, only other groups fire, and the probe's own group fires in part.
        let fatal = |requirement, obstacle: Obstacle| {
            [(false, false), (false, true), (true, true)].map(|(group_fires, any_fires)| {
                is_fatal(Some(requirement), &obstacle, group_fires, any_fires)
            })
        };
        assert_eq!(fatal(Requirement::Optional, Obstacle::NoUsdt), [false, false, false]);
        assert_eq!(fatal(Requirement::Default, Obstacle::NoUsdt), [true, false, false]);
        assert_eq!(fatal(Requirement::Group, Obstacle::NoUsdt), [true, true, false]);
        assert_eq!(fatal(Requirement::Named, Obstacle::NoUsdt), [true, true, true]);
        assert_eq!(fatal(Requirement::Named, Obstacle::Unusable("bad operand".into())), [true, true, false]);
    }
}
