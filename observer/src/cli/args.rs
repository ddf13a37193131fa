//! The options that commands share. Their names are a released interface: add, but never rename.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use clap::Args;
use observer_agent::capture::{self, Captures};
use observer_events::event::stack::Stack;
use observer_events::recording::Selection;
use observer_events::stream::Filter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::capture::LinkKind;

pub const MIN_RING_BYTES: u64 = 256 << 10;
const MAX_RING_BYTES: u64 = 1 << 30;

/// What every command that traces takes.
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub settings: Settings,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub select: Select,
    #[command(flatten)]
    pub output: Output,
}

/// What `calls` and `record` take.
#[derive(Args)]
pub struct TimedRun {
    /// Do not measure CPU time
    #[arg(long)]
    pub no_cpu: bool,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub select: Select,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
#[command(next_help_heading = "Scripts")]
pub struct Script {
    /// Run this SystemTap-language script
    #[arg(short = 'e', value_name = "SCRIPT", allow_hyphen_values = true)]
    pub text: Option<String>,
    /// A script's file or -, unless -e is given, then its arguments
    #[arg(value_name = "FILE.stp | ARG", allow_negative_numbers = true)]
    pub words: Vec<OsString>,
    /// Check the script, and run nothing; needs no root
    #[arg(long)]
    pub check: bool,
    /// List the probes that match
    #[arg(short = 'l', value_name = "PATTERN")]
    pub list_names: Option<String>,
    /// List the probes that match, with their variables
    #[arg(short = 'L', value_name = "PATTERN")]
    pub list_variables: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Scripts")]
pub struct Settings {
    /// Look in this folder for more aliases, functions and macros
    #[arg(short = 'I', value_name = "DIR")]
    pub include_folders: Vec<PathBuf>,
    /// Set a global
    #[arg(short = 'G', value_name = "NAME=VALUE")]
    pub globals: Vec<String>,
    /// Change a limit, such as MAXMAPENTRIES
    #[arg(short = 'D', value_name = "NAME=VALUE")]
    pub defines: Vec<String>,
    /// Leave out warnings about the script's text
    #[arg(short = 'w')]
    pub no_warnings: bool,
}

/// A share of CPU time, or `None` for no limit.
#[derive(Clone, Copy)]
pub struct Overhead(pub Option<f64>);

fn overhead(text: &str) -> Result<Overhead, String> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(Overhead(None));
    }
    match text.trim().trim_end_matches('%').trim_end().parse::<f64>() {
        Ok(percent) if (0.1..=1000.0).contains(&percent) => Ok(Overhead(Some(percent / 100.0))),
        _ => Err("give a percentage from 0.1 to 1000, as in 5 or 2.5%, or `off` for no limit".into()),
    }
}

#[derive(Args)]
#[command(next_help_heading = "Target")]
pub struct Target {
    /// Launch this command, split into words with no shell, and trace its JVMs
    #[arg(short = 'c', value_name = "CMD", conflicts_with_all = ["pids", "words_to_launch"])]
    pub command_line: Option<String>,
    /// Attach to a running JVM; may be repeated
    #[arg(short = 'p', short_alias = 'x', value_name = "PID", value_parser = pid())]
    pub pids: Vec<u32>,
    /// Every JVM on the host, present and future; the default for a script
    #[arg(long, conflicts_with_all = ["command_line", "pids", "words_to_launch"])]
    pub all: bool,
    /// Read a recording; needs no root
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command_line", "pids", "all", "words_to_launch"])]
    pub replay: Option<PathBuf>,
    /// Rewrite the --include methods with an agent: no flag or restart, far cheaper
    #[arg(long)]
    pub instrument: bool,
    /// Most CPU time to add to a JVM, or off [default: 10; profile, top, serve: 2]
    #[arg(long, value_name = "PERCENT", value_parser = overhead)]
    pub max_overhead: Option<Overhead>,
    /// Command to launch
    #[arg(last = true, value_name = "CMD", conflicts_with = "pids")]
    pub words_to_launch: Vec<OsString>,
    /// Stop after this long: 500us, 10ms, 1.5s, 2m
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Stop after this many seconds
    #[arg(short = 'T', value_name = "SECONDS", value_parser = seconds, conflicts_with = "duration")]
    seconds: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Select {
    /// method, gc, heap, monitor, thread, wait, class, init, jit, vm, jni, safepoint,
    /// alloc, exception, pinned, io [default: method,gc,monitor,thread]
    #[arg(long, verbatim_doc_comment, value_name = "LIST", value_delimiter = ',')]
    pub events: Vec<String>,
    #[command(flatten)]
    pub patterns: Patterns,
    /// Capture arguments and results, or paths: com.acme.Db::query, Api::get=arg1.id
    #[arg(long, value_name = "SPEC")]
    pub values: Vec<String>,
    /// Add the Java stack to each event
    #[arg(long)]
    pub stack: bool,
    /// The most frames of a stack, up to 2048; implies --stack [default: 256]
    #[arg(long, value_name = "FRAMES", value_parser = clap::value_parser!(u16).range(1..=i64::from(Stack::MAX_DEPTH)))]
    pub stack_depth: Option<u16>,
}

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Patterns {
    /// Only these methods and classes: com.acme.*, com/acme/Db::query, java.util.List+
    #[arg(long, value_name = "PATTERN")]
    pub include: Vec<String>,
    /// A script's probes name the methods to instrument.
    #[arg(skip)]
    pub are_in_script: bool,
    /// Leave out these, even if included
    #[arg(long, value_name = "PATTERN")]
    pub exclude: Vec<String>,
    /// Only monitor events on locks of this class
    #[arg(long, value_name = "PATTERN")]
    pub lock_class: Vec<String>,
    /// Only threads whose whole Java name matches
    #[arg(long, value_name = "PATTERN")]
    pub thread: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Write to this file, not to standard output
    #[arg(short = 'o', value_name = "FILE")]
    file: Option<PathBuf>,
    /// One JSON object a line
    #[arg(long)]
    pub json: bool,
    /// The ring buffer's size: a power of two from 256K to 1G
    #[arg(long, value_name = "SIZE", default_value = "16M", value_parser = ring_size)]
    pub ring_size: u32,
    /// Log the steps of starting up
    #[arg(short = 'v', action = clap::ArgAction::Count)]
    pub verbose: u8,
    #[arg(long, env = "JVMSCOPE_LINKS", default_value = "auto", hide = true)]
    pub links: LinkKind,
}

pub fn pid() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i32::MAX.into())
}

pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|error| format!("{error}; durations read 500us, 10ms, 1.5s or 2m"))
}

fn seconds(text: &str) -> Result<Duration, String> {
    duration(&format!("{text}s")).map_err(|_| "give a number of seconds, such as 30".into())
}

impl Target {
    pub fn duration(&self) -> Option<Duration> {
        self.duration.or(self.seconds)
    }
}

impl Select {
    /// Checks `--values`, and adds its methods to `--include`.
    pub fn include_values(&mut self, target: &Target) -> anyhow::Result<()> {
        if !self.values.is_empty() {
            ensure!(
                target.replay.is_none(),
                "a replay shows the values that were recorded, so leave out --values; --include selects among them"
            );
            ensure!(
                target.instrument,
                "--values needs --instrument, since only the agent can read a call's values"
            );
        }
        let mut captures = Captures::default();
        for request in &self.values {
            captures
                .request(request.as_bytes())
                .map_err(|why| anyhow!("cannot use --values '{request}': {why}"))?;
            self.patterns.include.push(String::from_utf8_lossy(capture::split(request.as_bytes()).0).into());
        }
        Ok(())
    }

    pub fn filter(&self) -> Filter {
        let mut filter = self.patterns.filter();
        filter.values.clone_from(&self.values);
        filter
    }

    /// The depth of each stack, or 0 for no stacks.
    pub fn frames(&self) -> u16 {
        self.stack_depth.or(self.stack.then_some(Stack::DEFAULT_DEPTH)).unwrap_or(0)
    }
}

impl Patterns {
    pub fn filter(&self) -> Filter {
        Filter::new(&self.include, &self.exclude, &self.lock_class, &self.thread)
    }

    pub fn selection(&self) -> Selection {
        Selection { groups: Vec::new(), patterns: self.spelt().collect() }
    }

    /// Gives each pattern with its option.
    pub fn spelt(&self) -> impl Iterator<Item = (String, String)> {
        let all = [
            ("--include", &self.include),
            ("--exclude", &self.exclude),
            ("--lock-class", &self.lock_class),
            ("--thread", &self.thread),
        ];
        all.into_iter().flat_map(|(option, patterns)| {
            patterns.iter().map(move |pattern| (option.into(), pattern.clone()))
        })
    }
}

pub fn start_log(verbose: u8) {
    if verbose > 0 {
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let own = Targets::new().with_target("jvmscope", tracing::Level::DEBUG);
        tracing_subscriber::registry().with(lines).with(own).init();
    }
}

impl Output {
    pub fn start_log(&self) {
        start_log(self.verbose);
    }

    /// `None` for standard output, however that is spelt.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref().filter(|file| !is_stdout(file))
    }

    pub fn is_named(&self) -> bool {
        self.file.is_some()
    }
}

pub fn is_stdout(file: &Path) -> bool {
    ["-", "/dev/stdout"].map(Path::new).contains(&file)
}

pub fn size(text: &str) -> Result<u64, String> {
    parse_size::Config::new().with_binary().parse_size(text).map_err(|error| error.to_string())
}

fn ring_size(text: &str) -> Result<u32, String> {
    let bytes = size(text)?;
    let fits = bytes.is_power_of_two() && (MIN_RING_BYTES..=MAX_RING_BYTES).contains(&bytes);
    if fits { Ok(bytes as u32) } else { Err("give a power of two from 256K to 1G, such as 64M".into()) }
}
