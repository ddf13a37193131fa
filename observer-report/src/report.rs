//! The sink behind `report` and `profile`. It collects a profile, says what that lacks, and writes the chosen output.

use anyhow::{Result, ensure};
use observer_events::event::sample::SampleType;
use observer_events::event::{Event, Flow, Pid, Sink, Start, Time, Update};
use observer_events::notice;
use observer_events::probe::Alias;

use crate::calltree::{Aggregate, Flags, Options};
use crate::export::perfetto::{self, EventTrace};
use crate::export::{folded, jfr, pprof};
use crate::model::{Collector, Input, MAX_SAMPLES, MAX_STACKS, Needs, Profile, Projection, Source};
use crate::range::{Bounds, Interval, local_time};
use crate::request::{Output, Request, View};
use crate::{page, views};

/// An error lists at most this many of the recording's pids.
const MOST_LISTED_PIDS: usize = 20;

pub struct Report {
    request: Request,
    consumer: Consumer,
    start: Start,
    /// The first of the recording's JVMs, and all that `--pid` names.
    pids: Vec<u32>,
}

enum Consumer {
    /// The first has the report's measure, and the rest have the run's others.
    Profiles(Vec<Collector>),
    Trace(Box<EventTrace>),
}

impl Report {
    /// `aliases` are in the order of their probe ids, and each has its fields as its values.
    pub fn new(request: Request, input: Input, aliases: &[&Alias]) -> Self {
        let (output, is_page) = (request.output, request.output == Output::Page);
        let needs_stacks = output.shows_stacks() || request.function.is_some();
        let needs = Needs {
            merged_calls: needs_stacks.then(|| request.max_nodes.unwrap_or(Aggregate::DEFAULT_NODES)),
            slowest_calls: is_page.then(|| request.max_nodes.unwrap_or(Options::DEFAULT_NODES)),
            method_totals: is_page || matches!(output, Output::View(View::Overview | View::Functions)),
            timeline: is_page
                || matches!(output, Output::View(View::Timeline) | Output::Perfetto | Output::Jfr),
            exact_ranges: is_page,
        };
        let consumer = match (output, input) {
            (Output::Perfetto, Input::Calls(_) | Input::Events(_)) => {
                Consumer::Trace(Box::new(EventTrace::new(aliases, request.bounds)))
            }
            (_, Input::Samples(types)) => {
                let (main, all) =
                    (request.measure.sample_type(), [None].into_iter().chain(types.iter().map(Some)));
                let others = all.filter(|other| *other != main && output.has_every_measure());
                let collector = |sample_type: Option<SampleType>| {
                    let timeline =
                        needs.timeline && (sample_type == main || is_page || output == Output::Jfr);
                    let needs = Needs { timeline, ..needs };
                    Collector::new(
                        sample_type.map_or(Input::Samples(types), Input::Values),
                        aliases,
                        needs,
                        request.bounds,
                    )
                };
                Consumer::Profiles([main].into_iter().chain(others).map(collector).collect())
            }
            (_, input) => Consumer::Profiles(vec![Collector::new(input, aliases, needs, request.bounds)]),
        };
        Self { request, consumer, start: Start::default(), pids: Vec::new() }
    }

    /// A loss in a damaged recording may belong to no known JVM, and has the pid 0.
    #[inline]
    fn selects(&self, pid: Pid) -> bool {
        self.request.pids.is_empty() || self.request.pids.contains(&pid.0) || pid.0 == 0
    }

    fn check_selection(&self, now: Time) -> Result<()> {
        if let Some(missing) = self.request.pids.iter().find(|pid| !self.pids.contains(pid)) {
            let pids = Vec::from_iter(self.pids.iter().map(u32::to_string)).join(", ");
            anyhow::bail!("the recording has no JVM with pid {missing}; it has {pids}");
        }
        if !self.request.bounds.is_given() {
            return Ok(());
        }
        let (whole, range) =
            (Bounds::default().resolve(&self.start), self.request.bounds.resolve(&self.start));
        let run = Interval::new(self.start.origin_ns(), now.unix_ns.min(whole.end_ns));
        let seconds = |unix_ns: u64| unix_ns.saturating_sub(run.start_ns) as f64 / 1e9;
        let part = Interval::new(range.start_ns, range.end_ns.min(run.end_ns));
        ensure!(
            part.length_ns() > 0,
            "the time range is empty or outside the recording, which covers {:.3} s, from {} to {}; change --from or --to",
            seconds(run.end_ns),
            local_time(run.start_ns),
            local_time(run.end_ns)
        );
        let [from, to, length] = [part.start_ns, part.end_ns, run.end_ns].map(seconds);
        notice::say(format_args!("showing {from:.3} s to {to:.3} s of the recording's {length:.3} s"));
        Ok(())
    }
}

