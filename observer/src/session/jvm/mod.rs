//! What a run knows about the traced JVMs and their threads. All sources share this state, through [`Registry`].

mod allocation_bias;
mod attached_probes;
mod blockers;
mod cpu_clock;
mod deadlock_watch;
mod gc;
mod lock_waiters;
mod native_memory;
mod open_wait;
mod registry;
mod resource_watch;
mod safepoints;
mod stacks;
mod stats;
mod thread;
mod thread_name;
mod throttling;
mod throws;
mod traced;
mod unmounted_locks;
mod unmounted_waiters;
mod virtual_threads;
mod vm_reader;

pub use self::allocation_bias::{CheckedSample, Correction, HeapObject};
pub use self::deadlock_watch::Pace;
pub use self::gc::{GcPause, GcTracker};
pub use self::native_memory::{NativeMemory, Origin};
pub use self::open_wait::{LONG_WAIT_NS, OpenWait};
pub use self::registry::Registry;
pub use self::safepoints::SafepointWatch;
pub use self::stats::read_stats;
pub use self::thread::LiveThread;
pub use self::throws::{Arrival, Identity, is_named, own_stack};
pub use self::traced::{Jvm, Stage};
pub use self::vm_reader::VmReader;
