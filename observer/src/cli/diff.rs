//! `jvmscope diff`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use observer_events::event::sample::SampleTypes;
use observer_events::probe::Catalog;
use observer_events::recording::Recording;
use observer_report::cost::Measure;
use observer_report::diff::{self, Format, Gathered, Options};
use observer_report::model::{Input, Mode};
use observer_report::{Output, Request, View};

use super::file_name::Content;
use super::job::{FAILURE, Job};
use super::presentation::check_output;
use super::trace::{Source, Trace};
use super::{args, profile, report};
use crate::writer::Writer;

#[derive(Args)]
#[command(after_help = "Examples:
  sudo jvmscope profile -p 4242 --alloc --duration 30s -o before.jvms
  sudo jvmscope profile -p 4242 --alloc --duration 30s -o after.jvms
  jvmscope diff before.jvms after.jvms --by cpu
  jvmscope diff before.jvms after.jvms --by alloc -o diff.html")]
pub struct DiffArgs {
    /// The earlier profile, or recording of calls
    before: PathBuf,
    /// The later one, of the same kind
    after: PathBuf,
    /// elapsed, cpu, alloc, live, nativemem, lock, holder or exceptions
    #[arg(long, value_name = "MEASURE", hide_possible_values = true)]
    by: Option<Measure>,
    #[arg(long, default_value = "user", hide_possible_values = true, help = "user or expert")]
    mode: Mode,
    #[arg(
        long,
        hide_possible_values = true,
        help = "text, json, html or folded [default: text; html for *.html]"
    )]
    format: Option<Format>,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Write to this file, not to standard output
    #[arg(short = 'o', value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    patterns: args::Patterns,
}

pub fn prepare(args: DiffArgs, catalog: &Catalog) -> Result<Job<'_>> {
    let DiffArgs { before, after, by, mode, format, json, file, patterns } = args;
    ensure!(
        mode != Mode::Machine,
        "compiled versions cannot be matched between runs; use --mode user or --mode expert"
    );
    let file = file.filter(|file| !args::is_stdout(file));
    let format = format.unwrap_or(match Content::implied_by(file.as_deref()) {
        _ if json => Format::Json,
        Some(Content::Page) => Format::Html,
        Some(Content::Json) => Format::Json,
        Some(Content::Folded) => Format::Folded,
        _ => Format::Text,
    });
    let sources = [Source::replay(&before, file.as_deref())?, Source::replay(&after, file.as_deref())?];
    Ok(Job::run(move || {
        let [first, second] = sources.map(|source| Trace::open(source, patterns.filter(), None));
        let sides = [Side::new(&before, first?, catalog)?, Side::new(&after, second?, catalog)?];
        let measure = choose_measure(&sides, by)?;
        let mut writer = Writer::open(file.as_deref(), false)?.for_report();
        let output = match format {
            Format::Text | Format::Json => Output::View(View::Functions),
            Format::Html => Output::Page,
            Format::Folded => Output::Folded,
        };
        check_output(
            &Request { json: format == Format::Json, ..Request::new(output) },
            &writer,
            file.as_deref(),
        )?;
        let [before, after] = sides;
        let Some(before) = before.replay(catalog, measure)? else { return Ok(FAILURE) };
        let Some(after) = after.replay(catalog, measure)? else { return Ok(FAILURE) };
        ensure!(
            before.profile.source == after.profile.source && before.profile.measure == after.profile.measure,
            "{} and {} have different kinds of events; record both with the same options",
            before.name,
            after.name
        );
        let measure = Some(after.profile.measure).filter(|measure| !measure.is_time()).or(measure);
        let mut out = Vec::new();
        diff::push(&[before, after], Options { format, mode, measure }, &mut out)?;
        writer.start()?;
        writer.write_all(&out)?;
        writer.finish(true).map(|()| 0)
    }))
}

/// One of the two recordings, before it is replayed.
struct Side {
    name: String,
    trace: Trace,
    /// It is `None` for a recording that is no profile.
    types: Option<SampleTypes>,
}

impl Side {
    fn new(path: &Path, trace: Trace, catalog: &Catalog) -> Result<Self> {
        let recording = trace.recording().context("there is no recording")?;
        let is_profile = recording.probes().any(|name| name == catalog.profile.name);
        Ok(Self {
            name: path.display().to_string(),
            types: is_profile.then(|| recording.sample_types()),
            trace,
        })
    }

    /// Gives `None` if the replay failed, which has then said why.
    fn replay(self, catalog: &Catalog, measure: Option<Measure>) -> Result<Option<diff::Run>> {
        let Self { name, trace, types } = self;
        let sampling = trace.recording().and_then(Recording::sampling);
        let (plan, aliases, input) = match types {
            Some(types) => {
                let (plan, aliases) = profile::plan(catalog, &trace, types)?;
                let input =
                    measure.and_then(Measure::sample_type).map_or(Input::Samples(types), Input::Values);
                (plan, aliases, input)
            }
            None => {
                let recording = trace.recording().context("there is no recording")?;
                report::plan_events(catalog, recording, &mut Request::new(Output::Folded), measure)
                    .with_context(|| format!("cannot compare {name}"))?
            }
        };
        let gathered = Gathered::default();
        let status = trace.run(plan, catalog, gathered.sink(input, &aliases), Writer::open(None, false)?)?;
        let Some(mut run) = gathered.take(name).filter(|_| status == 0) else { return Ok(None) };
        run.profile.set_sampling(sampling);
        Ok(Some(run))
    }
}

/// As for a report, the default is the one measure that was added to CPU time, here in both profiles.
fn choose_measure([before, after]: &[Side; 2], by: Option<Measure>) -> Result<Option<Measure>> {
    let (first, second) = match (before.types, after.types) {
        (Some(first), Some(second)) => (first, second),
        (None, None) => return Ok(by),
        (first, _) => {
            let (profile, other) = if first.is_some() { (before, after) } else { (after, before) };
            bail!(
                "{} is a profile and {} is a recording of events; compare two profiles, or two recordings of calls",
                profile.name,
                other.name
            )
        }
    };
    let sampling = [before, after]
        .iter()
        .find_map(|side| side.trace.recording()?.sampling().filter(|sampling| sampling.is_flight()));
    let mut request = Request { sampling, ..Request::new(Output::Folded) };
    for (side, types) in [(before, first), (after, second)] {
        profile::choose_measure(&mut request, by, types)
            .with_context(|| format!("cannot compare {}", side.name))?;
    }
    profile::choose_measure(&mut request, by, first.iter().filter(|each| second.contains(*each)).collect())?;
    Ok(by.or(Some(request.measure).filter(|measure| *measure != Measure::default())))
}
