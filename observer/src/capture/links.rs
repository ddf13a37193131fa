//! Attaches uprobes to one process.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use observer_events::event::Pid;
use observer_events::notice;

use super::detach::OpenLinks;
use super::object::Object;
use super::privileges::Privileges;
use super::sys::{self, ProgramKind, Uprobe};

const PERF_LINK_CLOSE: Duration = Duration::from_millis(70);
const NOTICEABLE_WAIT: Duration = Duration::from_secs(3);
const UPROBE_PMU: &str = "/sys/bus/event_source/devices/uprobe/type";

/// The program behind every uprobe, loaded for the kind of link that this kernel gets.
pub struct Linker {
    program: OwnedFd,
    pub kind: ProgramKind,
}

impl Linker {
    pub fn load(object: &Object, try_multi: bool) -> Result<Self> {
        if try_multi {
            let program = object.load_program("capture", ProgramKind::MultiUprobe)?;
            // From 6.6 until 6.10 the link's pid filter missed all but one thread. The change that fixed it also
            // made a negative pid EINVAL. Before that change, this call fails on the path instead.
            const NOT_A_FILE: &CStr = c"/";
            let attempt = sys::link_uprobes(program.as_fd(), NOT_A_FILE, -1, &[Uprobe::default()]);
            if attempt.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL)) {
                return Ok(Self { program, kind: ProgramKind::MultiUprobe });
            }
        }
        Ok(Self {
            program: object.load_program("capture", ProgramKind::PerfUprobe)?,
            kind: ProgramKind::PerfUprobe,
        })
    }

    pub fn warn_if_slow(&self, sites: usize) {
        let wait = PERF_LINK_CLOSE * sites as u32;
        if self.kind == ProgramKind::PerfUprobe && wait > NOTICEABLE_WAIT {
            notice::warn(format_args!(
                "without the uprobe_multi of Linux 6.10, removing {sites} probes at the end will take about {} s",
                wait.as_secs()
            ));
        }
    }

    /// The links that were made before an error stay in `links`.
    fn link(&self, pid: Pid, file: &File, uprobes: &[Uprobe], links: &mut Vec<OwnedFd>) -> Result<()> {
        // This names the open file, whatever its path means in the target's root or has come to mean since.
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let (program, pid) = (self.program.as_fd(), pid.0 as i32);
        if self.kind == ProgramKind::MultiUprobe {
            links.push(sys::link_uprobes(program, &path, pid, uprobes)?);
            return Ok(());
        }
        let pmu = std::fs::read_to_string(UPROBE_PMU).context(UPROBE_PMU)?.trim().parse()?;
        for uprobe in uprobes {
            links.push(sys::link_perf_uprobe(program, pmu, &path, pid, *uprobe)?);
        }
        Ok(())
    }
}

/// Uprobes in one library of one process, which are attached and detached together.
pub struct UprobeSet {
    linker: Arc<Linker>,
    pid: Pid,
    file: Arc<File>,
    path: PathBuf,
    uprobes: Vec<Uprobe>,
    links: Option<OpenLinks>,
    /// Each set of links holds a clone of this until the kernel has detached them.
    lease: Arc<()>,
}

impl UprobeSet {
    pub(super) fn new(
        linker: Arc<Linker>,
        pid: Pid,
        file: Arc<File>,
        path: PathBuf,
        uprobes: Vec<Uprobe>,
    ) -> Self {
        Self { linker, pid, file, path, uprobes, links: None, lease: Arc::default() }
    }

    pub fn attach(&mut self) -> Result<()> {
        let mut links = OpenLinks { descriptors: Vec::new(), lease: self.lease.clone() };
        if !self.uprobes.is_empty()
            && let Err(error) = self.linker.link(self.pid, &self.file, &self.uprobes, &mut links.descriptors)
        {
            let usual = "this needs CONFIG_UPROBE_EVENTS and, for perf links, CAP_SYS_ADMIN and a descriptor for each";
            let remedy =
                error.downcast_ref().and_then(Privileges::perf_paranoid_remedy).unwrap_or(usual.into());
            bail!("cannot put uprobes in {}: {error:#}; {remedy}", self.path.display());
        }
        self.links = Some(links);
        Ok(())
    }

    /// Returns before the kernel has finished.
    pub fn detach(&mut self) {
        self.links = None;
    }

    /// Attaching again before this returns true would report some events twice.
    pub fn is_detached(&self) -> bool {
        Arc::strong_count(&self.lease) == 1
    }
}
