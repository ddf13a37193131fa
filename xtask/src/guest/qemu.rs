//! Boots one guest, and reads what it wrote to its serial ports.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

const DEADLINE_SECONDS: &str = "900";

pub struct Guest<'a> {
    pub series: &'a str,
    pub image: &'a Path,
    pub initramfs: &'a Path,
    /// These are added to the kernel's command line.
    pub options: &'a str,
}

pub struct Logs {
    pub console: String,
    /// What the guest wrote to its second port.
    pub report: String,
    pub has_shut_down: bool,
}

impl Guest<'_> {
    /// The logs also stay in `folder`.
    pub fn boot(&self, sh: &Shell, folder: &Path) -> Result<Logs> {
        let Guest { series, image, initramfs, options } = *self;
        let console = folder.join(format!("console-{series}.log"));
        let report = folder.join(format!("report-{series}.log"));
        eprintln!("xtask: booting Linux {series}");
        // Software emulation needs no privileges, and works where KVM does not nest.
        let booted = cmd!(sh, "timeout --foreground {DEADLINE_SECONDS} qemu-system-x86_64 -cpu max")
            // With a thread for each CPU, QEMU crashes a JVM that patches the entry of a method as another CPU calls it.
            .args(["-accel", "tcg,thread=single"])
            .args(["-smp", "2", "-m", "2G", "-nodefaults", "-display", "none", "-no-reboot"])
            .args(["-append", &format!("console=ttyS0 quiet panic=-1 {options}")])
            .args([Path::new("-kernel"), image, Path::new("-initrd"), initramfs])
            .args(["-serial", &format!("file:{}", console.display())])
            .args(["-serial", &format!("file:{}", report.display())])
            .quiet()
            .run();
        if let Err(error) = &booted {
            eprintln!("xtask: QEMU failed, or ran for over {DEADLINE_SECONDS} s: {error}");
        }
        let read = |path| anyhow::Ok(String::from_utf8_lossy(&sh.read_binary_file(path)?).replace('\r', ""));
        Ok(Logs { console: read(&console)?, report: read(&report)?, has_shut_down: booted.is_ok() })
    }
}
