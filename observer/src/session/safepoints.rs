//! Looks in a JVM's memory for a safepoint that is under way, and for the threads that hold it up.

use observer_events::event::facts::Safepoint;

use super::names::Names;
use crate::clock::monotonic_ns;
use crate::hotspot::SafepointState;
use crate::target::Process;

const MOST_AWAITED: usize = 8;

/// A safepoint's number, and when it was first seen.
pub type Sighting = Option<(u32, u64)>;

impl Names {
    /// `None` if that cannot be told. On JDK 8 and 11, its time counts from the first look that found it.
    pub fn safepoint(&mut self, process: &Process) -> Option<Safepoint> {
        let (now_ns, last) = (monotonic_ns(), self.last_safepoint.take());
        let SafepointState::UnderWay { number, is_reached, began_ns } = self.vm.safepoint_state()? else {
            return Some(Safepoint::default());
        };
        let seen_ns = last.filter(|(known, _)| *known == number).map_or(now_ns, |(_, seen_ns)| seen_ns);
        self.last_safepoint = Some((number, seen_ns));
        let began_ns = began_ns.map_or(seen_ns, |ns| ns.wrapping_sub(process.clock_offset_ns() as u64));
        let mut safepoint =
            Safepoint { elapsed_ns: now_ns.saturating_sub(began_ns).max(1), awaited: Vec::new() };
        if !is_reached && safepoint.elapsed_ns >= Safepoint::STALLED_NS {
            for id in Vec::from_iter(self.listed(now_ns)) {
                if safepoint.awaited.len() < MOST_AWAITED
                    && self.java_thread(id, 0).is_some_and(|thread| self.vm.is_running(thread))
                {
                    safepoint
                        .awaited
                        .push(self.read(id, 0).map_or(format!("thread {id}"), |name| name.to_string()));
                }
            }
        }
        Some(safepoint)
    }
}
