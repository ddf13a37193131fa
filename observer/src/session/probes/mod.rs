//! What a run's probes are, and where each one is attached in a given JVM.
//!
//! [`assemble`] lists the probes once for a run. For each JVM, [`choose_sites`] then picks one of each probe's
//! providers. `providers.rs` has the table of those.

mod allocators;
mod assemble;
mod availability;
mod corrections;
mod coverage;
mod families;
mod gc_clues;
mod internal;
mod known_faults;
mod probe;
mod providers;
mod sites;
mod waits;

pub use self::allocators::Allocator;
pub use self::assemble::assemble;
pub use self::availability::{Assessment, assess};
pub use self::corrections::AllocationSizes;
pub use self::coverage::{BUILDS_WITH_USDT, choose_sites};
pub use self::families::{Sheddable, account_of};
pub use self::gc_clues::GcClue;
pub use self::internal::InternalUse;
pub use self::known_faults::{FAST_JNI_ACCESSORS, wants_jni_field_reads, warn_of_known_faults};
pub use self::probe::{Probe, Sampled, assign_families, uses_agent};
pub use self::providers::{Obstacle, Provider, has_function_and_usdt};
pub use self::sites::{Sites, Substitution};
pub use self::waits::WaitEdge;
