//! Saves a thread dump when a JVM has a new deadlock or a very long safepoint. A dump can take seconds, so it has its own thread.

use std::cell::Cell;
use std::io::Write;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use observer_events::event::jvm::JvmStats;
use observer_events::event::wait::Deadlock;
use observer_events::event::{Pid, escape_controls};
use observer_events::notice;
use rustc_hash::FxHashMap;

use super::names::Content;
use super::store::Store;
use crate::dump::write_text;
use crate::session::RunningJvm;

const LONG_SAFEPOINT_NS: u64 = 2_000_000_000;
/// A JVM that stalls again and again gets a dump this often.
const REST: Duration = Duration::from_secs(60);
const MAX_QUEUED: usize = 64;
/// Platform threads come first, and deadlocks are always shown.
const MAX_THREADS: usize = 10_000;

pub struct Dumps {
    requests: SyncSender<(Pid, &'static str)>,
    jvms: FxHashMap<Pid, Dumped>,
}

/// What a JVM's dumps have shown.
#[derive(Default)]
struct Dumped {
    deadlocks: Vec<Deadlock>,
    has_current_safepoint: bool,
    /// The times of the last dump for a deadlock, and of that for a safepoint.
    taken_at: [Option<Instant>; 2],
}

impl Dumps {
    pub fn start(store: Store) -> Result<Self> {
        let (requests, inbox) = sync_channel::<(Pid, &str)>(MAX_QUEUED);
        std::thread::Builder::new().name("dumps".into()).spawn(move || {
            for (pid, cause) in inbox {
                if let Err(error) = save(pid, cause, &store) {
                    notice::warn(format_args!("pid {pid} has {cause}, and no thread dump: {error:#}"));
                }
            }
        })?;
        Ok(Self { requests, jvms: FxHashMap::default() })
    }

    pub fn consider(&mut self, stats: &JvmStats) {
        let dumped = self.jvms.entry(stats.pid).or_default();
        let request = |taken_at: &mut Option<Instant>, cause| {
            let is_taken = taken_at.is_none_or(|at| at.elapsed() >= REST)
                && self.requests.try_send((stats.pid, cause)).is_ok();
            *taken_at = is_taken.then(Instant::now).or(*taken_at);
            is_taken
        };
        let deadlocks = stats.deadlocks.as_deref().unwrap_or_default();
        if deadlocks.iter().any(|deadlock| !dumped.deadlocks.contains(deadlock))
            && request(&mut dumped.taken_at[0], "a deadlock")
        {
            dumped.deadlocks = deadlocks.into();
        }
        let is_stalled =
            stats.safepoint.as_ref().is_some_and(|safepoint| safepoint.elapsed_ns >= LONG_SAFEPOINT_NS);
        dumped.has_current_safepoint = is_stalled
            && (dumped.has_current_safepoint || request(&mut dumped.taken_at[1], "a long safepoint"));
    }

    pub fn forget(&mut self, pid: Pid) {
        self.jvms.remove(&pid);
    }
}

fn save(pid: Pid, cause: &str, store: &Store) -> Result<()> {
    let (dump, mut text, left) =
        (RunningJvm::open(pid)?.into_dumper()?.take()?, Vec::new(), Cell::new(MAX_THREADS));
    write_text(&dump, |_| left.replace(left.get().saturating_sub(1)) > 0, &mut &mut text)?;
    let cut = (dump.threads.len() > MAX_THREADS)
        .then(|| format!("it has only {MAX_THREADS} of {} threads", dump.threads.len()));
    for warning in dump.incomplete.iter().chain(&cut) {
        writeln!(text, "jvmscope: this dump is incomplete: {}", escape_controls(warning))?;
    }
    let file = store.new_file(dump.unix_ns, pid.0, super::random_number(), Content::ThreadDump);
    store.append(&file, text);
    store.status.count_dump();
    notice::say(format_args!(
        "pid {pid} has {cause}; saving a thread dump as {}",
        store.path.join(file.name.to_string()).display()
    ));
    Ok(())
}
