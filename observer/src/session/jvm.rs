//! One traced JVM, from attaching to it, or holding it at start-up, until its probes are live.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Zeroable;
use nix::sys::signal::Signal;
use observer_ebpf::walk::Layout;
use observer_events::event::coverage::Family;
use observer_events::event::facts::{JvmInfo, Shedding};
use observer_events::event::stack::Stack;
use observer_events::notice;
use observer_events::stream::Spans;

use super::budget::Subject;
use super::candidate::{Candidate, Mapping};
use super::collections::Collections;
use super::corrections::Sizes;
use super::hooked::Invited;
use super::hooks::Hook;
use super::names::Names;
use super::probes::{self, Probe};
use super::sites::Sites;
use super::strands::Unmounted;
use super::waiters::Waiters;
use super::{Purpose, coverage, unended};
use crate::capture::{self, Attachment, Bundle, Capture};
use crate::clock::{Pauses, monotonic_ns};
use crate::hotspot::{self, Exports, Flags, FrameNames, Substitute, Vm};
use crate::target::{LIBJVM, Library, Lifeline, Process};
use crate::unwind::KotlinLines;

const EXACT_LINES: &str = "DebugNonSafepoints";

pub struct Jvm {
    pub process: Arc<Process>,
    pub attachment: Attachment,
    pub stage: Stage,
    /// `None` until a launched JVM's tables can be read.
    pub names: Option<Names>,
    pub pauses: Pauses,
    pub spans: Spans,
    pub collections: Collections,
    /// `None` if no stack is wanted, or none can be had.
    pub frames: Option<FrameNames>,
    /// If stacks can be walked. The sampler takes the second.
    pub layout: Option<Layout>,
    pub layout_for_sampler: Option<Layout>,
    /// Only a profile has it. Other stacks have the lines that a `Throwable` would.
    pub kotlin: Option<KotlinLines>,
    pub waiters: Waiters,
    pub unmounted: Unmounted,
    pub substitutes_monitors: bool,
    pub allocation_sizes: Sizes,
    /// The part of the kernel's count of losses that thread records have carried.
    pub reported_losses: u64,
    /// Those that it has probes of.
    pub families: Vec<(Family, Shedding)>,
    /// Until the governor takes them.
    pub detachable: Vec<(Family, Bundle)>,
    /// The probes that are never shed.
    bundles: Vec<Bundle>,
    /// Those of [`Sites::provisional`].
    provisional: Option<Bundle>,
    pub has_probes: bool,
    pub invited: Option<Invited>,
    silent_probes: Vec<String>,
    exports: Exports,
    /// It was started with `-XX:+ExtendedDTraceProbes`, which it does not know.
    wants_all_flags: bool,
    has_virtual_threads: bool,
    _lifeline: Option<Lifeline>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Launched, and its flags are not set yet.
    Starting,
    Traced,
    /// Launched, and unable to serve. Only its options are translated.
    Skipped,
}

impl Candidate {
    pub fn attach(self, capture: &mut Capture, probes: &[Probe], purpose: Purpose) -> Result<Jvm> {
        let Self { mapping: Mapping { process, library, exports }, vm } = self;
        let (pid, has_probes) = (process.pid, library.has_hotspot_marks());
        let flags = Flags::locate(&vm).with_context(|| format!("cannot read the flags of pid {pid}"))?;
        let instruments = probes::instruments(probes);
        let sites = match (has_probes || probes::work_without_marks(probes), purpose) {
            (true, Purpose::Trace) => {
                Ok(coverage::choose_sites(&process, probes, &library, Some((&vm, &flags)))?)
            }
            (true, Purpose::Watch) => coverage::choose_sites(&process, probes, &library, Some((&vm, &flags))),
            (false, Purpose::Watch) => Ok(Sites::default()),
            (false, Purpose::Trace) => return Err(coverage::no_probes(pid, &library)),
        };
        if purpose == Purpose::Trace && has_probes {
            coverage::warn_of_faults(pid, probes, &vm, &flags);
        }
        let description = describe(&process, &vm);
        let collections = Collections::of(&vm, &flags);
        let mut names = Names::new(vm, flags);
        if let Err(error) = names.remember_all() {
            notice::warn(format_args!(
                "older threads of pid {pid} may show the kernel's names, in brackets: {error:#}"
            ));
        }
        let mut jvm = Jvm {
            names: Some(names),
            collections,
            has_probes,
            ..Jvm::new(Arc::new(process), capture.admit(pid)?, Stage::Traced, exports, None)
        };
        jvm.lay_out(capture, probes)?;
        let attached = sites.and_then(|sites| {
            jvm.attach_sites(&sites, &library, capture)?;
            jvm.learn_sizes(&sites, probes)?;
            sites.check_attached(&jvm.process, &library)
        });
        match (attached, purpose) {
            (Err(error), Purpose::Watch) if !jvm.process.is_exiting() => {
                notice::warn(format_args!("pid {pid} has only its counters: {error:#}"));
                (jvm.families, jvm.detachable, jvm.bundles) = Default::default();
                jvm.has_probes = false;
            }
            (reached, _) => reached?,
        }
        capture.go_live(&jvm.attachment)?;
        jvm.notice_end();
        let counters_only = if has_probes || purpose == Purpose::Trace {
            ""
        } else {
            ", by its counters alone: its JDK has no USDT probes"
        };
        if !instruments {
            if purpose == Purpose::Trace && jvm.process.is_stopped() {
                notice::warn(format_args!("pid {pid} is stopped, and does nothing until it gets SIGCONT"));
            }
            notice::say(description + counters_only);
        }
        Ok(jvm)
    }
}

