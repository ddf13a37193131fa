//! How near a process is to the memory limit of its cgroup, or of any around that.

use std::fs;
use std::path::{Path, PathBuf};

use super::Process;

const MOUNT: &str = "/sys/fs/cgroup";
/// Version 1 says "no limit" with a number.
const NO_LIMIT: u64 = 1 << 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryLimit {
    pub limit: u64,
    /// Cached files count as free, since the kernel gives those up before it kills.
    pub free: u64,
}

/// The files of each version of cgroups: the limit, the usage, and the prefix of totals in `memory.stat`.
const VERSIONS: [[&str; 3]; 2] =
    [["memory.max", "memory.current", ""], ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_"]];

fn read(directory: &Path) -> Option<MemoryLimit> {
    let number = |name: &str| fs::read_to_string(directory.join(name)).ok()?.trim().parse::<u64>().ok();
    VERSIONS.into_iter().find_map(|[limit, usage, prefix]| {
        let (limit, usage) = (number(limit).filter(|limit| *limit < NO_LIMIT)?, number(usage)?);
        let statistics = fs::read_to_string(directory.join("memory.stat")).unwrap_or_default();
        let cached =
            statistics.lines().filter_map(|line| match line.strip_prefix(prefix)?.split_once(' ')? {
                ("inactive_file" | "active_file", bytes) => bytes.parse::<u64>().ok(),
                _ => None,
            });
        Some(MemoryLimit { limit, free: limit.saturating_sub(cached.fold(usage, u64::saturating_sub)) })
    })
}

impl Process {
    /// Returns the tightest limit, or `None` if there is none.
    pub fn memory_limit(&self) -> Option<MemoryLimit> {
        let directories = self.cgroup_directories("memory");
        directories.iter().filter_map(|directory| read(directory)).min_by_key(|limit| limit.free)
    }

    /// The places where its cgroup for this controller may be, and those of the groups around that.
    pub(super) fn cgroup_directories(&self, controller: &str) -> Vec<PathBuf> {
        let mut directories = Vec::new();
        for group in self.proc.cgroups().into_iter().flatten() {
            let mount = match &group.controllers[..] {
                [] => PathBuf::from(MOUNT),
                controllers if controllers.iter().any(|name| name == controller) => {
                    Path::new(MOUNT).join(controller)
                }
                _ => continue,
            };
            // A container sees its own group at the top, which serves when jvmscope is in another.
            directories.push(self.entry(&format!("root{}", mount.display())));
            let path = Path::new(group.pathname.trim_start_matches('/'));
            if !path.starts_with("..") {
                directories.extend(path.ancestors().map(|ancestor| mount.join(ancestor)));
            }
        }
        directories
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_are_read_and_cached_files_count_as_free() {
        let of = |files: &[(&str, &str)]| {
            let directory = tempfile::tempdir().unwrap();
            for (name, text) in files {
                fs::write(directory.path().join(name), text).unwrap();
            }
            read(directory.path()).map(|limit| (limit.limit, limit.free))
        };
        let statistics = ("memory.stat", "anon 5\ninactive_file 10\nactive_file 20\ntotal_active_file 7\n");
        assert_eq!(of(&[("memory.max", "100\n"), ("memory.current", "90\n"), statistics]), Some((100, 40)));
        assert_eq!(of(&[("memory.max", "max\n"), ("memory.current", "90\n")]), None);
        let old =
            |limit| of(&[("memory.limit_in_bytes", limit), ("memory.usage_in_bytes", "90"), statistics]);
        assert_eq!((old("100"), old("9223372036854771712")), (Some((100, 17)), None));
    }
}
