//! The probes that jvmscope adds for its own use. Each is attached only if the run needs it.

use observer_ebpf::spec::Spec;

use super::collections::{self, Clue};
use crate::event::ProbeId;
use crate::hotspot::Substitute;
use crate::probe::{Demand, Mark, Plan, Read};
use crate::stream::Shaper;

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
    ClassesRedefined,
    Collection(Clue),
}

impl Hook {
    /// What the kernel does for it, as flags of [`Spec`].
    pub fn flags(self) -> u16 {
        match self {
            Self::CreateVm | Self::Shutdown => Spec::HOLD,
            Self::InitBegin => Spec::EMIT | Spec::HOLD,
            Self::LaidOut => Spec::HOLD_FOR_LAYOUT,
            Self::ClassUnloaded => Spec::FORGET_NAMES,
            Self::ClassesRedefined => Spec::FORGET_NAMES | Spec::EMIT,
            Self::Names(_) | Self::DestroyVm => Spec::EMIT | Spec::RENAMES,
            Self::Starts(..) | Self::LastName(_) | Self::Monitor(_) | Self::Collection(_) => Spec::EMIT,
        }
    }
}

/// A hook on the entry of one of the VM's functions, if this JDK has it.
pub struct FunctionHook {
    pub name: &'static str,
    pub read: Read,
    pub hook: Hook,
    pub frames: u16,
}

pub struct Needs {
    launches: bool,
    has_probes: bool,
    has_stacks: bool,
    caches_methods: bool,
    selects_threads: bool,
    explains_pauses: bool,
    /// A pause runs on the VM thread, so its stack is that of the thread that asked for it.
    pause_frames: u16,
    /// The marks that may be served by substitutes.
    monitors: Vec<String>,
}

impl Needs {
    pub fn of(plan: &Plan, shaper: &Shaper, launches: bool) -> Self {
        let probes = || plan.iter().map(|(_, probe)| probe);
        let pauses = probes().filter(|probe| matches!(probe.mark.name.as_str(), "gc__begin" | "gc__end"));
        let pause_frames = pauses.map(|probe| probe.stack_depth).max().unwrap_or(0);
        let substituted = |mark: &&Mark| {
            !launches && Substitute::of(mark).is_some_and(|kind| kind != Substitute::AllocationSample)
        };
        Self {
            launches,
            has_probes: probes().next().is_some(),
            has_stacks: probes().any(|probe| probe.stack_depth > 0),
            caches_methods: plan.iter().any(|(id, _)| shaper.needs_only_names(id)),
            selects_threads: shaper.selects_threads(),
            explains_pauses: pause_frames > 0
                || probes().flat_map(|probe| &probe.reads).any(|read| matches!(read, Read::Pause(_))),
            pause_frames,
            monitors: probes()
                .map(|probe| &probe.mark)
                .filter(substituted)
                .map(|mark| mark.name.clone())
                .collect(),
        }
    }

    /// Adds the marks to `plan`, with what each must read.
    pub fn hook_marks(&self, plan: &mut Plan) -> Vec<(ProbeId, Hook)> {
        let mut hooks = Vec::new();
        let mut hook = |needed: bool, name: &str, make: &dyn Fn(&mut Plan, ProbeId) -> Hook| {
            let (provider, name) = name.split_once(':').unwrap_or(("hotspot", name));
            if needed && let Some(id) = plan.subscribe(&Mark::new(provider, name), Demand::Default) {
                hooks.push((id, make(plan, id)));
            }
        };
        hook(self.has_probes, "thread__start", &|plan, id| {
            // A monitor probe's substitute has no Java id, and a brief thread is gone before that can be read.
            let java_id = (!self.monitors.is_empty()).then(|| plan.capture(id, Read::Int { arg: 3 }));
            Hook::Starts(plan.capture(id, FIRST_TEXT), java_id)
        });
        hook(self.selects_threads, "thread__stop", &|plan, id| Hook::LastName(plan.capture(id, FIRST_TEXT)));
        hook(true, "hotspot_jni:DestroyJavaVM__entry", &|_, _| Hook::DestroyVm);
        hook(self.has_stacks || self.caches_methods, "class__unloaded", &|_, _| Hook::ClassUnloaded);
        hook(self.launches, "vm__init__begin", &|_, _| Hook::InitBegin);
        hook(self.launches, "class__initialization__required", &|_, _| Hook::LaidOut);
        hook(self.launches && self.has_stacks, "vm__shutdown", &|_, _| Hook::Shutdown);
        for name in &self.monitors {
            hook(true, name, &|plan, id| Hook::Monitor(plan.capture(id, Read::Int { arg: 2 })));
        }

        let mut clue = |name: &str, make: &dyn Fn(&mut Plan, ProbeId) -> Clue| {
            hook(self.explains_pauses, name, &|plan, id| Hook::Collection(make(plan, id)));
        };
        clue("gc__begin", &|_, _| Clue::Begin);
        clue("gc__end", &|_, _| Clue::End);
        clue("vmops__begin", &|plan, id| Clue::Operation(plan.capture(id, FIRST_TEXT)));
        clue("mem__pool__gc__begin", &|plan, id| Clue::Manager(plan.capture(id, FIRST_TEXT)));
        clue("vmops__request", &|plan, id| {
            plan.capture_stack(id, self.pause_frames);
            Clue::Request(plan.capture(id, FIRST_TEXT))
        });
        hooks
    }

    pub fn function_hooks(&self) -> Vec<FunctionHook> {
        let on = |name, arg, hook| FunctionHook { name, read: Read::Int { arg }, hook, frames: 0 };
        let mut hooks = Vec::new();
        if self.has_probes {
            // A thread that renames itself passes the whole name here, before the kernel cuts it.
            let name = "_ZN2os22set_native_thread_nameEPKc";
            hooks.push(FunctionHook {
                name,
                read: Read::NulTerminated { pointer: 1 },
                hook: Hook::Names(0),
                frames: 0,
            });
        }
        if self.has_stacks || self.caches_methods {
            hooks.push(on("_ZN18VM_RedefineClasses4doitEv", 1, Hook::ClassesRedefined));
        }
        if self.explains_pauses {
            hooks.extend(
                collections::FUNCTIONS.map(|(name, arg, clue)| on(name, arg, Hook::Collection(clue))),
            );
        }
        if self.pause_frames > 0 {
            hooks.push(FunctionHook {
                frames: self.pause_frames,
                ..on("JVM_GC", 1, Hook::Collection(Clue::SystemGc))
            });
        }
        if self.launches {
            hooks.push(on("JNI_CreateJavaVM", 3, Hook::CreateVm));
        }
        hooks
    }
}
