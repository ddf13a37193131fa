//! What jvmscope could leave behind in a JVM. Every test looks for it, whenever it waits for a jvmscope to end.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::bytecode::hooked_class;
use super::{Jdk, Launch, Process};

/// After a kill, the agent restores classes by itself, at its own pace.
const TIDYING: Duration = Duration::from_secs(90);
const INT3: u8 = 0xcc;
const NOP: u8 = 0x90;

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
    let names = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("libjvmscope") || name.starts_with(".attach")).collect()
}

/// A uprobe changes a byte of its library's code, in a private copy of the page.
fn changed_code(pid: u32) -> io::Result<Option<String>> {
    let (smaps, memory) = (read(pid, "smaps")?, File::open(format!("/proc/{pid}/mem"))?);
    let mut map = "";
    for line in smaps.lines() {
        if !line.starts_with(char::is_uppercase) {
            map = line;
        }
        let has_copies = line.starts_with("Anonymous:") && !line.ends_with(" 0 kB");
        if !(has_copies && map.contains(" r-xp ") && map.contains('/')) {
            continue;
        }
        let [range, _, offset, ..] = map.split(' ').collect::<Vec<_>>()[..] else { panic!("{map}") };
        let (start, end) = range.split_once('-').unwrap();
        let [start, end, offset] =
            [start, end, offset].map(|number| u64::from_str_radix(number, 16).unwrap());
        let (mut file, mut stored) =
            (File::open(format!("/proc/{pid}/map_files/{start:x}-{end:x}"))?, Vec::new());
        file.seek(SeekFrom::Start(offset))?;
        file.take(end - start).read_to_end(&mut stored)?;
        let mut loaded = vec![0; stored.len()];
        memory.read_exact_at(&mut loaded, start)?;
        // Some tests stop a JVM and damage it themselves.
        let has_breakpoint = || loaded.iter().zip(&stored).any(|bytes| bytes == (&INT3, &NOP));
        if loaded != stored && (!is_stopped(pid)? || has_breakpoint()) {
            return Ok(Some(format!("changed code in {map}")));
        }
    }
    Ok(None)
}

fn read(pid: u32, name: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}"))?).into())
}

fn is_stopped(pid: u32) -> io::Result<bool> {
    Ok(read(pid, "status")?.contains("(stopped)"))
}

/// An error if the JVM has gone.
fn first_trace(pid: u32, may_keep_hooks: bool) -> io::Result<Option<String>> {
    let (changed, maps) = (changed_code(pid)?, read(pid, "maps")?);
    // The agent cannot tidy up in a JVM that does not run.
    if changed.is_some() || !maps.contains("libjvmscope") || is_stopped(pid)? {
        return Ok(changed);
    }
    let mut threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    let is_ours =
        |thread: fs::DirEntry| fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"jvmscope\n");
    Ok(if maps.contains("memfd:jvmscope") {
        Some("the agent's buffers".into())
    } else if threads.any(is_ours) {
        Some("the agent's thread".into())
    } else if let Some(file) = own_files(pid)?.pop() {
        Some(file)
    } else {
        hooked_class(pid)?.filter(|_| !may_keep_hooks).map(|class| format!("hooks in {class}"))
    })
}

/// In a /tmp that other tests share, their files come and go, and so do not keep the wait from ending.
fn own_files(pid: u32) -> io::Result<Vec<String>> {
    let folder = format!("/proc/{pid}/root/tmp");
    Ok(if fs::exists(&folder)? { leftovers_in(&folder) } else { Vec::new() })
}

fn await_no_trace(pid: u32, may_keep_hooks: bool) {
    let began = Instant::now();
    while let Ok(Some(trace)) = first_trace(pid, may_keep_hooks) {
        assert!(began.elapsed() < TIDYING, "jvmscope has left in pid {pid}: {trace}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Waits until it has nothing of jvmscope's, and asserts that it runs.
pub fn assert_left_alone(pid: u32) {
    await_no_trace(pid, false);
    let status = read(pid, "status").unwrap();
    assert!(!status.contains("(stopped)") && !status.contains("(zombie)"));
}

/// Checks each JVM that a jvmscope which has ended said that it traced. `pid_namespace` is jvmscope's.
pub(super) fn check_targets(messages: &str, pid_namespace: &Path) {
    let named =
        messages.lines().filter_map(|line| line.strip_prefix("jvmscope: tracing pid ")?.split(' ').next());
    let (pids, Ok(namespace)) = (BTreeSet::from_iter(named), fs::read_link(pid_namespace)) else { return };
    if pids.is_empty() {
        return;
    }
    let is_own_namespace = fs::read_link("/proc/self/ns/pid").unwrap() == namespace;
    let all =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let all: Vec<u32> = all.collect();
    let is_inside =
        |pid: &u32| fs::read_link(format!("/proc/{pid}/ns/pid")).is_ok_and(|its| its == namespace);
    for pid in &all {
        let inner = || {
            Some(
                read(*pid, "status")
                    .ok()?
                    .lines()
                    .find(|line| line.starts_with("NSpid:"))?
                    .rsplit('\t')
                    .next()?
                    .into(),
            )
        };
        let seen_as =
            if is_own_namespace { Some(pid.to_string()) } else { is_inside(pid).then(inner).flatten() };
        if let Some(seen_as) = seen_as.filter(|seen_as| pids.contains(seen_as.as_str()))
            && !all.iter().any(|other| is_inside(other) && is_tracing(*other, &seen_as))
        {
            await_no_trace(*pid, messages.contains("hooks stay"));
        }
    }
}

/// Whether `process` is another jvmscope, still at work on the JVM.
fn is_tracing(process: u32, jvm: &str) -> bool {
    let has_memory = |descriptor: fs::DirEntry| {
        fs::read_link(descriptor.path()).is_ok_and(|file| file.ends_with(format!("{jvm}/mem")))
    };
    read(process, "comm").is_ok_and(|name| name == "jvmscope\n")
        && fs::read_dir(format!("/proc/{process}/fd")).is_ok_and(|all| all.flatten().any(has_memory))
}
