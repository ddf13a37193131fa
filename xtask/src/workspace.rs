//! The checkout, and what is built from it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::jdk::Jdk;
use crate::packages;

const RELEASE_TARGET: &str = "x86_64-unknown-linux-gnu";

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// An empty folder under `target`, for one task's files.
pub fn fresh_folder(sh: &Shell, name: &str) -> Result<PathBuf> {
    let folder = root().join("target/xtask").join(name);
    sh.remove_path(&folder)?;
    Ok(sh.create_dir(folder)?)
}

/// Runs a cargo build, and returns the executable of its target `name`, wherever cargo put it.
pub fn executable(build: Cmd<'_>, name: &str) -> Result<PathBuf> {
    eprintln!("$ {build}");
    let messages = build.arg("--message-format=json-render-diagnostics").read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no executable called {name}"))
}

/// The static binary that is shipped. Linking it takes minutes, so every test and benchmark shares it.
pub fn release_binary(sh: &Shell) -> Result<PathBuf> {
    // With --target, the flag spares build scripts and macros, which cannot be static.
    let build = cmd!(sh, "cargo build --release --locked --package jvmscope --target {RELEASE_TARGET}")
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
    executable(build, "jvmscope")
}

/// An incremental build, for trying an edit.
pub fn quick_binary(sh: &Shell) -> Result<PathBuf> {
    executable(cmd!(sh, "cargo build --profile quick --locked --package jvmscope"), "jvmscope")
}

/// Compiles the Java fixtures so that every JDK can run them, and returns their class path.
pub fn fixture_classes(sh: &Shell) -> Result<PathBuf> {
    let javac = Jdk::debian_17(sh)?.tool("javac");
    let classes = fresh_folder(sh, "classes")?;
    let sources = java_sources(&root().join("tests/fixtures"))?;
    cmd!(sh, "{javac} --release 8 -encoding UTF-8 -Xlint:all -Werror -d {classes} {sources...}")
        .quiet()
        .run()
        .context("cannot compile the fixtures")?;
    Ok(classes)
}

/// Compiles the C fixture, which loads whichever libjvm it is given.
pub fn jni_launcher(sh: &Shell) -> Result<PathBuf> {
    let include = Jdk::debian_17(sh)?.home.join("include");
    let launcher = fresh_folder(sh, "jni")?.join("every_function");
    let source = root().join("tests/fixtures/jni/every_function.c");
    cmd!(
        sh,
        "gcc -Wall -Wextra -Werror -pthread -I {include} -I {include}/linux -o {launcher} {source} -ldl"
    )
    .quiet()
    .run()
    .context("cannot compile the JNI fixture")?;
    Ok(launcher)
}

/// Compiles the profiler's demo. The folder is its class path, and has `libtasks.so`.
pub fn demo_tasks(sh: &Shell, jdk: &Jdk) -> Result<PathBuf> {
    packages::apt_install(sh, &["g++"])?;
    let (javac, include, folder) = (jdk.tool("javac"), jdk.home.join("include"), fresh_folder(sh, "tasks")?);
    let [java, native] = ["Tasks.java", "tasks.cpp"].map(|name| root().join("demo").join(name));
    cmd!(sh, "{javac} -source 8 -target 8 -nowarn -Xlint:-options -d {folder} {java}").quiet().run()?;
    cmd!(
        sh,
        "g++ -O2 -g -fomit-frame-pointer -Wall -Wextra -Werror -shared -fPIC -I {include} -I {include}/linux"
    )
    .args([Path::new("-o"), &folder.join("libtasks.so"), &native])
    .quiet()
    .run()?;
    Ok(folder)
}

fn java_sources(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            sources.extend(java_sources(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "java") {
            sources.push(path);
        }
    }
    Ok(sources)
}
