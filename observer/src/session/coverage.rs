//! What one JVM can show of what was asked for. Whatever it cannot is refused or said.

use anyhow::{Result, bail, ensure};
use observer_ebpf::spec::Spec;

use super::collections::Clue;
use super::hooks::Hook;
use super::probes::{Probe, Source};
use super::shedding::{self, Shedder};
use crate::capture::{Attachment, Bundle, Capture};
use crate::event::Pid;
use crate::facts::Family;
use crate::hotspot::{Flags, Substitute, Vm};
use crate::notice;
use crate::probe::{Demand, Mark, MarkKind};
use crate::target::{Library, Process, Site};

pub fn no_probes(pid: Pid, library: &Library) -> anyhow::Error {
    anyhow::anyhow!(
        "the JDK of pid {pid} was built without USDT probes ({}); run it on a build that has them: \
         Eclipse Temurin, or the OpenJDK of Debian, Ubuntu or Red Hat",
        library.path.display()
    )
}

enum Obstacle {
    FlagOff(String),
    /// The mark came with this later JDK.
    TooOld(u32),
    Unusable(String),
}

#[derive(Default)]
pub struct Sites {
    pub in_libjvm: Vec<(Site, Spec)>,
    pub elsewhere: Vec<OtherLibrary>,
    /// Monitor events come from the VM's functions.
    pub substitutes_monitors: bool,
}

pub struct OtherLibrary {
    /// As the script gave it.
    name: String,
    library: Library,
    sites: Vec<(Site, Spec)>,
}

impl Sites {
    /// For a trace, whose probes stay in to its end.
    pub fn attach(
        &self,
        capture: &mut Capture,
        attachment: &mut Attachment,
        libjvm: &Library,
    ) -> Result<Vec<Bundle>> {
        let others = self.elsewhere.iter().map(|other| (&other.library, &other.sites));
        let libraries = others.chain([(libjvm, &self.in_libjvm)]).filter(|(_, sites)| !sites.is_empty());
        libraries
            .map(|(library, sites)| capture.attach(attachment, library, &Vec::from_iter(sites)))
            .collect()
    }

    /// For a watch, which may shed any family.
    pub fn attach_by_family(
        &self,
        capture: &mut Capture,
        attachment: &mut Attachment,
        libjvm: &Library,
        probes: &[Probe],
    ) -> Result<Shedder> {
        let mut bundles = Vec::new();
        for family in Family::ALL {
            let belongs =
                |(_, spec): &&(Site, Spec)| shedding::family_of(&probes[usize::from(spec.probe)]) == family;
            let sites: Vec<_> = self.in_libjvm.iter().filter(belongs).collect();
            if !sites.is_empty() {
                bundles.push((family, capture.attach(attachment, libjvm, &sites)?));
            }
        }
        Ok(Shedder::new(bundles))
    }

    /// Uprobes belong to an inode, and overlayfs gives a file another when it is first changed, even by `touch`.
    pub fn check_attached(&self, process: &Process, libjvm: &Library) -> Result<()> {
        let missed = self
            .in_libjvm
            .first()
            .is_some_and(|(site, _)| matches!(libjvm.is_probed(site, process), Ok(false)));
        ensure!(
            !missed,
            "probes do not reach pid {}: {} was changed on its overlay file system after the JVM had loaded it; restart the JVM",
            process.pid,
            libjvm.path.display()
        );
        Ok(())
    }

    pub fn add_substitute(
        &mut self,
        probe: &Probe,
        substitute: Substitute,
        libjvm: &Library,
        (vm, flags): (&Vm, &Flags),
    ) -> Result<()> {
        self.in_libjvm.extend(probe.specs_at(libjvm, substitute.sites(libjvm, vm, flags)?)?);
        self.substitutes_monitors |= substitute != Substitute::AllocationSample;
        Ok(())
    }

    /// Adds every site of `probe`, or says why none can be.
    fn add(&mut self, probe: &Probe, process: &Process, libjvm: &Library) -> Result<()> {
        let (library, sites) = match &probe.source {
            Source::Mark(Mark { library: Some(name), .. }) => {
                let known = self.elsewhere.iter().position(|other| other.name == *name);
                let position = known.unwrap_or(self.elsewhere.len());
                if known.is_none() {
                    let library = Library::named(process, name)?;
                    self.elsewhere.push(OtherLibrary { name: name.clone(), library, sites: Vec::new() });
                }
                let other = &mut self.elsewhere[position];
                (&other.library, &mut other.sites)
            }
            _ => (libjvm, &mut self.in_libjvm),
        };
        let specs = probe.specs(library)?;
        ensure!(!specs.is_empty(), missing(probe, library));
        sites.extend(specs);
        Ok(())
    }
}

/// Whether samples are wanted, and every allocation will not be traced instead.
pub fn samples_allocations(probes: &[Probe], flag_is_on: impl Fn(&str) -> bool) -> Option<&Probe> {
    let exact = probes
        .iter()
        .any(|probe| probe.name == "hotspot.object_alloc" && probe.flag.as_deref().is_some_and(&flag_is_on));
    probes.iter().find(|probe| !exact && probe.substitute() == Some(Substitute::AllocationSample))
}

/// The sites to attach. A launched JVM has no `running` VM yet, and will get every flag that it needs.
pub fn choose_sites(
    process: &Process,
    probes: &[Probe],
    library: &Library,
    running: Option<(&Vm, &Flags)>,
) -> Result<Sites> {
    let (pid, mut sites) = (process.pid, Sites::default());
    let flag_is_on = |flag: &str| running.is_none_or(|(vm, flags)| flags.is_on(vm, flag));
    let samples = samples_allocations(probes, flag_is_on).is_some();
    let (mut usable, mut blocked) = (Vec::new(), Vec::new());
    for probe in probes {
        let flag_off = probe.flag.clone().filter(|flag| !flag_is_on(flag));
        let added = match (probe.substitute(), flag_off, running) {
            _ if probe.in_kernel().is_some() => Ok(()),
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
            (_, None, _) => {
                sites.add(probe, process, library).map_err(|error| match (probe.since, &probe.source) {
                    (Some(release), Source::Mark(mark)) if !library.marks.contains_key(mark) => {
                        Obstacle::TooOld(release)
                    }
                    _ => Obstacle::Unusable(format!("{error:#}")),
                })
            }
        };
        let Err(obstacle) = added else {
            usable.extend(probe.demand.map(|_| probe));
            continue;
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
    for (probe, obstacle) in &blocked {
        let group = probe.group.as_deref().unwrap_or("these");
        let fires_in_part = usable.iter().any(|other| other.group.is_some() && other.group == probe.group);
        let remedy = "restart the JVM with it, or launch it with jvmscope -c";
        let message = match obstacle {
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
    warnings.into_iter().for_each(notice::warn);
    Ok(sites)
}

fn missing(probe: &Probe, library: &Library) -> String {
    let file = library.path.file_name().unwrap_or_default().display();
    let names = library.marks.keys().map(|mark| mark.name.as_str());
    match &probe.source {
        Source::Mark(Mark { kind: MarkKind::Function, name, .. }) => {
            format!("its {file} has no function {name}, or only chooses one at run time")
        }
        Source::Mark(mark) => {
            match crate::script::nearest(&mark.name, names).filter(|near| *near != mark.name) {
                Some(near) => format!("its {file} has no mark {mark}; did you mean {near}?"),
                None => format!("its {file} has no mark {mark}"),
            }
        }
        Source::Function(name) => format!("its {file} has no function {name}"),
    }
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
