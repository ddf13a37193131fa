//! The overhead budget measures and detaches probes by family.

use observer_ebpf::state::{
    ACCOUNTS, ALWAYS_ON_ACCOUNT, FREE_ACCOUNT, IO_ACCOUNT, MALLOC_ACCOUNT, MMAP_ACCOUNT, SCHEDULING_ACCOUNT,
};
use observer_events::event::coverage::Family;
use observer_events::probe::Requirement;

/// The probes that the overhead budget may detach: those that jvmscope chose, rather than the user.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sheddable {
    /// The probes of the default event groups.
    Defaults,
    /// A tool chooses all of its probes.
    All,
    /// A script's author has named every probe.
    None,
}

impl Sheddable {
    pub fn covers(self, requirement: Requirement) -> bool {
        match self {
            Self::Defaults => requirement == Requirement::Default,
            Self::All => true,
            Self::None => false,
        }
    }
}

/// The index under which the kernel adds up a family's cost. Probes of no family are never detached.
pub fn account_of(family: Option<Family>) -> usize {
    const { assert!(ALWAYS_ON_ACCOUNT == 0 && Family::ALL.len() < ACCOUNTS) };
    const { assert!(IO_ACCOUNT == 1 + Family::Io as usize) };
    const { assert!(SCHEDULING_ACCOUNT == 1 + Family::Scheduling as usize) };
    const { assert!(MALLOC_ACCOUNT == 1 + Family::Malloc as usize && FREE_ACCOUNT == 1 + Family::Free as usize) };
    const { assert!(MMAP_ACCOUNT == 1 + Family::Mmap as usize) };
    family.map_or(ALWAYS_ON_ACCOUNT, |family| 1 + family as usize)
}
