//! Replays a recording's chunks to a sink and its output, and warns of everything that is missing.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};

use super::joined;
use super::output::ReplayOutput;
use super::player::Player;
use super::progress::Progress;
use super::reader::{Chunk, Chunks, Recording};
use super::records::{EventCounts, Opening};
use super::routes;
use crate::event::{Flow, Pid, Sink, Start, Time};
use crate::notice;
use crate::probe::{Catalog, Plan, Sampling, Timing};
use crate::stream::{EventPipeline, Filter, Outcome, Summary};

const WRITE_AT_BYTES: usize = 64 << 10;
const WHEN_RECORDED: &str = "when recorded: ";
const MAX_WARNINGS: usize = 100;

pub struct Replay {
    pub recording: Recording,
    pub plan: Plan,
    pub filter: Filter,
    /// How much recorded time to replay.
    pub duration: Option<Duration>,
    /// Set to end the replay early.
    pub interrupted: Arc<AtomicBool>,
}

pub(super) struct Replayer<Output> {
    pub player: Player,
    writer: Output,
    progress: Progress,
    interrupted: Arc<AtomicBool>,
    warnings: Vec<String>,
}

/// How far one file has been played.
pub(super) struct Position {
    name: String,
    began_ns: u64,
    /// The next expected sequence number, and the event counts before that chunk.
    expected: (u32, EventCounts),
    /// The JVM of a window that is played beside others.
    pub only: Option<Pid>,
    end: Option<Time>,
}

impl Position {
    pub fn new(name: String, opening: &Opening) -> Self {
        let began_ns = Time::from(opening.run.began).unix_ns;
        let expected = (0, EventCounts { unix_ns: began_ns, ..EventCounts::default() });
        Self { name, began_ns, expected, only: None, end: None }
    }

    pub fn played_until_ns(&self) -> u64 {
        self.expected.1.unix_ns
    }

    fn format_offset(&self, unix_ns: u64) -> String {
        format!("{:.3}s", unix_ns.saturating_sub(self.began_ns) as f64 / 1e9)
    }
}

pub fn replay(
    request: Replay,
    catalog: &Catalog,
    sink: Box<dyn Sink>,
    mut writer: impl ReplayOutput,
) -> Result<Outcome> {
    let Replay {
        recording: Recording { name, bytes, first, wrapped, chunks, later_windows },
        mut plan,
        filter,
        duration,
        interrupted,
    } = request;
    let (Opening { run, before, sampling, range, .. }, pipeline) =
        (&first.opening, EventPipeline::new(&mut plan, catalog, filter, sink));
    let routes = routes::routes(run, &plan, catalog).with_context(|| format!("cannot replay {name}"))?;
    let patterns = run.selection.patterns.iter().map(|(option, pattern)| format!(" {option} '{pattern}'"));
    let (groups, patterns) = (routes::groups(run, catalog).join(","), String::from_iter(patterns));
    let is_profile = run.probes.iter().any(|probe| probe.name == catalog.profile.name);
    let mut options = Vec::from_iter(
        sampling.iter().flat_map(|sampling| sampling.types.iter()).map(|each| format!(" {}", each.option())),
    );
    options.dedup();
    let origin = if sampling.is_some_and(Sampling::is_flight) {
        "a flight recording".into()
    } else if is_profile {
        format!("a profile{}", options.concat())
    } else {
        format!("recorded with --events {groups}")
    };
    notice::say(format_args!("replaying {name}, {origin}{patterns}"));
    if run.selection.has_values() {
        notice::say(format_args!("{name} {}", super::HOLDS_VALUES));
    }

    let began = Time::from(run.began);
    let wanted = match range {
        Some([from_ns, to_ns]) if !plan.wants_margins => *from_ns..*to_ns,
        _ => joined::wanted(range.filter(|_| later_windows.is_some())),
    };
    let first_ns = wanted.start.max(if wrapped { before.unix_ns } else { 0 });
    let start = Start {
        time: began.later_by(first_ns.saturating_sub(began.unix_ns)),
        target: run.target.map(Pid),
        is_replay: true,
        has_cpu: run.has_cpu && plan.timing == Timing::WithCpu,
        hit_ns: run.hit_ns,
        wall_period_ns: sampling.map_or(0, |sampling| sampling.wall_period_ns),
        range: *range,
    };
    let length_ns = duration.map_or(u64::MAX, |duration| duration.as_nanos().try_into().unwrap_or(u64::MAX));
    writer.start()?;
    let mut position = Position::new(name, &first.opening);
    let mut run = Replayer {
        player: Player::new(
            pipeline,
            routes,
            run.has_cpu,
            start.time,
            start.time.unix_ns.saturating_add(length_ns),
        ),
        writer,
        progress: Progress::new(bytes),
        interrupted,
        warnings: Vec::new(),
    };
    if wrapped {
        let (events, length) = (before.events, position.format_offset(before.unix_ns));
        run.warn(
            &position,
            format!("lacks its first {length} and {events} events, which --max-size dropped"),
        );
        position.expected = (first.header.sequence, before.clone());
    }
    run.player.wanted = wanted;
    run.player.pipeline.begin(start);
    let (played, end) = match later_windows {
        Some(later) => (joined::play(&mut run, (first, chunks), later, &plan, catalog), None),
        None => (run.play(&mut position, first, chunks), position.end),
    };
    Ok(run.finish(played, end, plan.iter().next().is_some()))
}

impl<Output: ReplayOutput> Replayer<Output> {
    pub fn wants_more(&self) -> bool {
        self.player.pipeline.flow == Flow::Continue
            && !self.writer.is_closed()
            && !self.interrupted.load(Relaxed)
    }

