//! A first trace, with nothing set up beforehand.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::jdk::Jdk;
use crate::{root, workspace};

pub fn run(sh: &Shell) -> Result<()> {
    let binary = workspace::release_binary(sh)?;
    let jdk = Jdk::any_with_probes(sh)?;
    let (javac, classes) = (jdk.tool("javac"), workspace::fresh_folder(sh, "demo")?);
    cmd!(sh, "{javac} -d {classes} tests/fixtures/Hello.java").run()?;

    // Unfiltered, the JVM's start-up would scroll Hello off the screen.
    let _in_classes = sh.push_dir(classes);
    root::command(sh, "load eBPF programs", binary)
        .args(["--events", "method", "--include", "Hello", "--include", "java.io.PrintStream", "--"])
        .arg(jdk.tool("java"))
        .arg("Hello")
        .run()?;
    Ok(())
}