fn describe(process: &Process, vm: &Vm) -> String {
    let release = vm.release().map_or("an unknown JDK".into(), |release| format!("JDK {release}"));
    format!("tracing pid {} ({release}, {})", process.pid, process.executable().display())
}

impl Jvm {
    fn new(
        process: Arc<Process>,
        attachment: Attachment,
        stage: Stage,
        exports: Exports,
        lifeline: Option<Lifeline>,
    ) -> Self {
        Self {
            process,
            attachment,
            stage,
            names: None,
            pauses: Pauses::default(),
            spans: Spans::default(),
            collections: Collections::default(),
            frames: None,
            layout: None,
            layout_for_sampler: None,
            unmounted: Unmounted::default(),
            substitutes_monitors: false,
            kotlin: None,
            waiters: Waiters::default(),
            allocation_sizes: Sizes::Passed,
            provisional: None,
            reported_losses: 0,
            families: Vec::new(),
            detachable: Vec::new(),
            bundles: Vec::new(),
            has_probes: true,
            invited: None,
            silent_probes: Vec::new(),
            exports,
            wants_all_flags: false,
            has_virtual_threads: false,
            _lifeline: lifeline,
        }
    }

    /// `None` until a launched JVM's tables can be read.
    pub fn info(&self) -> Option<JvmInfo> {
        let Names { vm, flags, .. } = self.names.as_ref()?;
        Some(JvmInfo {
            silent_probes: self.silent_probes.clone(),
            ..vm.info(flags, &self.process, self.has_probes)
        })
    }

    pub fn description(&self) -> Option<String> {
        self.names.as_ref().map(|names| describe(&self.process, &names.vm))
    }

    /// Shares a stack, with its lines as a profile's samples have them if this is a profile.
    pub fn finish_stack(&mut self, mut stack: Stack) -> Rc<Stack> {
        if let (Some(kotlin), Some(names)) = (&mut self.kotlin, &self.names) {
            kotlin.mend_stack(&mut stack, &names.vm, monotonic_ns());
        }
        Rc::new(stack)
    }

    /// That of a `JavaThread` that holds still. `None` if stacks are off.
    pub fn blocked_stack(&mut self, java_thread: u64) -> Option<Rc<Stack>> {
        let stack = self.frames.as_mut()?.of_blocked(&self.names.as_ref()?.vm, java_thread);
        Some(self.finish_stack(stack))
    }

    pub fn has_ended(&self) -> bool {
        self.attachment.state().ended.load(SeqCst) != 0
    }

    /// Returns the signal that killed it, if one did.
    pub fn say_how_it_ended(&self) -> Option<Signal> {
        let status = ExitStatus::from_raw((self.attachment.state().ended.load(SeqCst) >> 32) as i32);
        let signal = status.signal().and_then(|number| Signal::try_from(number).ok());
        let how = match (signal, status.code()) {
            (Some(signal), _) => format!(", killed by {signal}"),
            (_, Some(code @ 1..)) => format!(", with status {code}"),
            _ => String::new(),
        };
        notice::say(format_args!("pid {} has ended{how}", self.process.pid));
        signal
    }

    /// Also looks for an end that the kernel did not report, since it came before the attach.
    pub fn notice_end(&self) -> bool {
        if self.process.has_exited() {
            self.attachment.state().ended.fetch_or(1, SeqCst);
        }
        self.has_ended()
    }

