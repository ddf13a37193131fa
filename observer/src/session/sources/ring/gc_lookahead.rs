//! Looks past a `gc__begin` in the ring, for the clues to what kind of pause it begins.

use observer_ebpf::record::Header;

use crate::capture::Records;
use crate::capture::{body_of, read_pod};
use crate::clock::monotonic_ns;
use crate::session::jvm::{GcPause, Jvm};
use crate::session::probes::{InternalUse, Probe};

/// The wait is limited because all other output waits too.
const LONGEST_WAIT_NS: u64 = 10_000_000_000;

/// The pause as far as it can be known, or `None` if it is worth waiting for more records.
pub fn find_pause(
    begin: &Header,
    later: &Records<'_>,
    jvm: &Jvm,
    probes: &[Probe],
    is_last_round: bool,
) -> Option<GcPause> {
    let mut pause = jvm.gc.beginning();
    let mut values = Vec::new();
    for record in later.clone() {
        if pause.is_settled {
            break;
        }
        let Some(header) = read_pod::<Header>(record).filter(|header| header.tid == begin.tid) else {
            continue;
        };
        if header.kind == Header::THREAD && header.flags & Header::THREAD_GAP != 0 {
            return Some(pause);
        }
        if header.kind == Header::EVENT
            && let Some(Probe { id, internal_use: Some(InternalUse::Gc(clue)), template, reads, .. }) =
                probes.get(usize::from(header.probe))
            && template.decode(body_of(record), &mut values).is_some()
        {
            if let Some(substitution) = jvm.probes.substitution_for(*id) {
                substitution.look_up_keys(reads, &mut values);
            }
            pause.observe(*clue, &values, &jvm.gc.causes);
        }
    }
    // A JVM that has ended may have written more since `later` was taken, and only the next round will have it.
    let more_to_come = !is_last_round && (!jvm.has_ended() || later.is_behind());
    let can_wait = later.can_stay_unread() && monotonic_ns().saturating_sub(begin.time_ns) < LONGEST_WAIT_NS;
    (pause.is_settled || !more_to_come || !can_wait).then_some(pause)
}
