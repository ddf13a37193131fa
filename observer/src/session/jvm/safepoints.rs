//! Looks in a JVM's memory for a safepoint that is in progress, and for the threads that have not reached it.

use observer_events::event::jvm::Safepoint;

use super::vm_reader::VmReader;
use crate::clock::monotonic_ns;
use crate::hotspot::SafepointState;
use crate::target::Process;

const MAX_AWAITED_THREADS: usize = 8;

#[derive(Default)]
pub struct SafepointWatch {
    /// The number of the safepoint at the last check, and when it was first seen.
    last: Option<(u32, u64)>,
}

impl SafepointWatch {
    /// `None` if the state cannot be read. On JDK 8 and 11, the time counts from the first check that saw the safepoint.
    pub fn current(&mut self, reader: &mut VmReader, process: &Process) -> Option<Safepoint> {
        let (now_ns, last) = (monotonic_ns(), self.last.take());
        let SafepointState::InProgress { number, is_reached, began_ns } = reader.vm.safepoint_state()? else {
            return Some(Safepoint::default());
        };
        let seen_ns = last.filter(|(known, _)| *known == number).map_or(now_ns, |(_, seen_ns)| seen_ns);
        self.last = Some((number, seen_ns));
        let began_ns = began_ns.map_or(seen_ns, |ns| ns.wrapping_sub(process.clock_offset_ns() as u64));
        let (elapsed_ns, mut awaited) = (now_ns.saturating_sub(began_ns).max(1), Vec::new());
        if !is_reached && elapsed_ns >= Safepoint::STALLED_NS {
            let ids = Vec::from_iter(reader.inner_tids(now_ns));
            let mut threads =
                Vec::from_iter(ids.into_iter().filter_map(|id| Some((reader.java_thread(id, 0)?, id))));
            reader.vm.retain_awaited(&mut threads);
            for (_, id) in threads.into_iter().take(MAX_AWAITED_THREADS) {
                awaited
                    .push(reader.thread_name(id, 0).map_or(format!("thread {id}"), |name| name.to_string()));
            }
        }
        Some(Safepoint { elapsed_ns, awaited })
    }
}
