//! From the command line to a run, and from its outcome to an exit status.

mod args;
mod budget;
mod calls;
mod command_line;
mod commands;
mod diff;
mod doctor;
mod file_name;
mod groups;
mod help;
mod instrument;
mod job;
mod list;
mod presentation;
mod profile;
mod ps;
mod record;
mod report;
mod report_folder;
mod scripting;
mod serve;
mod stap;
mod threads;
mod time_range;
mod tools;
mod top;
mod trace;
mod watch;

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::FromArgMatches;
use observer_agent::capture::Captures;
use observer_events::event::Sink;
use observer_events::output::{JsonSink, TextSink};
use observer_events::probe::{Catalog, Plan};

use self::args::Run;
use self::commands::{Cli, Command};
use self::file_name::Content;
use self::groups::Groups;
use self::job::{FAILURE, Job, fail, print};
use self::list::Detail;
use self::trace::{Source, Trace};
use crate::session::{self, Target};
use crate::writer::Writer;

const USAGE_ERROR: u8 = 2;

/// Runs the `jvmscope` command with this process's arguments.
pub fn main() -> ExitCode {
    let catalog = observer_script::catalog();
    let status = match prepare(&catalog) {
        Err(error) => fail(&error, USAGE_ERROR),
        Ok(Job::Print(text)) => print(&text).map_or_else(|error| fail(&error, FAILURE), |()| 0),
        Ok(Job::Run(run)) => run().unwrap_or_else(|error| fail(&error, FAILURE)),
    };
    crate::capture::wait_until_detached();
    ExitCode::from(status)
}

/// Every usage error is found here, without root.
fn prepare(catalog: &Catalog) -> Result<Job<'_>> {
    stap::refuse_unsupported(std::env::args_os())?;
    let matches = stap::accept_module_options(help::command()).get_matches();
    stap::note_module_options(&matches);
    let Cli { command, script, run } = Cli::from_arg_matches(&matches)?;
    let listing = match (command, &script.list_names, &script.list_variables) {
        (Some(Command::Tool { name, source, run }), ..) => {
            return match name.as_deref().map(tools::source).transpose()? {
                None => Ok(Job::Print(tools::list())),
                Some(tool) if source => Ok(Job::Print(tool.text)),
                tool => plan_run(catalog, tool, *run, budget::Kind::Tool),
            };
        }
        (Some(Command::Calls(args)), ..) => return calls::prepare(*args, catalog),
        (Some(Command::Record(args)), ..) => return record::prepare(*args, catalog),
        (Some(Command::Profile(args)), ..) => return profile::prepare(*args, catalog),
        (Some(Command::Report(args)), ..) => return report::prepare(*args, catalog),
        (Some(Command::Diff(args)), ..) => return diff::prepare(*args, catalog),
        (Some(Command::Instrument(args)), ..) => return instrument::prepare(args),
        (Some(Command::Threads(args)), ..) => return Ok(threads::job(args)),
        (Some(Command::Ps(args)), ..) => return Ok(ps::job(args, catalog)),
        (Some(Command::Doctor(args)), ..) => return Ok(doctor::job(args, catalog)),
        (Some(Command::Top(args)), ..) => return top::prepare(*args, catalog),
        (Some(Command::Serve(args)), ..) => return serve::prepare(*args, catalog),
        (Some(Command::WriteShare { folder }), ..) => {
            return Ok(Job::run(move || help::write_share(&folder).map(|()| 0)));
        }
        (Some(Command::List { pattern }), ..) => Some((pattern.unwrap_or("**".into()), Detail::Descriptions)),
        (None, Some(pattern), _) => Some((pattern.clone(), Detail::Names)),
        (None, _, Some(pattern)) => Some((pattern.clone(), Detail::Variables)),
        (None, None, None) => None,
    };
    if let Some((pattern, detail)) = listing {
        return list::render(catalog, &pattern, detail).map(Job::Print);
    }

    let source = scripting::source(&script, run.output.file())?;
    if script.check {
        let source = source.context("--check needs a script: -e 'SCRIPT', or a file")?;
        return scripting::compile(&source, &run.settings, &mut Plan::default())
            .map(|_| Job::Print(String::new()));
    }
    plan_run(catalog, source, run, budget::Kind::Script)
}

