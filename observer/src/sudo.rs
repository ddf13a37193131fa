//! The user behind `sudo`, who runs the launched command and owns the output.

use std::ffi::CString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist, setgid, setgroups, setuid};

pub struct SudoUser {
    pub uid: Uid,
    pub gid: Gid,
}

impl SudoUser {
    /// `None` unless another user became root through sudo.
    pub fn from_environment() -> Result<Option<Self>> {
        if !geteuid().is_root() || std::env::var_os("SUDO_UID").is_none() {
            return Ok(None);
        }
        let id = |name: &str| {
            let id = std::env::var(name).ok().and_then(|text| text.parse::<u32>().ok());
            id.with_context(|| format!("{name} is not a number; unset SUDO_UID to run the command as root"))
        };
        let sudo_user = Self { uid: id("SUDO_UID")?.into(), gid: id("SUDO_GID")?.into() };
        Ok((!sudo_user.uid.is_root()).then_some(sudo_user))
    }

    pub fn run_as(&self, command: &mut Command) -> Result<()> {
        let Self { uid, gid } = *self;
        let mut groups = vec![gid];
        if let Some(user) = User::from_uid(uid)? {
            groups = getgrouplist(&CString::new(user.name.as_str())?, gid)?;
            command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
        }
        // Otherwise a jvmscope or a script inside the command would think that it was under sudo.
        for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_COMMAND"] {
            command.env_remove(name);
        }
        let switch = move || Ok(setgroups(&groups).and_then(|()| setgid(gid)).and_then(|()| setuid(uid))?);
        // SAFETY: between fork and exec the closure makes three system calls, and allocates nothing.
        unsafe { command.pre_exec(switch) };
        Ok(())
    }
}