    /// For a launched process that is held with libjvm mapped. The error is why it is skipped, if it is.
    pub fn on_mapped(
        process: Arc<Process>,
        capture: &mut Capture,
        probes: &[Probe],
    ) -> Result<(Self, Option<anyhow::Error>)> {
        let pid = process.pid;
        let lifeline = Lifeline::to_process(pid)?;
        let library = Library::mapped(&process, LIBJVM)?
            .with_context(|| format!("pid {pid} has unmapped its libjvm.so"))?;
        let chosen = match library.has_hotspot_marks() || probes::work_without_marks(probes) {
            true => coverage::choose_sites(&process, probes, &library, None),
            false => Err(coverage::no_probes(pid, &library)),
        };
        let (sites, stage, refusal) = match chosen {
            Ok(sites) => (sites, Stage::Starting, None),
            Err(refusal) => {
                let create = probes.iter().find(|probe| probe.hook == Some(Hook::CreateVm));
                let in_libjvm = create.and_then(|probe| probe.specs(&library).ok()).unwrap_or_default();
                (Sites { in_libjvm, ..Sites::default() }, Stage::Skipped, Some(refusal))
            }
        };
        let mut jvm = Self::new(process, capture.admit(pid)?, stage, Exports::of(&library), Some(lifeline));
        jvm.has_probes = library.has_hotspot_marks();
        jvm.attach_sites(&sites, &library, capture)?;
        capture.go_live(&jvm.attachment)?;
        Ok((jvm, refusal))
    }

    pub fn attach_sites(&mut self, sites: &Sites, library: &Library, capture: &mut Capture) -> Result<()> {
        self.silent_probes.extend_from_slice(&sites.silent);
        self.substitutes_monitors |= sites.substitutes_monitors;
        if !sites.provisional.is_empty() {
            let provisional = Vec::from_iter(&sites.provisional);
            self.provisional = Some(capture.attach(&mut self.attachment, library, &provisional)?);
        }
        for (family, bundle) in sites.attach(capture, &mut self.attachment, library)? {
            let Some(family) = family else {
                self.bundles.push(bundle);
                continue;
            };
            self.detachable.push((family, bundle));
            if self.families.iter().all(|(known, _)| *known != family) {
                self.families.push((family, Shedding::default()));
            }
        }
        Ok(())
    }

    fn learn_sizes(&mut self, sites: &Sites, probes: &[Probe]) -> Result<()> {
        let pid = self.process.pid;
        let Names { vm, flags, .. } = self.read_tables()?;
        let sizes = Sizes::of(vm, flags, sites.sizes_allocations);
        if matches!(sizes, Sizes::Unknown)
            && flags.is_on(vm, "DTraceAllocProbes")
            && probes.iter().any(Probe::sizes_allocations)
        {
            notice::warn(format_args!(
                "the sizes of allocations in pid {pid} are unknown: before JDK 18 they take libjvm's symbols, so install its debug file"
            ));
        }
        self.allocation_sizes = sizes;
        Ok(())
    }

    pub fn subject(&self) -> Subject {
        Subject {
            instance: self.attachment.instance,
            process: self.process.clone(),
            state: self.attachment.handle(),
            exports: self.exports.clone(),
        }
    }

    pub fn read_tables(&mut self) -> Result<&Names> {
        Ok(match &mut self.names {
            Some(names) => names,
            unread => {
                let vm = Vm::read(self.process.memory(true)?, &self.exports)?;
                let flags = Flags::locate(&vm)?;
                unread.insert(Names::new(vm, flags))
            }
        })
    }

    /// Held at `JNI_CreateJavaVM`, whose third argument is `arguments`.
    pub fn on_create(&mut self, arguments: u64) -> Result<()> {
        let stat = self.process.proc.stat()?;
        let skipped = self.stage == Stage::Skipped || !self.has_probes;
        let Names { vm, flags, .. } = self.read_tables()?;
        // A JDK without probes knows the flag, and refuses it too.
        if skipped || !flags.exists(hotspot::EXTENDED_FLAG) {
            let environment = stat.env_start.unwrap_or(0)..stat.env_end.unwrap_or(0);
            self.wants_all_flags = hotspot::translate_extended_probes(vm, arguments, environment)?;
        }
        Ok(())
    }

    /// Tells the kernel where the JVM keeps its threads and frames.
    fn lay_out(&mut self, capture: &mut Capture, probes: &[Probe]) -> Result<()> {
        let (pid, is_sampled) = (self.process.pid, probes.iter().any(Probe::is_timer));
        let wants_stacks =
            is_sampled || probes.iter().any(|probe| probe.captured_frames > 0 || probe.wait_edge.is_some());
        let Names { vm, flags, .. } = self.read_tables()?;
        let threads = vm.thread_layout(flags);
        let mut layout =
            *threads.as_ref().unwrap_or(&Layout { state: Layout::UNSUPPORTED, ..Layout::zeroed() });
        match threads
            .and_then(|threads| wants_stacks.then(|| FrameNames::new(vm, flags, threads)).transpose())
        {
            Ok(frames) => self.frames = frames.inspect(|frames| layout = frames.layout),
            // Every Java frame would be taken for native code.
            Err(error) if is_sampled => {
                bail!("the stacks of pid {pid} cannot be walked: {error:#}; {}", hotspot::use_known_release())
            }
            Err(error) if wants_stacks => {
                notice::warn(format_args!("stacks are off for pid {pid}: {error:#}"))
            }
            Err(error) => notice::warn(format_args!(
                "any virtual threads of pid {pid} will be mixed up on their carriers: {error:#}"
            )),
        }
        self.layout = self.frames.as_ref().map(|frames| frames.layout);
        if is_sampled {
            self.kotlin.get_or_insert_with(|| KotlinLines::new(self.process.clone()));
        }
        self.waiters.sought = unended::sought_locks(probes);
        self.layout_for_sampler = self.layout;
        capture.set_layout(&self.attachment, &layout)
    }

