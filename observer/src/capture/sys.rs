//! The `bpf` and `perf_event_open` calls that aya 0.14 does not offer.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::Function;
use aya_obj::generated::{
    bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_type, perf_event_attr, perf_sw_ids, perf_type_id,
};

const PERF_FLAG_FD_CLOEXEC: libc::c_ulong = 8;
const PERF_EVENT_IOC_PERIOD: libc::Ioctl = libc::_IOW::<u64>(b'$' as u32, 4);
const PERF_UPROBE_SEMAPHORE_SHIFT: u32 = 32;

fn descriptor(result: libc::c_long) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(result as i32) })
}

/// Every buffer that `fill` points to is borrowed by the caller until this returns.
fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> libc::c_long {
    // SAFETY: the union is plain integers, and the kernel wants unused ones to be zero.
    let mut attributes: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attributes);
    // SAFETY: the attributes and the buffers that they name outlive the call.
    unsafe {
        libc::syscall(libc::SYS_bpf, command as libc::c_int, &raw mut attributes, size_of::<bpf_attr>())
    }
}

fn number(fd: BorrowedFd<'_>) -> u32 {
    fd.as_raw_fd() as u32
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    descriptor(bpf(bpf_cmd::BPF_BTF_LOAD, |attributes| {
        attributes.__bindgen_anon_7.btf = btf.as_ptr() as u64;
        attributes.__bindgen_anon_7.btf_size = btf.len() as u32;
    }))
}

/// Fills a data section's map with `definition`'s bytes and freezes it, so that the verifier may rely on them.
pub fn freeze_with(map: BorrowedFd<'_>, definition: &aya_obj::Map) -> io::Result<()> {
    let key = 0u32;
    assert_eq!(definition.data().len(), definition.value_size() as usize);
    let failed = bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, |attributes| {
        attributes.__bindgen_anon_2.map_fd = number(map);
        attributes.__bindgen_anon_2.key = &raw const key as u64;
        attributes.__bindgen_anon_2.__bindgen_anon_1.value = definition.data().as_ptr() as u64;
    }) < 0
        || bpf(bpf_cmd::BPF_MAP_FREEZE, |attributes| attributes.__bindgen_anon_2.map_fd = number(map)) < 0;
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProgramKind {
    RawTracepoint,
    /// A raw tracepoint whose arguments the verifier knows, from the type with this id in the kernel's BTF.
    TypedTracepoint(u32),
    Timer,
    PerfUprobe,
    MultiUprobe,
}

/// The verifier writes to `log`, unless that is empty.
pub fn load_program(
    function: &Function,
    kind: ProgramKind,
    license: &CStr,
    btf: BorrowedFd<'_>,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let (functions, lines) = (function.func_info.func_info_bytes(), function.line_info.line_info_bytes());
    descriptor(bpf(bpf_cmd::BPF_PROG_LOAD, |attributes| {
        // SAFETY: every variant of the union is plain integers.
        let load = unsafe { &mut attributes.__bindgen_anon_3 };
        if kind == ProgramKind::RawTracepoint {
            load.prog_type = bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT as u32;
        } else if let ProgramKind::TypedTracepoint(id) = kind {
            load.prog_type = bpf_prog_type::BPF_PROG_TYPE_TRACING as u32;
            (load.expected_attach_type, load.attach_btf_id) = (bpf_attach_type::BPF_TRACE_RAW_TP as u32, id);
        } else if kind == ProgramKind::Timer {
            load.prog_type = bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT as u32;
        } else {
            load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
            load.prog_flags = aya_obj::generated::BPF_F_SLEEPABLE;
        }
        if kind == ProgramKind::MultiUprobe {
            load.expected_attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        }
        for (place, byte) in load.prog_name.iter_mut().zip(*b"jvmscope") {
            *place = byte as libc::c_char;
        }
        load.insns = function.instructions.as_ptr() as u64;
        load.insn_cnt = function.instructions.len() as u32;
        load.license = license.as_ptr() as u64;
        load.prog_btf_fd = number(btf);
        load.func_info = functions.as_ptr() as u64;
        load.func_info_cnt = function.func_info.len() as u32;
        load.func_info_rec_size = function.func_info_rec_size as u32;
        load.line_info = lines.as_ptr() as u64;
        load.line_info_cnt = function.line_info.len() as u32;
        load.line_info_rec_size = function.line_info_rec_size as u32;
        if !log.is_empty() {
            (load.log_level, load.log_buf, load.log_size) = (1, log.as_mut_ptr() as u64, log.len() as u32);
        }
    }))
}

