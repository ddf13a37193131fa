//! From the command line to a run, and from its outcome to an exit status.

mod args;
mod command_line;
mod list;

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::args::{Cli, Command};
use self::list::Detail;
use crate::event::{Pid, Sink};
use crate::output::{JsonSink, TextSink, Writer};
use crate::probe::{Alias, Catalog, Demand, Plan};
use crate::session::{self, Request, Target};
use crate::stream::Filter;
use crate::{notice, script};

const DEFAULT_GROUPS: [&str; 4] = ["method", "gc", "monitor", "thread"];
const FAILURE: u8 = 1;
const WRONG_CALL: u8 = 2;
/// Past the compiler's own limit, which then refuses the script.
const MAX_SCRIPT_FILE_BYTES: u64 = 64 << 20;

/// Runs the `jvmscope` command with this process's arguments.
pub fn main() -> ExitCode {
    if let Some(level) =
        std::env::var("JVMSCOPE_LOG").ok().and_then(|level| level.parse::<tracing::Level>().ok())
    {
        let targets = Targets::new().with_target("jvmscope", level);
        tracing_subscriber::registry()
            .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
            .with(targets)
            .init();
    }
    let catalog = script::catalog();
    let status = match understand(&catalog) {
        Err(error) => fail(&error, WRONG_CALL),
        Ok(Job::Print(text)) => Writer::open(None, false)
            .and_then(|mut writer| writer.write_all(text.as_bytes()))
            .map_or_else(|error| fail(&error, FAILURE), |()| 0),
        Ok(Job::Trace(trace)) => trace.run(&catalog).unwrap_or_else(|error| fail(&error, FAILURE)),
    };
    ExitCode::from(status)
}

fn fail(error: &anyhow::Error, status: u8) -> u8 {
    notice::say(format_args!("error: {}", format!("{error:#}").trim_start_matches("error: ")));
    status
}

enum Job<'a> {
    Print(String),
    Trace(Box<Trace<'a>>),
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
    refuse_stap_passes()?;
    let Cli { command, script, target, select, output } = Cli::parse();
    let listing = match (command, &script.list_names, &script.list_variables) {
        (Some(Command::List { pattern }), ..) => Some((pattern.unwrap_or("*".into()), Detail::Descriptions)),
        (_, Some(pattern), _) => Some((pattern.clone(), Detail::Names)),
        (_, _, Some(pattern)) => Some((pattern.clone(), Detail::Variables)),
        _ => None,
    };
    if let Some((pattern, detail)) = listing {
        return list::render(catalog, &pattern, detail).map(Job::Print);
    }

    let mut plan = Plan::default();
    let only_check = script.check;
    let consumer = match compile(script, &mut plan)? {
        Some(_) if only_check => return Ok(Job::Print(String::new())),
        None if only_check => bail!("--check needs a script: -e 'SCRIPT', or a file"),
        Some(program) => {
            ensure!(
                select.events.is_empty(),
                "--events does not go with a script, whose probes are its selection"
            );
            ensure!(!output.json, "--json does not go with a script, which formats its own output");
            Consumer::Script(program)
        }
        None => Consumer::Stream(select_groups(catalog, &select.events, &mut plan)?),
    };
    let stdout_to_stderr = output.json && output.file.is_none();
    let request = Request {
        duration: target.duration,
        target: choose_target(target, stdout_to_stderr)?,
        plan,
        filter: Filter::new(&select.include, &select.exclude, &select.lock_class, &select.thread),
        ring_bytes: output.ring_size,
        links: output.links,
    };
    Ok(Job::Trace(Box::new(Trace { request, consumer, output })))
}

fn refuse_stap_passes() -> Result<()> {
    let is_pass = |word: &OsString| matches!(word.as_encoded_bytes(), [b'-', b'p', b'1'..=b'5']);
    match std::env::args_os().take_while(|word| word != "--").find(is_pass) {
        Some(word) => bail!(
            "{} is one of stap's passes, which jvmscope does not have; use --check to check a script, or -p 1, with a space, for a pid",
            word.display()
        ),
        None => Ok(()),
    }
}

fn choose_target(target: args::Target, stdout_to_stderr: bool) -> Result<Target> {
    if let Some(line) = &target.command_line {
        return Ok(Target::Launch { words: command_line::split(line)?, stdout_to_stderr });
    }
    if !target.words_to_launch.is_empty() {
        return Ok(Target::Launch { words: target.words_to_launch, stdout_to_stderr });
    }
    let mut pids = Vec::new();
    for pid in target.pids.into_iter().map(Pid) {
        if !pids.contains(&pid) {
            pids.push(pid);
        }
    }
    ensure!(
        !pids.is_empty(),
        "there is nothing to trace; launch a JVM with -c 'java ...', or attach to one with -p PID"
    );
    Ok(Target::Attach(pids))
}

fn compile(script: args::Script, plan: &mut Plan) -> Result<Option<Box<dyn Sink>>> {
    let (origin, source, arguments) = match (script.text, &script.words[..]) {
        (Some(text), arguments) => ("<input>".into(), text, arguments),
        (None, [file, arguments @ ..]) => {
            (file.display().to_string(), read_script(file.as_ref())?, arguments)
        }
        (None, []) => return Ok(None),
    };
    let arguments: Vec<_> =
        arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let program =
        script::compile(&origin, &source, &script::Options { arguments, ..Default::default() }, plan)?;
    program.warnings().iter().for_each(notice::say);
    Ok(Some(Box::new(script::Evaluator::new(program))))
}

fn read_script(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_SCRIPT_FILE_BYTES).read_to_end(&mut bytes))
        .with_context(|| {
            format!(
                "cannot read the script {} (a command to launch goes after -- or in -c, and a pid after -p)",
                path.display()
            )
        })?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Plans every field of every probe in the groups, and returns the aliases by probe id.
fn select_groups<'a>(catalog: &'a Catalog, named: &[String], plan: &mut Plan) -> Result<Vec<&'a Alias>> {
    let (groups, demand) = match named {
        [] => (DEFAULT_GROUPS.to_vec(), Demand::Default),
        _ => (
            named.iter().map(|group| group.trim()).filter(|group| !group.is_empty()).collect(),
            Demand::Named,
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
        let writer = Writer::open(output.file.as_deref(), matches!(request.target, Target::Launch { .. }))?;
        let several_jvms = matches!(&request.target, Target::Attach(pids) if pids.len() > 1);
        let sink: Box<dyn Sink> = match consumer {
            Consumer::Script(program) => program,
            Consumer::Stream(aliases) if output.json => Box::new(JsonSink::new(&aliases)),
            Consumer::Stream(aliases) => {
                Box::new(TextSink::new(&aliases, writer.wants_colour(), several_jvms))
            }
        };
        let filtered = request.filter.has_patterns();
        let outcome = session::run(request, catalog, sink, writer)?;
        let failed = outcome.status.is_err();
        let status = outcome.status.unwrap_or_else(|error| fail(&error, FAILURE));
        outcome.summary.print(filtered, failed);
        Ok(status)
    }
}