    /// Held before its first Java code runs.
    pub fn on_laid_out(&mut self, capture: &mut Capture, probes: &[Probe]) -> Result<()> {
        ensure!(self.invited.take().is_none(), "it has started without the agent");
        if !self.has_probes {
            self.on_init(probes)?;
        }
        self.lay_out(capture, probes)?;
        let (sampled, mut sites) = (coverage::samples_allocations(probes, |_| true), Sites::default());
        let sized =
            self.provisional.take().and_then(|_| probes.iter().find(|probe| probe.sizes_allocations()));
        if sampled.is_some() || sized.is_some() {
            // With both the marks and their replacements in place, each event would come twice.
            capture::wait_until_detached();
            let library = Library::mapped(&self.process, LIBJVM)?.context("it has unmapped its libjvm.so")?;
            let Names { vm, flags, .. } = self.read_tables()?;
            if let Some(probe) = sampled {
                sites
                    .add_substitute(probe, Substitute::AllocationSample, &library, (vm, flags))
                    .context("cannot sample allocations")?;
            }
            if let Some(probe) = sized {
                sites.add_sized_allocations(probe, &library, Some((vm, flags)))?;
            }
            self.attach_sites(&sites, &library, capture)?;
        }
        self.learn_sizes(&sites, probes)
    }

    pub fn on_virtual_thread(&mut self, probes: &[Probe]) {
        let unmounts_to_wait =
            self.names.as_ref().is_some_and(|names| names.vm.release().is_ok_and(|release| release >= 24));
        if !std::mem::replace(&mut self.has_virtual_threads, true)
            && unmounts_to_wait
            && probes
                .iter()
                .any(|probe| probe.demand.is_some() && probe.name == "hotspot.monitor_contended_entered")
        {
            notice::warn(format_args!(
                "pid {} runs virtual threads, whose waits for monitors fire no monitor_contended_entered, and so have no duration",
                self.process.pid
            ));
        }
    }

    /// It is starting threads, and was never held at `vm__init__begin`.
    pub fn missed_start(&mut self) {
        let pid = self.process.pid;
        notice::warn(format_args!(
            "something else continued pid {pid} during set-up: its flags are not set, so events are missing"
        ));
        self.stage = Stage::Traced;
    }

    /// Held at `vm__init__begin` or, with no marks, before its first thread. Sets the flags that the probes need, and says so.
    pub fn on_init(&mut self, probes: &[Probe]) -> Result<()> {
        let (process, has_probes) = (self.process.clone(), self.has_probes);
        let translated = self.wants_all_flags && has_probes;
        let Names { vm, flags, .. } = self.read_tables()?;
        let needed =
            |flag: &str| has_probes && probes.iter().any(|probe| probe.flag.as_deref() == Some(flag));
        let mut wanted: Vec<_> = hotspot::PROBE_FLAGS
            .into_iter()
            .filter(|flag| translated || needed(flag))
            .map(|flag| (flag, true))
            .collect();
        if needed("DTraceMethodProbes") {
            wanted.push(("Inline", false));
        }
        if coverage::wants_field_reads(probes) && flags.exists(coverage::FAST_FIELD_READS) {
            wanted.push((coverage::FAST_FIELD_READS, false));
        }
        // Without it, the compilers record where in the source they are only at calls and safepoints.
        if probes.iter().any(Probe::is_timer) && flags.exists(EXACT_LINES) {
            wanted.push((EXACT_LINES, true));
        }
        let mut changed = String::new();
        for (flag, value) in wanted.into_iter().filter(|(flag, value)| flags.get(vm, flag) != Some(*value)) {
            flags.set(vm, flag, value)?;
            changed += &format!(" -XX:{}{flag}", if value { '+' } else { '-' });
        }
        let mut line = describe(&process, vm);
        if !changed.is_empty() {
            line += &format!(", adding{changed}");
        }
        if translated {
            line += &format!(", in place of -XX:+{}", hotspot::EXTENDED_FLAG);
        }
        notice::say(line);
        if has_probes {
            coverage::warn_of_faults(process.pid, probes, vm, flags);
        }
        self.collections = Collections::of(vm, flags);
        self.stage = Stage::Traced;
        Ok(())
    }
}
