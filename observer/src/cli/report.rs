//! `jvmscope report`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::tz::TimeZone;
use observer_events::notice;
use observer_events::probe::{Alias, Catalog, Plan, Requirement};
use observer_events::recording::{ChunkWriter, Recorder, Recording};
use observer_report::calltree::Probes;
use observer_report::cost::Measure;
use observer_report::model::{Input, SpanKind, has_weight};
use observer_report::report::Report;
use observer_report::{Output, Request, View};

use super::args;
use super::file_name::Content;
use super::groups::Groups;
use super::job::Job;
use super::presentation::{Presentation, check_output};
use super::report_folder::{self, JvmSelection};
use super::time_range::TimeRange;
use super::trace::{Source, Trace};
use crate::flight::Archive;
use crate::writer::Writer;

#[derive(Args)]
#[command(after_help = "Examples:
  jvmscope report run.jvms --view functions
  jvmscope report run.jvms --view tree --from 10ms --to 2s
  jvmscope report profile.jvms --source-path src -o profile.html
  jvmscope report profile.jvms --view disassembly --function Db.query
  jvmscope report run.jvms --format pprof -o run.pb.gz")]
pub struct ReportArgs {
    /// What `jvmscope record` or `profile` wrote, or the folder of `serve --record`
    #[arg(value_name = "FILE.jvms | DIR")]
    recording: PathBuf,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Write to this file, not to standard output
    #[arg(short = 'o', value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    patterns: args::Patterns,
    #[command(flatten)]
    range: TimeRange,
    /// Only this JVM; may be repeated
    #[arg(short = 'p', long = "pid", value_name = "PID", value_parser = args::pid())]
    pids: Vec<u32>,
    #[command(flatten)]
    jvms: JvmSelection,
}

pub fn prepare(args: ReportArgs, catalog: &Catalog) -> Result<Job<'_>> {
    let ReportArgs { recording: path, json, file, presentation, patterns, range, pids, jvms } = args;
    let file = file.filter(|file| !args::is_stdout(file));
    let request =
        Request { patterns: patterns.spelt().collect(), ..presentation.request(json, file.as_deref())? };
    let source = Source::replay(&path, file.as_deref())?;
    let report = Reporter { file, by: presentation.by, catalog };
    if !path.is_dir() {
        ensure!(
            !jvms.is_given(),
            "--main-class, --container and --pod select from a folder; in a file, use --pid"
        );
        return Ok(Job::run(move || {
            let trace = Trace::open(source, patterns.filter(), None)?;
            let began_ns = trace.recording().context("there is no recording")?.first_unix_ns();
            // Finding the end takes a pass over the file, which a pipe does not allow.
            let finds_end = range.has_time_of_day() && path.is_file();
            let last_ns = if finds_end { Recording::open(&path)?.last_unix_ns()? } else { began_ns };
            report.show(
                trace,
                Request { pids, bounds: range.bounds(began_ns..=last_ns, &TimeZone::system()), ..request },
            )
        }));
    }
    ensure!(
        !report.file.as_deref().is_some_and(Archive::would_read),
        "-o would overwrite a flight recorder's own file; name another file"
    );
    let saves = Content::implied_by(report.file.as_deref()) == Some(Content::Recording);
    if !range.is_given() {
        ensure!(
            !saves
                && request.output == Output::View(View::Overview)
                && !presentation.has_subject()
                && !patterns.filter().has_patterns(),
            "a report of a folder needs a time range, as in --from 02:55 --to 03:10 or --from -15m; with no options, it lists the times"
        );
        return Ok(Job::run(move || {
            let listing = report_folder::listing(&jvms.open(&path, &pids)?, request.json);
            let mut writer = Writer::open(report.file.as_deref(), false)?.for_report();
            check_output(&request, &writer, report.file.as_deref())?;
            writer.write_all(listing.as_bytes())?;
            writer.finish(true).map(|()| 0)
        }));
    }
    ensure!(
        !saves || !presentation.is_given() && !json,
        "FILE.jvms is a recording, with every view; choose one later, with `jvmscope report FILE.jvms`"
    );
    Ok(Job::run(move || {
        let trace =
            Trace::of_recording(report_folder::join(&jvms.open(&path, &pids)?, &range)?, patterns.filter());
        if saves { report.save(trace, &patterns) } else { report.show(trace, request) }
    }))
}

struct Reporter<'a> {
    file: Option<PathBuf>,
    by: Option<Measure>,
    catalog: &'a Catalog,
}

