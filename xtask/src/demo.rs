//! A first trace or profile, with nothing set up beforehand.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::jdk::Jdk;
use crate::{root, workspace};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    /// Trace Hello
    Trace,
    /// Profile a program in Java and C++ that times itself
    Profile,
}

pub fn trace(sh: &Shell) -> Result<()> {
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

pub fn profile(sh: &Shell) -> Result<()> {
    let (binary, jdk) = (workspace::release_binary(sh)?, Jdk::any_with_probes(sh)?);
    let (folder, sources) = (workspace::demo_tasks(sh, &jdk)?, workspace::root().join("demo"));
    let _in_folder = sh.push_dir(&folder);
    root::command(sh, "load eBPF programs", &binary)
        .args(["profile", "-o", "tasks.jvms", "--"])
        .arg(jdk.tool("java"))
        .args(["-cp", ".", "Tasks"])
        .arg(folder.join("libtasks.so"))
        .arg("times.txt")
        .run()?;
    cmd!(sh, "{binary} report tasks.jvms").run()?;
    cmd!(sh, "{binary} report tasks.jvms --source-path {sources} -o tasks.html").run()?;
    eprintln!(
        "xtask: open {}; the program's own times are beside it, in times.txt",
        folder.join("tasks.html").display()
    );
    Ok(())
}
