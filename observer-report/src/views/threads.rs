//! Each thread's time and waits.

use observer_events::event::sample::ThreadRole;
use observer_events::event::wait::WaitKind;
use observer_events::output::numeric_table;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::context::{Context, millions, percent};
use super::json::{self, Figures};
use crate::calltree::millis;
use crate::model::{Mode, Sample, Source, SpanKind, Thread, time_by_reason};

/// One thread, or all that user mode shows as the JVM.
pub struct Lane {
    pub threads: Vec<u32>,
    pub sum: Thread,
}

#[derive(Serialize)]
pub struct Identity<'a> {
    thread: &'a str,
    pid: Option<u32>,
    tid: Option<u32>,
    role: &'a str,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    identity: Identity<'a>,
    #[serde(flatten)]
    figures: Figures,
    lock_wait_ns: u64,
    estimated: Option<bool>,
    heaviest: Option<&'a str>,
    events: Option<u64>,
    lost: Option<u64>,
    waits: Option<Vec<Wait>>,
}

#[derive(Serialize)]
pub struct Wait {
    pub kind: &'static str,
    pub elapsed_ns: u64,
}

impl Wait {
    pub fn of_samples<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Vec<Self> {
        time_by_reason(samples)
            .into_iter()
            .map(|(reason, elapsed_ns)| Self { kind: reason.name(), elapsed_ns })
            .collect()
    }
}

impl Lane {
    pub fn identity(&self) -> Identity<'_> {
        let Thread { name, pid, tid, role, .. } = &self.sum;
        Identity { thread: name, pid: pid.map(|pid| pid.0), tid: tid.map(|tid| tid.0), role: role.name() }
    }
}

/// Gives the lanes heaviest first, and the position of each thread's lane. In user mode, `merges` makes one of the JVM's own.
pub fn lanes(context: &Context<'_>, merges: bool) -> (Vec<Lane>, FxHashMap<u32, usize>) {
    let profile = context.profile;
    let mut lanes = vec![Lane { threads: Vec::new(), sum: Thread::new(None, None, "<JVM>") }];
    for (id, thread) in (0..).zip(&profile.threads.all).filter(|(_, thread)| thread.is_active()) {
        if merges
            && context.projection.mode == Mode::User
            && !matches!(thread.role, ThreadRole::Java | ThreadRole::Native)
        {
            lanes[0].threads.push(id);
            lanes[0].sum.cost.add(thread.cost);
        } else {
            lanes.push(Lane { threads: vec![id], sum: thread.clone() });
        }
    }
    // A traced thread with nothing but other events has nothing to draw.
    let is_blank =
        |sum: &Thread| merges && profile.source != Source::Samples && sum.cost.is_zero() && sum.lock_ns == 0;
    lanes.retain(|lane| !lane.threads.is_empty() && !is_blank(&lane.sum));
    if let Some(total) = profile.spans.total(SpanKind::Lock).filter(|total| total.is_estimate) {
        let seen_ns = lanes.iter().map(|lane| lane.sum.lock_ns as f64).sum::<f64>().max(1.0);
        for Lane { sum, .. } in &mut lanes {
            sum.lock_ns = (sum.lock_ns as f64 * total.duration_ns as f64 / seen_ns) as u64;
        }
    }
    // Under `--wall`, every thread has about the same elapsed time.
    lanes.sort_by_key(|Lane { sum, .. }| match profile.source {
        Source::Samples => (!sum.cost.cpu_ns, !sum.cost.elapsed_ns),
        Source::Calls | Source::Events => (!context.weight(sum.cost), !sum.events),
    });
    let positions = lanes
        .iter()
        .enumerate()
        .flat_map(|(position, lane)| lane.threads.iter().map(move |id| (*id, position)))
        .collect();
    (lanes, positions)
}

/// Gives the title of each lane's function with the most self time.
fn heaviest<'a>(context: &Context<'a>, positions: &FxHashMap<u32, usize>, lanes: usize) -> Vec<&'a str> {
    let mut own = vec![FxHashMap::<u32, u64>::default(); lanes];
    context.projection.for_each_stack(|sample, stack| {
        if let (Some(entry), Some(lane)) =
            (context.projection.innermost_function(stack), positions.get(&sample.thread))
        {
            let weight = own[*lane].entry(entry).or_default();
            *weight = weight.saturating_add(context.weight(sample.cost));
        }
    });
    let most = own.iter().map(|own| own.iter().max_by_key(|(entry, weight)| (**weight, **entry)));
    most.map(|most| most.map_or("", |(entry, _)| &context.entry(*entry).title)).collect()
}

