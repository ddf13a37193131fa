//! `jvmscope instrument`.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::args::{is_stdout, start_log};
use super::job::Job;
use super::trace::would_overwrite;
use crate::agent::AGENT;
use crate::jar::{self, Request};

#[derive(Args)]
#[command(after_help = "Examples:
  jvmscope instrument app.jar --include 'com.acme.*' -o traced.jar
  jvmscope instrument --write-agent libjvmscope.so")]
pub struct InstrumentArgs {
    /// A jar, a war or an ear, which is not changed
    #[arg(value_name = "IN.jar", required_unless_present = "write_agent", requires_all = ["include", "output"])]
    input: Option<PathBuf>,
    /// The methods to hook: com.acme.*, com/acme/Db::query, com.acme.Service+
    #[arg(long, value_name = "PATTERN")]
    include: Vec<String>,
    /// Leave out these, even if included
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// The archive to write
    #[arg(short = 'o', value_name = "OUT.jar")]
    output: Option<PathBuf>,
    /// Remove the signature of a signed jar that has to change
    #[arg(long)]
    drop_signature: bool,
    /// Write the agent's library, for a JVM's -agentpath
    #[arg(long, value_name = "FILE", conflicts_with_all = ["input", "include", "exclude", "output"])]
    write_agent: Option<PathBuf>,
    /// List all that is left alone
    #[arg(short = 'v', action = clap::ArgAction::Count)]
    verbose: u8,
}

/// The file appears only once it is whole, and a JVM that has the old one open keeps it.
fn replace<T>(path: &Path, mode: u32, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let failure = || format!("cannot write to {}", path.display());
    let target = path.canonicalize().unwrap_or(path.into());
    ensure!(
        !is_stdout(path) && target.metadata().ok().is_none_or(|file| file.is_file()),
        "{}: it must be a regular file",
        failure()
    );
    let folder = target.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().prefix(".jvmscope").tempfile_in(folder).with_context(failure)?;
    let result = write(file.as_file_mut())?;
    file.as_file()
        .set_permissions(Permissions::from_mode(mode))
        .and_then(|()| file.as_file().sync_data())
        .with_context(failure)?;
    file.persist(&target).with_context(failure)?;
    Ok(result)
}

pub fn prepare(args: InstrumentArgs) -> Result<Job<'static>> {
    let InstrumentArgs { input, include, exclude, output, drop_signature, write_agent, verbose } = args;
    start_log(verbose);
    if let Some(path) = write_agent {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        ensure!(
            name.starts_with(b"libjvmscope."),
            "jvmscope finds its agent by the file's name, so call it libjvmscope.so"
        );
        return Ok(Job::run(move || replace(&path, 0o644, |file| Ok(file.write_all(AGENT)?)).map(|()| 0)));
    }
    let (input, output) = input.zip(output).context("give a jar, and -o")?;
    ensure!(
        !would_overwrite(Some(&output), &input),
        "-o would overwrite {}, which is never changed; name another file",
        input.display()
    );
    Ok(Job::run(move || {
        let failure = || format!("cannot instrument {}", input.display());
        ensure!(
            input.metadata().with_context(failure)?.is_file(),
            "{}: it is not a file; pack a folder with `jar cf`",
            failure()
        );
        let archive = File::open(&input).with_context(failure)?;
        let (mode, request) =
            (archive.metadata()?.permissions().mode() & 0o777, Request { include, exclude, drop_signature });
        let report =
            replace(&output, mode, |file| jar::instrument(&archive, file, &request).with_context(failure))?;
        report.print(&output);
        Ok(0)
    }))
}
