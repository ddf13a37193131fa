//! A folder that an unprivileged user can work in, wherever the checkout is.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Launch, binary, fixture_classes};

/// The user id of `nobody`, and the id of its group.
pub const NOBODY: u32 = 65534;

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Scratch {
        let folder = tempfile::Builder::new().prefix("jvmscope-test-").tempdir_in("/tmp").unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        Scratch(folder)
    }

    /// A folder of `nobody`'s, with the fixtures in `classes` and the binary as `jvmscope`.
    pub fn for_nobody() -> Scratch {
        let scratch = Scratch::new();
        // A file that this process wrote could be held open by another test's fork, and then not run.
        Command::new("cp").arg(binary()).arg(scratch.join("jvmscope")).run().succeeded();
        Command::new("cp").arg("-r").arg(fixture_classes()).arg(scratch.join("classes")).run().succeeded();
        Command::new("chmod").args(["-R", "a+rX"]).arg(scratch.path()).run().succeeded();
        chown(scratch.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        scratch
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// What the file holds so far: nothing, if it does not exist yet.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.join(name)).unwrap_or_default()).into_owned()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.join(name), text).unwrap();
    }
}
