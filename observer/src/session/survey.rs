//! What a running JVM could show, for `ps` and `doctor`. Only [`Surveyor::try_probe`] touches it.

use anyhow::{Context, Result};
use observer_events::event::jvm::JvmInfo;
use observer_events::event::{Event, Flow, Pid, Sink, Update};
use observer_events::probe::{Catalog, Plan, Requirement};
use observer_events::stream::{EventPipeline, Filter};

use super::jvm::VmReader;
use super::probes::{self, Assessment, Obstacle, Probe, Provider, Sites};
use super::targets::{Mapping, RunningJvm};
use crate::capture::Capture;
use crate::target::{self, Process};
use crate::unwind::ProbeSymbolizer;

/// A JVM fires this probe only once, as it exits.
const HARMLESS_PROBE: &str = "hotspot.vm_shutdown";
/// Every libjvm exports this, and calls it only as it exits.
const HARMLESS_FUNCTION: &str = "JVM_Halt";

/// How much of an event group can fire.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Availability {
    Full,
    Partial,
    #[default]
    None,
}

#[derive(Default)]
pub struct Group {
    pub name: String,
    pub availability: Availability,
    /// Some of its events come from USDT probes, and some from the VM's functions.
    pub uses_usdt: bool,
    pub uses_functions: bool,
    pub missing_flag: Option<String>,
    pub needs_usdt: bool,
    pub needs_symbols: bool,
    /// What else keeps a probe from firing.
    pub fault: Option<String>,
}

impl Group {
    pub fn providers(&self) -> Vec<&'static str> {
        let used = [(self.uses_usdt, Provider::USDT), (self.uses_functions, Provider::VM_FUNCTIONS)];
        used.into_iter().filter_map(|(is_used, name)| is_used.then_some(name)).collect()
    }
}

pub struct Survey {
    pub info: JvmInfo,
    pub groups: Vec<Group>,
    /// Where its libjvm lacks its symbols, this says what to install.
    pub missing_symbols: Option<String>,
    pub stacks: Result<()>,
    pub counters: Result<()>,
}

/// Every probe of the catalogue, planned as a trace would.
pub struct Surveyor {
    probes: Vec<Probe>,
}

struct Discard;

impl Sink for Discard {
    fn event(&mut self, _: &Event<'_>, _: &mut Vec<u8>) -> Flow {
        Flow::Continue
    }

    fn update(&mut self, _: Update<'_>, _: &mut Vec<u8>) -> Flow {
        Flow::Continue
    }
}

impl Surveyor {
    pub fn new(catalog: &Catalog) -> Result<Self> {
        let mut plan =
            Plan::of_aliases(&catalog.aliases, Requirement::Default, 0).context("too many probes")?;
        let pipeline = EventPipeline::new(&mut plan, catalog, Filter::default(), Box::new(Discard));
        Ok(Self { probes: probes::assemble(plan, catalog, &pipeline, false, false) })
    }

    pub fn one(&self, pid: Pid) -> Result<Survey> {
        self.survey(&RunningJvm::open(pid)?)
    }

    /// Surveys every JVM that is up, and lists those that cannot be read.
    pub fn all(&self) -> Result<Vec<(Pid, Result<Survey>)>> {
        let surveyed = |process: Process| {
            let pid = process.pid;
            let survey = Mapping::find(process).transpose()?.and_then(|mapping| {
                let vm = mapping.read_vm()?;
                vm.is_initialised().then(|| self.survey(&RunningJvm::new(mapping, vm)?)).transpose()
            });
            let still_a_jvm = || Process::open(pid).is_ok_and(|process| process.looks_like_a_jvm());
            survey.transpose().filter(|survey| survey.is_ok() || still_a_jvm()).map(|survey| (pid, survey))
        };
        Ok(target::threaded_processes()?.filter_map(surveyed).collect())
    }

    pub fn survey(&self, jvm: &RunningJvm) -> Result<Survey> {
        let RunningJvm { process, libjvm, reader: VmReader { vm, flags, .. }, .. } = jvm;
        let has_usdt = libjvm.has_hotspot_marks();
        let assessment = probes::assess(process, &self.probes, libjvm, Some((vm, flags)))?;
        // The kernel's probes are the same for every JVM.
        let of_jvm = self.probes.iter().filter(|probe| probe.tracepoint().is_none());
        let mut names = Vec::from_iter(of_jvm.filter_map(|probe| probe.group.as_deref()));
        names.sort_unstable();
        names.dedup();
        Ok(Survey {
            info: vm.info(flags, process, has_usdt),
            groups: names.into_iter().map(|name| group(name, &assessment)).collect(),
            missing_symbols: (assessment.is_stripped || !libjvm.has_full_symbols())
                .then(|| target::debug_symbols_remedy(&libjvm.path, vm.release().unwrap_or(0))),
            stacks: vm
                .thread_layout(flags)
                .and_then(|threads| ProbeSymbolizer::new(vm, flags, threads))
                .map(drop),
            counters: vm.counters().map(drop),
        })
    }

    /// Attaches one probe to the JVM, checks that it is there, and detaches it.
    pub fn try_probe(&self, jvm: &RunningJvm, capture: &mut Capture) -> Result<()> {
        let RunningJvm { process, libjvm, .. } = jvm;
        let probe = self.probes.iter().find(|probe| probe.name == HARMLESS_PROBE).context(HARMLESS_PROBE)?;
        let (mut sites, mut attachment) = (Sites::default(), capture.allocate_slot(process.pid)?);
        match libjvm.has_hotspot_marks() {
            true => sites.add_mark(probe, probe.mark.as_ref().context(HARMLESS_PROBE)?, process, libjvm)?,
            false => sites.add_symbol(probe, HARMLESS_FUNCTION, libjvm)?,
        }
        let _links = sites.attach(capture, &mut attachment, libjvm)?;
        sites.check_attached(process, libjvm)
    }
}

fn group(name: &str, Assessment { usable, blocked, .. }: &Assessment<'_>) -> Group {
    let mut group = Group { name: name.into(), ..Group::default() };
    let belongs = |probe: &Probe| probe.group.as_deref() == Some(name);
    for (probe, obstacle) in blocked.iter().filter(|(probe, _)| belongs(probe)) {
        match obstacle {
            Obstacle::FlagOff(flag) => group.missing_flag = Some(flag.clone()),
            Obstacle::Missing(why) | Obstacle::Unusable(why) => {
                group.fault = Some(format!("{} is disabled: {why}", probe.name))
            }
            Obstacle::NoUsdt => group.needs_usdt = true,
            Obstacle::NoSymbols => group.needs_symbols = true,
            Obstacle::TooOld(_) => {}
        }
    }
    let is_full =
        group.missing_flag.is_none() && group.fault.is_none() && !group.needs_usdt && !group.needs_symbols;
    for (_, provider) in usable.iter().filter(|(probe, _)| belongs(probe)) {
        group.availability = if is_full { Availability::Full } else { Availability::Partial };
        group.uses_usdt |= *provider == Provider::Mark;
        group.uses_functions |= *provider != Provider::Mark;
    }
    group
}
