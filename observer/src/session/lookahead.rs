//! Looks past a `gc__begin` in the ring, for the clues to what kind of pause it begins.

use observer_ebpf::record::Header;

use super::collections::Pause;
use super::hooks::Hook;
use super::jvm::Jvm;
use super::probes::Probe;
use super::resolve::read;
use crate::capture::Records;
use crate::clock::monotonic_ns;

/// All other output waits too.
const LONGEST_WAIT_NS: u64 = 10_000_000_000;

/// The pause as far as it can be known, or `None` if it is worth waiting for more records.
pub fn foresee(
    begin: &Header,
    later: &Records<'_>,
    jvm: &Jvm,
    probes: &[Probe],
    last_round: bool,
) -> Option<Pause> {
    let mut pause = jvm.collections.beginning();
    let mut values = Vec::new();
    for record in later.clone() {
        if pause.settled {
            break;
        }
        let Some(header) = read::<Header>(record).filter(|header| header.tid == begin.tid) else { continue };
        if header.kind == Header::THREAD && header.flags & Header::THREAD_GAP != 0 {
            return Some(pause);
        }
        if header.kind == Header::EVENT
            && let Some(Probe { hook: Some(Hook::Collection(clue)), recipe, .. }) =
                probes.get(usize::from(header.probe))
            && recipe.decode(&record[size_of::<Header>()..], &mut values).is_some()
        {
            pause.observe(*clue, &values, &jvm.collections.causes);
        }
    }
    // A JVM that has ended may have written more since `later` was taken, and only the next round will have it.
    let more_to_come = !last_round && (!jvm.has_ended() || later.is_behind());
    let can_wait = later.leave_room() && monotonic_ns().saturating_sub(begin.time_ns) < LONGEST_WAIT_NS;
    (pause.settled || !more_to_come || !can_wait).then_some(pause)
}
