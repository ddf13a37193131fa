//! Every probe of a run: those of the plan, and the hooks that jvmscope adds for its own use.

use anyhow::Result;
use observer_ebpf::spec::Spec;

use super::collections::{self, Clue};
use crate::capture::Recipe;
use crate::event::ProbeId;
use crate::hotspot::Substitute;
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
    /// Its interpreter exists, and no Java code has run.
    LaidOut,
    /// It is about to exit, and its last stacks must be named first.
    Shutdown,
    /// A monitor probe, whose substitute leaves values out. The monitor's address is at this position.
    Monitor(usize),
    /// The value at this position is the thread's name from here on.
    Names(usize),
    /// A thread begins. Its name is at the first position, and its Java id, if that is needed, at the second.
    Starts(usize, Option<usize>),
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
    pub reads: Vec<Read>,
    /// The frames that the sink wants, and those that are captured, which a hook may need more of.
    pub shown_frames: u16,
    pub captured_frames: u16,
}

impl Probe {
    pub fn specs(&self, library: &Library) -> Result<Vec<(Site, Spec)>> {
        let sites = match &self.source {
            Source::Mark(mark) => library.sites(mark),
            Source::Function(name) => library.function(name).into_iter().collect(),
        };
        self.specs_at(library, sites)
    }

    pub fn in_kernel(&self) -> Option<(&Mark, &Recipe)> {
        match &self.source {
            Source::Mark(mark) if mark.kind.is_in_kernel() => Some((mark, &self.recipe)),
            _ => None,
        }
    }

    pub fn substitute(&self) -> Option<Substitute> {
        match &self.source {
            Source::Mark(mark) => Substitute::of(mark),
            Source::Function(_) => None,
        }
    }

    pub fn specs_at(&self, library: &Library, sites: Vec<Site>) -> Result<Vec<(Site, Spec)>> {
        sites
            .into_iter()
            .map(|site| self.recipe.spec(Some(library), &site).map(|spec| (site, spec)))
            .collect()
    }
}

/// By [`ProbeId`]. The plan's probes keep their ids, and their reads keep their positions.
pub fn assemble(mut plan: Plan, catalog: &Catalog, shaper: &Shaper, launches: bool) -> Vec<Probe> {
    let planned = plan.iter().count();
    let explains_pauses = plan.iter().any(|(_, probe)| !facts(&probe.reads).is_empty());
    let shown_frames: Vec<_> = plan.iter().map(|(_, probe)| probe.stack_depth).collect();
    let has_stacks = shown_frames.iter().any(|frames| *frames > 0);
    // A pause runs on the VM thread, so its stack is that of the thread that asked for it.
    let is_pause = |mark: &Mark| matches!(mark.name.as_str(), "gc__begin" | "gc__end");
    let pause_frames = plan
        .iter()
        .filter(|(_, probe)| is_pause(&probe.mark))
        .map(|(_, probe)| probe.stack_depth)
        .max()
        .unwrap_or(0);
    let explains_pauses = explains_pauses || pause_frames > 0;
    let is_monitor = |mark: &Mark| {
        Substitute::of(mark).is_some_and(|substitute| substitute != Substitute::AllocationSample)
    };
    let monitors: Vec<_> = plan.iter().map(|(_, probe)| probe.mark.clone()).filter(is_monitor).collect();
    let mut hooks = Vec::new();
    let mut hook = |provider: &str, name: &str, make: &dyn Fn(&mut Plan, ProbeId) -> Hook| {
        if let Some(id) = plan.subscribe(&Mark::new(provider, name), Demand::Default) {
            hooks.push((id, make(&mut plan, id)));
        }
    };
    if planned > 0 {
        // A monitor probe's substitute has no Java id, and a brief thread is gone before that can be read.
        let needs_id = !launches && !monitors.is_empty();
        hook("hotspot", "thread__start", &|plan, id| {
            Hook::Starts(
                plan.capture(id, FIRST_TEXT),
                needs_id.then(|| plan.capture(id, Read::Int { arg: 3 })),
            )
        });
    }
    if has_stacks || (0..planned as u16).any(|id| shaper.needs_only_names(ProbeId(id))) {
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
            hook("hotspot", mark, &|plan, id| {
                plan.capture_stack(id, if mark == "vmops__request" { pause_frames } else { 0 });
                Hook::Collection(clue(plan.capture(id, FIRST_TEXT)))
            });
        }
    }
    hook("hotspot_jni", "DestroyJavaVM__entry", &|_, _| Hook::DestroyVm);
    if launches {
        hook("hotspot", "vm__init__begin", &|_, _| Hook::InitBegin);
        hook("hotspot", "class__initialization__required", &|_, _| Hook::LaidOut);
        if has_stacks {
            hook("hotspot", "vm__shutdown", &|_, _| Hook::Shutdown);
        }
    } else {
        for mark in &monitors {
            hook("hotspot", &mark.name, &|plan, id| Hook::Monitor(plan.capture(id, Read::Int { arg: 2 })));
        }
    }

    let mut probes = Vec::new();
    for (id, probe) in plan.iter() {
        let hook = hooks.iter().find(|(hooked, _)| *hooked == id).map(|(_, hook)| *hook);
        let flags = [
            (
                Spec::EMIT,
                id.index() < planned
                    || !matches!(hook, Some(Hook::ClassUnloaded | Hook::LaidOut | Hook::Shutdown)),
            ),
            (Spec::COUNTED, shaper.wants(id)),
            (Spec::METHOD_ENTRY, shaper.role(id) == Role::MethodEntry),
            (Spec::METHOD_RETURN, shaper.role(id) == Role::MethodReturn),
            (Spec::CACHE_NAMES, shaper.needs_only_names(id)),
            (Spec::FORGET_NAMES, hook == Some(Hook::ClassUnloaded)),
            (Spec::RENAMES, hook == Some(Hook::DestroyVm)),
            (Spec::HOLD, matches!(hook, Some(Hook::InitBegin | Hook::Shutdown))),
            (Spec::HOLD_FOR_LAYOUT, hook == Some(Hook::LaidOut)),
        ];
        let alias = catalog.on_mark(&probe.mark);
        probes.push(Probe {
            source: Source::Mark(probe.mark.clone()),
            recipe: Recipe::new(
                id,
                &probe.reads,
                flags.iter().filter(|(_, on)| *on).map(|(flag, _)| flag).sum(),
                probe.stack_depth,
            ),
            hook,
            facts: facts(&probe.reads),
            demand: shaper.wants(id).then_some(probe.demand),
            name: alias.map_or_else(|| probe.mark.to_string(), |alias| alias.name.clone()),
            group: alias.map(|alias| alias.group.clone()),
            flag: alias.and_then(|alias| alias.flag.clone()),
            since: alias.and_then(|alias| alias.since),
            reads: probe.reads.clone(),
            shown_frames: shown_frames.get(id.index()).copied().unwrap_or(0),
            captured_frames: probe.stack_depth,
        });
    }

    let mut function = |name: &'static str, read: Read, flags: u16, hook: Hook| {
        let captured_frames = if hook == Hook::Collection(Clue::SystemGc) { pause_frames } else { 0 };
        let recipe = Recipe::new(ProbeId(probes.len() as u16), &[read], flags, captured_frames);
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
            reads: vec![read],
            shown_frames: 0,
            captured_frames,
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
    if pause_frames > 0 {
        function("JVM_GC", Read::Int { arg: 1 }, Spec::EMIT, Hook::Collection(Clue::SystemGc));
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
