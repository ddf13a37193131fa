//! The capture plan: which marks a run needs, and what to read when each fires.
//!
//! A mark appears once, however many consumers want it, and positions never change once given out.

use std::fmt;

use crate::event::ProbeId;

/// A USDT probe in the target's libjvm.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mark {
    pub provider: String,
    pub name: String,
}

impl Mark {
    pub fn new(provider: &str, name: &str) -> Self {
        Self { provider: provider.into(), name: name.into() }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.provider, self.name)
    }
}

/// One value, taken while the probe fires. Arguments count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    Int { arg: u8 },
    Text { pointer: u8, length: u8 },
    NulTerminated { pointer: u8 },
}

/// How much it matters that a probe can fire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// Part of a default, or of a wildcard: its absence is a warning.
    Default,
    /// Asked for by name: its absence is an error.
    Named,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedProbe {
    pub mark: Mark,
    pub demand: Demand,
    pub reads: Vec<Read>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    probes: Vec<PlannedProbe>,
}

impl Plan {
    /// The most marks in one plan. A libjvm has under 600.
    pub const MAX_PROBES: usize = 2048;

    /// Adds `mark`, or finds it. `None` when the plan is full.
    pub fn subscribe(&mut self, mark: &Mark, demand: Demand) -> Option<ProbeId> {
        if let Some(id) = self.find(mark) {
            let probe = &mut self.probes[id.index()];
            probe.demand = probe.demand.max(demand);
            return Some(id);
        }
        (self.probes.len() < Self::MAX_PROBES).then(|| {
            self.probes.push(PlannedProbe { mark: mark.clone(), demand, reads: Vec::new() });
            ProbeId(self.probes.len() as u16 - 1)
        })
    }

    /// Adds `read` to a probe, or finds it, and returns its position among the event's values.
    pub fn capture(&mut self, probe: ProbeId, read: Read) -> usize {
        let reads = &mut self.probes[probe.index()].reads;
        reads.iter().position(|known| *known == read).unwrap_or_else(|| {
            reads.push(read);
            reads.len() - 1
        })
    }

    pub fn find(&self, mark: &Mark) -> Option<ProbeId> {
        self.iter().find(|(_, probe)| probe.mark == *mark).map(|(id, _)| id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ProbeId, &PlannedProbe)> {
        (0..).map(ProbeId).zip(&self.probes)
    }
}
