//! A cgroup of the test's own, of whichever version has the controller.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::{Jdk, wait_until};

pub struct Cgroup {
    folder: PathBuf,
    is_unified: bool,
}

impl Cgroup {
    fn new(controller: &str) -> Cgroup {
        static GROUPS: AtomicU32 = AtomicU32::new(0);
        let own = PathBuf::from("/sys/fs/cgroup").join(controller);
        let is_unified = !own.exists();
        if is_unified && controller != "freezer" {
            fs::write("/sys/fs/cgroup/cgroup.subtree_control", format!("+{controller}")).unwrap();
        }
        let name = format!("jvmscope-test-{}-{}", std::process::id(), GROUPS.fetch_add(1, Relaxed));
        let folder = if is_unified { own.with_file_name(name) } else { own.join(name) };
        fs::create_dir(&folder).unwrap();
        Cgroup { folder, is_unified }
    }

    fn set(self, [older, unified]: [(&str, String); 2]) -> Cgroup {
        let (file, value) = if self.is_unified { unified } else { older };
        fs::write(self.folder.join(file), value).unwrap();
        self
    }

    pub fn with_memory(bytes: u64) -> Cgroup {
        Cgroup::new("memory")
            .set([("memory.limit_in_bytes", bytes.to_string()), ("memory.max", bytes.to_string())])
    }

    /// It may use this share of one core.
    pub fn with_cpu_quota(percent: u32) -> Cgroup {
        let micros = percent * 1000;
        Cgroup::new("cpu")
            .set([("cpu.cfs_quota_us", micros.to_string()), ("cpu.max", format!("{micros} 100000"))])
    }

    /// Freezes a process until this is dropped.
    pub fn freezing(pid: u32) -> Cgroup {
        let cgroup = Cgroup::new("freezer");
        cgroup.add(pid);
        let cgroup = cgroup.set([("freezer.state", "FROZEN".into()), ("cgroup.freeze", "1".into())]);
        let (file, frozen) =
            if cgroup.is_unified { ("cgroup.events", "frozen 1") } else { ("freezer.state", "FROZEN") };
        wait_until("the cgroup is frozen", || {
            fs::read_to_string(cgroup.folder.join(file)).unwrap().contains(frozen)
        });
        cgroup
    }

    pub fn add(&self, pid: u32) {
        fs::write(self.folder.join("cgroup.procs"), pid.to_string()).unwrap();
    }

    pub fn java(&self, jdk: Jdk, arguments: &str) -> Command {
        let mut shell = jdk.command("sh", "-c");
        shell.arg(format!("echo $$ >{}/cgroup.procs; exec java {arguments}", self.folder.display()));
        shell
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.folder.join("freezer.state"), "THAWED");
        for pid in fs::read_to_string(self.folder.join("cgroup.procs")).unwrap_or_default().lines() {
            let _ = fs::write(self.folder.with_file_name("cgroup.procs"), pid);
        }
        let _ = fs::remove_dir(&self.folder);
    }
}
