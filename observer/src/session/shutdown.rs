//! Ends a run: signals and `--duration`, served on a thread of their own since the reader may be blocked on its output.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{SigSet, Signal};
use observer_ebpf::state::Control;
use observer_events::notice;
use tokio::signal::unix::{SignalKind, signal};

use crate::agent::Pools;
use crate::capture::Mapped;
use crate::target::{LaunchControl, ThreadCpuTimes};

/// `timeout` and the like send one request as two signals.
const SAME_REQUEST: Duration = Duration::from_secs(1);

pub struct Shutdown {
    control: Arc<Mapped<Control>>,
    pools: Arc<Pools>,
    launch: OnceLock<Arc<LaunchControl>>,
    /// Tracing ended before the launched command did.
    cut_short: AtomicBool,
    last_cpu_times: OnceLock<ThreadCpuTimes>,
    /// It becomes readable once the probes have stopped.
    pub ended: EventFd,
    ending: Mutex<()>,
    runtime: tokio::runtime::Handle,
}

impl Shutdown {
    pub fn catch_signals(
        control: Arc<Mapped<Control>>,
        pools: Arc<Pools>,
        ignored: SigSet,
    ) -> Result<Arc<Self>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let shutdown = Arc::new(Self {
            control,
            pools,
            launch: OnceLock::new(),
            cut_short: AtomicBool::new(false),
            last_cpu_times: OnceLock::new(),
            ended: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
            ending: Mutex::new(()),
            runtime: runtime.handle().clone(),
        });
        for kind in [
            Signal::SIGINT,
            Signal::SIGTERM,
            Signal::SIGHUP,
            Signal::SIGQUIT,
            Signal::SIGUSR1,
            Signal::SIGUSR2,
        ] {
            // Under nohup, SIGHUP must stay ignored.
            if kind == Signal::SIGHUP && ignored.contains(kind) {
                continue;
            }
            let mut arrivals = runtime.block_on(async { signal(SignalKind::from_raw(kind as i32)) })?;
            let shutdown = shutdown.clone();
            runtime.spawn(async move {
                let mut first = None;
                while arrivals.recv().await.is_some() {
                    shutdown.on_signal(kind, first.get_or_insert_with(Instant::now).elapsed() > SAME_REQUEST);
                }
            });
        }
        std::thread::Builder::new()
            .name("signals".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(shutdown)
    }

    pub fn adopt(&self, launch: &Arc<LaunchControl>) {
        self.launch.get_or_init(|| launch.clone());
        // A signal may have come while the command was being started.
        if self.has_ended() {
            self.end_command();
        }
    }

    pub fn end_after(self: &Arc<Self>, duration: Duration) {
        let shutdown = self.clone();
        self.runtime.spawn(async move {
            tokio::time::sleep(duration).await;
            shutdown.end_now();
        });
    }

    /// The CPU times of the launched command's threads when it was told to end. The threads may be gone by the time
    /// that their open calls are summed up.
    pub fn last_cpu_times(&self) -> Option<&ThreadCpuTimes> {
        self.last_cpu_times.get()
    }

    fn on_signal(&self, kind: Signal, repeated: bool) {
        let passed_on = kind != Signal::SIGINT && self.launch.get().is_some_and(|launch| launch.signal(kind));
        // A JVM that is paused behind a stalled output cannot act on SIGTERM, so a second one ends tracing.
        let insists = repeated && kind == Signal::SIGTERM;
        if passed_on && !insists || matches!(kind, Signal::SIGUSR1 | Signal::SIGUSR2) {
            return;
        }
        if repeated && self.has_ended() {
            notice::warn("interrupted again: exiting now, without the events that are still unwritten");
            std::process::exit(1);
        }
        self.end_now();
    }

    /// Stops the probes, and asks a launched command to end, unless it is to be left running.
    pub fn end_now(&self) {
        // The reader wakes as the probes stop, and must not sum up the run before the rest of this is done.
        let _turn = self.ending.lock();
        if !self.stop_probes() {
            self.cut_short.store(true, SeqCst);
            self.end_command();
        }
    }

    /// A command that is to run on may be held for set-up just now, so only the reader continues it.
    fn end_command(&self) {
        if let Some(launch) = self.launch.get().filter(|launch| !launch.detaches) {
            self.last_cpu_times.get_or_init(|| launch.thread_cpu_times());
            launch.signal(Signal::SIGTERM);
            launch.signal_all(Signal::SIGCONT);
        }
    }

    /// Returns whether the probes were stopped already.
    pub fn stop_probes(&self) -> bool {
        self.pools.stop();
        self.control.disarmed.store(1, SeqCst);
        let was_stopped = self.control.stopped.swap(1, SeqCst) != 0;
        // Without this the reader would only wake a little later.
        let _ = self.ended.write(1);
        was_stopped
    }

    pub fn has_ended(&self) -> bool {
        self.control.stopped.load(SeqCst) != 0
    }

    pub fn was_cut_short(&self) -> bool {
        self.cut_short.load(SeqCst)
    }
}
