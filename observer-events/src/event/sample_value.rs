//! What a sample stands for, where that is not its thread's time.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::coverage::Family;
use super::wait::WaitKind;
use crate::probe::{Activity, Alias, Meaning};

/// The order of the variants is part of the recording format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SampleType {
    /// Bytes allocated on the heap.
    Alloc,
    /// Bytes on the heap that were still reachable at the end of the run.
    Live,
    /// Bytes of native memory that had not been freed by the end of the run.
    Nativemem,
    /// Nanoseconds that the sampled thread waited for a lock.
    Lock,
    /// Nanoseconds that other threads waited for a lock that the sampled thread held.
    Holder,
    Exceptions,
}

/// The class of allocated bytes for which there is no sample.
pub const UNSAMPLED: &str = "<unsampled>";

impl SampleType {
    pub const ALL: [Self; 6] =
        [Self::Alloc, Self::Live, Self::Nativemem, Self::Lock, Self::Holder, Self::Exceptions];

    /// As `--by` takes it.
    pub fn name(self) -> &'static str {
        ["alloc", "live", "nativemem", "lock", "holder", "exceptions"][self as usize]
    }

    /// The option of `profile` that takes such samples.
    pub fn option(self) -> String {
        format!("--{}", if self == Self::Holder { Self::Lock } else { self }.name())
    }

    /// The type of the samples that a profile takes at a probe of the tapsets.
    pub fn taken_at(alias: &Alias) -> Option<Self> {
        match alias.meaning {
            Meaning::Begins(Activity::Wait(kind)) | Meaning::Ends(Activity::Wait(kind)) => {
                matches!(kind, WaitKind::Lock | WaitKind::Park).then_some(Self::Lock)
            }
            Meaning::AllocationSample => Some(Self::Alloc),
            Meaning::Exception => Some(Self::Exceptions),
            _ => None,
        }
    }

    /// In a gap of this family, the samples of the window before it stand in.
    pub fn scaled_with(self) -> Option<Family> {
        match self {
            Self::Alloc => Some(Family::Allocations),
            Self::Exceptions => Some(Family::Exceptions),
            _ => None,
        }
    }
}

/// A bit for each type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SampleTypes(u8);

impl SampleTypes {
    pub const NONE: Self = Self(0);

    pub fn contains(self, sample_type: SampleType) -> bool {
        self.0 >> sample_type as u8 & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = SampleType> {
        SampleType::ALL.into_iter().filter(move |sample_type| self.contains(*sample_type))
    }
}

impl FromIterator<SampleType> for SampleTypes {
    fn from_iter<T: IntoIterator<Item = SampleType>>(types: T) -> Self {
        Self(types.into_iter().fold(0, |bits, sample_type| bits | 1 << sample_type as u8))
    }
}

#[derive(Clone, Debug)]
pub struct SampleValue {
    pub sample_type: SampleType,
    /// Its unit is that of the type.
    pub amount: u64,
    /// The class of the object, the lock or the exception, not escaped. It is shown as the stack's last frame.
    pub class: Option<Rc<str>>,
    /// How long before the sample the memory was allocated, or the wait began.
    pub age_ns: u64,
    /// The amount makes up for what was not seen.
    pub is_estimate: bool,
}
