//! `jvmscope record`.

use anyhow::{Result, ensure};
use clap::Args;
use observer_events::probe::Catalog;
use observer_events::recording::{ChunkWriter, MIN_MAX_BYTES, Recorder, Selection};

use super::args;
use super::file_name::Content;
use super::groups::{DEFAULT_WITH_WAITS, Groups};
use super::job::Job;
use super::trace::{Source, Trace};

#[derive(Args)]
#[command(after_help = "Examples:
  sudo jvmscope record -p 4242 --instrument --include 'com.acme.*' -o run.jvms
  sudo jvmscope record -p 4242 --events gc,monitor --stack --max-size 100M -o locks.jvms")]
pub struct RecordArgs {
    /// Keep only the newest part, in a file of at most this size: 500K, 100M, 2G
    #[arg(long, value_name = "SIZE", value_parser = max_size)]
    max_size: Option<u64>,
    #[command(flatten)]
    run: args::TimedRun,
}

pub fn max_size(text: &str) -> Result<u64, String> {
    Some(args::size(text)?)
        .filter(|bytes| *bytes >= MIN_MAX_BYTES)
        .ok_or(format!("give at least {}K", MIN_MAX_BYTES >> 10))
}

pub fn prepare(args: RecordArgs, catalog: &Catalog) -> Result<Job<'_>> {
    let RecordArgs { max_size, run: args::TimedRun { no_cpu, target, mut select, output } } = args;
    select.include_values(&target)?;
    ensure!(output.is_named(), "record needs a file to write, as in -o run.jvms");
    ensure!(!output.json, "a recording is not JSON; for that, run `jvmscope --replay FILE --json` on it");
    ensure!(max_size.is_none() || output.file().is_some(), "--max-size needs -o to name a regular file");
    Groups::choose(catalog, &select.events, &DEFAULT_WITH_WAITS)?;
    output.start_log();
    let (duration, source) = (target.duration(), Source::required(target, &select.patterns, &output, true)?);
    Ok(Job::run(move || {
        let trace = Trace::open(source, select.filter(), duration)?;
        let named = trace.groups(&select.events);
        let groups = Groups::choose(catalog, &named, &DEFAULT_WITH_WAITS)?;
        let (mut plan, aliases) = groups.plan(catalog, select.frames())?;
        plan.wants_unended_waits = true;
        if groups.names.contains(&"method") {
            plan.time_calls(!no_cpu, false);
            plan.keep_pauses_on_any_thread(catalog);
        }
        let mut patterns = trace.recording().map_or(Vec::new(), |source| source.selection().patterns.clone());
        patterns.extend(select.patterns.spelt());
        patterns.extend(select.values.iter().map(|request| ("--values".into(), request.clone())));
        let selection = Selection {
            groups: if named.is_empty() {
                Vec::new()
            } else {
                groups.names.iter().map(|name| name.to_string()).collect()
            },
            patterns,
        };
        Content::Recording.check_name(output.file())?;
        let file = ChunkWriter::new(trace.writer(output.file())?, max_size)?;
        let recorder = Recorder::new(file, &aliases, select.frames(), selection);
        trace.record(plan, catalog, recorder)
    }))
}
