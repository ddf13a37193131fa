//! The capture plan: which marks a run needs, and what to read when each fires.
//!
//! A mark appears once, however many consumers want it, and positions never change once given out.

use super::{Alias, Catalog, Mark, Read, Scope};
use crate::event::ProbeId;
use crate::event::sample::{Sample, SampleTypes};
use crate::event::stack::Stack;

/// What happens if a probe cannot fire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Requirement {
    /// Marked `?` or `!`, and only the target can say whether it exists: its absence is expected.
    Optional,
    /// Part of a default, or of a wildcard: its absence is a warning.
    Default,
    /// Part of a group that was asked for by name: it is an error if none of the group can fire.
    Group,
    /// Asked for by name: its absence is an error.
    Named,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedProbe {
    pub mark: Mark,
    pub requirement: Requirement,
    pub reads: Vec<Read>,
    /// The most frames that any consumer wants, or 0 for no stack.
    pub stack_depth: u16,
    /// The events concern every thread, so `--thread` does not hide them.
    pub on_any_thread: bool,
}

impl PlannedProbe {
    pub fn reads_blocker(&self) -> bool {
        self.reads.iter().any(|read| matches!(read, Read::Derived(field) if field.is_of_blocker()))
    }

    /// The position of the probe's [`Read::Corrected`], if it has one.
    pub fn corrected(&self) -> Option<usize> {
        self.reads.iter().position(|read| matches!(read, Read::Corrected { .. }))
    }
}

/// What is measured of each thread, for timing its calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timing {
    #[default]
    Off,
    /// Only probe hits are counted.
    WithoutCpu,
    WithCpu,
}

/// How [`Mark::profile`] fires. The order of the fields is part of the recording format.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Sampling {
    pub hertz: u32,
    /// Blocked threads are sampled too.
    pub wall: bool,
    pub depth: u16,
    /// The samples of other things than time, which come through the same probe.
    pub types: SampleTypes,
    /// The flight recorder looks at blocked threads only this often. It is 0 where that is done in every period.
    pub wall_period_ns: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { hertz: 99, wall: false, depth: 512, types: SampleTypes::NONE, wall_period_ns: 0 }
    }
}

impl Sampling {
    /// Whether a sink with these settings gets the sample.
    pub fn wants(self, sample: &Sample) -> bool {
        sample
            .value
            .as_ref()
            .map_or(self.wall || !sample.is_blocked, |value| self.types.contains(value.sample_type))
    }

    pub fn is_flight(self) -> bool {
        self.wall_period_ns > 0
    }

    pub fn period_ns(self) -> u64 {
        1_000_000_000 / u64::from(self.hertz)
    }

    /// How much stack a sample copies. Native frames can be large, and an interpreted frame takes about half of its
    /// allowance.
    pub fn stack_bytes(self) -> u32 {
        (64 << 10) + 192 * u32::from(self.depth)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub sampling: Sampling,
    probes: Vec<PlannedProbe>,
    pub timing: Timing,
    /// The run fails if CPU times are not available.
    pub needs_cpu: bool,
    /// The sink gets an update for each wait that is still open when its thread exits or tracing ends.
    pub wants_unended_waits: bool,
    /// The sink gets the waits of unmounted virtual threads, which only polling finds.
    pub wants_unmounted_waits: bool,
    /// A watched JVM's statistics include the figures that are read seldom.
    pub wants_resources: bool,
    /// The sink clips to a recording's time range by itself, and so gets the events around that too.
    pub wants_margins: bool,
    /// A replay of a profile, which keeps only some probes and few stacks, warns of what is missing instead of failing.
    pub accepts_profile: bool,
    /// The sink shows nothing until the end, so its events may come late.
    pub may_be_batched: bool,
    /// The patterns of the methods that a script's `java` probes need the agent to hook, and the pids that they name.
    pub methods: Vec<String>,
    pub pids: Vec<u32>,
    /// What a script reads of those methods' calls. Each is as `--values` takes it.
    pub values: Vec<String>,
    /// Only slow calls, and a few others, need the stacks that are planned for the agent's events.
    pub samples_call_stacks: bool,
    /// What `--stack-depth` has set for a script's `java_stack()`.
    pub script_stack_depth: Option<u16>,
}

impl std::ops::Index<ProbeId> for Plan {
    type Output = PlannedProbe;

