//! `jvmscope profile`.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use observer_events::event::sample::{SampleType, SampleTypes};
use observer_events::event::stack::Stack;
use observer_events::probe::{Alias, Catalog, Plan, Requirement, Sampling};
use observer_events::recording::{ChunkWriter, Recorder, Recording};
use observer_report::cost::Measure;
use observer_report::model::{Input, SpanKind};
use observer_report::report::Report;
use observer_report::{Output, Request};

use super::file_name::Content;
use super::job::Job;
use super::presentation::{Presentation, check_output};
use super::trace::{Source, Trace};
use super::{args, budget, record};
use crate::session::Target;

const PAUSE_FRAMES: u16 = 64;

#[derive(Args)]
#[command(after_help = "Examples:
  sudo jvmscope profile -p 4242 --duration 30s -o profile.html
  sudo jvmscope profile -p 4242 --wall --alloc --lock -o profile.jvms
  sudo jvmscope profile -p 4242 --duration 10s --view functions")]
#[command(mut_args = |arg| match arg.get_id().as_str() {
    "include" => arg.help("Only stacks with a method that matches: com.acme.*, com/acme/Db::query"),
    "exclude" => arg.help("No stack with a method that matches"),
    _ => arg,
})]
pub struct ProfileArgs {
    /// Samples a second of each CPU, up to 10000
    #[arg(long, value_name = "HZ", default_value_t = Sampling::default().hertz, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    frequency: u32,
    /// Sample blocked threads too
    #[arg(long)]
    wall: bool,
    #[command(flatten)]
    measures: Measures,
    /// The most frames of a stack, up to 2048
    #[arg(long, value_name = "FRAMES", default_value_t = Sampling::default().depth, value_parser = clap::value_parser!(u16).range(1..=i64::from(Stack::MAX_DEPTH)))]
    stack_depth: u16,
    /// At the end, leave the launched command running
    #[arg(long)]
    detach: bool,
    /// Keep only the newest part, in a FILE.jvms of at most this size: 20M, 2G
    #[arg(long, value_name = "SIZE", value_parser = record::max_size)]
    max_size: Option<u64>,
    #[command(flatten)]
    target: args::Target,
    #[command(flatten)]
    patterns: args::Patterns,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    output: args::Output,
}

/// The options that add measures to CPU time.
#[derive(Args)]
struct Measures {
    /// Sample allocations on the heap
    #[arg(long)]
    alloc: bool,
    /// Find a heap leak: what is still reachable at the end; loads the agent
    #[arg(long)]
    live: bool,
    /// Find a native leak: what malloc and mmap gave, and was not freed
    #[arg(long)]
    nativemem: bool,
    /// Measure waits for locks, and sample their holders
    #[arg(long)]
    lock: bool,
    /// Count exceptions
    #[arg(long)]
    exceptions: bool,
}

impl Measures {
    fn types(&self) -> SampleTypes {
        let is_given = |sample_type: &SampleType| match sample_type {
            SampleType::Alloc => self.alloc,
            SampleType::Live => self.live,
            SampleType::Nativemem => self.nativemem,
            SampleType::Lock | SampleType::Holder => self.lock,
            SampleType::Exceptions => self.exceptions,
        };
        SampleType::ALL.into_iter().filter(is_given).collect()
    }
}

/// With one of the options that add a measure, that measure is the default. A path's is that of the whole report.
pub fn choose_measure(request: &mut Request, by: Option<Measure>, types: SampleTypes) -> Result<()> {
    let only = match Vec::from_iter(types.iter().filter(|each| *each != SampleType::Holder))[..] {
        [only] => Some(only.into()),
        _ => None,
    };
    let of_path = request.path.map(|path| if path.is_time() { Measure::Elapsed } else { path });
    // A flight recording has the waits of every idle thread, which would bury the rest.
    let of_flight = request.sampling.is_some_and(Sampling::is_flight).then_some(Measure::Cpu);
    request.measure = by.or(of_path).or(only).or(of_flight).unwrap_or_default();
    if let Some(missing) = request.measure.sample_type().filter(|wanted| !types.contains(*wanted)) {
        bail!(
            "this profile has no measure {}; take it with `jvmscope profile {}`",
            missing.name(),
            missing.option()
        );
    }
    ensure!(
        request.path.is_none_or(|path| path.sample_type() == request.measure.sample_type()),
        "a path follows the report's own stacks; give --path the same measure as --by"
    );
    Ok(())
}

/// Whether a profile takes samples of one of these types at the probe.
fn is_sampled_at(alias: &Alias, types: SampleTypes) -> bool {
    SampleType::taken_at(alias).is_some_and(|sample_type| types.contains(sample_type))
}