pub fn link_raw_tracepoint(program: BorrowedFd<'_>, name: &CStr) -> io::Result<OwnedFd> {
    descriptor(bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
        attributes.raw_tracepoint.name = name.as_ptr() as u64;
        attributes.raw_tracepoint.prog_fd = number(program);
    }))
}

/// Such a program has named its tracepoint as it was loaded.
pub fn link_typed_tracepoint(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    descriptor(bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
        attributes.raw_tracepoint.prog_fd = number(program);
    }))
}

/// One place in a file to put a uprobe.
#[derive(Clone, Copy, Debug, Default)]
pub struct Uprobe {
    pub offset: u64,
    /// The file offset of a counter that the kernel raises while the probe is attached, or 0.
    pub semaphore: u64,
    pub cookie: u64,
}

pub fn link_uprobes(
    program: BorrowedFd<'_>,
    path: &CStr,
    pid: i32,
    uprobes: &[Uprobe],
) -> io::Result<OwnedFd> {
    let column = |pick: fn(&Uprobe) -> u64| uprobes.iter().map(pick).collect::<Vec<_>>();
    let (offsets, semaphores, cookies) =
        (column(|u| u.offset), column(|u| u.semaphore), column(|u| u.cookie));
    descriptor(bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        attributes.link_create.__bindgen_anon_1.prog_fd = number(program);
        attributes.link_create.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        // SAFETY: every variant of the union is plain integers.
        let multi = unsafe { &mut attributes.link_create.__bindgen_anon_3.uprobe_multi };
        multi.path = path.as_ptr() as u64;
        multi.offsets = offsets.as_ptr() as u64;
        multi.ref_ctr_offsets = semaphores.as_ptr() as u64;
        multi.cookies = cookies.as_ptr() as u64;
        multi.cnt = uprobes.len() as u32;
        multi.pid = pid as u32;
    }))
}

/// `pmu` is the type number of the kernel's uprobe event source.
pub fn link_perf_uprobe(
    program: BorrowedFd<'_>,
    pmu: u32,
    path: &CStr,
    pid: i32,
    uprobe: Uprobe,
) -> io::Result<OwnedFd> {
    let event = open_perf_event(pid, -1, |event| {
        event.type_ = pmu;
        event.config = uprobe.semaphore << PERF_UPROBE_SEMAPHORE_SHIFT;
        event.__bindgen_anon_3.config1 = path.as_ptr() as u64;
        event.__bindgen_anon_4.config2 = uprobe.offset;
    })?;
    link_perf_event(program, event.as_fd(), uprobe.cookie)
}

/// Opens a timer on the clock of one CPU, which fires whatever runs there.
pub fn open_timer(cpu: u32, period_ns: u64) -> io::Result<OwnedFd> {
    open_perf_event(-1, cpu as i32, |event| {
        event.type_ = perf_type_id::PERF_TYPE_SOFTWARE as u32;
        event.config = perf_sw_ids::PERF_COUNT_SW_CPU_CLOCK as u64;
        event.__bindgen_anon_1.sample_period = period_ns;
        event.set_exclude_idle(1);
    })
}

/// The timer next fires a whole period from now.
pub fn restart_timer(timer: BorrowedFd<'_>, period_ns: u64) -> io::Result<()> {
    // SAFETY: the kernel only reads the period, which outlives the call.
    let result = unsafe { libc::ioctl(timer.as_raw_fd(), PERF_EVENT_IOC_PERIOD, &raw const period_ns) };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}

/// Whatever `fill` points to is borrowed by the caller until this returns.
fn open_perf_event(pid: i32, cpu: i32, fill: impl FnOnce(&mut perf_event_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the structure is plain integers, and the kernel wants unused ones to be zero.
    let mut event: perf_event_attr = unsafe { std::mem::zeroed() };
    event.size = size_of::<perf_event_attr>() as u32;
    fill(&mut event);
    // SAFETY: the structure, and what it points to, outlive the call.
    descriptor(unsafe {
        libc::syscall(libc::SYS_perf_event_open, &raw const event, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC)
    })
}

/// The link keeps the event alive.
pub fn link_perf_event(program: BorrowedFd<'_>, event: BorrowedFd<'_>, cookie: u64) -> io::Result<OwnedFd> {
    descriptor(bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        attributes.link_create.__bindgen_anon_1.prog_fd = number(program);
        attributes.link_create.__bindgen_anon_2.target_fd = number(event);
        attributes.link_create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
        attributes.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    }))
}
