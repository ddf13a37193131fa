//! `jvmscope threads`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use observer_events::event::{Pid, escape_controls};
use observer_events::notice;
use observer_events::stream::Filter;

use super::args;
use super::file_name::Content;
use super::job::{FAILURE, Job, fail};
use crate::dump::{ThreadDump, write_json, write_text};
use crate::session::RunningJvm;
use crate::writer::Writer;

#[derive(Args)]
#[command(after_help = "Examples:
  sudo jvmscope threads -p 4242
  sudo jvmscope threads -p 4242 --thread 'http-*' --count 3 --interval 1s --json")]
pub struct ThreadsArgs {
    /// The JVM; may be repeated
    #[arg(short = 'p', value_name = "PID", value_parser = args::pid(), required_unless_present = "pid")]
    pids: Vec<u32>,
    /// `jstack PID` is what people are used to typing.
    #[arg(value_name = "PID", value_parser = args::pid(), hide = true)]
    pid: Option<u32>,
    /// Locks are always shown, so `jstack -l` needs nothing more.
    #[arg(short = 'l', hide = true)]
    _locks: bool,
    /// Only threads whose whole Java name matches; deadlocks are always shown
    #[arg(long, value_name = "PATTERN")]
    thread: Vec<String>,
    /// Take this many dumps, and mark the threads that have not moved
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// The time from one dump to the next
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = args::duration)]
    interval: Duration,
    /// One JSON object for each JVM and dump
    #[arg(long)]
    json: bool,
    /// Write to this file, not to standard output
    #[arg(short = 'o', value_name = "FILE")]
    file: Option<PathBuf>,
    /// Log each read that is tried again
    #[arg(short = 'v', action = clap::ArgAction::Count, hide = true)]
    verbose: u8,
}

pub fn job<'a>(args: ThreadsArgs) -> Job<'a> {
    args::start_log(args.verbose);
    Job::run(move || {
        let file = args.file.as_deref().filter(|file| !args::is_stdout(file));
        Content::lines(args.json).check_name(file)?;
        let (mut dumpers, mut status) = (Vec::new(), 0);
        for pid in args.pids.iter().chain(&args.pid) {
            match RunningJvm::open(Pid(*pid)).and_then(RunningJvm::into_dumper) {
                Ok(dumper) => dumpers.push(dumper),
                Err(error) => status = fail(&error, FAILURE),
            }
        }
        if dumpers.is_empty() {
            return Ok(status);
        }
        let (filter, mut writer) = (Filter::new(&[], &[], &[], &args.thread), Writer::open(file, false)?);
        writer.start()?;
        let (mut due, mut said) = (Instant::now(), Vec::new());
        for _ in 0..args.count {
            if dumpers.is_empty() || writer.closed {
                break;
            }
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            due = Instant::now().checked_add(args.interval).unwrap_or(due);
            for mut dumper in std::mem::take(&mut dumpers) {
                let dump = match dumper.take() {
                    Ok(dump) => dump,
                    Err(error) => {
                        status = fail(&error, FAILURE);
                        continue;
                    }
                };
                let is_shown = |thread: &ThreadDump| filter.shows_thread(&thread.title());
                match args.json {
                    true => write_json(&dump, is_shown, &mut writer)?,
                    false => write_text(&dump, is_shown, &mut writer)?,
                }
                let unmatched = (!dump.threads.iter().any(is_shown))
                    .then(|| "no thread's whole name matches --thread".into());
                for warning in
                    dump.incomplete.iter().chain(&unmatched).map(|text| format!("pid {}: {text}", dump.pid))
                {
                    if !said.contains(&warning) {
                        notice::warn(escape_controls(&warning));
                        said.push(warning);
                    }
                }
                dumpers.push(dumper);
            }
        }
        Ok(status)
    })
}