impl Sink for Report {
    fn reads_method_values(&self) -> bool {
        false
    }

    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
        match (self.selects(event.thread.pid), &mut self.consumer) {
            (false, _) => {}
            (true, Consumer::Profiles(collectors)) => {
                collectors.iter_mut().for_each(|each| each.event(event))
            }
            (true, Consumer::Trace(trace)) => {
                trace.event(event);
                // Nothing is written until the selection has an event, so that a report that fails leaves its file as it was.
                if trace.writer.range.contains(event.time.unix_ns) {
                    out.append(&mut trace.writer.bytes);
                }
            }
        }
        Flow::Continue
    }

    fn update(&mut self, update: Update<'_>, _: &mut Vec<u8>) -> Flow {
        match update {
            Update::Begin(start) => self.start = start,
            Update::JvmBegan(jvm)
                if self.pids.len() < MOST_LISTED_PIDS || self.request.pids.contains(&jvm.pid.0) =>
            {
                self.pids.push(jvm.pid.0)
            }
            _ => {}
        }
        match (pid_of(update).is_none_or(|pid| self.selects(pid)), &mut self.consumer) {
            (false, _) => {}
            (true, Consumer::Profiles(collectors)) => {
                collectors.iter_mut().for_each(|each| each.update(update))
            }
            (true, Consumer::Trace(trace)) => trace.update(update),
        }
        Flow::Continue
    }

    fn end(&mut self, now: Time, out: &mut Vec<u8>) -> Result<()> {
        self.check_selection(now)?;
        match &mut self.consumer {
            Consumer::Profiles(collectors) => {
                let mut others = Vec::from_iter(collectors.iter_mut().map(|each| each.finish(now)));
                others.iter_mut().for_each(|profile| profile.set_sampling(self.request.sampling));
                let main = others.remove(0);
                write(Profile { others, patterns: self.request.patterns.clone(), ..main }, &self.request, out)
            }
            Consumer::Trace(trace) => {
                trace.writer.reach(now.unix_ns);
                out.append(&mut trace.writer.bytes);
                Ok(())
            }
        }
    }
}

fn pid_of(update: Update<'_>) -> Option<Pid> {
    Some(match update {
        Update::Loss(loss) => loss.pid,
        Update::Coverage(coverage) => coverage.pid,
        Update::Unrecorded(gap) => Pid(gap.pid?),
        Update::Unhooking(unhooking) => unhooking.pid,
        Update::Rewriting(rewriting) => rewriting.pid,
        Update::UnendedWait(thread, _)
        | Update::PolledWaits(thread, _)
        | Update::OffCpu(thread, _)
        | Update::Wakeup(thread, _)
        | Update::ThreadLeaving { thread, .. }
        | Update::ThreadEnded(thread) => thread.pid,
        Update::JvmBegan(jvm) => jvm.pid,
        Update::JvmEnded(_, pid) | Update::Deadlock(_, pid, _) => pid,
        _ => return None,
    })
}

