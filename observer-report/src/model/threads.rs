//! A profile's threads, with the totals of each.

use std::rc::Rc;

use observer_events::event::sample::ThreadRole;
use observer_events::event::wait::WaitKind;
use observer_events::event::{self, Pid, Tid};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cost::Cost;

/// Further traced threads share a row.
const MAX_TRACED: usize = 100_000;
/// This limits the names of all sampled threads beyond the first of each. A name may hold a request's number.
const MAX_FURTHER_NAMES: usize = 10_000;

#[derive(Clone)]
pub struct Thread {
    /// A row that stands for many threads has no tid, and perhaps no pid.
    pub pid: Option<Pid>,
    pub tid: Option<Tid>,
    pub name: Rc<str>,
    pub role: ThreadRole,
    /// For calls, it has the count of all and the time of the outermost.
    pub cost: Cost,
    pub events: u64,
    pub lost: u64,
    pub lock_ns: u64,
    /// The waits inside calls, by [`WaitKind`].
    pub waited_ns: [u64; WaitKind::ALL.len()],
}

impl Thread {
    pub fn new(pid: Option<Pid>, tid: Option<Tid>, name: &str) -> Self {
        let (cost, events, lost, lock_ns, waited_ns) = Default::default();
        Self { pid, tid, name: name.into(), role: ThreadRole::Vm, cost, events, lost, lock_ns, waited_ns }
    }

    /// Whether anything of it lies in the time range.
    pub fn is_active(&self) -> bool {
        !self.cost.is_zero() || self.events > 0 || self.lost > 0 || self.lock_ns > 0
    }
}

#[derive(Default)]
pub struct Threads {
    pub all: Vec<Thread>,
    is_sampled: bool,
    /// Each thread's row under its latest name, and whether that name is only the kernel's.
    latest: FxHashMap<(Pid, Option<Tid>), (u32, bool)>,
    /// The row of each sampled thread that has been renamed, under each of its names.
    renamed: FxHashMap<(Pid, Tid, Rc<str>), u32>,
}

impl Threads {
    pub fn new(is_sampled: bool) -> Self {
        Self { is_sampled, ..Self::default() }
    }

    /// A thread that was renamed counts once.
    pub fn count(&self) -> usize {
        let active = self.all.iter().filter(|thread| thread.is_active());
        if self.is_sampled {
            FxHashSet::from_iter(active.map(|thread| (thread.pid, thread.tid))).len()
        } else {
            active.count()
        }
    }

    /// Finds the thread's row or adds it. `role` is given where it is known.
    #[inline]
    pub fn row(&mut self, thread: &event::Thread, role: Option<ThreadRole>) -> (u32, &mut Thread) {
        let id = if self.is_sampled { self.sampled(thread) } else { self.traced(thread) };
        let row = &mut self.all[id as usize];
        // The VM thread collects garbage too, and is still the VM's.
        if let Some(role) = role
            && role != ThreadRole::Vm
            && row.role != ThreadRole::Java
            && thread.name() != "VM Thread"
        {
            row.role = role;
        }
        (id, row)
    }

    /// A later traced thread with the same tid gets a row of its own.
    pub fn end(&mut self, thread: &event::Thread) {
        if !self.is_sampled {
            self.latest.remove(&(thread.pid, Some(thread.tid)));
        }
    }

    /// A JVM's virtual threads share a row, and a renamed thread has its latest name.
    fn traced(&mut self, thread: &event::Thread) -> u32 {
        let (pid, tid) = (thread.pid, thread.virtual_id.is_none().then_some(thread.tid));
        let id = self.latest.get(&(pid, tid)).map_or(self.all.len().min(MAX_TRACED), |(id, _)| *id as usize);
        if id == self.all.len() && id == MAX_TRACED {
            self.all.push(Thread::new(None, None, "<other threads>"));
        } else if id == self.all.len() {
            self.all.push(Thread::new(
                Some(pid),
                tid,
                if tid.is_some() { thread.name() } else { "<virtual threads>" },
            ));
            self.latest.insert((pid, tid), (id as u32, false));
        }
        let row = &mut self.all[id];
        if row.tid.is_some() && is_renamed(row, thread) {
            row.name = thread.name().into();
        }
        id as u32
    }

    /// A virtual thread counts as its carrier, and a renamed thread has a row for each name.
    fn sampled(&mut self, thread: &event::Thread) -> u32 {
        let (all, pid, tid) = (&mut self.all, thread.pid, thread.tid);
        let is_full = all.len() >= MAX_FURTHER_NAMES + self.latest.len();
        let mut add = |name: &str, role| {
            all.push(Thread { role, ..Thread::new(Some(pid), Some(tid), name) });
            all.len() as u32 - 1
        };
        let (id, has_kernel_name) =
            self.latest.entry((pid, Some(tid))).or_insert_with(|| (add(thread.name(), ThreadRole::Vm), true));
        let last = &mut all[*id as usize];
        if is_renamed(last, thread) && *has_kernel_name {
            last.name = thread.name().into();
        } else if is_renamed(last, thread)
            && let Some(name) = &thread.java_name
        {
            let role = last.role;
            self.renamed.insert((pid, tid, last.name.clone()), *id);
            let is_new = !self.renamed.contains_key(&(pid, tid, name.clone()));
            let name = if is_full && is_new { "<further names>".into() } else { name.clone() };
            *id = *self.renamed.entry((pid, tid, name)).or_insert_with_key(|(.., name)| {
                all.push(Thread { role, ..Thread::new(Some(pid), Some(tid), name) });
                all.len() as u32 - 1
            });
        }
        *has_kernel_name &= thread.java_name.is_none();
        *id
    }
}

/// The launcher's thread stays `main` when it has no more to do.
fn is_renamed(row: &Thread, thread: &event::Thread) -> bool {
    *row.name != *thread.name() && thread.name() != event::Thread::AFTER_MAIN
}
