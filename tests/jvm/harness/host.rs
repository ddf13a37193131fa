//! A pid namespace that stands for a whole host, so that `--all` finds only the test's own JVMs.

use std::fs;
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Pid, Signal, kill_process};

use super::{Finished, Jdk, Launch, Process, wait_until};

/// All that runs in it is killed when this is dropped.
pub struct Host(Process);

impl Host {
    pub fn new() -> Host {
        let mut unshare = Jdk::jdk17().command("unshare", "--pid --fork --mount-proc --kill-child sh -c");
        // /tmp is shared, and JVMs with one pid would clash over their attach socket and counters file there.
        static HOSTS: AtomicU32 = AtomicU32::new(0);
        let last_pid = 1 + HOSTS.fetch_add(1, Relaxed) % 15 * 2000;
        let script = format!(
            "echo {last_pid} >/proc/sys/kernel/ns_last_pid; mkdir -p /tmp/hsperfdata_root
            mount -t tmpfs -o mode=755 none /tmp/hsperfdata_root; echo READY; exec cat"
        );
        Host(unshare.arg(script).start_ready())
    }

    /// The same command, inside. The [`Process`] that it gives is the command's parent, which stays outside.
    pub fn enter(&self, command: &Command) -> Command {
        let handles = format!("/proc/{}/ns", self.0.pid());
        let mut nsenter = Command::new("nsenter");
        nsenter.args([format!("--pid={handles}/pid_for_children"), format!("--mount={handles}/mnt")]);
        nsenter.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        nsenter.arg(command.get_program()).args(command.get_args());
        nsenter
    }

    /// Starts jvmscope inside, and waits until it has attached to the JVMs that are there.
    pub fn start_jvmscope(&self, arguments: &str) -> Process {
        let jvmscope = self.enter(&Jdk::jdk17().jvmscope(arguments)).start();
        jvmscope.await_output("jvmscope: tracing every JVM");
        jvmscope
    }
}

fn status_field(pid: &str, name: &str) -> Option<Vec<u32>> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let numbers = status.lines().find_map(|line| line.strip_prefix(name))?;
    numbers.split_whitespace().map(|number| number.parse().ok()).collect()
}

fn child_of(parent: u32) -> Option<u32> {
    let mut pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    // jvmscope's own brief children remove its probes.
    let is_command =
        |pid: &String| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name != b"detach\n");
    pids.find(|pid| status_field(pid, "PPid:") == Some(vec![parent]) && is_command(pid))?.parse().ok()
}

/// For a command that was started through [`Host::enter`]. Each follows any chain of launchers to its end.
impl Process {
    /// As the test sees it.
    pub fn outer_pid(&self) -> u32 {
        wait_until("nsenter has started its command", || child_of(self.pid()).is_some());
        std::iter::successors(Some(self.pid()), |parent| child_of(*parent)).last().unwrap()
    }

    /// As the [`Host`] sees it.
    pub fn host_pid(&self) -> u32 {
        let own_levels = status_field("self", "NSpid:").unwrap().len();
        status_field(&self.outer_pid().to_string(), "NSpid:").unwrap()[own_levels]
    }

    pub fn signal_inside(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.outer_pid() as i32).unwrap(), signal).unwrap();
    }

    /// Ends jvmscope as Ctrl-C does.
    pub fn interrupt_inside(self) -> Finished {
        self.signal_inside(Signal::INT);
        self.wait().succeeded()
    }

    /// For jvmscope: waits until its probes are live in `jvm`, and returns that one's pid.
    pub fn await_tracing(&self, jvm: &Process) -> u32 {
        let pid = jvm.host_pid();
        self.await_output(&format!("jvmscope: tracing pid {pid} "));
        pid
    }

    /// Those of uprobe_multi, and perf events.
    pub fn links_inside(&self) -> usize {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.outer_pid())).unwrap().flatten();
        let names = descriptors
            .filter_map(|entry| fs::read_link(entry.path()).ok()?.into_os_string().into_string().ok());
        names.filter(|name| name.ends_with("link") || name.contains("perf_event")).count()
    }

    pub fn descriptors_inside(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.outer_pid())).unwrap().count()
    }
}
