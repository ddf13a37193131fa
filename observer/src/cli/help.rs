//! The command line as people read it: `--help`, the man pages and the shells' completions.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::builder::StyledStr;
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::commands::Cli;
use super::groups::{DEFAULT, DEFAULT_WITH_WAITS};

/// The commands, by what their user wants to do.
const GROUPS: [(&str, &[&str]); 4] = [
    ("Find a JVM and check on it", &["ps", "top", "doctor"]),
    ("Find out why it is slow, stuck or growing", &["profile", "threads", "calls", "tool"]),
    ("Record now, and look later", &["record", "serve", "report", "diff"]),
    ("Trace events, and write your own scripts", &["trace", "list", "instrument"]),
];
/// A script has other ways to do what these do.
const NOT_FOR_SCRIPTS: [&str; 4] = ["events", "stack", "values", "json"];
/// `top` and `serve` refuse these, each with a reason.
const NOT_FOR_WATCHING: [&str; 6] = ["replay", "instrument", "values", "events", "stack", "stack_depth"];

fn hide(command: Command, ids: &[&str]) -> Command {
    command.mut_args(|arg| if ids.contains(&arg.get_id().as_str()) { arg.hide(true) } else { arg })
}

/// `--events` is shared, but call trees and recordings have one more group by default.
fn with_waits_by_default(command: Command) -> Command {
    command.mut_args(|arg| {
        match arg.get_help().filter(|_| arg.get_id() == "events").map(StyledStr::to_string) {
            Some(help) => arg.help(help.replace(&DEFAULT.join(","), &DEFAULT_WITH_WAITS.join(","))),
            None => arg,
        }
    })
}

fn whole() -> Command {
    Cli::command()
        .mut_subcommand("profile", |profile| hide(profile, &["instrument", "max_nodes", "min", "lock_class"]))
        .mut_subcommand("calls", with_waits_by_default)
        .mut_subcommand("record", with_waits_by_default)
        .mut_subcommand("diff", |diff| hide(diff, &["lock_class"]))
        .mut_subcommand("tool", |tool| hide(tool, &NOT_FOR_SCRIPTS))
        .mut_subcommand("top", |top| hide(top, &NOT_FOR_WATCHING))
        .mut_subcommand("serve", |serve| hide(hide(serve, &NOT_FOR_WATCHING), &["file", "json"]))
}

pub fn command_names() -> impl Iterator<Item = &'static str> {
    GROUPS.into_iter().flat_map(|(_, names)| names).copied()
}

/// The first help has only the commands. The options that need no command are those of `trace`.
fn first_help(command: &Command) -> StyledStr {
    let (heading, literal) = (command.get_styles().get_header(), command.get_styles().get_literal());
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        template += &format!("\n{heading}{title}:{heading:#}\n");
        for name in names {
            let about =
                command.find_subcommand(name).and_then(Command::get_about).cloned().unwrap_or_default();
            template += &format!("  {literal}{name:<10}{literal:#}  {about}\n");
        }
    }
    (template
        + "\n`jvmscope COMMAND --help` lists its options, and `--version` gives the version.{after-help}")
        .into()
}

pub fn command() -> Command {
    let command = whole().mut_subcommand("profile", |profile| hide(profile, &["seconds", "ring_size"]));
    let template = first_help(&command);
    command.help_template(template)
}

/// `share` is laid out as `/usr/share` is.
pub fn write_share(share: &Path) -> Result<()> {
    let write = || -> std::io::Result<()> {
        fs::create_dir_all(share.join("man/man1"))?;
        clap_mangen::generate_to(whole(), share.join("man/man1"))?;
        for (shell, folder, name) in [
            (Shell::Bash, "bash-completion/completions", "jvmscope"),
            (Shell::Fish, "fish/vendor_completions.d", "jvmscope.fish"),
            (Shell::Zsh, "zsh/vendor-completions", "_jvmscope"),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut whole(), "jvmscope", &mut script);
            fs::create_dir_all(share.join(folder))?;
            fs::write(share.join(folder).join(name), script)?;
        }
        Ok(())
    };
    write().with_context(|| format!("cannot write under {}", share.display()))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_command_is_in_a_group() {
        let command = whole();
        let shown = command.get_subcommands().filter(|each| !each.is_hide_set()).map(Command::get_name);
        assert_eq!(BTreeSet::from_iter(shown), BTreeSet::from_iter(command_names()));
    }
}