    fn play(&mut self, position: &mut Position, first: Chunk, mut chunks: Chunks) -> Result<()> {
        let mut next = Some(first);
        while let Some(chunk) = next {
            self.play_chunk(position, &chunk)?;
            if !self.wants_more() {
                return Ok(());
            }
            self.progress.set(chunks.read_bytes);
            next = chunks
                .next(chunk.records)
                .with_context(|| format!("cannot read the rest of {}", position.name))?;
        }
        match (position.end, chunks.trailing_bytes()) {
            (Some(_), 0) => {}
            (Some(_), bytes) => self.warn(position, format!("is followed by {bytes} bytes that are not part of it")),
            (None, bytes) => self.warn(position, format!(
                "is cut short at {}{}, and what came later is missing: it is a truncated copy, or its recorder was killed, ran out of disk space or is still running",
                position.format_offset(self.player.latest().unix_ns),
                if bytes > 0 { format!(", before {bytes} bytes of an incomplete chunk") } else { String::new() }
            )),
        }
        Ok(())
    }

    pub fn play_chunk(
        &mut self,
        position: &mut Position,
        Chunk { header, opening, records }: &Chunk,
    ) -> Result<()> {
        self.player.begin_chunk();
        for jvm in &opening.jvms {
            if !self.player.jvms.contains(&Pid(jvm.pid)) {
                self.player.begin_jvm(jvm.clone());
            }
        }
        if header.sequence != position.expected.0 {
            self.skip_missing_chunks(position, opening);
        }
        position.expected = (header.sequence, opening.before.clone());
        let mut input = &records[..];
        while self.wants_more() && !input.is_empty() && self.player.play(&mut input).is_ok() {
            if self.player.pipeline.out.len() >= WRITE_AT_BYTES {
                self.write()?;
            }
        }
        // A chunk without its closing record counts as missing, although its first records were played.
        if let Some(closing) = self.player.closing.take() {
            for warning in closing.warnings {
                // A saved range has the warnings of the replay that it was made from.
                let warning = warning.trim_start_matches(WHEN_RECORDED).to_owned();
                if !self.warnings.contains(&warning) && self.warnings.len() < MAX_WARNINGS {
                    self.progress.suspend(|| notice::warn(format_args!("{WHEN_RECORDED}{warning}")));
                    self.warnings.push(warning);
                }
            }
            self.player.advance_to(closing.after.unix_ns);
            position.end = closing.end.filter(|_| self.wants_more()).map(Into::into);
            position.expected = (header.sequence.wrapping_add(1), closing.after);
        }
        if self.interrupted.load(Relaxed) {
            let offset = position.format_offset(self.player.latest().unix_ns);
            self.warn(position, format!("was replayed only up to {offset}"));
        }
        self.write()
    }

    /// Accounts for the chunks that are missing before `opening`'s.
    fn skip_missing_chunks(&mut self, position: &Position, Opening { before, jvms, .. }: &Opening) {
        let known = &position.expected.1;
        let mut events = before.events.saturating_sub(known.events);
        let [from, to] = [known, before].map(|counts| position.format_offset(counts.unix_ns));
        self.warn(position, format!("is damaged or cut from {from} to {to}, so {events} events are missing"));
        self.player.advance_to(before.unix_ns);
        let is_own = |pid: Pid| position.only.is_none_or(|only| only == pid);
        self.player.forget_waits(is_own);
        let (now, of) = (self.player.now, |counts: &EventCounts, pid: Pid| {
            Some(counts.by_pid.iter().find(|(known, _)| *known == pid.0)?.1)
        });
        let own = self.player.jvms.iter().copied().filter(|pid| is_own(*pid));
        let (running, ended): (Vec<_>, Vec<_>) = own.partition(|pid| jvms.iter().any(|jvm| jvm.pid == pid.0));
        // A JVM that ended in the missing chunks has no count of its own.
        let counts = running
            .into_iter()
            .map(|pid| (pid, of(before, pid).unwrap_or(0).saturating_sub(of(known, pid).unwrap_or(0))));
        for (pid, max) in counts.chain(ended.iter().copied().chain([Pid(0)]).map(|pid| (pid, u64::MAX))) {
            let count = max.min(events);
            events -= count;
            if count > 0 {
                self.player.pipeline.unplaced_loss(pid, now, count);
            }
        }
        ended.into_iter().for_each(|pid| self.player.end_jvm(pid, now));
    }

    fn warn(&self, position: &Position, what: String) {
        self.progress.suspend(|| notice::warn(format_args!("{} {what}", position.name)));
    }

    fn write(&mut self) -> Result<()> {
        let out = &mut self.player.pipeline.out;
        match self.writer.is_terminal() && !out.is_empty() {
            true => self.progress.suspend(|| self.writer.write_lines(out)),
            false => self.writer.write_lines(out),
        }
    }

    fn finish(mut self, played: Result<()>, end: Option<Time>, wants_events: bool) -> Outcome {
        self.progress.finish();
        let (now, pipeline) = (end.unwrap_or(self.player.latest()), &mut self.player.pipeline);
        let ended = pipeline.end(now);
        let written = played.and_then(|()| self.writer.finish(&pipeline.out, ended.is_ok()));
        let summary = Summary {
            totals: pipeline.totals,
            sink_summary: pipeline.sink.summary(),
            unreadable: self.player.unreadable,
            output_closed: self.writer.is_closed(),
            output_failed: self.writer.has_failed(),
            traced_a_jvm: wants_events,
            replayed: true,
            ..Summary::default()
        };
        Outcome { status: written.and(ended).map(|()| 0), summary }
    }
}
