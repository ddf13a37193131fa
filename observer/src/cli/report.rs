//! `jvmscope report`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use observer_events::event::Sink;
use observer_events::probe::{Catalog, Demand, Plan};
use observer_report::calltree::{Aggregate, Measure, Parts};
use observer_report::profile::{self, Gatherer, Request};
use observer_report::report::{Layout, Perfetto, Product, Reporter, View};

use super::groups::Groups;
use super::presentation::{Presentation, check_output};
use super::trace::{Source, Trace};
use super::{Job, args};

#[derive(Args)]
#[command(after_help = "Examples:
  jvmscope report run.jvms --view functions
  jvmscope report profile.jvms --source-path src -o profile.html
  jvmscope report profile.jvms --view disassembly --function Db.query
  jvmscope report run.jvms --format pprof -o run.pb.gz")]
pub struct ReportArgs {
    /// What `jvmscope record` or `jvmscope profile` wrote
    #[arg(value_name = "FILE.jvms")]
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
}

pub fn understand(args: ReportArgs, catalog: &Catalog) -> Result<Job<'_>> {
    let ReportArgs { recording, json, file, presentation, patterns } = args;
    let file = file.filter(|file| !args::is_stdout(file));
    let request = presentation.request(json, file.as_deref())?;
    let source = Source::replay(&recording, file.as_deref())?;
    Ok(Job::run(move || {
        let trace = Trace::open(source, patterns.filter(), None)?;
        let writer = trace.writer(file.as_deref())?.for_report();
        check_output(&request, &writer, file.as_deref())?;
        let (plan, sink): (_, Box<dyn Sink>) = if trace
            .recording()
            .is_some_and(|recording| recording.probes().any(|name| name == catalog.profile.name))
        {
            let (plan, aliases) = super::profile::plan(catalog, &trace)?;
            (plan, Box::new(Gatherer::new(request, &aliases, None)))
        } else {
            of_events(catalog, &trace, request, presentation.shape.nodes_or(Aggregate::USUAL_NODES))?
        };
        trace.run(plan, catalog, sink, writer)
    }))
}

/// For a recording that is no profile.
fn of_events(
    catalog: &Catalog,
    trace: &Trace,
    request: Request,
    max_nodes: usize,
) -> Result<(Plan, Box<dyn Sink>)> {
    use profile::Product::{Folded, Page, Perfetto as Timeline, Pprof, View as Of};
    ensure!(
        request.function.is_none() && !matches!(request.product, Of(View::Source | View::Disassembly)),
        "a recording of events has no lines, code or callers; take a profile with `jvmscope profile`"
    );
    let recorded = trace.recording().into_iter().flat_map(|recording| recording.probes());
    let names = recorded.filter_map(|name| catalog.named(name)).map(|alias| &*alias.group).collect();
    let groups = Groups { names, demand: Demand::Default };
    let (mut plan, aliases) = groups.plan(catalog, 0)?;
    let needs_calls = matches!(request.product, Of(View::Functions | View::Tree) | Folded | Pprof);
    let parts = Parts::plan(&mut plan, catalog, |group| match group {
        "method" if needs_calls => Some(Demand::Named),
        _ => groups.names.contains(&group).then_some(Demand::Default),
    });
    let (style, measure, recording) = (request.style.clone(), request.measure, trace.recording());
    let needs_cpu = measure == Measure::Cpu || style.path == Some(Measure::Cpu);
    plan.time_calls(needs_cpu || recording.is_some_and(|recording| recording.has_cpu()), needs_cpu);
    let product = match request.product {
        Timeline => return Ok((plan, Box::new(Perfetto::new(&aliases)))),
        Page | Of(View::Timeline) => {
            let pause = catalog
                .named("hotspot.gc_end")
                .and_then(|alias| Some((plan.find(&alias.mark)?, recording?.stack_depth(&alias.name))));
            pause.into_iter().for_each(|(probe, depth)| plan.capture_stack(probe, depth));
            return Ok((plan, Box::new(Gatherer::new(request, &aliases, Some(parts)))));
        }
        Of(view) => Product::View(view),
        Folded => Product::Folded,
        Pprof => Product::Pprof,
    };
    let probes = aliases.iter().map(|alias| alias.name.clone()).collect();
    Ok((plan, Box::new(Reporter::new(parts, probes, Layout { product, style, measure, max_nodes }))))
}
