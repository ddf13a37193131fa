//! What stands out in a profile, in plain sentences and in the order of their likely effect.

mod cpu;
mod measures;
mod time;

pub use self::cpu::cpu_by_category;
use crate::cost::Measure;
use crate::model::{Category, Projection, SpanKind};

const NOTABLE_CPU_NS: u64 = 1_000_000_000;

/// What shows a finding, for the page to link to.
pub enum Evidence {
    /// The function with this title, by CPU time.
    Function(String),
    /// The stacks of a measure, and perhaps the title of a function in them.
    Stacks(Measure, Option<String>),
    Spans(SpanKind),
    Category(Category),
    Threads,
    CutStacks,
    Lines,
}

pub struct Finding {
    /// About how much of the threads' time is at stake.
    effect_ns: u64,
    /// It is not escaped.
    pub sentence: String,
    pub evidence: Evidence,
}

impl Finding {
    /// The effect of what has stopped a thread for good.
    const HANG: u64 = u64::MAX;
    /// What the user asked about comes after only hangs, and doubts about the whole result.
    const ASKED_FOR: u64 = Self::HANG - 2;
    /// The effect of a remark on how far to trust the profile.
    const CAVEAT: u64 = 0;
}

pub fn findings(projection: &Projection<'_>) -> Vec<Finding> {
    let others =
        Vec::from_iter(projection.profile.others.iter().map(|other| Projection::new(other, projection.mode)));
    let all = Vec::from_iter([projection].into_iter().chain(&others));
    let of_time = all.iter().find(|each| each.profile.measure.is_time()).unwrap_or(&projection);
    let shown = projection.profile.measure;
    let mut found = time::findings(of_time, &all);
    // Whoever hunts a leak in a quiet JVM has no use for the shares of a handful of CPU samples.
    if shown.is_time() || of_time.profile.total().cpu_ns >= NOTABLE_CPU_NS {
        found.extend(cpu::findings(of_time));
    }
    found.extend(measures::findings(of_time.profile, &all, shown).into_iter().map(|finding| {
        match finding.evidence {
            Evidence::Stacks(measure, _) if measure == shown => {
                Finding { effect_ns: finding.effect_ns.max(Finding::ASKED_FOR), ..finding }
            }
            _ => finding,
        }
    }));
    let patterns = Vec::from_iter(
        projection.profile.patterns.iter().map(|(option, pattern)| format!("{option} '{pattern}'")),
    );
    // Without this, "No exception was seen" would be taken for the whole program.
    found.extend((projection.profile.is_sampled && !patterns.is_empty()).then(|| Finding {
        effect_ns: Finding::CAVEAT,
        sentence: format!("All of this is only of what {} selected.", patterns.join(" ")),
        evidence: Evidence::Threads,
    }));
    found.sort_by_key(|finding| !finding.effect_ns);
    found
}
