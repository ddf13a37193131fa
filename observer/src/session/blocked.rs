//! `--wall`: samples the Java threads that are blocked, from outside. Such a thread holds still, so its stack is read at
//! leisure, and only once for as long as it has not run.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytemuck::Zeroable;
use observer_ebpf::record::{Header, RED_ZONE_BYTES, ThreadRecord};
use observer_events::event::sample::{Sample, ThreadRole};
use rustc_hash::FxHashMap;

use super::jvm::{Jvm, Stage};
use super::resolve::Resolver;
use crate::unwind::Snapshot;

/// With many threads, each is looked at less often, and its samples stand for more time.
const MOST_LOOKS_A_SECOND: u64 = 10_000;
/// Further threads' files are opened for each look, since a JVM may have more threads than a process may have files.
const MOST_OPEN_FILES: usize = 256;
const RELIST_NS: u64 = 200_000_000;

#[derive(Default)]
pub struct Blocked {
    /// By instance and id.
    threads: FxHashMap<(u32, u32), Watched>,
    looked_ns: u64,
    listed_ns: u64,
}

struct Watched {
    record: ThreadRecord,
    /// In `/proc`.
    folder: PathBuf,
    schedstat: Option<File>,
    last: Option<(Vec<u8>, Sample)>,
}

fn read_line(file: &File) -> Option<Vec<u8>> {
    let mut line = [0; 256];
    file.read_at(&mut line, 0).ok().map(|length| line[..length].to_vec())
}

impl Watched {
    fn read(&self, name: &str) -> Option<Vec<u8>> {
        read_line(&File::open(self.folder.join(name)).ok()?)
    }

    /// It changes whenever the thread has run. `None` once that has ended.
    fn progress(&self) -> Option<Vec<u8>> {
        self.schedstat.as_ref().map_or_else(|| self.read("schedstat"), read_line)
    }

    /// Its stack pointer and pc, unless it is running or waiting for a CPU.
    fn place(&self) -> Option<[u64; 2]> {
        let line = String::from_utf8(self.read("syscall")?).ok()?;
        let mut words =
            line.split_whitespace().rev().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let pc = words.next()??;
        Some([words.next()??, pc])
    }
}

impl Blocked {
    pub fn retire(&mut self, instance: u32) {
        self.threads.retain(|(owner, _), _| *owner != instance);
    }

    fn list(&mut self, instance: u32, jvm: &mut Jvm, now_ns: u64) -> Option<()> {
        let watched = self.threads.values().filter(|thread| thread.record.instance == instance);
        let known = rustc_hash::FxHashSet::from_iter(watched.map(|thread| thread.record.inner_tid));
        let names = jvm.names.as_mut()?;
        names.listed(now_ns).any(|id| !known.contains(&id)).then_some(())?;
        let status = jvm.process.proc.status().ok()?;
        for thread in jvm.process.threads().ok()?.filter(|thread| !known.contains(&thread.inner_tid)) {
            if names.java_thread(thread.inner_tid, 0).is_none() {
                continue;
            }
            let folder = jvm.process.entry(&format!("task/{}", thread.listed_as));
            let has_room = self.threads.len() < MOST_OPEN_FILES;
            let schedstat = has_room.then(|| File::open(folder.join("schedstat")).ok()).flatten();
            let (header, inner_tid) = (Header { tid: thread.tid.0, ..Header::zeroed() }, thread.inner_tid);
            let mut record = ThreadRecord {
                header,
                instance,
                inner_tid,
                uid: status.euid,
                gid: status.egid,
                ..ThreadRecord::zeroed()
            };
            record.kernel_name.iter_mut().zip(thread.name.bytes()).for_each(|(place, byte)| *place = byte);
            self.threads.insert((instance, thread.tid.0), Watched { record, folder, schedstat, last: None });
        }
        Some(())
    }
}

impl Resolver {
    /// The ring has been read up to `now_ns`.
    pub fn sample_blocked(&mut self, now_ns: u64) -> Option<()> {
        let profiler = self.profiler.as_mut().filter(|profiler| profiler.sampling.wall)?;
        let (blocked, period_ns) = (&mut profiler.blocked, profiler.sampling.period_ns());
        let weight_ns =
            if blocked.looked_ns == 0 { period_ns } else { now_ns.saturating_sub(blocked.looked_ns) };
        (weight_ns >= period_ns.max(blocked.threads.len() as u64 * 1_000_000_000 / MOST_LOOKS_A_SECOND))
            .then_some(())?;
        blocked.looked_ns = now_ns;
        if blocked.listed_ns + RELIST_NS <= now_ns {
            blocked.listed_ns = now_ns;
            for (instance, jvm) in self.jvms.iter_mut().filter(|(_, jvm)| jvm.stage == Stage::Traced) {
                blocked.list(*instance, jvm, now_ns);
            }
        }
        let mut threads = std::mem::take(&mut blocked.threads);
        threads.retain(|_, thread| {
            let Some(progress) = thread.progress() else { return false };
            thread.record.header.time_ns = now_ns;
            let unchanged =
                thread.last.take().filter(|(last, _)| *last == progress).map(|(_, sample)| sample);
            let sample =
                unchanged.filter(|_| progress != b"0 0 0\n").or_else(|| self.read_blocked(thread, &progress));
            let sample = sample.and_then(|sample| match sample.role {
                ThreadRole::Java => {
                    self.emit_sample(&thread.record, Sample { weight_ns, is_blocked: true, ..sample })
                }
                _ => Some(sample),
            });
            thread.last = sample.map(|sample| (progress, sample));
            true
        });
        self.profiler.as_mut()?.blocked.threads = threads;
        Some(())
    }

    /// `None` if it is not blocked, or has run meanwhile.
    fn read_blocked(&mut self, thread: &mut Watched, progress: &[u8]) -> Option<Sample> {
        let ([sp, pc], most) = (thread.place()?, self.profiler.as_ref()?.sampling.stack_bytes());
        let jvm = self.jvms.get_mut(&thread.record.instance)?;
        let (layout, names) = (jvm.layout?, jvm.names.as_mut()?);
        let java_thread = names.java_thread(thread.record.inner_tid, 0)?;
        let (anchor, stack_base, virtual_id) = names.vm.thread_state(&layout, java_thread);
        let (stack_start, used) = (sp.checked_sub(RED_ZONE_BYTES)?, stack_base.checked_sub(sp)?);
        let mut stack = vec![0; (used.min(most.into()) + RED_ZONE_BYTES) as usize];
        names.vm.memory.read_exact_at(&mut stack, stack_start).ok()?;
        (thread.place() == Some([sp, pc]) && thread.progress()? == progress).then_some(())?;
        let (time_ns, is_cut) = (thread.record.header.time_ns, used > most.into());
        thread.record.virtual_id = virtual_id;
        let snapshot =
            Snapshot { time_ns, pc, sp, anchor, stack_start, stack: &stack, is_cut, ..Snapshot::default() };
        self.unwind(&thread.record, &snapshot, Vec::new())
    }
}
