//! The sampled objects that have survived a collection, and what each is thought to stand for at the end.
//!
//! A young collection does not notice that a promoted object has died. So the survivors that are younger than the
//! last collection of the old generation are scaled down, for each allocation site, by what became of the older ones.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use observer_agent::live::MAX_SAMPLES;
use observer_events::event::Thread;
use observer_events::event::stack::StackEnd;
use rustc_hash::FxHashMap;

use super::frames::FrameId;

/// The agent has at most twice its limit during a report, and G1 has at most this many regions for the rest.
pub const MAX_SURVIVORS: usize = 2 * MAX_SAMPLES + (1 << 17);
/// Past this many, the sites that have no survivor are forgotten.
const MAX_IDLE_SITES: usize = 1 << 15;
/// This is twice what the agent's survivors have if all their stacks differ, and are as deep as can be.
const MAX_SITE_FRAMES: usize = 1 << 27;

#[derive(PartialEq, Eq, Hash)]
pub struct Site {
    pub class: Rc<str>,
    pub frames: Box<[FrameId]>,
    pub is_cut: bool,
    pub is_virtual: bool,
}

impl Site {
    pub fn end(&self) -> StackEnd {
        match self {
            Self { is_cut: true, .. } => StackEnd::Cut,
            Self { is_virtual: true, .. } => StackEnd::Continuation,
            _ => StackEnd::Complete,
        }
    }
}

pub struct Survivor {
    pub site: Rc<Site>,
    pub thread: Thread,
    pub time_ns: u64,
    pub weight: u64,
}

/// The weights of a site's objects from before the last collection of the old generation, and from after it.
#[derive(Clone, Copy, Default)]
struct Cohorts {
    earlier: f64,
    later: f64,
}

impl Cohorts {
    fn add(&mut self, survivor: &Survivor, old_collected_ns: u64) {
        let cohort = if survivor.time_ns <= old_collected_ns { &mut self.earlier } else { &mut self.later };
        *cohort += survivor.weight as f64;
    }
}

#[derive(Default)]
pub struct Survivors {
    by_id: BTreeMap<u64, Survivor>,
    /// Each site has the survivors that have died since.
    sites: FxHashMap<Rc<Site>, Cohorts>,
    site_frames: usize,
    /// A collection of the old generation has examined what was allocated up to this time. It is 0 before the first.
    old_collected_ns: u64,
}

impl Survivors {
    pub fn intern(&mut self, site: Site) -> Rc<Site> {
        if let Some((known, _)) = self.sites.get_key_value(&site) {
            return known.clone();
        }
        if self.sites.len() >= self.by_id.len() + MAX_IDLE_SITES
            || self.site_frames + site.frames.len() > MAX_SITE_FRAMES
        {
            self.sites.retain(|site, _| Rc::strong_count(site) > 1);
            self.site_frames = self.sites.keys().map(|site| site.frames.len()).sum();
        }
        self.site_frames += site.frames.len();
        let site = Rc::new(site);
        self.sites.insert(site.clone(), Cohorts::default());
        site
    }

    pub fn add(&mut self, id: u64, survivor: Survivor) -> Result<()> {
        ensure!(self.by_id.len() < MAX_SURVIVORS, "it has reported more than {MAX_SURVIVORS} survivors");
        ensure!(self.site_frames <= MAX_SITE_FRAMES, "their stacks have more than {MAX_SITE_FRAMES} frames");
        self.by_id.insert(id, survivor);
        Ok(())
    }

    pub fn note_death(&mut self, id: u64) {
        if let Some(dead) = self.by_id.remove(&id)
            && let Some(deaths) = self.sites.get_mut(&dead.site)
        {
            deaths.add(&dead, self.old_collected_ns);
        }
    }

    /// A weight of 0 drops the sample, which says nothing about its object.
    pub fn set_weight(&mut self, id: u64, weight: u64) {
        if weight == 0 {
            self.by_id.remove(&id);
        } else if let Some(survivor) = self.by_id.get_mut(&id) {
            survivor.weight = weight;
        }
    }

    pub fn note_old_collection(&mut self, examined_ns: u64) {
        self.old_collected_ns = examined_ns;
        for deaths in self.sites.values_mut() {
            deaths.earlier += std::mem::take(&mut deaths.later);
        }
    }

    pub fn old_collected_ns(&self) -> Option<u64> {
        Some(self.old_collected_ns).filter(|time_ns| *time_ns > 0)
    }

    /// Gives each survivor with the bytes that it stands for.
    pub fn estimates(&self) -> impl Iterator<Item = (&Survivor, u64)> {
        let mut alive = FxHashMap::<*const Site, Cohorts>::default();
        for survivor in self.by_id.values() {
            alive.entry(Rc::as_ptr(&survivor.site)).or_default().add(survivor, self.old_collected_ns);
        }
        self.by_id.values().map(move |survivor| {
            let (alive, dead) = (alive[&Rc::as_ptr(&survivor.site)], self.sites[&survivor.site]);
            if survivor.time_ns <= self.old_collected_ns || dead.earlier == 0.0 {
                return (survivor, survivor.weight);
            }
            // One more survivor is assumed, so that a few deaths cannot hide a site.
            let lasting = alive.earlier + survivor.weight as f64;
            let expected = lasting / (lasting + dead.earlier) * (alive.later + dead.later);
            (survivor, (survivor.weight as f64 * (expected / alive.later).min(1.0)) as u64)
        })
    }
}

#[cfg(test)]
mod tests {
    use observer_events::event::Pid;

    use super::*;

    #[test]
    fn later_survivors_are_scaled_by_what_the_old_collection_found_at_their_site() {
        let (mut survivors, mut ids) = (Survivors::default(), 0..);
        let mut add = |survivors: &mut Survivors, class: &str, time_ns| {
            let site = survivors.intern(Site {
                class: class.into(),
                frames: [].into(),
                is_cut: false,
                is_virtual: false,
            });
            let id = ids.next().unwrap();
            survivors
                .add(id, Survivor { site, thread: Thread::exited(Pid(1)), time_ns, weight: 1000 })
                .unwrap();
            id
        };
        let bytes = |survivors: &Survivors, class: &str| {
            survivors
                .estimates()
                .filter(|(survivor, _)| &*survivor.site.class == class)
                .map(|(_, bytes)| bytes)
                .sum::<u64>()
        };
        for time_ns in 1..=1999 {
            add(&mut survivors, "Leaked", time_ns);
            let (cached, brief) =
                (add(&mut survivors, "Cached", time_ns), add(&mut survivors, "Brief", time_ns));
            // A tenth of the cached objects last. The others' deaths show only in the old collection.
            if time_ns < 1000 && time_ns % 10 != 0 {
                survivors.note_death(cached);
            }
            // As many of the brief ones last, and young collections notice the rest.
            if time_ns % 10 != 0 {
                survivors.note_death(brief);
            }
            if time_ns == 999 {
                survivors.note_old_collection(time_ns);
            }
        }
        assert_eq!(
            ["Leaked", "Cached", "Brief"].map(|class| bytes(&survivors, class)),
            [1_999_000, 199_000, 199_000]
        );
    }
}