impl Reporter<'_> {
    fn show(self, trace: Trace, mut request: Request) -> Result<u8> {
        let (Self { file, by, catalog }, recording) =
            (self, trace.recording().context("there is no recording")?);
        let writer = trace.writer(file.as_deref())?.for_report();
        check_output(&request, &writer, file.as_deref())?;
        let (plan, aliases, input) = if recording.probes().any(|name| name == catalog.profile.name) {
            let types = recording.sample_types();
            request.sampling = recording.sampling();
            request.patterns.extend_from_slice(&recording.selection().patterns);
            super::profile::choose_measure(&mut request, by, types)?;
            let (plan, aliases) = super::profile::plan(catalog, &trace, types)?;
            (plan, aliases, Input::Samples(types))
        } else {
            plan_events(catalog, recording, &mut request, by)?
        };
        trace.run(plan, catalog, Box::new(Report::new(request, input, &aliases)), writer)
    }

    /// Saves a part of a flight recorder's folder as one recording.
    fn save(self, trace: Trace, patterns: &args::Patterns) -> Result<u8> {
        let recording = trace.recording().context("there is no recording")?;
        let (plan, aliases) = super::profile::plan(self.catalog, &trace, recording.sample_types())?;
        let mut selection = recording.selection().clone();
        selection.patterns.extend(patterns.spelt());
        let file = ChunkWriter::new(trace.writer(self.file.as_deref())?, None)?;
        let recorder = Recorder::of_profile(file, &aliases, &plan, recording.sampling(), selection);
        trace.record(plan, self.catalog, recorder)
    }
}

/// Plans a recording that is no profile. Its stacks are those of its calls or, for the other measures, of its events.
pub fn plan_events<'a>(
    catalog: &'a Catalog,
    recording: &Recording,
    request: &mut Request,
    by: Option<Measure>,
) -> Result<(Plan, Vec<&'a Alias>, Input)> {
    ensure!(
        !matches!(request.output, Output::View(View::Source | View::Disassembly)),
        "a recording of events has no lines or code; take a profile with `jvmscope profile`"
    );
    ensure!(
        request.output != Output::Jfr,
        "only a profile can be a JFR file; take one with `jvmscope profile`, or use --format perfetto"
    );
    let names =
        recording.probes().filter_map(|name| catalog.named(name)).map(|alias| &*alias.group).collect();
    let groups = Groups { names, requirement: Requirement::Default };
    let (mut plan, aliases) = groups.plan(catalog, 0)?;
    let capture_stacks = |plan: &mut Plan, alias: &Alias| {
        if let Some(probe) = plan.find(&alias.mark) {
            plan.capture_stack(probe, recording.stack_depth(&alias.name));
        }
    };
    if matches!(request.output, Output::Page | Output::View(View::Timeline)) {
        for pause in aliases.iter().filter(|alias| SpanKind::Pause.is_ended_by(alias)) {
            capture_stacks(&mut plan, pause);
        }
    }

    let weighted = |measure| {
        aliases.iter().filter(move |alias| {
            has_weight(alias, measure) && recording.probes().any(|name| name == alias.name)
        })
    };
    let has_stacks = |measure| weighted(measure).any(|alias| recording.stack_depth(&alias.name) > 0);
    // The measure of a path is that of the whole report, unless that is given too.
    let measure = by.or(request.path.filter(|path| !path.is_time()));
    let has_measure = measure.is_some() || request.path.is_some();
    request.measure = measure.unwrap_or_default();
    let needs_stacks = request.output.shows_stacks() || request.output == Output::View(View::Functions);
    let lacks_calls = (needs_stacks || has_measure) && !groups.names.contains(&"method");
    if lacks_calls && !has_measure && has_stacks(Measure::Alloc) {
        match has_stacks(Measure::Elapsed) {
            true => notice::say("these are the waits; --by alloc shows the allocations"),
            false => request.measure = Measure::Alloc,
        }
    }
    let measure = request.measure;
    if !measure.is_time() || lacks_calls && has_stacks(measure) {
        let group = if measure == Measure::Alloc { "alloc" } else { "monitor,wait" };
        ensure!(
            has_stacks(measure),
            "--by {} needs events with stacks; record again with --events {group} --stack",
            measure.name()
        );
        for alias in weighted(measure) {
            capture_stacks(&mut plan, alias);
        }
        ensure!(
            request.path.is_none_or(|path| path == measure),
            "these events have only one measure; give --path {}",
            measure.name()
        );
        return Ok((plan, aliases, Input::Events(measure)));
    }

    ensure!(
        request.path.is_none_or(Measure::is_time),
        "calls have only times; give --path elapsed or --path cpu, or the same measure for --by"
    );
    let probes = Probes::plan(&mut plan, catalog, |group| match group {
        "method" if needs_stacks && request.output != Output::Page => Some(Requirement::Named),
        _ => groups.names.contains(&group).then_some(Requirement::Default),
    });
    let needs_cpu = measure == Measure::Cpu || request.path == Some(Measure::Cpu);
    plan.time_calls(needs_cpu || recording.has_cpu(), needs_cpu);
    Ok((plan, aliases, Input::Calls(probes)))
}
