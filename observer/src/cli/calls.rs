//! `jvmscope calls`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use observer_events::notice;
use observer_events::probe::{Catalog, Plan, Requirement};
use observer_events::stream::Patterns;
use observer_report::Request;
use observer_report::calltree::{
    Aggregate, Builder, Options, Printer, Probes, Style, TREE_GROUPS, Thresholds,
};
use observer_report::cost::Measure;

use super::args;
use super::file_name::Content;
use super::groups::{DEFAULT_WITH_WAITS, Groups};
use super::job::Job;
use super::trace::{Source, Trace};

#[derive(Args)]
#[command(after_help = "Examples:
  sudo jvmscope calls -p 4242 --instrument --include 'com.acme.*' --slower-than 200ms --cpu-over 50ms
  sudo jvmscope calls -p 4242 --instrument --include 'com.acme.*' --root '*.Db.query'
  sudo jvmscope calls -p 4242 --instrument --include 'com.acme.*' --values 'com.acme.Db::query'
  jvmscope calls --replay run.jvms --aggregate --fold-cycles")]
pub struct CallsArgs {
    /// Print only the trees that took longer than this, or passed --cpu-over
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    slower_than: Option<Duration>,
    /// Print only the trees that used more CPU time than this, or passed --slower-than
    #[arg(long, value_name = "TIME", value_parser = args::duration, conflicts_with = "no_cpu")]
    cpu_over: Option<Duration>,
    /// Start trees at these methods, not at the outermost; may be repeated
    #[arg(long, value_name = "PATTERN")]
    root: Vec<String>,
    /// Merge the trees into one, printed at the end
    #[arg(long)]
    aggregate: bool,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    run: args::TimedRun,
}

#[derive(Args)]
pub struct Shape {
    /// Show only the heaviest path through each tree, by elapsed or cpu time
    #[arg(long, value_name = "MEASURE", hide_possible_values = true)]
    pub path: Option<Measure>,
    /// Merge each direct or indirect recursion into one node
    #[arg(long)]
    pub fold_cycles: bool,
    /// In text, fold shorter calls into one row; 0 shows all [default: 1% of the tree]
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    min: Option<Duration>,
    /// Prune the lightest nodes past this many [default: 16384; 262144 when merged]
    #[arg(long, value_name = "NODES", value_parser = clap::value_parser!(u32).range(16..=Request::MOST_NODES as i64))]
    max_nodes: Option<u32>,
}

impl Shape {
    pub fn min_ns(&self) -> Option<u64> {
        self.min.map(|min| min.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    pub fn max_nodes(&self) -> Option<usize> {
        self.max_nodes.map(|nodes| nodes as usize)
    }
}

pub fn prepare(args: CallsArgs, catalog: &Catalog) -> Result<Job<'_>> {
    let CallsArgs {
        slower_than,
        cpu_over,
        root,
        aggregate,
        shape,
        run: args::TimedRun { no_cpu, target, mut select, output },
    } = args;
    ensure!(
        shape.path.is_none_or(Measure::is_time),
        "calls have only times; give --path elapsed or --path cpu"
    );
    let needs_cpu = cpu_over.is_some() || shape.path == Some(Measure::Cpu);
    ensure!(!(needs_cpu && no_cpu), "--path cpu needs the CPU times that --no-cpu leaves out");
    ensure!(
        !aggregate || select.frames() == 0,
        "--stack does not go with --aggregate, as each tree has its own"
    );
    select.include_values(&target)?;
    output.start_log();
    let Groups { names, requirement } = Groups::choose(catalog, &select.events, &DEFAULT_WITH_WAITS)?;
    for unused in
        names.iter().filter(|name| requirement > Requirement::Default && !TREE_GROUPS.contains(name))
    {
        notice::warn(format_args!(
            "a tree has no place for {unused} events; it shows {}",
            TREE_GROUPS.join(", ")
        ));
    }
    let (mut plan, requirement) = (Plan::default(), |group: &str| match group {
        "method" => Some(Requirement::Named),
        _ => names.contains(&group).then_some(requirement),
    });
    let probes = Probes::plan(&mut plan, catalog, requirement);
    if let Some(entry) = probes.entry() {
        plan.capture_stack(entry, select.frames());
    }
    plan.wants_unended_waits = true;
    plan.time_calls(!no_cpu, needs_cpu);
    if !select.patterns.include.is_empty() {
        select.patterns.include.extend(root.iter().cloned());
    }
    let options = Options {
        roots: Patterns::new(&root),
        max_nodes: shape.max_nodes().unwrap_or(Options::DEFAULT_NODES),
        finds_completers: !no_cpu,
        ..Options::default()
    };
    let mut printer = Printer::new(
        Builder::new(probes, options),
        Thresholds { elapsed: slower_than, cpu: cpu_over },
        Style {
            json: output.json,
            fold_cycles: shape.fold_cycles,
            path: shape.path,
            min_ns: shape.min_ns(),
            ..Style::default()
        },
        aggregate.then(|| Aggregate::new(shape.max_nodes().unwrap_or(Aggregate::DEFAULT_NODES))),
    );
    if !target.instrument && target.replay.is_none() {
        printer.suggest_agent();
    }
    let (duration, source) =
        (target.duration(), Source::required(target, &select.patterns, &output, output.json)?);
    Ok(Job::run(move || {
        let mut filter = select.filter();
        filter.roots = root;
        let trace = Trace::open(source, filter, duration)?;
        Content::lines(output.json).check_name(output.file())?;
        let writer = trace.writer(output.file())?;
        trace.run(plan, catalog, Box::new(printer), writer)
    }))
}
