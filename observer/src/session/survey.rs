//! What a running JVM could show, for `ps` and `doctor`. Only [`Surveyor::try_probe`] touches it.

use std::time::Duration;

use anyhow::{Context, Result};
use observer_events::event::facts::{JvmInfo, Safepoint};
use observer_events::event::{Event, Flow, Pid, Sink, Update};
use observer_events::probe::{Catalog, Demand, Plan};
use observer_events::stream::{EventPipeline, Filter};

use super::candidate::{Candidate, Mapping};
use super::coverage::{self, Assessment, Obstacle};
use super::names::Names;
use super::probes::{self, Probe};
use super::sites::Sites;
use crate::capture::Capture;
use crate::hotspot::{Flags, FrameNames};
use crate::target::{self, Process};

/// A JVM fires it once, as it ends.
const HARMLESS_PROBE: &str = "hotspot.vm_shutdown";

/// How much of an event group can fire.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Whole,
    Part,
    Nothing,
}

pub struct Group {
    pub name: String,
    pub reach: Reach,
    pub missing_flag: Option<String>,
    /// What else keeps a probe from firing.
    pub fault: Option<String>,
}

pub struct Survey {
    pub info: JvmInfo,
    pub groups: Vec<Group>,
    pub is_stripped: bool,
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
        let mut plan = Plan::of_aliases(&catalog.aliases, Demand::Default, 0).context("too many probes")?;
        let pipeline = EventPipeline::new(&mut plan, catalog, Filter::default(), Box::new(Discard));
        Ok(Self { probes: probes::assemble(plan, catalog, &pipeline, false, false) })
    }

    pub fn one(&self, pid: Pid) -> Result<Survey> {
        self.survey(Candidate::examine(pid)?)
    }

    /// Every JVM that is up, with those that cannot be read.
    pub fn all(&self) -> Result<Vec<(Pid, Result<Survey>)>> {
        let surveyed = |process: Process| {
            let pid = process.pid;
            let survey = Mapping::find(process).transpose()?.and_then(|mapping| {
                let vm = mapping.read_vm()?;
                vm.is_up().then(|| self.survey(Candidate { mapping, vm })).transpose()
            });
            let still_a_jvm = || Process::open(pid).is_ok_and(|process| process.looks_like_a_jvm());
            survey.transpose().filter(|survey| survey.is_ok() || still_a_jvm()).map(|survey| (pid, survey))
        };
        Ok(target::threaded_processes()?.filter_map(surveyed).collect())
    }

    fn survey(&self, Candidate { mapping, vm }: Candidate) -> Result<Survey> {
        let (flags, has_probes) = (Flags::locate(&vm)?, mapping.library.has_hotspot_marks());
        let assess =
            || coverage::assess(&mapping.process, &self.probes, &mapping.library, Some((&vm, &flags)));
        let assessment = has_probes.then(assess).transpose()?;
        let mut names = Vec::from_iter(self.probes.iter().filter_map(|probe| probe.group.as_deref()));
        names.sort_unstable();
        names.dedup();
        Ok(Survey {
            info: vm.info(&flags, &mapping.process, has_probes),
            groups: names.into_iter().map(|name| group(name, assessment.as_ref())).collect(),
            is_stripped: assessment.is_some_and(|assessment| assessment.is_stripped),
            stacks: vm
                .thread_layout(&flags)
                .and_then(|threads| FrameNames::new(&vm, &flags, threads))
                .map(drop),
            counters: vm.counters().map(drop),
        })
    }

    /// The safepoint under way, after waiting to see whether one lasts. `None` if that cannot be told.
    pub fn safepoint(pid: Pid) -> Option<Safepoint> {
        let Candidate { mapping, vm } = Candidate::examine(pid).ok()?;
        let flags = Flags::locate(&vm).ok()?;
        let mut names = Names::new(vm, flags);
        if (1..Safepoint::STALLED_NS).contains(&names.safepoint(&mapping.process)?.elapsed_ns) {
            std::thread::sleep(Duration::from_nanos(Safepoint::STALLED_NS));
        }
        names.safepoint(&mapping.process)
    }

    /// Puts one probe into the JVM, checks that it is there, and takes it out.
    pub fn try_probe(&self, pid: Pid, capture: &mut Capture) -> Result<()> {
        let Mapping { process, library, .. } = Candidate::examine(pid)?.mapping;
        let probe = self.probes.iter().find(|probe| probe.name == HARMLESS_PROBE).context(HARMLESS_PROBE)?;
        let (mut sites, mut attachment) = (Sites::default(), capture.admit(pid)?);
        sites.add(probe, &process, &library)?;
        let _links = sites.attach(capture, &mut attachment, &library)?;
        sites.check_attached(&process, &library)
    }
}

fn group(name: &str, assessment: Option<&Assessment<'_>>) -> Group {
    let mut group = Group { name: name.into(), reach: Reach::Nothing, missing_flag: None, fault: None };
    let Some(Assessment { usable, blocked, .. }) = assessment else { return group };
    let belongs = |probe: &Probe| probe.group.as_deref() == Some(name);
    for (probe, obstacle) in blocked.iter().filter(|(probe, _)| belongs(probe)) {
        match obstacle {
            Obstacle::FlagOff(flag) => group.missing_flag = Some(flag.clone()),
            Obstacle::Unusable(why) => group.fault = Some(format!("{} is disabled: {why}", probe.name)),
            Obstacle::TooOld(_) | Obstacle::NoMarks => {}
        }
    }
    if usable.iter().any(|probe| belongs(probe)) {
        let is_whole = group.missing_flag.is_none() && group.fault.is_none();
        group.reach = if is_whole { Reach::Whole } else { Reach::Part };
    }
    group
}