    fn index(&self, id: ProbeId) -> &PlannedProbe {
        &self.probes[id.index()]
    }
}

impl Plan {
    /// The most marks in one plan. A libjvm has under 600.
    pub const MAX_PROBES: usize = 2048;

    /// Probe ids are positions in `aliases`, and each event's values are its alias's fields. Returns `None` if there
    /// are too many aliases.
    pub fn of_aliases<'a>(
        aliases: impl IntoIterator<Item = &'a Alias>,
        requirement: Requirement,
        frames: u16,
    ) -> Option<Self> {
        let mut plan = Self::default();
        for alias in aliases {
            let probe = plan.subscribe(&alias.mark, requirement)?;
            plan.capture_stack(probe, frames);
            for field in &alias.fields {
                plan.capture(probe, field.read);
            }
        }
        Some(plan)
    }

    /// Adds `mark`, or finds it. `None` when the plan is full.
    pub fn subscribe(&mut self, mark: &Mark, requirement: Requirement) -> Option<ProbeId> {
        if let Some(id) = self.find(mark) {
            let probe = &mut self.probes[id.index()];
            probe.requirement = probe.requirement.max(requirement);
            return Some(id);
        }
        (self.probes.len() < Self::MAX_PROBES).then(|| {
            self.probes.push(PlannedProbe {
                mark: mark.clone(),
                requirement,
                reads: Vec::new(),
                stack_depth: 0,
                on_any_thread: false,
            });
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

    /// Asks for the Java stack at a probe, up to `depth` frames.
    pub fn capture_stack(&mut self, probe: ProbeId, depth: u16) {
        let planned = &mut self.probes[probe.index()].stack_depth;
        *planned = depth.min(Stack::MAX_DEPTH).max(*planned);
    }

    /// Adds all that `other` asks for. Returns, for each of its probes, the id here and the positions of its values.
    pub(crate) fn merge(&mut self, other: &Self) -> Option<Vec<(ProbeId, Vec<usize>)>> {
        if other.timer().is_some() {
            let wall = other.sampling.wall || self.timer().is_some() && self.sampling.wall;
            let types = self.sampling.types.iter().chain(other.sampling.types.iter()).collect();
            self.sampling = Sampling { wall, types, ..other.sampling };
        }
        self.timing = self.timing.max(other.timing);
        self.needs_cpu |= other.needs_cpu;
        self.wants_unended_waits |= other.wants_unended_waits;
        self.wants_unmounted_waits |= other.wants_unmounted_waits;
        self.wants_resources |= other.wants_resources;
        let merge_probe = |probe: &PlannedProbe| {
            let id = self.subscribe(&probe.mark, probe.requirement)?;
            self.capture_stack(id, probe.stack_depth);
            self.probes[id.index()].on_any_thread |= probe.on_any_thread;
            Some((id, probe.reads.iter().map(|read| self.capture(id, *read)).collect()))
        };
        other.probes.iter().map(merge_probe).collect()
    }

    pub fn time_calls(&mut self, with_cpu: bool, needs_cpu: bool) {
        self.timing = self.timing.max(if with_cpu { Timing::WithCpu } else { Timing::WithoutCpu });
        self.needs_cpu |= needs_cpu;
    }

    /// Exempts pauses from `--thread`, because the JVM's own threads report the pauses that stop the selected threads.
    pub fn keep_pauses_on_any_thread(&mut self, catalog: &Catalog) {
        for probe in &mut self.probes {
            probe.on_any_thread = catalog.on_mark(&probe.mark).is_some_and(|alias| alias.scope == Scope::Jvm);
        }
    }

    /// Returns the sampling timer's probe and settings, if the plan has that timer.
    pub fn timer(&self) -> Option<(ProbeId, Sampling)> {
        let id = self.find(&Mark::profile())?;
        Some((
            id,
            Sampling { depth: self.sampling.depth.max(self.probes[id.index()].stack_depth), ..self.sampling },
        ))
    }

    pub fn find(&self, mark: &Mark) -> Option<ProbeId> {
        self.iter().find(|(_, probe)| probe.mark == *mark).map(|(id, _)| id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ProbeId, &PlannedProbe)> {
        (0..).map(ProbeId).zip(&self.probes)
    }
}
