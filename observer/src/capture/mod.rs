//! The kernel side, seen from user space: programs, links, the ring and the shared state.
//!
//! Everything is held by descriptors, so nothing outlives jvmscope, however it ends.

mod arch;
mod btf;
mod host;
mod mapped;
mod object;
mod operand;
mod recipe;
mod sys;
mod tracepoints;

use std::collections::hash_map::Entry;
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, HashMap, MapData};
use observer_ebpf::spec::{Config, Cookie, MAX_SPECS, Spec};
use observer_ebpf::state::{Control, JvmState, MAX_JVMS, MAX_TREE_PROCESSES, METHOD_SLOTS, MethodSlot};
use observer_ebpf::walk::Layout;
use rustc_hash::FxHashMap;

use self::arch::Arch;
pub use self::host::check_privileges;
pub use self::mapped::{Mapped, Records, Ring};
use self::object::Object;
pub use self::recipe::Recipe;
use self::sys::{ProgramKind, Uprobe};
use crate::event::Pid;
use crate::notice;
use crate::probe::Mark;
use crate::target::{Library, Site, Tree};

const PERF_LINK_CLOSE: Duration = Duration::from_millis(70);
const NOTICEABLE_WAIT: Duration = Duration::from_secs(3);
const UPROBE_PMU: &str = "/sys/bus/event_source/devices/uprobe/type";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Links {
    /// One uprobe_multi link where the kernel filters it by process correctly, else perf links
    Auto,
    /// One perf link a site
    Perf,
}

pub struct Settings {
    pub ring_bytes: u32,
    pub links: Links,
    /// Follow a process tree, and pause its JVMs rather than lose events.
    pub launches: bool,
    pub filters_methods: bool,
    pub walks_stacks: bool,
}

pub struct Capture {
    pub control: Arc<Mapped<Control>>,
    pub methods: Mapped<[MethodSlot; METHOD_SLOTS]>,
    uprobe: OwnedFd,
    uprobe_kind: ProgramKind,
    kernel_links: Vec<OwnedFd>,
    specs: Array<MapData, [u8; size_of::<Spec>()]>,
    spec_ids: FxHashMap<Spec, u16>,
    layouts: Array<MapData, [u8; size_of::<Layout>()]>,
    jvm_slots: HashMap<MapData, u32, u32>,
    last_instance: u32,
    log: Option<aya_log::EbpfLogger<&'static dyn tracing_log::log::Log>>,
}

/// The probes in one JVM.
pub struct Attachment {
    pub instance: u32,
    pid: Pid,
    slot: usize,
    control: Arc<Mapped<Control>>,
    links: Vec<OwnedFd>,
}

impl Attachment {
    pub fn state(&self) -> &JvmState {
        &self.control.jvms[self.slot]
    }

    /// Closing a link waits for the kernel, 70 ms for a perf link, so a thread of its own does it.
    pub fn detach_in_background(mut self) {
        let links = std::mem::take(&mut self.links);
        let _ = std::thread::Builder::new().spawn(move || drop(links));
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.state().instance.store(0, SeqCst);
    }
}

