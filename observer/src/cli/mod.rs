//! From the command line to a run, and from its outcome to an exit status.

mod args;
mod budget;
mod calls;
mod command_line;
mod commands;
mod diff;
mod doctor;
mod file_name;
#[cfg(test)]
mod fuzz_tests;
mod groups;
mod help;
mod instrument;
mod job;
mod list;
mod misplaced;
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

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::error::ErrorKind;
use clap::{ArgMatches, FromArgMatches};
use observer_agent::capture::Captures;
use observer_events::event::Sink;
use observer_events::output::{JsonSink, TextSink};
use observer_events::probe::{Catalog, Plan};

use self::args::Run;
use self::commands::{Cli, Command, TraceArgs};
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
    let status = match prepare(&Vec::from_iter(std::env::args_os()), &catalog) {
        Err(error) => fail(&error, USAGE_ERROR),
        Ok(Job::Print(text)) => print(&text).map_or_else(|error| fail(&error, FAILURE), |()| 0),
        Ok(Job::Run(run)) => run().unwrap_or_else(|error| fail(&error, FAILURE)),
    };
    crate::capture::wait_until_detached();
    ExitCode::from(status)
}

fn parse(words: &[OsString]) -> Result<ArgMatches> {
    stap::refuse_unsupported(words)?;
    let mut command = stap::accept_module_options(help::command()).mut_subcommand("trace", |trace| {
        stap::accept_module_options(trace).display_name("jvmscope").version(env!("CARGO_PKG_VERSION"))
    });
    command.try_get_matches_from_mut(words).or_else(|error| {
        // The options of a mistyped or misplaced command are unknown too.
        let own = || words.iter().skip(1).take_while(|word| *word != "--");
        let is_command = |word: &&OsString| help::command_names().any(|name| *word == name);
        let suspect = own()
            .next()
            .filter(|first| command.find_subcommand(first).is_none())
            .map(|first| own().find(is_command).unwrap_or(first));
        match suspect
            .filter(|_| error.kind() == ErrorKind::UnknownArgument)
            .and_then(|word| misplaced::explain(word))
        {
            Some(mistake) => bail!(mistake),
            None => error.exit(),
        }
    })
}

/// Every usage error is found here, without root.
fn prepare<'a>(words: &[OsString], catalog: &'a Catalog) -> Result<Job<'a>> {
    let matches = parse(words)?;
    stap::note_module_options(matches.subcommand_matches("trace").unwrap_or(&matches));
    let Cli { command, trace } = Cli::from_arg_matches(&matches)?;
    match command {
        None => plan_trace(trace, catalog),
        Some(Command::Trace(args)) => plan_trace(*args, catalog),
        Some(Command::Tool { name, source, run }) => match name.as_deref().map(tools::source).transpose()? {
            None => Ok(Job::Print(tools::list())),
            Some(tool) if source => Ok(Job::Print(tool.text)),
            tool => plan_run(catalog, tool, *run, budget::Kind::Tool),
        },
        Some(Command::Calls(args)) => calls::prepare(*args, catalog),
        Some(Command::Record(args)) => record::prepare(*args, catalog),
        Some(Command::Profile(args)) => profile::prepare(*args, catalog),
        Some(Command::Report(args)) => report::prepare(*args, catalog),
        Some(Command::Diff(args)) => diff::prepare(*args, catalog),
        Some(Command::Instrument(args)) => instrument::prepare(args),
        Some(Command::Threads(args)) => Ok(threads::job(args)),
        Some(Command::Ps(args)) => Ok(ps::job(args, catalog)),
        Some(Command::Doctor(args)) => Ok(doctor::job(args, catalog)),
        Some(Command::Top(args)) => top::prepare(*args, catalog),
        Some(Command::Serve(args)) => serve::prepare(*args, catalog),
        Some(Command::WriteShare { folder }) => Ok(Job::run(move || help::write_share(&folder).map(|()| 0))),
        Some(Command::List { pattern }) => {
            list::render(catalog, pattern.as_deref().unwrap_or("**"), Detail::Descriptions).map(Job::Print)
        }
    }
}

fn plan_trace(TraceArgs { script, run }: TraceArgs, catalog: &Catalog) -> Result<Job<'_>> {
    for (pattern, detail) in
        [(&script.list_names, Detail::Names), (&script.list_variables, Detail::Variables)]
    {
        if let Some(pattern) = pattern {
            return list::render(catalog, pattern, detail).map(Job::Print);
        }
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
