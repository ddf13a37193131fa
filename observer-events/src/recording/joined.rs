//! Replays a flight recorder's windows as one recording. Each window is of one JVM.
//!
//! Chunks are played in the order of their beginnings, so the events of two JVMs can be a few seconds out of order.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::output::ReplayOutput;
use super::reader::{Chunk, Chunks, Recording};
use super::records::{Jvm, Probe};
use super::replay::{Position, Replayer};
use super::routes::{self, Route};
use super::samples;
use crate::event::{Pid, Unrecorded};
use crate::notice;
use crate::probe::{Catalog, Plan};

/// Nothing that is recorded stands for a time that is further from its own.
pub const MARGIN_NS: u64 = 30_000_000_000;
/// A JVM's next window begins as the last one ends, but for the rounding of times.
const SHORTEST_GAP_NS: u64 = 1_000_000;

/// The Unix times of all that bears on a range.
pub(super) fn wanted(range: Option<[u64; 2]>) -> Range<u64> {
    range.map_or(0..u64::MAX, |[from_ns, to_ns]| {
        from_ns.saturating_sub(MARGIN_NS)..to_ns.saturating_add(MARGIN_NS)
    })
}

/// The recorder may delete a window at any time. What is missing then shows as a gap.
fn open_window(path: &Path) -> Option<Recording> {
    let opened = Recording::open(path).inspect_err(|error| {
        if path.metadata().is_ok_and(|file| file.len() > 0) {
            notice::warn(format_args!("{error:#}"));
        }
    });
    opened.ok()
}

impl Recording {
    /// `range` has the Unix times that reports are to cover. `None` if no window can be read.
    pub fn join(name: String, windows: Vec<PathBuf>, range: [u64; 2]) -> Option<Self> {
        let (mut later, mut fired) = (Vec::new(), Vec::<String>::new());
        for path in windows {
            let Some(window) = open_window(&path) else { continue };
            fired.extend(Vec::from_iter(
                window.probes().filter(|name| !fired.iter().any(|known| known == name)).map(Into::into),
            ));
            later.push((window.first_unix_ns(), path));
        }
        // The last is the next to be played.
        later.sort_by(|one, other| other.cmp(one));
        let mut first = std::iter::from_fn(|| later.pop()).find_map(|(_, path)| open_window(&path))?;
        let opening = &mut first.first.opening;
        opening.run.probes.iter_mut().for_each(|probe| probe.silent = !fired.contains(&probe.name));
        (opening.range, opening.run.target) = (Some(range), None);
        Some(Self { name, bytes: None, later_windows: Some(later), ..first })
    }
}

/// A window that is being played.
struct Track {
    next: Chunk,
    chunks: Chunks,
    position: Position,
    routes: Vec<Option<Route>>,
    samples: samples::Reader,
}

impl Track {
    fn new(next: Chunk, chunks: Chunks, routes: Vec<Option<Route>>) -> Self {
        let pid = next.opening.jvms.first().map_or(0, |jvm| jvm.pid);
        let mut position = Position::new(format!("a window of pid {pid}"), &next.opening);
        position.only = Some(Pid(pid));
        Self { next, chunks, position, routes, samples: samples::Reader::default() }
    }

    fn next_ns(&self) -> u64 {
        self.next.opening.before.unix_ns
    }
}

/// How far the windows that have been played reach.
#[derive(Default)]
struct Reach {
    of_any_ns: Option<u64>,
    of_each: FxHashMap<u32, (Jvm, u64)>,
}

impl Reach {
    /// Reports what is missing before a track's next chunk.
    fn before<Output>(&mut self, track: &Track, Replayer { player, .. }: &mut Replayer<Output>) {
        let to_ns = track.next_ns();
        let gap = |pid, from_ns: u64| {
            (to_ns.saturating_sub(from_ns) > SHORTEST_GAP_NS).then_some(Unrecorded { pid, from_ns, to_ns })
        };
        if let Some(gap) = self.of_any_ns.and_then(|from_ns| gap(None, from_ns)) {
            player.pass_over(gap);
        }
        let Some(jvm) = track.next.opening.jvms.first() else { return };
        match self.of_each.get(&jvm.pid).filter(|_| player.jvms.contains(&Pid(jvm.pid))) {
            // The pid has gone to another JVM while nothing was recorded.
            Some((earlier, _)) if earlier != jvm => player.end_jvm(Pid(jvm.pid), player.now),
            Some((_, from_ns)) if let Some(gap) = gap(Some(jvm.pid), *from_ns) => player.pass_over(gap),
            _ => {}
        }
    }

    fn after(&mut self, track: &Track) {
        let until_ns = track.position.played_until_ns();
        self.of_any_ns = self.of_any_ns.max(Some(until_ns));
        self.of_each.extend(track.next.opening.jvms.first().map(|jvm| (jvm.pid, (jvm.clone(), until_ns))));
    }
}

fn have_same_values(ours: &[Probe], theirs: &[Probe]) -> bool {
    ours.iter()
        .map(|probe| (&probe.name, &probe.fields))
        .eq(theirs.iter().map(|probe| (&probe.name, &probe.fields)))
}

pub(super) fn play<Output: ReplayOutput>(
    replayer: &mut Replayer<Output>,
    (first, chunks): (Chunk, Chunks),
    mut later: Vec<(u64, PathBuf)>,
    plan: &Plan,
    catalog: &Catalog,
) -> Result<()> {
    let (first_probes, first_routes) = (first.opening.run.probes.clone(), replayer.player.routes.clone());
    let (mut tracks, mut reach) = (vec![Track::new(first, chunks, first_routes.clone())], Reach::default());
    while replayer.wants_more() {
        let earliest = tracks.iter().map(Track::next_ns).zip(0..).min();
        if let Some((_, path)) =
            later.pop_if(|(began_ns, _)| earliest.is_none_or(|(next_ns, _)| *began_ns < next_ns))
        {
            let Some(Recording { first, chunks, .. }) = open_window(&path) else { continue };
            // Another release may have recorded other probes.
            let routes = match have_same_values(&first_probes, &first.opening.run.probes) {
                true => first_routes.clone(),
                false => routes::routes(&first.opening.run, plan, catalog)
                    .with_context(|| format!("cannot replay {}", path.display()))?,
            };
            tracks.push(Track::new(first, chunks, routes));
            continue;
        }
        let Some((next_ns, at)) = earliest else { break };
        let mut track = tracks.swap_remove(at);
        reach.before(&track, replayer);
        if next_ns >= replayer.player.wanted.end {
            continue;
        }
        (replayer.player.routes, replayer.player.samples) = (track.routes, track.samples);
        replayer.play_chunk(&mut track.position, &track.next)?;
        (track.routes, track.samples) =
            (std::mem::take(&mut replayer.player.routes), std::mem::take(&mut replayer.player.samples));
        reach.after(&track);
        if let Some(next) =
            track.chunks.next(track.next.records).context("cannot read the rest of a window")?
        {
            tracks.push(Track { next, ..track });
        }
    }
    Ok(())
}
