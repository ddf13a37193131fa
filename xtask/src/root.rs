//! The one way to root: a single command at a time, with the reason given.

use std::path::Path;

use xshell::{Cmd, Shell, cmd};

/// A command that runs `program` as root. Sudo clears the environment, so start with `env` to set any.
pub fn command<'a>(sh: &'a Shell, reason: &str, program: impl AsRef<Path>) -> Cmd<'a> {
    let program = program.as_ref();
    if rustix::process::geteuid().is_root() {
        return cmd!(sh, "{program}");
    }
    eprintln!("xtask: using sudo to {reason}");
    cmd!(sh, "sudo -- {program}")
}
