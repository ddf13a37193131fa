//! The probes that jvmscope adds for its own use. Each is attached only if the run needs it.

use observer_agent::control::probe;
use observer_ebpf::spec::Spec;
use observer_events::event::ProbeId;
use observer_events::probe::{Mark, Plan, Read, Requirement};
use observer_events::stream::{EventPipeline, Role};

use super::gc_clues::{self, GcClue};
use super::providers::Provider;

const FIRST_TEXT: Read = Read::Text { pointer: 1, length: 2 };
/// The agent's own class puts this many frames on top of a call's stack.
const AGENT_FRAMES: u16 = 2;

/// What jvmscope itself does with a probe's events. A field named `*_at` is a position among the event's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InternalUse {
    /// A launched JVM has not parsed its options yet. This thread will be its `main`.
    CreateVm,
    /// The JVM has parsed its options, and nothing has read the flags yet.
    InitBegin,
    /// The JVM's interpreter exists, and no Java code has run.
    BeforeJavaCode,
    /// The JVM is about to exit, and its last stacks must be symbolized first.
    VmExit,
    ThreadRename {
        name_at: usize,
    },
    ThreadStart {
        name_at: usize,
        java_id_at: usize,
        is_daemon_at: usize,
    },
    /// The launcher's thread has left `main`, and attaches again under a new name.
    DestroyVm,
    /// A thread ends, perhaps under a name that another thread gave it.
    FinalThreadName {
        name_at: usize,
    },
    ClassUnloaded,
    ClassesRedefined,
    Gc(GcClue),
    /// The agent gives a thread's name and Java id, or an empty name and 0.
    AgentThread,
    /// The event carries the stack of the agent's next call.
    AgentCallStack {
        depth: u16,
    },
    /// The agent's buffers are full, in a launched JVM.
    AgentPoolFull,
    /// The JVM stops to retransform a batch of classes, or runs again.
    AgentRetransform,
}

impl InternalUse {
    /// What the kernel does at the probe, as flags of [`Spec`].
    pub fn spec_flags(self) -> u16 {
        match self {
            Self::VmExit => Spec::HOLD,
            Self::AgentPoolFull => Spec::PAUSE,
            Self::CreateVm | Self::InitBegin => Spec::EMIT | Spec::HOLD,
            Self::BeforeJavaCode => Spec::HOLD_FOR_LAYOUT,
            Self::ClassUnloaded => Spec::FORGET_NAMES,
            Self::ClassesRedefined => Spec::FORGET_NAMES | Spec::EMIT,
            Self::ThreadRename { .. } | Self::DestroyVm => Spec::EMIT | Spec::RENAMES,
            Self::AgentThread => Spec::EMIT | Spec::FOLLOW_SWITCHES,
            Self::ThreadStart { .. }
            | Self::FinalThreadName { .. }
            | Self::Gc(_)
            | Self::AgentRetransform
            | Self::AgentCallStack { .. } => Spec::EMIT,
        }
    }

    /// Whether both a USDT probe and functions are planned for this use. The functions are for a JDK without USDT.
    pub fn prefers_usdt(self) -> bool {
        matches!(self, Self::BeforeJavaCode | Self::DestroyVm | Self::VmExit)
    }
}

/// An internal probe on the entry of a function of the agent, or of the VM if this JDK has the function.
pub struct FunctionProbe {
    pub symbol: &'static str,
    pub provider: Provider,
    pub reads: Vec<Read>,
    pub internal_use: InternalUse,
    pub frames: u16,
}

/// The facts about a run that decide which internal probes it needs.
pub struct InternalProbes {
    launches: bool,
    /// With `--instrument`, this is the stack depth that calls are to have.
    call_frames: Option<u16>,
    has_probes: bool,
    /// Stacks or blockers are named from the JVM's memory after their events.
    has_stacks: bool,
    examines_waits: bool,
    caches_methods: bool,
    selects_threads: bool,
    explains_gc: bool,
    /// A GC pause runs on the VM thread, so it is shown with the stack of the thread that requested it.
    gc_frames: u16,
}

impl InternalProbes {
    pub fn needed_by(plan: &Plan, pipeline: &EventPipeline, launches: bool, instruments: bool) -> Self {
        let probes = || plan.iter().map(|(_, probe)| probe);
        let pauses = probes().filter(|probe| matches!(probe.mark.name.as_str(), "gc__begin" | "gc__end"));
        let gc_frames = pauses.map(|probe| probe.stack_depth).max().unwrap_or(0);
        let corrects =
            |mark: &str| probes().any(|probe| probe.mark.name == mark && probe.corrected().is_some());
        let calls = plan.iter().filter(|(id, _)| pipeline.role(*id) != Role::Other);
        Self {
            launches,
            call_frames: calls.map(|(_, probe)| probe.stack_depth).max().filter(|_| instruments),
            has_probes: probes().next().is_some(),
            has_stacks: probes()
                .any(|probe| probe.stack_depth > 0 || probe.mark == Mark::profile() || probe.reads_blocker()),
            examines_waits: plan.wants_unended_waits,
            caches_methods: !instruments && plan.iter().any(|(id, _)| pipeline.needs_only_names(id)),
            selects_threads: pipeline.selects_threads(),
            explains_gc: gc_frames > 0
                || corrects("gc__begin")
                || probes().flat_map(|probe| &probe.reads).any(|read| matches!(read, Read::Pause(_))),
            gc_frames,
        }
    }

