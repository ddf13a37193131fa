//! Compiles the agent, which jvmscope embeds. Stable cargo cannot depend on a shared library, so this calls rustc.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const SOURCES: &str = "../observer-agent/src";

fn digest(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|bytes| bytes.hash(hasher));
    }
    let mut entries = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| digest(entry, hasher))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={SOURCES}");
    // A JVM keeps the agent for good, and is asked for it again by this name.
    let mut hasher = DefaultHasher::new();
    digest(SOURCES.as_ref(), &mut hasher)?;
    let name = format!("libjvmscope-{:08x}", hasher.finish() as u32);
    println!("cargo::rustc-env=JVMSCOPE_AGENT_NAME={name}");

    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc
        .arg(format!("{SOURCES}/lib.rs"))
        .arg("-o")
        .arg(PathBuf::from(env::var("OUT_DIR")?).join("agent.so"));
    rustc.args([
        "--edition=2024",
        "--crate-type=cdylib",
        "--crate-name=observer_agent",
        "--cfg=feature=\"library\"",
    ]);
    rustc.args(["--target", &env::var("TARGET")?]);
    for option in [
        "opt-level=3",
        "panic=abort",
        "lto",
        "codegen-units=1",
        "strip=debuginfo",
        "target-feature=-crt-static",
    ] {
        rustc.arg(format!("-C{option}"));
    }
    // With no libc to link against, it needs no version of one.
    for option in ["-nostdlib", "-Wl,-z,nodelete", "-Wl,-Bsymbolic", &format!("-Wl,-soname,{name}.so")] {
        rustc.arg(format!("-Clink-arg={option}"));
    }
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS")?;
    rustc.args(flags.split('\x1f').filter(|flag| flag.starts_with("--sysroot=")));
    if rustc.status()?.success() { Ok(()) } else { Err("rustc could not build the agent".into()) }
}
