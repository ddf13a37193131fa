//! Says why a blocked thread is waiting, from `/proc` and from the JVM's memory.

use std::rc::Rc;
use std::time::Instant;

use observer_ebpf::record::MAX_PATH_BYTES;
use observer_ebpf::spec::io_call;
use observer_events::event::sample::{FunctionName, Sample};
use observer_events::event::wait::WaitKind;
use procfs::process::FDTarget;
use rustc_hash::FxHashMap;

use crate::capture::endpoint::{Endpoint, PIPE, UNIX_SOCKET, peer_name};
use crate::capture::io_calls;
use crate::hotspot::{Address, Memory, SafepointState};
use crate::session::jvm::{Jvm, VmReader};
use crate::target::{Process, Task};

/// Listing sockets walks the kernel's tables for the whole host, so it rests this many times as long.
const REST_FACTOR: u32 = 20;

/// The peers of one JVM's sockets, by inode.
#[derive(Default)]
pub struct Peers {
    known: FxHashMap<u64, Option<Rc<str>>>,
    due: Option<Instant>,
}

impl Peers {
    fn of(&mut self, inode: u64, process: &Process) -> Option<Rc<str>> {
        let (began, proc) = (Instant::now(), &process.proc);
        if !self.known.contains_key(&inode) && self.due.is_none_or(|due| due <= began) {
            let tcp = [proc.tcp(), proc.tcp6()]
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| (entry.inode, peer_name(entry.remote_address)));
            self.known = tcp.collect();
            if !self.known.contains_key(&inode) {
                let udp = [proc.udp(), proc.udp6()].into_iter().flatten().flatten();
                self.known.extend(udp.map(|entry| (entry.inode, peer_name(entry.remote_address))));
                self.known.extend(
                    proc.unix().into_iter().flatten().map(|entry| (entry.inode, Some(UNIX_SOCKET.into()))),
                );
                self.known.entry(inode).or_default();
            }
            self.due = Some(Instant::now() + began.elapsed() * REST_FACTOR);
        }
        self.known.get(&inode)?.clone()
    }
}

/// `None` if the reason is not known.
pub fn of(task: &Task, sample: &Sample, jvm: &mut Jvm, peers: &mut Peers) -> Option<Endpoint> {
    let Some([number, first, second]) = task.blocked_in() else {
        return task.waits_for_device().then_some((WaitKind::PageFault, None));
    };
    let reader = jvm.reader.as_mut()?;
    let mut descriptor = |number: u64| match jvm.process.proc.fd_from_fd(number as i32).ok()?.target {
        FDTarget::Socket(inode) => Some((WaitKind::Socket, peers.of(inode, &jvm.process))),
        FDTarget::Path(path) => Some((WaitKind::File, Some(path.to_string_lossy().into()))),
        FDTarget::Pipe(_) => Some((WaitKind::File, Some(PIPE.into()))),
        _ => None,
    };
    match io_calls::class_of(number) {
        io_call::TRANSFER | io_call::DESCRIPTOR => descriptor(first),
        // The JDK polls a single socket to wait for it with a timeout.
        io_call::POLL if second as u32 == 1 => {
            descriptor(reader.vm.memory.read::<u32>(Address(first)).ok()?.into())
        }
        io_call::POLL | io_call::SELECT => Some((WaitKind::Socket, None)),
        io_call::PATH => Some((WaitKind::File, path_at(reader, first))),
        io_call::PATH_AT => Some((WaitKind::File, path_at(reader, second))),
        io_call::FUTEX => in_jvm(task.thread.inner_tid, sample, reader),
        _ => None,
    }
}

fn path_at(reader: &VmReader, address: u64) -> Option<Rc<str>> {
    let mut bytes = [0; MAX_PATH_BYTES];
    let length = reader.vm.memory.read_at(&mut bytes, address).ok()?;
    Some(String::from_utf8_lossy(bytes[..length].split(|byte| *byte == 0).next()?).into())
}

fn in_jvm(inner_tid: u32, sample: &Sample, reader: &mut VmReader) -> Option<Endpoint> {
    let java_thread = reader.java_thread(inner_tid, 0)?;
    let is_paused = matches!(reader.vm.safepoint_state(), Some(SafepointState::InProgress { .. }));
    // Reading the heap would have to wait for a collection to end.
    if let Some((monitor, _)) = reader.vm.pending_monitor(java_thread) {
        return Some((WaitKind::Lock, (!is_paused).then(|| reader.lock_class(monitor, None)).flatten()));
    }
    let top = sample.frames.iter().map(|frame| &frame.function.names).find(|names| names.kind.is_java());
    Some(match top.map(|FunctionName { owner, name, .. }| (&**owner, &**name)) {
        Some((owner, "park")) if owner.ends_with("/Unsafe") => {
            (WaitKind::Park, (!is_paused).then(|| reader.blocker_class(inner_tid)).flatten())
        }
        Some(("java/lang/Object", name)) if name.starts_with("wait") => (WaitKind::Wait, None),
        Some(("java/lang/Thread", name)) if name.starts_with("sleep") => (WaitKind::Sleep, None),
        Some(_) if is_paused => (WaitKind::Safepoint, None),
        _ => return None,
    })
}
