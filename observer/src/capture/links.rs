//! Puts uprobes in one process, and takes them out.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::rc::Rc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};

use super::object::Object;
use super::sys::{self, ProgramKind, Uprobe};
use crate::event::Pid;
use crate::notice;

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
            let program = object.program("capture", ProgramKind::MultiUprobe)?;
            // From 6.6 until 6.10 the link's filter missed all but one thread. The change that mended it
            // also made a negative pid EINVAL; before it, this call fails on the path instead.
            const NOT_A_FILE: &CStr = c"/";
            let attempt = sys::link_uprobes(program.as_fd(), NOT_A_FILE, -1, &[Uprobe::default()]);
            if attempt.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL)) {
                return Ok(Self { program, kind: ProgramKind::MultiUprobe });
            }
        }
        Ok(Self {
            program: object.program("capture", ProgramKind::PerfUprobe)?,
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

    fn link(&self, pid: Pid, file: &File, uprobes: &[Uprobe]) -> Result<Vec<OwnedFd>> {
        // The open file, whatever its path means in the target's root or has come to mean since.
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let (program, pid) = (self.program.as_fd(), pid.0 as i32);
        if self.kind == ProgramKind::MultiUprobe {
            return Ok(vec![sys::link_uprobes(program, &path, pid, uprobes)?]);
        }
        let pmu = std::fs::read_to_string(UPROBE_PMU).context(UPROBE_PMU)?.trim().parse()?;
        uprobes.iter().map(|uprobe| Ok(sys::link_perf_uprobe(program, pmu, &path, pid, *uprobe)?)).collect()
    }
}

/// Uprobes in one library of one process, which go in and come out together.
pub struct Bundle {
    linker: Rc<Linker>,
    pid: Pid,
    file: Rc<File>,
    path: PathBuf,
    uprobes: Vec<Uprobe>,
    links: Vec<OwnedFd>,
    closing: Option<JoinHandle<()>>,
}

impl Bundle {
    pub(super) fn new(
        linker: Rc<Linker>,
        pid: Pid,
        file: Rc<File>,
        path: PathBuf,
        uprobes: Vec<Uprobe>,
    ) -> Self {
        Self { linker, pid, file, path, uprobes, links: Vec::new(), closing: None }
    }

    pub fn put_in(&mut self) -> Result<()> {
        self.links = self.linker.link(self.pid, &self.file, &self.uprobes).with_context(|| {
            format!(
                "cannot put uprobes in {}; this needs CONFIG_UPROBE_EVENTS and, for perf links, CAP_SYS_ADMIN and a descriptor for each",
                self.path.display()
            )
        })?;
        Ok(())
    }

    /// Closing a link waits for the kernel, 70 ms for a perf link, so a thread of its own does it.
    pub fn take_out(&mut self) {
        let links = std::mem::take(&mut self.links);
        if !links.is_empty() {
            self.closing = std::thread::Builder::new().spawn(move || drop(links)).ok();
        }
    }

    /// To put it in before this would double some events.
    pub fn is_out(&self) -> bool {
        self.links.is_empty() && self.closing.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        self.take_out();
    }
}
