//! Every probe of a run: those of the plan, and the hooks that jvmscope adds for its own use.

use anyhow::Result;
use observer_ebpf::spec::Spec;
use observer_events::event::ProbeId;
use observer_events::event::coverage::Family;
use observer_events::probe::{Catalog, Demand, Mark, MarkKind, Plan, Read};
use observer_events::stream::{EventPipeline, Role};

use super::budget;
use super::collections::Clue;
use super::corrections::{self, Correction};
use super::hooks::{FunctionHook, Hook, Needs};
use super::unended::{self, Edge};
use crate::capture::Recipe;
use crate::hotspot::{self, Substitute};
use crate::target::{Library, Site};

pub enum Source {
    Mark(Mark),
    Function(&'static str),
    AgentFunction(&'static str),
    /// The agent's hooks, which are no probe of the kernel's.
    Agent,
}

pub struct Probe {
    pub source: Source,
    pub recipe: Recipe,
    pub hook: Option<Hook>,
    /// `None` for a probe that is only a hook.
    pub demand: Option<Demand>,
    /// The tapsets' name, or else the mark's.
    pub name: String,
    pub group: Option<String>,
    /// Set if the overhead budget may detach it.
    pub family: Option<Family>,
    pub flag: Option<String>,
    pub since: Option<u32>,
    pub reads: Vec<Read>,
    pub correction: Option<Correction>,
    pub wait_edge: Option<Edge>,
    /// The frames that the sink wants, and those that are captured, which a hook may need more of.
    pub shown_frames: u16,
    pub captured_frames: u16,
}

impl Probe {
    pub fn specs(&self, library: &Library) -> Result<Vec<(Site, Spec)>> {
        let sites = match &self.source {
            Source::Mark(mark) if matches!(self.correction, Some(Correction::MonitorResult(_))) => {
                hotspot::monitor_result_sites(library, mark)
            }
            Source::Mark(mark) => library.sites_with_returns(mark)?,
            Source::Function(name) | Source::AgentFunction(name) => {
                library.function(name).into_iter().collect()
            }
            Source::Agent => Vec::new(),
        };
        self.specs_at(library, sites)
    }

    /// It is a `gc__begin` whose values or stack come from the records after it.
    pub fn needs_foresight(&self) -> bool {
        self.hook == Some(Hook::Collection(Clue::Begin))
            && (self.shown_frames > 0
                || self.reads.iter().any(|read| matches!(read, Read::Pause(_) | Read::Corrected { .. })))
    }

    pub fn in_kernel(&self) -> Option<(&Mark, &Recipe)> {
        match &self.source {
            Source::Mark(mark) if mark.kind.is_in_kernel() && !self.is_timer() => Some((mark, &self.recipe)),
            _ => None,
        }
    }

    pub fn sizes_allocations(&self) -> bool {
        matches!(self.correction, Some(Correction::AllocationSize { .. }))
    }

    pub fn is_timer(&self) -> bool {
        matches!(&self.source, Source::Mark(mark) if mark.kind == MarkKind::Timer)
    }

    pub fn substitute(&self) -> Option<Substitute> {
        match &self.source {
            Source::Mark(mark) => Substitute::of(mark),
            _ => None,
        }
    }

    pub fn specs_at(&self, library: &Library, sites: Vec<Site>) -> Result<Vec<(Site, Spec)>> {
        let account = budget::account_of(self.family) as u32;
        sites
            .into_iter()
            .map(|site| self.recipe.spec(Some(library), &site).map(|spec| (site, Spec { account, ..spec })))
            .collect()
    }
}

/// By [`ProbeId`]. The plan's probes keep their ids, and their reads keep their positions.
pub fn assemble(
    mut plan: Plan,
    catalog: &Catalog,
    pipeline: &EventPipeline,
    launches: bool,
    instruments: bool,
) -> Vec<Probe> {
    let shown_frames: Vec<_> = plan.iter().map(|(_, probe)| probe.stack_depth).collect();
    let needs = Needs::of(&plan, pipeline, launches, instruments);
    let hooks = needs.hook_marks(&mut plan);
    let (edges, corrections) = (unended::edges(&mut plan, catalog), corrections::plan(&mut plan));

    let mut probes = Vec::new();
    for (id, probe) in plan.iter() {
        let hook = of_probe(&hooks, id);
        let own_flags = [
            (Spec::EMIT, id.index() < shown_frames.len()),
            (Spec::COUNTED, pipeline.wants(id)),
            (Spec::METHOD_ENTRY, pipeline.role(id) == Role::MethodEntry),
            (Spec::METHOD_RETURN, pipeline.role(id) == Role::MethodReturn),
            (Spec::CACHE_NAMES, pipeline.needs_only_names(id)),
        ];
        let flags = own_flags
            .iter()
            .filter(|(_, on)| *on)
            .fold(hook.map_or(0, Hook::flags), |all, (flag, _)| all | flag);
        let alias = catalog.on_mark(&probe.mark);
        let is_hooked = instruments && pipeline.role(id) != Role::Other;
        probes.push(Probe {
            source: if is_hooked { Source::Agent } else { Source::Mark(probe.mark.clone()) },
            recipe: Recipe::new(id, &probe.reads, flags, probe.stack_depth),
            hook,
            demand: pipeline.wants(id).then_some(probe.demand),
            name: alias.map_or_else(|| probe.mark.to_string(), |alias| alias.name.clone()),
            group: alias.map(|alias| alias.group.clone()),
            family: None,
            flag: alias.and_then(|alias| alias.flag.clone()).filter(|_| !is_hooked),
            since: alias.and_then(|alias| alias.since),
            reads: probe.reads.clone(),
            correction: of_probe(&corrections, id),
            wait_edge: of_probe(&edges, id),
            shown_frames: shown_frames.get(id.index()).copied().unwrap_or(0),
            captured_frames: probe.stack_depth,
        });
    }
    for FunctionHook { source, reads, hook, frames } in needs.function_hooks() {
        let (Source::Function(name) | Source::AgentFunction(name)) = source else { continue };
        probes.push(Probe {
            source,
            recipe: Recipe::new(ProbeId(probes.len() as u16), &reads, hook.flags(), frames),
            hook: Some(hook),
            demand: None,
            name: name.into(),
            group: None,
            family: None,
            flag: None,
            since: None,
            reads,
            correction: None,
            wait_edge: None,
            shown_frames: 0,
            captured_frames: frames,
        });
    }
    probes
}

fn of_probe<T: Copy>(list: &[(ProbeId, T)], probe: ProbeId) -> Option<T> {
    list.iter().find(|(known, _)| *known == probe).map(|(_, value)| *value)
}

pub fn instruments(probes: &[Probe]) -> bool {
    probes.iter().any(|probe| matches!(probe.source, Source::Agent))
}

/// Whether a JDK that was built without USDT probes has something to give.
pub fn work_without_marks(probes: &[Probe]) -> bool {
    let needs_no_mark =
        |probe: &Probe| matches!(&probe.source, Source::Mark(mark) if mark.kind != MarkKind::Usdt);
    instruments(probes) || probes.iter().any(needs_no_mark)
}
