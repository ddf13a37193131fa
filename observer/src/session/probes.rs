//! Every probe of a run: those of the plan, and the hooks that jvmscope adds for its own use.

use anyhow::Result;
use observer_ebpf::spec::Spec;

use super::collections::{self, Clue};
use crate::capture::Recipe;
use crate::event::ProbeId;
use crate::probe::{Catalog, Demand, Mark, PauseFact, Plan, Read};
use crate::stream::{Role, Shaper};
use crate::target::{Library, Site};

const FIRST_TEXT: Read = Read::Text { pointer: 1, length: 2 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// A launched JVM's options have not been parsed yet.
    CreateVm,
    /// They have, and nothing has read the flags yet.
    InitBegin,
    /// The value at this position is the thread's name from here on.
    Names(usize),
    /// The launcher's thread has left `main`, and attaches again under a new name.
    DestroyVm,
    /// The value at this position is the name that the thread ends with.
    LastName(usize),
    ClassUnloaded,
    Collection(Clue),
}

pub enum Source {
    Mark(Mark),
    Function(&'static str),
}

pub struct Probe {
    pub source: Source,
    pub recipe: Recipe,
    pub hook: Option<Hook>,
    /// The positions of the values that are not in its records.
    pub facts: Vec<(usize, PauseFact)>,
    /// `None` for a probe that is only a hook.
    pub demand: Option<Demand>,
    /// The tapsets' name, or else the mark's.
    pub name: String,
    pub group: Option<String>,
    pub flag: Option<String>,
    pub since: Option<u32>,
}

impl Probe {
    pub fn specs(&self, library: &Library) -> Result<Vec<(Site, Spec)>> {
        let sites = match &self.source {
            Source::Mark(mark) => library.sites(mark),
            Source::Function(name) => library.function(name).into_iter().collect(),
        };
        sites.into_iter().map(|site| self.recipe.spec(library, &site).map(|spec| (site, spec))).collect()
    }
}

/// By [`ProbeId`]. The plan's probes keep their ids, and their reads keep their positions.
pub fn assemble(mut plan: Plan, catalog: &Catalog, shaper: &Shaper, launches: bool) -> Vec<Probe> {
    let planned = plan.iter().count();
    let explains_pauses = plan.iter().any(|(_, probe)| !facts(&probe.reads).is_empty());
    let mut hooks = Vec::new();
    let mut hook = |provider: &str, name: &str, make: &dyn Fn(&mut Plan, ProbeId) -> Hook| {
        if let Some(id) = plan.subscribe(&Mark::new(provider, name), Demand::Default) {
            hooks.push((id, make(&mut plan, id)));
        }
    };
    if planned > 0 {
        hook("hotspot", "thread__start", &|plan, id| Hook::Names(plan.capture(id, FIRST_TEXT)));
    }
    if (0..planned as u16).any(|id| shaper.needs_only_names(ProbeId(id))) {
        hook("hotspot", "class__unloaded", &|_, _| Hook::ClassUnloaded);
    }
    if shaper.selects_threads() {
        hook("hotspot", "thread__stop", &|plan, id| Hook::LastName(plan.capture(id, FIRST_TEXT)));
    }
    if explains_pauses {
        hook("hotspot", "gc__begin", &|_, _| Hook::Collection(Clue::Begin));
        hook("hotspot", "gc__end", &|_, _| Hook::Collection(Clue::End));
        let named = [
            ("vmops__request", Clue::Request as fn(usize) -> Clue),
            ("vmops__begin", Clue::Operation),
            ("mem__pool__gc__begin", Clue::Manager),
        ];
        for (mark, clue) in named {
            hook("hotspot", mark, &|plan, id| Hook::Collection(clue(plan.capture(id, FIRST_TEXT))));
        }
    }
    hook("hotspot_jni", "DestroyJavaVM__entry", &|_, _| Hook::DestroyVm);
    if launches {
        hook("hotspot", "vm__init__begin", &|_, _| Hook::InitBegin);
    }

    let mut probes = Vec::new();
    for (id, probe) in plan.iter() {
        let hook = hooks.iter().find(|(hooked, _)| *hooked == id).map(|(_, hook)| *hook);
        let flags = [
            (Spec::EMIT, id.index() < planned || hook != Some(Hook::ClassUnloaded)),
            (Spec::COUNTED, shaper.wants(id)),
            (Spec::METHOD_ENTRY, shaper.role(id) == Role::MethodEntry),
            (Spec::METHOD_RETURN, shaper.role(id) == Role::MethodReturn),
            (Spec::CACHE_NAMES, shaper.needs_only_names(id)),
            (Spec::FORGET_NAMES, hook == Some(Hook::ClassUnloaded)),
            (Spec::RENAMES, hook == Some(Hook::DestroyVm)),
            (Spec::HOLD, hook == Some(Hook::InitBegin)),
        ];
        let alias = catalog.on_mark(&probe.mark);
        probes.push(Probe {
            source: Source::Mark(probe.mark.clone()),
            recipe: Recipe::new(
                id,
                &probe.reads,
                flags.iter().filter(|(_, on)| *on).map(|(flag, _)| flag).sum(),
            ),
            hook,
            facts: facts(&probe.reads),
            demand: shaper.wants(id).then_some(probe.demand),
            name: alias.map_or_else(|| probe.mark.to_string(), |alias| alias.name.clone()),
            group: alias.map(|alias| alias.group.clone()),
            flag: alias.and_then(|alias| alias.flag.clone()),
            since: alias.and_then(|alias| alias.since),
        });
    }

    let mut function = |name: &'static str, read: Read, flags: u16, hook: Hook| {
        let recipe = Recipe::new(ProbeId(probes.len() as u16), &[read], flags);
        let source = Source::Function(name);
        probes.push(Probe {
            source,
            recipe,
            hook: Some(hook),
            facts: Vec::new(),
            demand: None,
            name: name.into(),
            group: None,
            flag: None,
            since: None,
        });
    };
    if planned > 0 {
        // A thread that renames itself passes the whole name here, before the kernel cuts it.
        let flags = Spec::EMIT | Spec::RENAMES;
        function(
            "_ZN2os22set_native_thread_nameEPKc",
            Read::NulTerminated { pointer: 1 },
            flags,
            Hook::Names(0),
        );
    }
    for (name, arg, clue) in collections::FUNCTIONS.into_iter().filter(|_| explains_pauses) {
        function(name, Read::Int { arg }, Spec::EMIT, Hook::Collection(clue));
    }
    if launches {
        function("JNI_CreateJavaVM", Read::Int { arg: 3 }, Spec::HOLD, Hook::CreateVm);
    }
    probes
}

fn facts(reads: &[Read]) -> Vec<(usize, PauseFact)> {
    let fact = |(position, read): (usize, &Read)| {
        if let Read::Pause(fact) = read { Some((position, *fact)) } else { None }
    };
    reads.iter().enumerate().filter_map(fact).collect()
}
