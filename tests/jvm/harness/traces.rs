//! What jvmscope could leave behind in a JVM.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::{Jdk, Launch, Process, wait_until};

/// `command` runs as pid 1, with `/tmp` a file system of its own, after `setup`.
pub fn contained(jdk: Jdk, setup: &str, command: &str) -> Process {
    let script = format!(
        r#"mount -t tmpfs none /mnt; mkdir /mnt/jdk /mnt/classes; mount --bind "$JAVA_HOME" /mnt/jdk
        mount --bind "$CLASSPATH" /mnt/classes; mount -t tmpfs none /tmp; mount -t tmpfs none /dev/shm
        export CLASSPATH=/mnt/classes PATH=/mnt/jdk/bin:$PATH
        {setup}
        exec {command}"#
    );
    jdk.command("unshare", "--pid --fork --mount-proc --net sh -ec").arg(script).start_ready()
}

/// jvmscope's files.
pub fn leftovers_in(folder: &str) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().flatten().map(|entry| entry.file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("libjvmscope") || name.starts_with(".attach")).collect()
}

/// A uprobe changes a byte of its library's code.
fn has_probes(pid: u32) -> bool {
    let (maps, memory) = (
        fs::read_to_string(format!("/proc/{pid}/maps")).unwrap(),
        File::open(format!("/proc/{pid}/mem")).unwrap(),
    );
    maps.lines().filter(|map| map.contains(" r-xp ") && map.contains("/libjvm")).any(|map| {
        let [range, _, offset, ..] = map.split(' ').collect::<Vec<_>>()[..] else { panic!("{map}") };
        let (start, end) = range.split_once('-').unwrap();
        let [start, end, offset] =
            [start, end, offset].map(|number| u64::from_str_radix(number, 16).unwrap());
        let (file, mut loaded) =
            (fs::read(format!("/proc/{pid}/map_files/{range}")).unwrap(), vec![0; (end - start) as usize]);
        memory.read_exact_at(&mut loaded, start).unwrap();
        let length = loaded.len().min(file.len() - offset as usize);
        loaded[..length] != file[offset as usize..][..length]
    })
}

/// Waits until it has no probe and no memory of jvmscope's, and asserts that it runs.
pub fn assert_left_alone(pid: u32) {
    let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    wait_until("the JVM is rid of jvmscope", || !has_probes(pid) && !read("maps").contains("memfd:jvmscope"));
    assert!(!read("status").contains("(stopped)") && !read("status").contains("(zombie)"));
}
