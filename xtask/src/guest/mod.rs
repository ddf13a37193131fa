//! Runs jvmscope on other kernels under QEMU. Old verifiers refuse much that a new one accepts, and emulation widens races.

mod image;
mod kernel;

use std::path::Path;
use std::thread;

use anyhow::{Result, bail, ensure};
use xshell::{Shell, cmd};

use crate::{packages, workspace};

pub const PACKAGES: &[&str] = &["busybox-static", "qemu-system-x86"];

const DEADLINE_SECONDS: &str = "900";

/// What `init.sh` must report after the kernel's version.
const EXPECTED: &str = "\
launch status: 0
launch output: Hello, world
launch losses: 0 lost
launch trace: main:=> Hello.main([Ljava/lang/String;)V
launch trace: main: => java/io/PrintStream.println(Ljava/lang/String;)V
launch trace: main: <= java/io/PrintStream.println(Ljava/lang/String;)V
launch trace: main:<= Hello.main([Ljava/lang/String;)V
attach status: 0
attach losses: 0 lost
attach steps on calls-0: 100
attach steps on calls-1: 100
attach calls of round on main: 1
stacks losses: 0 lost
stacks seen: 57
stacks unlike the JVM's: 0
stall losses: 0 lost
stall steps: 4000
calls losses: 0 lost
calls slept: 2 times, off the CPU
instrument slept: 2 times, off the CPU
instrument losses: 0 lost
profile saw: Spinner.main;Spinner.spin
profile losses: 0 lost
native losses: 0 lost
native blocks under Java code: 1
native result
alloc losses: 0 lost
allocations under Java code: 1
timers losses: 0 lost
timers saw the JVM's CPU time: 1
doctor blames perf_event_paranoid: 1
serve without probes: 3
runs that left libjvm's code as it was: 10
";

/// With no `series`, it boots every kernel.
pub fn test(sh: &Shell, binary: &Path, series: Option<&str>) -> Result<()> {
    let kernels =
        Vec::from_iter(kernel::ALL.iter().filter(|kernel| series.is_none_or(|only| only == kernel.series)));
    ensure!(!kernels.is_empty(), "there is no such guest; choose 6.1, 6.12 or 7");
    packages::apt_install(sh, PACKAGES)?;
    let folder = workspace::fresh_folder(sh, "guest")?;
    let initramfs = image::build(sh, binary, &folder)?;
    let images =
        kernels.iter().map(|kernel| Ok((kernel.series, kernel.image(sh)?))).collect::<Result<Vec<_>>>()?;
    let mut failed = Vec::new();
    // Each guest takes one core.
    for batch in images.chunks(thread::available_parallelism()?.get()) {
        thread::scope(|scope| {
            let (initramfs, folder) = (&initramfs, &folder);
            let runs = Vec::from_iter(batch.iter().map(|(series, image)| {
                (series, scope.spawn(move || passes(&Shell::new()?, series, image, initramfs, folder)))
            }));
            for (series, run) in runs {
                if !run.join().expect("a guest's thread does not panic")? {
                    failed.push(*series);
                }
            }
            anyhow::Ok(())
        })?;
    }
    if !failed.is_empty() {
        bail!("jvmscope failed on Linux {}; the logs are in {}", failed.join(" and "), folder.display());
    }
    Ok(())
}

fn passes(sh: &Shell, series: &str, image: &Path, initramfs: &Path, folder: &Path) -> Result<bool> {
    let console = folder.join(format!("console-{series}.log"));
    let report = folder.join(format!("report-{series}.log"));
    eprintln!("xtask: booting Linux {series}");
    // Software emulation needs no privileges, and works where KVM does not nest.
    let booted = cmd!(sh, "timeout --foreground {DEADLINE_SECONDS} qemu-system-x86_64 -cpu max")
        // With a thread for each CPU, QEMU crashes a JVM that patches the entry of a method as another CPU calls it.
        .args(["-accel", "tcg,thread=single"])
        .args(["-smp", "2", "-m", "2G", "-nodefaults", "-display", "none", "-no-reboot"])
        .args(["-append", "console=ttyS0 quiet panic=-1"])
        .args([Path::new("-kernel"), image, Path::new("-initrd"), initramfs])
        .args(["-serial", &format!("file:{}", console.display())])
        .args(["-serial", &format!("file:{}", report.display())])
        .quiet()
        .run();

    let read =
        |path| Ok::<_, anyhow::Error>(String::from_utf8_lossy(&sh.read_binary_file(path)?).replace('\r', ""));
    let reported = read(&report)?;
    let (version, results) = reported.split_once('\n').unwrap_or_default();
    if booted.is_ok() && version.starts_with(&format!("kernel: {series}.")) && results == EXPECTED {
        eprintln!("xtask: Linux {series} passed");
        return Ok(true);
    }
    eprintln!("--- console\n{}--- expected\n{EXPECTED}--- reported\n{reported}", read(&console)?);
    if let Err(error) = booted {
        eprintln!("--- QEMU failed, or ran for over {DEADLINE_SECONDS} s: {error}");
    }
    Ok(false)
}