impl Capture {
    /// `in_kernel` are the marks that are not in a JVM, each with its recipe.
    pub fn load(settings: &Settings, in_kernel: &[(&Mark, &Recipe)]) -> Result<(Self, Ring, Tree)> {
        let kernel = host::Kernel::inspect()?;
        let config = Config {
            kernel: kernel.offsets,
            abi: Arch::HOST.abi(),
            pid_namespace: std::fs::metadata("/proc/self/ns/pid")?.ino() as u32,
            tracer_pid: std::process::id(),
            pause_above: if settings.launches { settings.ring_bytes / 2 } else { 0 },
            retry_below: settings.ring_bytes / 4 * 3,
            filters_methods: settings.filters_methods.into(),
            walks_stacks: settings.walks_stacks.into(),
        };
        let tree_size = if settings.launches { MAX_TREE_PROCESSES as u32 } else { 1 };
        let logs = tracing::enabled!(tracing::Level::DEBUG);
        let object = Object::load(&config, &[("RING", settings.ring_bytes), ("TREE", tree_size)], logs)?;
        tracing::debug!("maps created");

        let (uprobe, uprobe_kind) =
            load_uprobe(&object, kernel.has_uprobe_multi && settings.links == Links::Auto)?;
        let mut names = vec![c"sched_process_exit", c"sched_process_exec"];
        if settings.launches {
            names.extend([c"sched_process_fork", c"sys_enter"]);
        }
        let mut kernel_links = Vec::new();
        let mut log = None;
        for name in names {
            let program = object.program(name.to_str()?, ProgramKind::RawTracepoint)?;
            let link = sys::link_raw_tracepoint(program.as_fd(), name);
            kernel_links.push(link.with_context(|| format!("cannot attach to the tracepoint {name:?}"))?);
            if logs && name == c"sched_process_fork" {
                log = Some(aya_log::EbpfLogger::init_from_id(program_id(&program)?)?);
            }
        }
        tracing::debug!(multi = uprobe_kind == ProgramKind::MultiUprobe, "programs loaded");

        let mut capture = Self {
            control: Arc::new(Mapped::new(&object.map("CONTROL")?)?),
            methods: Mapped::new(&object.map("METHODS")?)?,
            uprobe,
            uprobe_kind,
            kernel_links,
            specs: object.typed_map("SPECS")?,
            spec_ids: FxHashMap::default(),
            layouts: object.typed_map("LAYOUTS")?,
            jvm_slots: object.typed_map("JVM_SLOTS")?,
            last_instance: 0,
            log,
        };
        if !in_kernel.is_empty() {
            let btf = btf::Btf::parse(&kernel.btf)?;
            let mut specs = Vec::new();
            for (mark, recipe) in in_kernel {
                let spec =
                    tracepoints::spec(mark, recipe, &btf).with_context(|| format!("cannot trace {mark}"))?;
                specs.push((*mark, capture.spec_id(&spec)?));
            }
            capture.kernel_links.extend(tracepoints::attach(&object, &specs)?);
        }
        Ok((
            capture,
            Ring::new(object.map("RING")?, settings.ring_bytes)?,
            Tree::new(object.typed_map("TREE")?),
        ))
    }

    /// Takes a slot for a JVM. Its probes stay silent until [`Capture::go_live`].
    pub fn admit(&mut self, pid: Pid) -> Result<Attachment> {
        let slot = self.control.jvms.iter().position(|jvm| jvm.instance.load(SeqCst) == 0);
        let slot = slot.with_context(|| format!("at most {MAX_JVMS} JVMs can be traced at once"))?;
        self.last_instance += 1;
        let attachment = Attachment {
            instance: self.last_instance,
            pid,
            slot,
            control: self.control.clone(),
            links: Vec::new(),
        };
        self.set_layout(&attachment, &bytemuck::Zeroable::zeroed())?;
        Ok(attachment)
    }

    /// Only while the JVM is held, or before it goes live.
    pub fn set_layout(&mut self, attachment: &Attachment, layout: &Layout) -> Result<()> {
        Ok(self.layouts.set(
            attachment.slot as u32,
            bytemuck::cast::<_, [u8; size_of::<Layout>()]>(*layout),
            0,
        )?)
    }

