//! Debian's cloud kernels, unpacked into the cache and never installed.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::debian::Suite;
use crate::{cache, packages};

pub struct Kernel {
    /// How its version begins.
    pub series: &'static str,
    /// Depends on the newest build of the series, whose own name changes with every update.
    metapackage: &'static str,
    /// `None` for the machine's own.
    suite: Option<&'static str>,
}

/// 6.1 has perf links only. 6.12 has uprobe_multi too. 7 allocates and signals without waiting for locks.
pub const ALL: &[Kernel] = &[
    Kernel { series: "6.1", metapackage: "linux-image-cloud-amd64", suite: None },
    Kernel { series: "6.12", metapackage: "linux-image-6.12-cloud-amd64", suite: None },
    Kernel { series: "7", metapackage: "linux-image-cloud-amd64", suite: Some("trixie-backports") },
];

pub fn kernel_image(sh: &Shell, series: &str) -> Result<PathBuf> {
    ALL.iter().find(|kernel| kernel.series == series).context("there is no such kernel")?.image(sh)
}

impl Kernel {
    pub fn image(&self, sh: &Shell) -> Result<PathBuf> {
        let folder = cache::entry(&format!("linux-{}", self.series), |folder| {
            let (files, metapackage) = (tempfile::tempdir()?, self.metapackage);
            let image = if let Some(suite) = self.suite {
                let suite = Suite::open(sh, suite)?;
                let release = self.release(&suite.dependencies(metapackage)?)?;
                suite.unpack(&[&format!("linux-binary-{release}")], files.path())?;
                format!("usr/lib/modules/{release}/vmlinuz")
            } else {
                packages::apt_update(sh);
                let release =
                    self.release(&cmd!(sh, "apt-cache depends {metapackage}").ignore_status().read()?)?;
                packages::apt_unpack(sh, &format!("linux-image-{release}"), files.path())?;
                format!("boot/vmlinuz-{release}")
            };
            Ok(sh.copy_file(files.path().join(image), sh.create_dir(folder)?.join("vmlinuz"))?)
        })?;
        Ok(folder.join("vmlinuz"))
    }

    /// Such as `6.1.0-40-cloud-amd64`.
    fn release(&self, dependencies: &str) -> Result<String> {
        let Kernel { series, metapackage, suite } = self;
        let mut releases =
            dependencies.split_whitespace().filter_map(|word| word.strip_prefix("linux-image-"));
        releases.find(|release| release.starts_with(&format!("{series}."))).map(str::to_owned).with_context(
            || {
                let archive = suite.unwrap_or("Debian 12's security archive");
                format!("apt has no {metapackage} that is Linux {series}; it is expected in {archive}")
            },
        )
    }
}
