//! `jvmscope profile`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use observer_events::event::stack::Stack;
use observer_events::probe::{Alias, Catalog, Meaning, Plan, Requirement, Sampling};
use observer_events::recording::{ChunkWriter, Recorder, Selection};
use observer_report::model::{Input, SpanKind};
use observer_report::report::Report;
use observer_report::{Output, Request};

use super::file_name::Content;
use super::job::Job;
use super::presentation::{Presentation, check_output};
use super::trace::{Source, Trace};
use super::{args, budget};
use crate::writer::Writer;

const PAUSE_FRAMES: u16 = 64;

#[derive(Args)]
#[command(after_help = "Examples:
  sudo jvmscope profile -p 4242 --duration 30s -o profile.html
  sudo jvmscope profile -p 4242 --wall -o profile.jvms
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
    /// The most frames of a stack, up to 2048
    #[arg(long, value_name = "FRAMES", default_value_t = Sampling::default().depth, value_parser = clap::value_parser!(u16).range(1..=i64::from(Stack::MAX_DEPTH)))]
    stack_depth: u16,
    #[command(flatten)]
    target: args::Target,
    #[command(flatten)]
    patterns: args::Patterns,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    output: args::Output,
}

pub fn ends_pause(alias: &Alias) -> bool {
    matches!(alias.meaning, Meaning::Ends(_)) && SpanKind::of(alias.meaning) == Some(SpanKind::Pause)
}

/// Plans the samples, and the spans beside them that a recording has. The aliases are in the order of their probe ids.
pub fn plan<'a>(catalog: &'a Catalog, trace: &Trace, request: &Request) -> Result<(Plan, Vec<&'a Alias>)> {
    ensure!(
        request.measure.is_time() && request.path.is_none_or(|measure| measure.is_time()),
        "a profile has only elapsed and cpu time; for alloc or lock, use `jvmscope record --events alloc,monitor,wait --stack`"
    );
    let is_there = |alias: &Alias| {
        trace.recording().is_none_or(|recording| recording.probes().any(|probe| probe == alias.name))
    };
    let spans =
        catalog.aliases.iter().filter(|alias| SpanKind::of(alias.meaning).is_some() && is_there(alias));
    let aliases = Vec::from_iter([&catalog.profile].into_iter().chain(spans));
    let mut plan =
        Plan::of_aliases(aliases.iter().copied(), Requirement::Default, 0).context("too many probes")?;
    plan.subscribe(&catalog.profile.mark, Requirement::Named);
    if let Some(pause) =
        aliases.iter().find(|alias| ends_pause(alias)).and_then(|alias| plan.find(&alias.mark))
    {
        plan.capture_stack(pause, PAUSE_FRAMES);
    }
    plan.keep_pauses_on_any_thread(catalog);
    plan.wants_unended_waits = true;
    plan.sampling.wall = trace.recording().is_some();
    Ok((plan, aliases))
}

pub fn prepare(args: ProfileArgs, catalog: &Catalog) -> Result<Job<'_>> {
    let ProfileArgs { frequency, wall, stack_depth, target, patterns, presentation, output } = args;
    ensure!(!target.instrument, "a profile needs no agent; leave out --instrument");
    let records = Content::implied_by(output.file()) == Some(Content::Recording);
    ensure!(
        !records || !presentation.is_given() && !output.json,
        "FILE.jvms is a recording, with every view; choose one later, with `jvmscope report`"
    );
    let request = presentation.request(output.json, output.file())?;
    output.start_log();
    let is_data = request.json || !matches!(request.output, Output::View(_));
    let (duration, source) = (target.duration(), Source::required(target, &patterns, &output, is_data)?);
    Ok(Job::run(move || {
        let mut trace = Trace::open(source, patterns.filter(), duration)?;
        trace.kind = budget::Kind::Profile;
        let (mut plan, aliases) = plan(catalog, &trace, &request)?;
        let default = Sampling::default();
        if trace.recording().is_some() && frequency != default.hertz {
            observer_events::notice::warn(
                "--frequency has no effect on a recording, which keeps the rate it was taken at",
            );
        }
        plan.sampling = Sampling { hertz: frequency, wall, depth: stack_depth };
        let writer = trace.writer(output.file())?;
        if !records {
            check_output(&request, &writer, output.file())?;
            return trace.run(
                plan,
                catalog,
                Box::new(Report::new(request, Input::Samples, &aliases)),
                writer.for_report(),
            );
        }
        let selection = Selection { groups: Vec::new(), patterns: patterns.spelt().collect() };
        let depths =
            plan.iter().map(|(id, probe)| if id.index() == 0 { stack_depth } else { probe.stack_depth });
        let recorder =
            Recorder::new(ChunkWriter::new(writer, None)?, &aliases, 0, selection).with_stack_depths(depths);
        // The recorder writes its own file, and has no lines.
        trace.run(plan, catalog, Box::new(recorder), Writer::open(Some(Path::new("/dev/null")), false)?)
    }))
}
