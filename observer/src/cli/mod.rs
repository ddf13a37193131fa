//! From the command line to a run, and from its outcome to an exit status.

mod args;
mod command_line;
mod doctor;
mod list;
mod ps;
mod scripting;
mod serve;
mod stap;
mod tools;
mod top;
mod watch;

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{CommandFactory, FromArgMatches};

use self::args::{Cli, Command, Run};
use self::list::Detail;
use self::scripting::Source;
use crate::event::{Pid, Sink};
use crate::output::{JsonSink, TextSink, Writer};
use crate::probe::{Alias, Catalog, Demand, Plan};
use crate::session::{self, Outcome, Purpose, Request, Target};
use crate::stack::Stack;
use crate::{notice, script};

const DEFAULT_GROUPS: [&str; 4] = ["method", "gc", "monitor", "thread"];
const FAILURE: u8 = 1;
const WRONG_CALL: u8 = 2;

/// Runs the `jvmscope` command with this process's arguments.
pub fn main() -> ExitCode {
    let catalog = script::catalog();
    let status = match understand(&catalog) {
        Err(error) => fail(&error, WRONG_CALL),
        Ok(Job::Print(text)) => print(&text).map_or_else(|error| fail(&error, FAILURE), |()| 0),
        Ok(Job::Run(run)) => run().unwrap_or_else(|error| fail(&error, FAILURE)),
    };
    ExitCode::from(status)
}

fn print(text: &str) -> Result<()> {
    Writer::open(None, false)?.write_all(text.as_bytes())
}

/// Says how a run came out, and gives its exit status. `filtered` says that the selection has patterns.
fn conclude(outcome: Outcome, filtered: bool) -> u8 {
    let failed = outcome.status.is_err();
    let status = outcome.status.unwrap_or_else(|error| fail(&error, FAILURE));
    outcome.summary.print(filtered, failed);
    status
}

fn fail(error: &anyhow::Error, status: u8) -> u8 {
    notice::say(format_args!("error: {}", format!("{error:#}").trim_start_matches("error: ")));
    status
}

enum Job<'a> {
    Print(String),
    /// It gives the exit status. An error is a failure of jvmscope's.
    Run(Box<dyn FnOnce() -> Result<u8> + 'a>),
}

impl<'a> Job<'a> {
    fn run(run: impl FnOnce() -> Result<u8> + 'a) -> Self {
        Self::Run(Box::new(run))
    }
}

struct Trace<'a> {
    request: Request,
    consumer: Consumer<'a>,
    output: args::Output,
}

enum Consumer<'a> {
    Stream(Vec<&'a Alias>),
    Script(Box<dyn Sink>),
}

/// Everything that can be wrong with the call is found here, with no need of root.
fn understand(catalog: &Catalog) -> Result<Job<'_>> {
    stap::refuse_unsupported(std::env::args_os())?;
    let matches = stap::accept_module_options(Cli::command()).get_matches();
    stap::note_module_options(&matches);
    let Cli { command, script, run } = Cli::from_arg_matches(&matches)?;
    let listing = match (command, &script.list_names, &script.list_variables) {
        (Some(Command::Tool { name, source, run }), ..) => {
            return match name.as_deref().map(tools::source).transpose()? {
                None => Ok(Job::Print(tools::list())),
                Some(tool) if source => Ok(Job::Print(tool.text)),
                tool => plan_run(catalog, tool, *run),
            };
        }
        (Some(Command::Ps(args)), ..) => return Ok(ps::job(args, catalog)),
        (Some(Command::Doctor(args)), ..) => return Ok(doctor::job(args, catalog)),
        (Some(Command::Top(args)), ..) => return top::understand(*args, catalog),
        (Some(Command::Serve(args)), ..) => return serve::understand(*args, catalog),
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
    plan_run(catalog, source, run)
}

