//! What stands out in a profile, in plain sentences and in the order of their likely effect.

mod measures;
mod time;

pub use self::time::cpu_by_category;
use crate::model::Projection;

struct Finding {
    /// About how much of the threads' time is at stake.
    effect_ns: u64,
    sentence: String,
}

impl Finding {
    /// The effect of what has stopped a thread for good.
    const HANG: u64 = u64::MAX;
    /// The effect of a remark on how far to trust the profile.
    const CAVEAT: u64 = 0;
}

/// The sentences are not escaped.
pub fn findings(projection: &Projection<'_>) -> Vec<String> {
    let others =
        Vec::from_iter(projection.profile.others.iter().map(|other| Projection::new(other, projection.mode)));
    let all = Vec::from_iter([projection].into_iter().chain(&others));
    let of_time = all.iter().find(|each| each.profile.measure.is_time()).unwrap_or(&projection);
    let mut found = time::findings(of_time, &all);
    found.extend(measures::findings(of_time.profile, &all));
    found.sort_by_key(|finding| !finding.effect_ns);
    found.into_iter().map(|finding| finding.sentence).collect()
}
