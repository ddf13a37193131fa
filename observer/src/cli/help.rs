//! The command line as people read it: `--help`, the man pages and the shells' completions.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::commands::Cli;

/// The first help leaves these options out, so that it fits a screen. The man page has them.
const RARE: [&str; 16] = [
    "exclude",
    "values",
    "check",
    "globals",
    "list_names",
    "list_variables",
    "include_folders",
    "defines",
    "no_warnings",
    "seconds",
    "words_to_launch",
    "lock_class",
    "stack_depth",
    "max_overhead",
    "ring_size",
    "verbose",
];
/// A script has other ways to do what these do.
const NOT_FOR_SCRIPTS: [&str; 4] = ["events", "stack", "values", "json"];
/// `top` and `serve` refuse these, each with a reason.
const NOT_FOR_WATCHING: [&str; 6] = ["replay", "instrument", "values", "events", "stack", "stack_depth"];

fn hide(command: Command, ids: &[&str]) -> Command {
    command.mut_args(|arg| if ids.contains(&arg.get_id().as_str()) { arg.hide(true) } else { arg })
}

fn whole() -> Command {
    Cli::command()
        .mut_subcommand("profile", |profile| hide(profile, &["instrument", "max_nodes", "min", "lock_class"]))
        .mut_subcommand("diff", |diff| hide(diff, &["lock_class"]))
        .mut_subcommand("tool", |tool| hide(tool, &NOT_FOR_SCRIPTS))
        .mut_subcommand("top", |top| hide(top, &NOT_FOR_WATCHING))
        .mut_subcommand("serve", |serve| hide(hide(serve, &NOT_FOR_WATCHING), &["file", "json"]))
}

pub fn command() -> Command {
    hide(whole(), &RARE).mut_subcommand("profile", |profile| hide(profile, &["seconds", "ring_size"]))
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
