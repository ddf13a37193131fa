//! One probe of a run.

use std::rc::Rc;

use anyhow::Result;
use observer_ebpf::spec::Spec;
use observer_events::event::coverage::Family;
use observer_events::event::sample::SampleType;
use observer_events::event::{ProbeId, Value};
use observer_events::probe::{Mark, MarkKind, Read, Requirement};

use super::corrections::Correction;
use super::families::{Sheddable, account_of};
use super::gc_clues::GcClue;
use super::internal::InternalUse;
use super::providers::Provider;
use super::waits::WaitEdge;
use crate::capture::SpecTemplate;
use crate::hotspot::Substitute;
use crate::target::{Library, Site};

pub struct Probe {
    pub id: ProbeId,
    /// `None` for an internal probe on a function.
    pub mark: Option<Mark>,
    /// The best comes first.
    pub providers: Vec<Provider>,
    pub template: SpecTemplate,
    pub internal_use: Option<InternalUse>,
    /// `None` for a probe that is only for internal use.
    pub requirement: Option<Requirement>,
    /// The name in the tapsets, or else the name of the mark or function.
    pub name: String,
    pub group: Option<String>,
    /// The family that the tapsets give the probe.
    pub declared_family: Option<Family>,
    /// This is set if the overhead budget may detach the probe.
    pub family: Option<Family>,
    /// The JVM flag without which the mark does not fire.
    pub flag: Option<String>,
    /// The first JDK that has the mark.
    pub since: Option<u32>,
    pub reads: Vec<Read>,
    /// The kernel reads threads' blockers at this probe, or from this probe on.
    pub reads_blockers: bool,
    pub correction: Option<Correction>,
    pub wait_edge: Option<WaitEdge>,
    /// The stack depth that the sink wants.
    pub shown_frames: u16,
    /// An internal use may need more frames than the sink does.
    pub captured_frames: u16,
    pub sampled: Option<Sampled>,
}

/// A profile takes samples of this type at a probe. The positions are among the event's values.
#[derive(Clone, Copy)]
pub struct Sampled {
    pub sample_type: SampleType,
    pub class_at: Option<usize>,
    pub weight_at: Option<usize>,
    pub ends_wait: bool,
}

impl Probe {
    /// Whether this is a `gc__begin` whose values or stack come from the records after it.
    pub fn needs_lookahead(&self) -> bool {
        self.internal_use == Some(InternalUse::Gc(GcClue::Begin))
            && (self.shown_frames > 0
                || self.reads.iter().any(|read| matches!(read, Read::Pause(_) | Read::Corrected { .. })))
    }

    /// `None` unless the probe is on a kernel tracepoint or a system call. The number is its account.
    pub fn tracepoint(&self) -> Option<(&Mark, &SpecTemplate, u16)> {
        let mark = self.mark.as_ref().filter(|_| self.providers == [Provider::Kernel] && !self.is_timer())?;
        Some((mark, &self.template, account_of(self.family) as u16))
    }

    /// The number that an event with these `values` has in an argument, if it was read.
    pub fn number(&self, values: &[Value], arg: u8) -> Option<i64> {
        match values.get(self.reads.iter().position(|read| *read == Read::Int { arg })?)? {
            Value::Int(number) => Some(*number),
            _ => None,
        }
    }

    /// Likewise for a string, by the arguments that have its address and its length.
    pub fn text<'a>(&self, values: &'a [Value], [pointer, length]: [u8; 2]) -> Option<&'a Rc<str>> {
        values.get(self.reads.iter().position(|read| *read == Read::Text { pointer, length })?)?.text()
    }

    pub fn is_timer(&self) -> bool {
        self.mark.as_ref().is_some_and(|mark| mark.kind == MarkKind::Timer)
    }

    pub fn is_libjvm_usdt(&self) -> bool {
        matches!(self.mark, Some(Mark { kind: MarkKind::Usdt, library: None, .. }))
            && self.tracepoint().is_none()
    }

    pub fn is_instrumented(&self) -> bool {
        self.providers.contains(&Provider::Agent)
    }

    pub fn samples_allocations(&self) -> bool {
        self.providers.contains(&Provider::VmFunction(Substitute::AllocationSample))
    }

    pub fn corrects_allocation_sizes(&self) -> bool {
        matches!(self.correction, Some(Correction::AllocationSize { .. }))
    }

    /// Tells the kernel how to read the probe's values at each site.
    pub fn specs_at(&self, library: &Library, sites: Vec<Site>) -> Result<Vec<(Site, Spec)>> {
        let account = account_of(self.family) as u16;
        sites
            .into_iter()
            .map(|site| self.template.spec(Some(library), &site).map(|spec| (site, Spec { account, ..spec })))
            .collect()
    }

    /// The family with which the probe would be detached.
    fn detaches_with(&self) -> Option<Family> {
        use InternalUse::{FinalThreadName, Gc, ThreadStart};
        match self.internal_use {
            Some(Gc(_)) => Some(Family::Pauses),
            _ if self.is_instrumented() => None,
            None | Some(ThreadStart { .. } | FinalThreadName { .. }) => self.declared_family,
            // Without the other internal probes, names would be wrong, or a launched JVM would not be held.
            Some(_) => None,
        }
    }
}

/// Lets the overhead budget detach each family in which `sheddable` covers every requested probe.
pub fn assign_families(probes: &mut [Probe], sheddable: Sheddable) {
    for family in Family::ALL {
        let is_member = |probe: &Probe| probe.detaches_with() == Some(family);
        let requirements = Vec::from_iter(
            probes.iter().filter(|probe| is_member(probe)).filter_map(|probe| probe.requirement),
        );
        if !requirements.is_empty()
            && requirements.into_iter().all(|requirement| sheddable.covers(requirement))
        {
            for probe in probes.iter_mut().filter(|probe| is_member(probe)) {
                probe.family = Some(family);
            }
        }
    }
}

pub fn uses_agent(probes: &[Probe]) -> bool {
    probes.iter().any(Probe::is_instrumented)
}
