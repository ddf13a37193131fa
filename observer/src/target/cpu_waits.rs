//! The time for which a process could have run and had no CPU: in run queues, and throttled by its cgroup.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, fstatfs};
use rustc_hash::FxHashMap;

use super::Process;
use super::tasks::SchedStat;

/// The sum of a process's threads' times in run queues. It does not fall when a thread exits.
#[derive(Default)]
pub struct RunQueueTime {
    by_thread: FxHashMap<u32, u64>,
    total_ns: Option<u64>,
}

impl RunQueueTime {
    /// `None` if the kernel keeps no such times. What a thread has waited since its last reading is lost as it exits.
    pub fn read(&mut self, process: &Process) -> Option<u64> {
        let Ok(tasks) = fs::read_dir(process.entry("task")) else { return self.total_ns };
        let times = tasks.flatten().filter_map(|task| {
            let stat = SchedStat::of_task(&task.path()).filter(|stat| stat.is_counted())?;
            Some((task.file_name().to_str()?.parse().ok()?, stat.run_queue_ns))
        });
        self.add(times.collect(), |tid| process.entry(&format!("task/{tid}")).exists())
    }

    fn add(&mut self, mut times: FxHashMap<u32, u64>, is_alive: impl Fn(u32) -> bool) -> Option<u64> {
        for (tid, now_ns) in &times {
            // A smaller time is that of a new thread with the same id.
            let before_ns = self.by_thread.remove(tid).filter(|before_ns| before_ns <= now_ns).unwrap_or(0);
            self.total_ns = Some(self.total_ns.unwrap_or(0).saturating_add(now_ns - before_ns));
        }
        // A listing can skip threads while others exit, and their times must not be added again.
        times.extend(self.by_thread.drain().filter(|(tid, _)| is_alive(*tid)));
        self.by_thread = times;
        self.total_ns
    }
}

impl Process {
    /// The total of the nearest cgroup that has had a CPU quota, or `None` if there is none.
    pub fn throttled_ns(&self) -> Option<u64> {
        let statistics = |directory: &Path| read_cgroup_file(&directory.join("cpu.stat"));
        self.cgroup_directories("cpu").iter().find_map(|directory| parse_throttled(&statistics(directory)?))
    }
}

/// A container could put a pipe or a device at this path, so it is opened only once it is known to be a cgroup's.
fn read_cgroup_file(path: &Path) -> Option<String> {
    let place = File::options().read(true).custom_flags(OFlag::O_PATH.bits()).open(path).ok()?;
    [CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC]
        .contains(&fstatfs(&place).ok()?.filesystem_type())
        .then(|| fs::read_to_string(format!("/proc/self/fd/{}", place.as_raw_fd())).ok())?
}

fn parse_throttled(statistics: &str) -> Option<u64> {
    let number = |key: &str| statistics.lines().find_map(|line| line.strip_prefix(key)?.parse::<u64>().ok());
    number("nr_periods ").filter(|periods| *periods > 0)?;
    number("throttled_usec ").map(|micros| micros.saturating_mul(1000)).or_else(|| number("throttled_time "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_exit_are_skipped_or_lend_their_ids_count_once() {
        let mut sum = RunQueueTime::default();
        let mut add = |times: &[(u32, u64)]| sum.add(times.iter().copied().collect(), |tid| tid == 1);
        assert_eq!(add(&[]), None);
        assert_eq!(add(&[(1, 100), (2, 50), (3, 20)]), Some(170));
        assert_eq!(add(&[(3, 5)]), Some(175));
        assert_eq!(add(&[(1, 101), (2, 60)]), Some(236));
    }

    #[test]
    fn only_a_cgroup_with_a_quota_has_a_throttled_time() {
        assert_eq!(parse_throttled("usage_usec 9\nnr_periods 4\nthrottled_usec 7\n"), Some(7000));
        assert_eq!(parse_throttled("nr_periods 4\nnr_throttled 1\nthrottled_time 7\n"), Some(7));
        assert_eq!(parse_throttled("nr_periods 0\nthrottled_usec 0\n"), None);
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(read_cgroup_file(file.path()), None);
    }
}
