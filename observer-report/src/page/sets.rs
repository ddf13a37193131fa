//! A page has the samples of every measure. They share the main profile's frames and threads.

use rustc_hash::FxHashMap;

use crate::cost::Measure;
use crate::model::{Profile, Source, Thread};

pub struct SampleSet<'a> {
    pub profile: &'a Profile,
    /// The main profile's id for each of this one's frames, and for each of its threads.
    pub frames: Vec<u32>,
    pub threads: Vec<u32>,
}

impl<'a> SampleSet<'a> {
    pub fn of_main(profile: &'a Profile) -> Self {
        let [frames, threads] = [profile.symbols.frames.len(), profile.threads.all.len()]
            .map(|count| (0..count as u32).collect());
        Self { profile, frames, threads }
    }

    /// Adds to `main` the frames and the threads that it lacks.
    pub fn merge(profile: &'a Profile, main: &mut Profile) -> Self {
        let key = |thread: &Thread| (thread.pid, thread.tid, thread.name.clone());
        let mut known = FxHashMap::from_iter(main.threads.all.iter().map(key).zip(0..));
        let mut thread_id = |thread: &Thread| {
            *known.entry(key(thread)).or_insert_with(|| {
                main.threads.all.push(thread.clone());
                main.threads.all.len() as u32 - 1
            })
        };
        let threads = profile.threads.all.iter().map(&mut thread_id).collect();
        let frames =
            profile.symbols.frames.iter().map(|frame| main.symbols.import(frame, &profile.symbols)).collect();
        Self { profile, frames, threads }
    }

    pub fn measures(&self) -> Vec<Measure> {
        let profile = self.profile;
        let times = [(Measure::Cpu, profile.has_cpu()), (Measure::Elapsed, profile.has_elapsed())];
        match profile.measure.is_time() {
            true => times.into_iter().filter_map(|(measure, is_known)| is_known.then_some(measure)).collect(),
            false => vec![profile.measure],
        }
    }

    /// A timer's sample is as long as its elapsed time, unless it stands for many virtual threads.
    pub fn needs_lengths(&self) -> bool {
        self.profile.source != Source::Samples
            || self
                .profile
                .samples
                .all
                .iter()
                .any(|sample| sample.interval.length_ns() != sample.cost.elapsed_ns)
    }
}