/// Plans the samples, and the spans beside them that a recording has. The aliases are in the order of their probe ids.
pub fn plan<'a>(catalog: &'a Catalog, trace: &Trace, types: SampleTypes) -> Result<(Plan, Vec<&'a Alias>)> {
    let is_there = |alias: &Alias| {
        trace.recording().is_none_or(|recording| recording.probes().any(|probe| probe == alias.name))
    };
    let spans = catalog.aliases.iter().filter(|alias| {
        (SpanKind::of(alias.meaning).is_some() || is_sampled_at(alias, types)) && is_there(alias)
    });
    let aliases = Vec::from_iter([&catalog.profile].into_iter().chain(spans));
    let mut plan =
        Plan::of_aliases(aliases.iter().copied(), Requirement::Default, 0).context("too many probes")?;
    plan.subscribe(&catalog.profile.mark, Requirement::Named);
    for alias in aliases.iter().filter(|alias| trace.recording().is_none() && is_sampled_at(alias, types)) {
        plan.subscribe(&alias.mark, Requirement::Group);
    }
    if let Some(pause) = aliases
        .iter()
        .find(|alias| SpanKind::Pause.is_ended_by(alias))
        .and_then(|alias| plan.find(&alias.mark))
    {
        plan.capture_stack(pause, PAUSE_FRAMES);
    }
    plan.keep_pauses_on_any_thread(catalog);
    (plan.wants_unended_waits, plan.may_be_batched, plan.wants_margins) = (true, true, true);
    (plan.sampling.wall, plan.sampling.types) = (trace.recording().is_some(), types);
    Ok((plan, aliases))
}

pub fn prepare(args: ProfileArgs, catalog: &Catalog) -> Result<Job<'_>> {
    let ProfileArgs {
        frequency,
        wall,
        measures,
        stack_depth,
        detach,
        max_size,
        target,
        patterns,
        presentation,
        output,
    } = args;
    ensure!(!target.instrument, "a profile needs no agent; leave out --instrument");
    ensure!(
        !(measures.live && target.all),
        "--live loads an agent into a JVM, so it needs one to be named, with -c or -p"
    );
    let records = Content::implied_by(output.file()) == Some(Content::Recording);
    ensure!(
        !records || !presentation.is_given() && !output.json,
        "FILE.jvms is a recording, with every view; choose one later, with `jvmscope report`"
    );
    ensure!(records || max_size.is_none(), "--max-size limits a recording; name one with -o FILE.jvms");
    let (mut request, types) = (presentation.request(output.json, output.file())?, measures.types());
    choose_measure(&mut request, presentation.by, types)?;
    output.start_log();
    let is_data = request.json || !matches!(request.output, Output::View(_));
    let (duration, mut source) = (target.duration(), Source::required(target, &patterns, &output, is_data)?);
    match &mut source {
        Source::Live { target: Target::Launch { detaches, .. }, .. } => *detaches = detach,
        _ => ensure!(
            !detach,
            "--detach is for a command that jvmscope launches, with -c or after --; a JVM that it attaches to is always left running"
        ),
    }
    Ok(Job::run(move || {
        let mut trace = Trace::open(source, patterns.filter(), duration)?;
        trace.kind = budget::Kind::Profile;
        let (mut plan, aliases) = plan(catalog, &trace, types)?;
        if let Some(recorded) = trace.recording().map(Recording::sample_types)
            && let Some(missing) = types.iter().find(|wanted| !recorded.contains(*wanted))
        {
            bail!("the recording was not taken with {}; leave that option out", missing.option());
        }
        let default = Sampling::default();
        if trace.recording().is_some() && frequency != default.hertz {
            observer_events::notice::warn(
                "--frequency has no effect on a recording, which keeps the rate it was taken at",
            );
        }
        plan.sampling = Sampling { hertz: frequency, wall, depth: stack_depth, types, ..default };
        request.sampling = match trace.recording() {
            Some(recording) => {
                recording.sampling().map(|taken| Sampling { wall: wall && taken.wall, types, ..taken })
            }
            None => Some(plan.sampling),
        };
        request.patterns = patterns
            .spelt()
            .chain(trace.recording().iter().flat_map(|taken| taken.selection().patterns.clone()))
            .collect();
        let writer = trace.writer(output.file())?;
        if !records {
            check_output(&request, &writer, output.file())?;
            return trace.run(
                plan,
                catalog,
                Box::new(Report::new(request, Input::Samples(types), &aliases)),
                writer.for_report(),
            );
        }
        let file = ChunkWriter::new(writer, max_size)?;
        let recorder = Recorder::of_profile(file, &aliases, &plan, request.sampling, patterns.selection());
        trace.record(plan, catalog, recorder)
    }))
}
