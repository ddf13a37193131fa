//! Runs jvmscope on other kernels under QEMU. Old verifiers refuse much that a new one accepts, and emulation widens races.

mod image;
mod kernel;
mod qemu;

use std::path::Path;
use std::thread;

use anyhow::{Result, bail, ensure};
use xshell::Shell;

pub use self::image::pack;
pub use self::kernel::kernel_image;
pub use self::qemu::Guest;
use self::qemu::Logs;
use crate::{packages, workspace};

pub const PACKAGES: &[&str] = &["busybox-static", "qemu-system-x86"];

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
serve without probes: 10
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
    let Logs { console, report, has_shut_down } =
        Guest { series, image, initramfs, options: "" }.boot(sh, folder)?;
    let (version, results) = report.split_once('\n').unwrap_or_default();
    if has_shut_down && version.starts_with(&format!("kernel: {series}.")) && results == EXPECTED {
        eprintln!("xtask: Linux {series} passed");
        return Ok(true);
    }
    eprintln!("--- console\n{console}--- expected\n{EXPECTED}--- reported\n{report}");
    Ok(false)
}