    /// Puts each spec on its site, for the threads of that JVM alone.
    pub fn attach(
        &mut self,
        attachment: &mut Attachment,
        libraries: &[(&Library, &[(Site, Spec)])],
    ) -> Result<()> {
        let Attachment { instance, pid, slot, ref mut links, .. } = *attachment;
        let site_count: usize = libraries.iter().map(|(_, sites)| sites.len()).sum();
        let wait = PERF_LINK_CLOSE * site_count as u32;
        if self.uprobe_kind == ProgramKind::PerfUprobe && wait > NOTICEABLE_WAIT {
            notice::warn(format_args!(
                "without the uprobe_multi of Linux 6.10, removing {site_count} probes at the end will take about {} s",
                wait.as_secs()
            ));
        }
        for (library, sites) in libraries.iter().filter(|(_, sites)| !sites.is_empty()) {
            let mut uprobes = Vec::new();
            for (site, spec) in *sites {
                let cookie = Cookie::new(self.spec_id(spec)?, slot as u16, instance).0;
                uprobes.push(Uprobe { offset: site.file_offset, semaphore: site.semaphore_offset, cookie });
            }
            links.extend(self.link(pid, library, &uprobes).with_context(|| {
                format!(
                    "cannot put uprobes in {}; this needs CONFIG_UPROBE_EVENTS and, for perf links, CAP_SYS_ADMIN and a descriptor for each",
                    library.path.display()
                )
            })?);
        }

        tracing::debug!(%pid, sites = site_count, links = links.len(), "attached");
        Ok(())
    }

    pub fn go_live(&mut self, attachment: &Attachment) -> Result<()> {
        let (Attachment { instance, pid, slot, .. }, state) = (attachment, attachment.state());
        let (instance, slot) = (*instance, *slot);
        for word in [&state.paused_at_ns, &state.ended, &state.lost_events, &state.renamed_at_ns] {
            word.store(0, SeqCst);
        }
        state.pid.store(pid.0.into(), SeqCst);
        state.name_epoch.store(u64::from(instance) << 32, SeqCst);
        self.jvm_slots.insert(pid.0, slot as u32, 0)?;
        state.instance.store(instance.into(), SeqCst);
        Ok(())
    }

    fn spec_id(&mut self, spec: &Spec) -> Result<u16> {
        let next = self.spec_ids.len();
        Ok(match self.spec_ids.entry(*spec) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(free) => {
                ensure!(
                    next < MAX_SPECS,
                    "a run can hold {MAX_SPECS} distinct probe sites; select fewer probes"
                );
                self.specs.set(next as u32, bytemuck::cast::<_, [u8; size_of::<Spec>()]>(*spec), 0)?;
                *free.insert(next as u16)
            }
        })
    }

    fn link(&self, pid: Pid, library: &Library, uprobes: &[Uprobe]) -> Result<Vec<OwnedFd>> {
        // The open file, whatever its path means in the target's root or has come to mean since.
        let path = CString::new(format!("/proc/self/fd/{}", library.file.as_raw_fd()))?;
        let (program, pid) = (self.uprobe.as_fd(), pid.0 as i32);
        if self.uprobe_kind == ProgramKind::MultiUprobe {
            return Ok(vec![sys::link_uprobes(program, &path, pid, uprobes)?]);
        }
        let pmu = std::fs::read_to_string(UPROBE_PMU).context(UPROBE_PMU)?.trim().parse()?;
        uprobes.iter().map(|uprobe| Ok(sys::link_perf_uprobe(program, pmu, &path, pid, *uprobe)?)).collect()
    }

    /// Passes on what the kernel programs have logged.
    pub fn flush_log(&mut self) {
        if let Some(log) = &mut self.log {
            log.flush();
        }
    }
}

fn load_uprobe(object: &Object, try_multi: bool) -> Result<(OwnedFd, ProgramKind)> {
    if try_multi {
        let program = object.program("capture", ProgramKind::MultiUprobe)?;
        // From 6.6 until 6.10 the link's filter missed all but one thread. The change that mended it
        // also made a negative pid EINVAL; before it, this call fails on the path instead.
        const NOT_A_FILE: &CStr = c"/";
        let attempt = sys::link_uprobes(program.as_fd(), NOT_A_FILE, -1, &[Uprobe::default()]);
        if attempt.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL)) {
            return Ok((program, ProgramKind::MultiUprobe));
        }
    }
    Ok((object.program("capture", ProgramKind::PerfUprobe)?, ProgramKind::PerfUprobe))
}

fn program_id(program: &OwnedFd) -> Result<u32> {
    crate::target::descriptor_info(program.as_fd(), "prog_id")
}
