//! The overhead budget: the share of a JVM's CPU time that tracing may add.
//!
//! Only what jvmscope chose is ever cut to meet it. Dropping events would not spare the JVM its traps, so probes are
//! detached.

mod delivery;
mod governed;
mod governor;
mod policy;
mod progress;

use observer_ebpf::state::{ACCOUNTS, KEPT_ACCOUNT};
use observer_events::event::coverage::{Change, Family};
use observer_events::probe::Demand;

pub use self::governed::Subject;
pub use self::governor::Governor;
use super::hooks::Hook;
use super::probes::{Probe, Source};

#[derive(Clone, Copy)]
pub struct Budget {
    /// `None` for no limit.
    pub share: Option<f64>,
    pub chosen: Chosen,
}

/// Which of a run's probes jvmscope chose, rather than the user.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chosen {
    /// Those of the default groups.
    Defaults,
    /// As for a tool.
    All,
    /// As for a script.
    None,
}

/// A change of coverage, on its way to the stream.
pub struct Report {
    instance: u32,
    time_ns: u64,
    family: Family,
    change: Change,
}

/// A share, as it is typed.
pub fn percent(share: f64) -> f64 {
    (share * 1e5).round() / 1e3
}

/// Probes of no family are never detached.
pub fn account_of(family: Option<Family>) -> usize {
    const { assert!(KEPT_ACCOUNT == 0 && Family::ALL.len() < ACCOUNTS) };
    family.map_or(KEPT_ACCOUNT, |family| 1 + family as usize)
}

/// Gives each probe that may be detached its family.
pub fn assign_families(probes: &mut [Probe], chosen: Chosen) {
    let is_chosen = |demand| chosen == Chosen::All || chosen == Chosen::Defaults && demand == Demand::Default;
    for family in Family::ALL {
        let members = || probes.iter().filter(|probe| family_of(probe) == Some(family));
        let demands = Vec::from_iter(members().filter_map(|probe| probe.demand));
        if !demands.is_empty() && demands.into_iter().all(is_chosen) {
            for probe in probes.iter_mut().filter(|probe| family_of(probe) == Some(family)) {
                probe.family = Some(family);
            }
        }
    }
}

fn family_of(probe: &Probe) -> Option<Family> {
    match (probe.hook, &probe.source) {
        (Some(Hook::Collection(_)), _) => Some(Family::Pauses),
        (None | Some(Hook::Monitor(_) | Hook::Starts(..) | Hook::LastName(_)), Source::Mark(_)) => {
            Family::of_group(probe.group.as_deref()?)
        }
        // Without the other hooks, names would be wrong, or a launched JVM would not be held.
        _ => None,
    }
}
