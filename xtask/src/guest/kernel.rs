//! Debian's cloud kernels, unpacked into the cache and never installed.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{cache, packages};

pub struct Kernel {
    pub series: &'static str,
    /// Depends on the newest build of the series, whose own name changes with every update.
    metapackage: &'static str,
}

/// 6.1 has perf links only. 6.12 has uprobe_multi too.
pub const ALL: &[Kernel] = &[
    Kernel { series: "6.1", metapackage: "linux-image-cloud-amd64" },
    Kernel { series: "6.12", metapackage: "linux-image-6.12-cloud-amd64" },
];

impl Kernel {
    pub fn image(&self, sh: &Shell) -> Result<PathBuf> {
        let folder = cache::entry(&format!("linux-{}", self.series), |folder| {
            packages::apt_update(sh);
            let package = self.package(sh)?;
            let files = tempfile::tempdir()?;
            packages::apt_unpack(sh, &package, files.path())?;
            let image = files.path().join("boot").join(package.replace("linux-image", "vmlinuz"));
            Ok(sh.copy_file(image, sh.create_dir(folder)?.join("vmlinuz"))?)
        })?;
        Ok(folder.join("vmlinuz"))
    }

    fn package(&self, sh: &Shell) -> Result<String> {
        let Kernel { series, metapackage } = self;
        let dependencies = cmd!(sh, "apt-cache depends {metapackage}").ignore_status().read()?;
        let prefix = format!("linux-image-{series}.");
        let package = dependencies.split_whitespace().find(|word| word.starts_with(&prefix));
        package.map(str::to_owned).with_context(|| {
            format!("apt has no {metapackage} that is Linux {series}; Debian 12's security archive has it")
        })
    }
}
