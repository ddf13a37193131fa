//! Chooses a provider for each probe in one JVM, and so finds out which probes can fire there.

use anyhow::{Result, bail};
use observer_events::probe::{Mark, Requirement};

use super::gc_clues::GcClue;
use super::internal::InternalUse;
use super::probe::Probe;
use super::providers::{self, Obstacle, Provider};
use super::sites::{Missing, Sites};
use crate::hotspot::substitutes::{Context, TooOld};
use crate::hotspot::{self, Flags, Vm};
use crate::target::{Library, Process};

/// Which of the requested probes can fire in one JVM.
pub struct Assessment<'a> {
    pub sites: Sites,
    /// Each comes with the provider that serves it.
    pub usable: Vec<(&'a Probe, Provider)>,
    pub blocked: Vec<(&'a Probe, Obstacle)>,
    pub samples_allocations: bool,
    /// The libjvm lacks the symbols that give collections their causes.
    pub is_stripped: bool,
}

/// `running` is `None` for a launched JVM that has not started yet. It will get every flag that it needs.
pub fn assess<'a>(
    process: &Process,
    probes: &'a [Probe],
    libjvm: &Library,
    running: Option<(&Vm, &Flags)>,
) -> Result<Assessment<'a>> {
    let (pid, has_usdt) = (process.pid, libjvm.has_hotspot_marks());
    let mut chooser = Chooser { process, libjvm, running, sites: Sites::default() };
    let traces_every_allocation = probes.iter().any(|probe| {
        has_usdt
            && probe.name == "hotspot.object_alloc"
            && probe.flag.as_deref().is_some_and(|flag| chooser.flag_is_on(flag))
    });
    let is_redundant = |probe: &Probe| {
        let is_for_jdk_without_usdt =
            probe.mark.is_none() && probe.internal_use.is_some_and(InternalUse::prefers_usdt);
        has_usdt && is_for_jdk_without_usdt || traces_every_allocation && probe.samples_allocations()
    };

    let (mut usable, mut blocked, mut is_stripped) = (Vec::new(), Vec::new(), false);
    for probe in probes.iter().filter(|probe| !is_redundant(probe)) {
        let obstacle =
            match providers::first_usable(&probe.providers, |provider| chooser.attempt(probe, provider)) {
                Ok(Outcome::Provided(provider)) if probe.requirement.is_some() => {
                    usable.push((probe, provider));
                    continue;
                }
                Ok(_) => continue,
                Err(why @ (Obstacle::Missing(_) | Obstacle::NoUsdt))
                    if probe.requirement == Some(Requirement::Optional) =>
                {
                    tracing::debug!(%pid, "skipping an optional probe: {why:?}");
                    chooser.sites.silent.push(probe.name.clone());
                    continue;
                }
                Err(obstacle) => obstacle,
            };
        match (probe.requirement, probe.internal_use, obstacle) {
            (Some(_), _, obstacle) => blocked.push((probe, obstacle)),
            (
                None,
                Some(InternalUse::ClassUnloaded | InternalUse::InitBegin),
                Obstacle::Missing(why) | Obstacle::Unusable(why),
            ) => bail!("pid {pid} cannot be traced correctly without {}: {why}", probe.name),
            (None, Some(InternalUse::Gc(GcClue::Start)), _) => is_stripped = has_usdt,
            _ => {}
        }
    }
    let samples_allocations = !traces_every_allocation && probes.iter().any(Probe::samples_allocations);
    Ok(Assessment { sites: chooser.sites, usable, blocked, samples_allocations, is_stripped })
}

enum Outcome {
    Provided(Provider),
    /// The probe is a script's fallback for a probe point that this JVM has.
    Superseded,
}

struct Chooser<'a> {
    process: &'a Process,
    libjvm: &'a Library,
    running: Option<(&'a Vm, &'a Flags)>,
    sites: Sites,
}

impl Chooser<'_> {
    fn flag_is_on(&self, flag: &str) -> bool {
        self.running.is_none_or(|(vm, flags)| flags.is_on(vm, flag))
    }

    /// Adds the provider's sites, if it can serve.
    fn attempt(&mut self, probe: &Probe, provider: Provider) -> Result<Outcome, Obstacle> {
        match (provider, &probe.mark) {
            (Provider::Mark, Some(mark)) => return self.attempt_mark(probe, mark),
            (Provider::Mark, None) => return Err(Obstacle::Missing("it has no mark".into())),
            (Provider::VmFunction(substitute), _) => {
                let added =
                    self.sites.add_substitute(probe, substitute, Context::new(self.libjvm, self.running));
                let has_names = self.libjvm.has_full_symbols();
                added.map_err(|error| match error.downcast_ref() {
                    Some(TooOld(release)) => Obstacle::TooOld(*release),
                    None if has_names => unusable(error),
                    None => Obstacle::NoSymbols,
                })?
            }
            (Provider::VmSymbol(symbol), _) => {
                self.sites.add_symbol(probe, symbol, self.libjvm).map_err(unusable)?
            }
            // These have no sites in libjvm.
            (Provider::Agent | Provider::AgentSymbol(_), _) => {}
            (Provider::Kernel, _) => self.sites.in_kernel.extend(probe.family),
        }
        Ok(Outcome::Provided(provider))
    }

    fn attempt_mark(&mut self, probe: &Probe, mark: &Mark) -> Result<Outcome, Obstacle> {
        if probe.is_libjvm_usdt() && !self.libjvm.has_hotspot_marks() {
            return Err(Obstacle::NoUsdt);
        }
        if let Some(flag) = probe.flag.as_ref().filter(|flag| !self.flag_is_on(flag)) {
            return Err(Obstacle::FlagOff(flag.clone()));
        }
        if self.sites.is_superseded(mark, self.process, self.libjvm) {
            return Ok(Outcome::Superseded);
        }
        if probe.corrects_allocation_sizes() && hotspot::can_size_allocations(self.libjvm) {
            self.sites.add_sized_allocations(probe, mark, self.libjvm, self.running).map_err(unusable)?;
            return Ok(Outcome::Provided(Provider::Mark));
        }
        let Err(error) = self.sites.add_mark(probe, mark, self.process, self.libjvm) else {
            return Ok(Outcome::Provided(Provider::Mark));
        };
        let is_missing = error.is::<Missing>();
        Err(match probe.since.filter(|_| !self.libjvm.marks.contains_key(mark)) {
            Some(release) if !(is_missing && probe.requirement == Some(Requirement::Optional)) => {
                Obstacle::TooOld(release)
            }
            _ if is_missing => Obstacle::Missing(format!("{error:#}")),
            _ => unusable(error),
        })
    }
}

fn unusable(error: anyhow::Error) -> Obstacle {
    Obstacle::Unusable(format!("{error:#}"))
}
