//! The probes that jvmscope adds for its own use. Each is attached only if the run needs it.

use observer_agent::control::probe;
use observer_ebpf::spec::Spec;
use observer_events::event::ProbeId;
use observer_events::probe::{Demand, Mark, Plan, Read};
use observer_events::stream::{EventPipeline, Role};

use super::collections::{self, Clue};
use super::probes::Source;
use crate::hotspot::Substitute;

const FIRST_TEXT: Read = Read::Text { pointer: 1, length: 2 };
/// Those of the agent's own class, on top of a call's stack.
const HOOK_FRAMES: u16 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// A launched JVM's options have not been parsed yet. This thread will be its `main`.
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
    /// The agent gives a thread's name and Java id, or an empty name and 0.
    Announced,
    /// The stack of the agent's next call, of which this many frames are wanted.
    CallStack(u16),
    /// The agent has no room, in a launched JVM.
    PoolFull,
    /// The JVM stops for a batch of the agent's classes, or runs again.
    Rewriting,
}

impl Hook {
    /// What the kernel does for it, as flags of [`Spec`].
    pub fn flags(self) -> u16 {
        match self {
            Self::Shutdown => Spec::HOLD,
            Self::PoolFull => Spec::PAUSE,
            Self::CreateVm | Self::InitBegin => Spec::EMIT | Spec::HOLD,
            Self::LaidOut => Spec::HOLD_FOR_LAYOUT,
            Self::ClassUnloaded => Spec::FORGET_NAMES,
            Self::ClassesRedefined => Spec::FORGET_NAMES | Spec::EMIT,
            Self::Names(_) | Self::DestroyVm => Spec::EMIT | Spec::RENAMES,
            Self::Announced => Spec::EMIT | Spec::FOLLOW_SWITCHES,
            Self::Starts(..)
            | Self::LastName(_)
            | Self::Monitor(_)
            | Self::Collection(_)
            | Self::Rewriting
            | Self::CallStack(_) => Spec::EMIT,
        }
    }
}

/// A hook on the entry of one of the agent's functions, or of one of the VM's if this JDK has it.
pub struct FunctionHook {
    pub source: Source,
    pub reads: Vec<Read>,
    pub hook: Hook,
    pub frames: u16,
}

pub struct Needs {
    launches: bool,
    /// With `--instrument`: the frames that calls are to have.
    call_frames: Option<u16>,
    has_probes: bool,
    has_stacks: bool,
    examines_waits: bool,
    /// Allocations may come from a substitute.
    sizes_allocations: bool,
    caches_methods: bool,
    selects_threads: bool,
    explains_pauses: bool,
    /// A pause runs on the VM thread, so its stack is that of the thread that asked for it.
    pause_frames: u16,
    /// The marks that may be served by substitutes.
    monitors: Vec<String>,
}

impl Needs {
    pub fn of(plan: &Plan, pipeline: &EventPipeline, launches: bool, instruments: bool) -> Self {
        let probes = || plan.iter().map(|(_, probe)| probe);
        let pauses = probes().filter(|probe| matches!(probe.mark.name.as_str(), "gc__begin" | "gc__end"));
        let pause_frames = pauses.map(|probe| probe.stack_depth).max().unwrap_or(0);
        let substituted = |mark: &&Mark| {
            !launches && Substitute::of(mark).is_some_and(|kind| kind != Substitute::AllocationSample)
        };
        let corrects =
            |mark: &str| probes().any(|probe| probe.mark.name == mark && probe.corrected().is_some());
        let calls = plan.iter().filter(|(id, _)| pipeline.role(*id) != Role::Other);
        Self {
            launches,
            call_frames: calls.map(|(_, probe)| probe.stack_depth).max().filter(|_| instruments),
            has_probes: probes().next().is_some(),
            has_stacks: probes().any(|probe| probe.stack_depth > 0 || probe.mark == Mark::profile()),
            examines_waits: plan.wants_unended_waits,
            sizes_allocations: corrects("object__alloc"),
            caches_methods: !instruments && plan.iter().any(|(id, _)| pipeline.needs_only_names(id)),
            selects_threads: pipeline.selects_threads(),
            explains_pauses: pause_frames > 0
                || corrects("gc__begin")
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
            // A substitute has no Java id, and a brief thread is gone before that can be read.
            let java_id = (!self.monitors.is_empty() || self.sizes_allocations)
                .then(|| plan.capture(id, Read::Int { arg: 3 }));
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
        let on = |name, arg, hook| FunctionHook {
            source: Source::Function(name),
            reads: vec![Read::Int { arg }],
            hook,
            frames: 0,
        };
        let mut hooks = Vec::new();
        if self.has_probes {
            // A thread that renames itself passes the whole name here, before the kernel cuts it.
            hooks.push(FunctionHook {
                reads: vec![Read::NulTerminated { pointer: 1 }],
                ..on("_ZN2os22set_native_thread_nameEPKc", 1, Hook::Names(0))
            });
        }
        if self.has_stacks || self.caches_methods || self.examines_waits {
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
            // Both are for a JDK that has no marks. The VM starts its first thread before any class of the program loads.
            hooks.push(on("JVM_StartThread", 1, Hook::LaidOut));
            hooks.push(on("jni_DestroyJavaVM", 1, Hook::DestroyVm));
        }
        if self.launches && self.has_stacks {
            // For a JDK that has no marks. Only the first survives stripping, and it sees only `System.exit`.
            let exits = ["JVM_Halt", "_Z11before_exitP10JavaThread", "_Z11before_exitP10JavaThreadb"];
            hooks.extend(exits.map(|name| on(name, 1, Hook::Shutdown)));
        }
        if let Some(frames) = self.call_frames {
            let of_agent =
                |name, hook| FunctionHook { source: Source::AgentFunction(name), ..on(name, 1, hook) };
            let reads = vec![Read::NulTerminated { pointer: 1 }, Read::Int { arg: 2 }];
            hooks.push(FunctionHook { reads, ..of_agent(probe::THREAD, Hook::Announced) });
            hooks.push(of_agent(probe::STOP, Hook::Rewriting));
            hooks.extend(self.launches.then(|| of_agent(probe::FULL, Hook::PoolFull)));
            hooks.extend((frames > 0).then(|| FunctionHook {
                frames: frames + HOOK_FRAMES,
                ..of_agent(probe::STACK, Hook::CallStack(frames))
            }));
        }
        hooks
    }
}