/// Gives each lane's waits: those inside its calls, or those that were sampled.
fn waits(context: &Context<'_>, lanes: &[Lane], positions: &FxHashMap<u32, usize>) -> Vec<Vec<Wait>> {
    let mut samples = vec![Vec::new(); lanes.len()];
    for (total, lane) in
        context.profile.totals.iter().filter_map(|total| Some((total, positions.get(&total.thread)?)))
    {
        samples[*lane].push(total);
    }
    let of_lane = |(lane, samples): (&Lane, Vec<&Sample>)| {
        let in_calls = WaitKind::ALL.into_iter().zip(lane.sum.waited_ns).filter(|(_, ns)| *ns > 0);
        in_calls
            .map(|(kind, elapsed_ns)| Wait { kind: kind.name(), elapsed_ns })
            .chain(Wait::of_samples(samples))
            .collect()
    };
    lanes.iter().zip(samples).map(of_lane).collect()
}

pub fn push(context: &Context<'_>, out: &mut Vec<u8>) {
    let (profile, source) = (context.profile, context.profile.source);
    let (lanes, positions) = lanes(context, profile.is_sampled);
    let heaviest = heaviest(context, &positions, lanes.len());
    let is_estimate = profile.spans.total(SpanKind::Lock).is_some_and(|total| total.is_estimate);
    let waits = waits(context, &lanes, &positions);
    if context.request.json {
        let rows =
            lanes.iter().zip(heaviest).zip(waits).map(|((lane @ Lane { sum, .. }, heaviest), waits)| Row {
                identity: lane.identity(),
                figures: context.figures(sum.cost),
                lock_wait_ns: sum.lock_ns,
                estimated: json::flag(is_estimate),
                heaviest: (source != Source::Calls).then_some(heaviest),
                events: (!profile.is_sampled).then_some(sum.events),
                lost: (!profile.is_sampled).then_some(sum.lost),
                waits: (source == Source::Calls || source == Source::Samples && context.has_elapsed)
                    .then_some(waits),
            });
        return json::push_list("threads", rows, out);
    }
    let mut columns = Vec::<(&str, Vec<String>)>::new();
    let mut add = |title, cell: &dyn Fn(&Thread) -> Option<String>| {
        columns.push((title, lanes.iter().map(|lane| cell(&lane.sum).unwrap_or("-".into())).collect()))
    };
    add("pid", &|thread| thread.pid.map(|pid| pid.to_string()));
    add("tid", &|thread| thread.tid.map(|tid| tid.0.to_string()));
    if source == Source::Samples {
        add("cpu ms", &|thread| Some(millions(thread.cost.cpu_ns)));
        add("share", &|thread| Some(percent(thread.cost.cpu_ns, context.total.cpu_ns)));
        add("blocked ms", &|Thread { cost, .. }| {
            context.has_elapsed.then(|| millions(cost.elapsed_ns.saturating_sub(cost.cpu_ns)))
        });
        add(if is_estimate { "locks ms (estimated)" } else { "locks ms" }, &|thread| {
            Some(millions(thread.lock_ns))
        });
        add("role", &|thread| Some(thread.role.name().into()));
    } else if !profile.is_sampled {
        add("events", &|thread| Some(thread.events.to_string()));
        add("lost", &|thread| Some(thread.lost.to_string()));
    }
    if source == Source::Events {
        add(context.request.measure.heading(), &|thread| Some(context.show(thread.cost)));
    }
    if source == Source::Calls {
        add("calls", &|thread| Some(thread.cost.count.to_string()));
        add("in calls ms", &|thread| Some(millis(thread.cost.elapsed_ns)));
        add("cpu", &|thread| profile.has_cpu().then(|| millis(thread.cost.cpu_ns)));
        for kind in WaitKind::ALL
            .into_iter()
            .filter(|kind| lanes.iter().any(|lane| lane.sum.waited_ns[*kind as usize] > 0))
        {
            add(kind.name(), &|thread| Some(millis(thread.waited_ns[kind as usize])));
        }
    }
    for kind in [WaitKind::RunQueue, WaitKind::Throttled]
        .map(WaitKind::name)
        .into_iter()
        .filter(|_| source == Source::Samples)
    {
        let times = Vec::from_iter(
            waits
                .iter()
                .map(|waits| waits.iter().find(|wait| wait.kind == kind).map_or(0, |wait| wait.elapsed_ns)),
        );
        if times.iter().any(|ns| *ns > 0) {
            columns.insert(columns.len() - 2, (kind, times.into_iter().map(millions).collect()));
        }
    }
    let names = lanes.iter().zip(heaviest).map(|(lane, heaviest)| match heaviest {
        "" => lane.sum.name.to_string(),
        function => format!("{}: {function}", lane.sum.name),
    });
    columns.push((
        if source == Source::Calls { "thread" } else { "thread: its heaviest function" },
        names.collect(),
    ));
    let rows = (0..lanes.len()).map(|row| columns.iter().map(|(_, cells)| cells[row].clone()).collect());
    out.extend(numeric_table(&Vec::from_iter(columns.iter().map(|(title, _)| *title)), rows).bytes());
}