fn plan_run(
    catalog: &Catalog,
    script: Option<scripting::Source>,
    run: Run,
    kind: budget::Kind,
) -> Result<Job<'_>> {
    run.output.start_log();
    match script {
        Some(script) => plan_script(catalog, &script, run, kind),
        None => plan_stream(catalog, run),
    }
}

fn plan_script<'a>(
    catalog: &'a Catalog,
    script: &scripting::Source,
    run: Run,
    kind: budget::Kind,
) -> Result<Job<'a>> {
    let Run { settings, mut target, mut select, output } = run;
    ensure!(select.events.is_empty(), "--events does not go with a script, whose probes are its selection");
    ensure!(!output.json, "--json does not go with a script, which formats its own output");
    ensure!(!select.stack, "--stack does not go with a script; call print_jstack() or jstack() in it");
    let mut plan = Plan::default();
    plan.script_stack_depth = select.stack_depth;
    let sink = scripting::compile(script, &settings, &mut plan)?;
    plan.accepts_profile = matches!(kind, budget::Kind::Tool);
    select.include_values(&target)?;
    if !plan.methods.is_empty() && target.replay.is_none() {
        let what =
            if plan.accepts_profile { "this tool hooks methods" } else { "`java` probes hook methods" };
        ensure!(target.instrument, "{what} through the agent, which changes the JVM; add --instrument");
        Captures::new(select.values.iter().chain(&plan.values))
            .map_err(|why| anyhow!("the script reads too many values: {why}"))?;
        (plan.samples_call_stacks, select.patterns.are_in_script) = (plan.accepts_profile, true);
        if target.pids.is_empty()
            && target.command_line.is_none()
            && target.words_to_launch.is_empty()
            && !target.all
        {
            target.pids.clone_from(&plan.pids);
        }
    }
    let overhead = target.max_overhead;
    let (duration, source) = (target.duration(), Source::choose(target, &select.patterns, &output, false)?);
    Ok(Job::run(move || {
        Content::ScriptOutput.check_name(output.file())?;
        if source.is_none() && plan.iter().next().is_none() {
            // The script needs no JVM, and was given none.
            return session::run_standalone(sink, duration, Writer::open(output.file(), false)?).map(|()| 0);
        }
        let source = source.unwrap_or(Source::live(Target::All, &output, false, overhead));
        let mut trace = Trace::open(source, select.filter(), duration)?;
        trace.kind = kind;
        let writer = trace.writer(output.file())?;
        trace.run(plan, catalog, sink, writer)
    }))
}

fn plan_stream(catalog: &Catalog, Run { settings, target, mut select, output }: Run) -> Result<Job<'_>> {
    select.include_values(&target)?;
    ensure!(settings.globals.is_empty() && settings.defines.is_empty(), "-G and -D need a script");
    Groups::choose(catalog, &select.events, &groups::DEFAULT)?;
    let (duration, source) =
        (target.duration(), Source::required(target, &select.patterns, &output, output.json)?);
    Ok(Job::run(move || {
        let trace = Trace::open(source, select.filter(), duration)?;
        let named = trace.groups(&select.events);
        let (plan, aliases) =
            Groups::choose(catalog, &named, &groups::DEFAULT)?.plan(catalog, select.frames())?;
        Content::lines(output.json).check_name(output.file())?;
        let writer = trace.writer(output.file())?;
        let sink: Box<dyn Sink> = match output.json {
            true => Box::new(JsonSink::new(&aliases)),
            false => Box::new(TextSink::new(&aliases, writer.wants_colour())),
        };
        trace.run(plan, catalog, sink, writer)
    }))
}