fn plan_run(catalog: &Catalog, source: Option<Source>, run: Run) -> Result<Job<'_>> {
    let Run { settings, target, select, output } = run;
    output.start_log();
    let mut plan = Plan::default();
    let consumer = match source {
        Some(source) => {
            ensure!(
                select.events.is_empty(),
                "--events does not go with a script, whose probes are its selection"
            );
            ensure!(!output.json, "--json does not go with a script, which formats its own output");
            ensure!(
                !select.stack && select.stack_depth.is_none(),
                "--stack does not go with a script; call print_jstack() or jstack() in it"
            );
            Consumer::Script(scripting::compile(&source, &settings, &mut plan)?)
        }
        None => {
            ensure!(settings.globals.is_empty() && settings.defines.is_empty(), "-G and -D need a script");
            let frames = select.stack_depth.or(select.stack.then_some(Stack::DEFAULT_DEPTH)).unwrap_or(0);
            Consumer::Stream(select_groups(catalog, &select.events, frames, &mut plan)?)
        }
    };
    let duration = target.duration.or(target.seconds);
    Ok(match (choose_target(target, output.json && output.file().is_none())?, consumer) {
        (None, Consumer::Script(script)) if plan.iter().next().is_none() => {
            // It needs no JVM, and was given none.
            Job::run(move || {
                session::run_alone(script, duration, Writer::open(output.file(), false)?).map(|()| 0)
            })
        }
        (None, Consumer::Stream(_)) => bail!(
            "there is nothing to trace; launch a JVM with -c 'java ...', attach to one with -p PID, or to all with --all"
        ),
        (target, consumer) => {
            let request = Request {
                target: target.unwrap_or(Target::All),
                purpose: Purpose::Trace,
                filter: select.filter(),
                duration,
                plan,
                ring_bytes: output.ring_size,
                links: output.links,
            };
            Job::run(|| Trace { request, consumer, output }.run(catalog))
        }
    })
}

fn choose_target(target: args::Target, stdout_to_stderr: bool) -> Result<Option<Target>> {
    if target.all {
        return Ok(Some(Target::All));
    }
    let words = target.command_line.as_deref().map_or(Ok(target.words_to_launch), command_line::split)?;
    if !words.is_empty() {
        return Ok(Some(Target::Launch { words, stdout_to_stderr }));
    }
    let mut pids = Vec::new();
    for pid in target.pids.into_iter().map(Pid) {
        if !pids.contains(&pid) {
            pids.push(pid);
        }
    }
    Ok((!pids.is_empty()).then_some(Target::Attach(pids)))
}

/// Plans every field of every probe in the groups, and returns the aliases by probe id.
fn select_groups<'a>(
    catalog: &'a Catalog,
    named: &[String],
    frames: u16,
    plan: &mut Plan,
) -> Result<Vec<&'a Alias>> {
    let (groups, demand) = match named {
        [] => (DEFAULT_GROUPS.to_vec(), Demand::Default),
        _ => (
            named.iter().map(|group| group.trim()).filter(|group| !group.is_empty()).collect(),
            Demand::Group,
        ),
    };
    let known: std::collections::BTreeSet<_> =
        catalog.aliases.iter().map(|alias| alias.group.as_str()).collect();
    if let Some(unknown) =
        groups.iter().find(|group| !known.contains(*group)).or(groups.is_empty().then_some(&""))
    {
        let hint = did_you_mean(unknown, known.iter().copied());
        bail!(
            "there is no event group `{unknown}`; {hint}the groups are {}",
            Vec::from_iter(known).join(", ")
        );
    }
    let aliases: Vec<_> =
        catalog.aliases.iter().filter(|alias| groups.contains(&alias.group.as_str())).collect();
    for alias in &aliases {
        let probe = plan.subscribe(&alias.mark, demand).context("too many probes")?;
        plan.capture_stack(probe, frames);
        for field in &alias.fields {
            plan.capture(probe, field.read);
        }
    }
    Ok(aliases)
}

fn did_you_mean<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> String {
    script::nearest(word, candidates).map(|near| format!("did you mean `{near}`? ")).unwrap_or_default()
}

impl Trace<'_> {
    fn run(self, catalog: &Catalog) -> Result<u8> {
        let Self { request, consumer, output } = self;
        let writer = Writer::open(output.file(), matches!(request.target, Target::Launch { .. }))?;
        let sink: Box<dyn Sink> = match consumer {
            Consumer::Script(program) => program,
            Consumer::Stream(aliases) if output.json => Box::new(JsonSink::new(&aliases)),
            Consumer::Stream(aliases) => Box::new(TextSink::new(&aliases, writer.wants_colour())),
        };
        let filtered = request.filter.has_patterns();
        Ok(conclude(session::run(request, catalog, sink, writer)?, filtered))
    }
}