fn write(mut profile: Profile, request: &Request, out: &mut Vec<u8>) -> Result<()> {
    // The run has failed, and says why.
    if profile.is_sampled && profile.jvms.is_empty() {
        return Ok(());
    }
    let limit = match (request.output.shows_stacks(), request.max_nodes, profile.source) {
        (false, ..) => usize::MAX,
        (_, Some(limit), _) => limit,
        (_, None, Source::Calls) => Aggregate::DEFAULT_NODES,
        (_, None, _) => Request::MOST_NODES,
    };
    let mut pruned_stacks = profile.prune(limit, request.measure);
    for other in profile.others.iter_mut().filter(|_| request.output == Output::Page) {
        pruned_stacks += other.prune(limit, other.measure);
    }
    warn_of_gaps(&profile, request, pruned_stacks);
    if !profile.is_sampled
        && !profile.shed.is_empty()
        && !request.json
        && matches!(request.output, Output::View(_))
    {
        let families = Vec::from_iter(profile.shed.iter().copied()).join(", ");
        out.extend(
            format!("Counts and times of {families} are too low: the overhead budget left gaps in them.\n")
                .bytes(),
        );
    }
    let projection = || Projection::new(&profile, request.mode);
    match request.output {
        Output::View(view) => views::push(view, &projection(), request, out)?,
        Output::Page => page::push(profile, request, out)?,
        Output::Folded => folded::push(&projection(), request.measure, out),
        Output::Pprof => pprof::push(&projection(), request.measure, out)?,
        Output::Perfetto => perfetto::push(&projection(), request.measure, out),
        Output::Jfr => jfr::push(&profile, request.mode, out)?,
    }
    Ok(())
}

/// Only a tree of calls shows flags, so the other outputs need these said. A sampled profile has findings instead.
fn warn_of_gaps(profile: &Profile, request: &Request, pruned_stacks: usize) {
    let (calls, is_traced) = (&profile.calls, !profile.is_sampled);
    let flags = calls.flags.relevant(profile.has_cpu());
    let warn = |applies: bool, message: &str| {
        if applies {
            notice::warn(message)
        }
    };
    for sentence in profile.gaps.describe() {
        notice::warn(sentence);
    }
    let (lost, dropped) = (profile.lost, profile.samples.dropped);
    warn(
        is_traced && lost > 0,
        &format!("{lost} events were lost, so counts are short, and some time is put down to the wrong call"),
    );
    warn(
        dropped > 0,
        &format!(
            "a report holds {MAX_SAMPLES} samples with {MAX_STACKS} frames among them, so the last {dropped} are left out; choose fewer with --from, --thread or --pid"
        ),
    );
    warn(
        flags.contains(Flags::BEGAN_EARLIER),
        "some calls began in a part of the recording that is gone, and the calls that they made there count as their self time; --view tree marks them",
    );
    warn(
        is_traced && !profile.shed.is_empty(),
        "some probes were shed for the overhead budget, so their counts and times are too low; the tools give estimates",
    );
    warn(
        profile.is_estimate,
        &format!("the measure {} includes estimates, for what probes did not see", profile.measure.name()),
    );
    let has_findings = profile.measure.is_time() || request.output.has_every_measure();
    warn(
        !is_traced && lost > 0 && !has_findings,
        &format!("{lost} samples or events were lost, so the amounts are short"),
    );
    warn(
        calls.unhooked.count() > 0,
        "some methods were unhooked for the overhead budget, and their later calls count as their callers' self time; --view functions marks them",
    );
    warn(
        flags.contains(Flags::CPU_UNKNOWN),
        "the CPU time of some calls still open is known only up to their last event; --view tree marks them",
    );
    let pruned = calls.merged.iter().flat_map(|merged| &merged.tree.nodes).filter_map(|node| node.pruned());
    let pruned = match pruned.fold(0, |count, pruned| pruned.count.saturating_add(count)) {
        0 if pruned_stacks > 0 => Some(format!("{pruned_stacks} light stacks")),
        0 => None,
        count => Some(format!("{count} light or very deep calls")),
    };
    if let Some(pruned) = pruned {
        notice::warn(format_args!(
            "{pruned} were pruned, and count as their callers' self time; --max-nodes sets the limit"
        ));
    }
    let is_of_stacks =
        matches!(request.output, Output::View(View::Functions | View::Tree) | Output::Folded | Output::Pprof);
    if is_traced && is_of_stacks && profile.total().is_zero() {
        let what = if profile.source == Source::Calls { "call" } else { "event of this measure" };
        notice::say(format_args!("the report is empty, as the recording has no selected {what}"));
    }
}
