//! `jvmscope report`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use super::calls::Shape;
use super::groups::Groups;
use super::trace::{Source, Trace};
use super::{Job, args};
use crate::analysis::{Aggregate, Measure, Parts};
use crate::event::Sink;
use crate::probe::{Catalog, Demand};
use crate::report::{Layout, Perfetto, Product, Reporter, View};

#[derive(Args)]
#[command(after_help = "Examples:
  jvmscope report run.jvms --view functions
  jvmscope report run.jvms --format pprof -o run.pb.gz
  jvmscope report run.jvms --format perfetto -o run.pftrace")]
pub struct ReportArgs {
    /// What `jvmscope record` wrote
    #[arg(value_name = "FILE.jvms")]
    recording: PathBuf,
    /// What to show, as text or JSON [default: overview]
    #[arg(long)]
    view: Option<View>,
    #[arg(long, default_value = "text")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// What rows are ordered by, and folded stacks weighed by
    #[arg(long, value_name = "MEASURE", default_value = "elapsed")]
    by: Measure,
    /// Write to this file, not to standard output
    #[arg(short = 'o', value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    patterns: args::Patterns,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    /// Stacks for a flame graph, in nanoseconds
    Folded,
    /// A profile for pprof
    Pprof,
    /// A timeline for Perfetto
    Perfetto,
}

pub fn understand(args: ReportArgs, catalog: &Catalog) -> Result<Job<'_>> {
    let ReportArgs { recording, view, format, json, by, file, shape, patterns } = args;
    let product = match format {
        Format::Text | Format::Json => Some(Product::View(view.unwrap_or(View::Overview))),
        Format::Folded => Some(Product::Folded),
        Format::Pprof => Some(Product::Pprof),
        Format::Perfetto => None,
    };
    ensure!(
        product == Some(Product::View(View::Tree)) || shape.path.is_none() && !shape.fold_cycles,
        "--path and --fold-cycles go only with --view tree, as text or JSON"
    );
    if view.is_some() && !matches!(product, Some(Product::View(_))) {
        crate::notice::warn("--view has no effect on this format, which holds the whole recording");
    }
    let file = file.filter(|file| !args::is_stdout(file));
    let source = Source::replay(&recording, file.as_deref())?;
    Ok(Job::run(move || {
        let trace = Trace::open(source, patterns.filter(), None)?;
        let recorded = trace.recording().into_iter().flat_map(|recording| recording.probes());
        let names = recorded.filter_map(|name| catalog.named(name)).map(|alias| &*alias.group).collect();
        let groups = Groups { names, demand: Demand::Default };
        let (mut plan, aliases) = groups.plan(catalog, 0)?;
        let needs_calls = !matches!(product, None | Some(Product::View(View::Overview | View::Threads)));
        let parts = Parts::plan(&mut plan, catalog, |group| match group {
            "method" if needs_calls => Some(Demand::Named),
            _ => groups.names.contains(&group).then_some(Demand::Default),
        });
        let needs_cpu = by == Measure::Cpu || shape.path == Some(Measure::Cpu);
        plan.time_calls(
            needs_cpu || trace.recording().is_some_and(|recording| recording.has_cpu()),
            needs_cpu,
        );
        let writer = trace.writer(file.as_deref())?;
        let is_binary = matches!(format, Format::Pprof | Format::Perfetto);
        ensure!(!(is_binary && writer.is_terminal()), "this format is not text; name a file for it with -o");
        let sink: Box<dyn Sink> = match product {
            None => Box::new(Perfetto::new(&aliases)),
            Some(product) => {
                let (style, max_nodes) =
                    (shape.style(json || format == Format::Json), shape.nodes_or(Aggregate::USUAL_NODES));
                let probes = aliases.iter().map(|alias| alias.name.clone()).collect();
                Box::new(Reporter::new(parts, probes, Layout { product, style, measure: by, max_nodes }))
            }
        };
        trace.run(plan, catalog, sink, writer)
    }))
}