    /// Adds the internal USDT probes to `plan`, with the values that each must read.
    pub fn add_marks(&self, plan: &mut Plan) -> Vec<(ProbeId, InternalUse)> {
        let mut uses = Vec::new();
        let mut add = |needed: bool, name: &str, make: &dyn Fn(&mut Plan, ProbeId) -> InternalUse| {
            let (provider, name) = name.split_once(':').unwrap_or(("hotspot", name));
            if needed && let Some(id) = plan.subscribe(&Mark::new(provider, name), Requirement::Default) {
                uses.push((id, make(plan, id)));
            }
        };
        add(self.has_probes, "thread__start", &|plan, id| {
            // A short-lived thread is gone before these can be read, for the later events that lack them.
            let [java_id_at, is_daemon_at] = [3, 5].map(|arg| plan.capture(id, Read::Int { arg }));
            InternalUse::ThreadStart { name_at: plan.capture(id, FIRST_TEXT), java_id_at, is_daemon_at }
        });
        add(self.selects_threads, "thread__stop", &|plan, id| InternalUse::FinalThreadName {
            name_at: plan.capture(id, FIRST_TEXT),
        });
        add(true, "hotspot_jni:DestroyJavaVM__entry", &|_, _| InternalUse::DestroyVm);
        add(self.has_stacks || self.caches_methods, "class__unloaded", &|_, _| InternalUse::ClassUnloaded);
        add(self.launches, "vm__init__begin", &|_, _| InternalUse::InitBegin);
        add(self.launches, "class__initialization__required", &|_, _| InternalUse::BeforeJavaCode);
        add(self.launches && self.has_stacks, "vm__shutdown", &|_, _| InternalUse::VmExit);

        let mut add_clue = |name: &str, make: &dyn Fn(&mut Plan, ProbeId) -> GcClue| {
            add(self.explains_gc, name, &|plan, id| InternalUse::Gc(make(plan, id)));
        };
        add_clue("gc__begin", &|_, _| GcClue::Begin);
        add_clue("gc__end", &|_, _| GcClue::End);
        add_clue("vmops__begin", &|plan, id| GcClue::Operation(plan.capture(id, FIRST_TEXT)));
        add_clue("mem__pool__gc__begin", &|plan, id| GcClue::Manager(plan.capture(id, FIRST_TEXT)));
        add_clue("vmops__request", &|plan, id| {
            plan.capture_stack(id, self.gc_frames);
            GcClue::Request(plan.capture(id, FIRST_TEXT))
        });
        uses
    }

    pub fn functions(&self) -> Vec<FunctionProbe> {
        let in_vm = |symbol, arg, internal_use| FunctionProbe {
            symbol,
            provider: Provider::VmSymbol(symbol),
            reads: vec![Read::Int { arg }],
            internal_use,
            frames: 0,
        };
        let mut probes = Vec::new();
        if self.has_probes {
            // A thread that renames itself passes the whole name here, before the kernel truncates it.
            probes.push(FunctionProbe {
                reads: vec![Read::NulTerminated { pointer: 1 }],
                ..in_vm("_ZN2os22set_native_thread_nameEPKc", 1, InternalUse::ThreadRename { name_at: 0 })
            });
        }
        if self.has_stacks || self.caches_methods || self.examines_waits {
            probes.push(in_vm("_ZN18VM_RedefineClasses4doitEv", 1, InternalUse::ClassesRedefined));
        }
        if self.explains_gc {
            probes.extend(
                gc_clues::FUNCTIONS.map(|(symbol, arg, clue)| in_vm(symbol, arg, InternalUse::Gc(clue))),
            );
        }
        if self.gc_frames > 0 {
            probes.push(FunctionProbe {
                frames: self.gc_frames,
                ..in_vm("JVM_GC", 1, InternalUse::Gc(GcClue::SystemGc))
            });
        }
        if self.launches {
            probes.push(in_vm("JNI_CreateJavaVM", 3, InternalUse::CreateVm));
            // The rest are for a JDK without USDT probes. If it is stripped too, it is held only as it starts its first
            // thread, which is still before it loads any class of the program.
            let starts = [
                "_ZN13InstanceKlass22call_class_initializerEP10JavaThread",
                "_ZN13InstanceKlass22call_class_initializerEP6Thread",
                "_ZN13InstanceKlass27call_class_initializer_implE19instanceKlassHandleP6Thread",
                "JVM_StartThread",
            ];
            probes.extend(starts.map(|symbol| in_vm(symbol, 1, InternalUse::BeforeJavaCode)));
            probes.push(in_vm("jni_DestroyJavaVM", 1, InternalUse::DestroyVm));
        }
        if self.launches && self.has_stacks {
            // These are for a JDK without USDT probes. Only the first survives stripping, and it sees only `System.exit`.
            let exits = ["JVM_Halt", "_Z11before_exitP10JavaThread", "_Z11before_exitP10JavaThreadb"];
            probes.extend(exits.map(|symbol| in_vm(symbol, 1, InternalUse::VmExit)));
        }
        if let Some(depth) = self.call_frames {
            let in_agent = |symbol, internal_use| FunctionProbe {
                provider: Provider::AgentSymbol(symbol),
                ..in_vm(symbol, 1, internal_use)
            };
            let reads = vec![Read::NulTerminated { pointer: 1 }, Read::Int { arg: 2 }];
            probes.push(FunctionProbe { reads, ..in_agent(probe::THREAD, InternalUse::AgentThread) });
            probes.push(in_agent(probe::STOP, InternalUse::AgentRetransform));
            if self.launches {
                probes.push(in_agent(probe::FULL, InternalUse::AgentPoolFull));
            }
            if depth > 0 {
                probes.push(FunctionProbe {
                    frames: depth + AGENT_FRAMES,
                    ..in_agent(probe::STACK, InternalUse::AgentCallStack { depth })
                });
            }
        }
        probes
    }
}
