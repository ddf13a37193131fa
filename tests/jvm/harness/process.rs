//! Processes of a test. Each leads its own process group, which is killed when the test lets go of it.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus};

use super::{DEADLINE, Line, Scratch, Trace, traces, wait_until};

pub trait Launch {
    /// Starts it with its outputs going to files, so that it never waits for a reader.
    fn start(&mut self) -> Process;

    /// Starts it with its standard output in a pipe, which stalls until the test reads it.
    fn start_piped(&mut self) -> (Process, BufReader<Pipe>);

    /// Runs it to its end, with no input.
    fn run(&mut self) -> Finished {
        self.start().finish()
    }

    /// Starts a fixture, and waits for its handshake.
    fn start_ready(&mut self) -> Process {
        let process = self.start();
        process.await_output("READY\n");
        process
    }

    /// Starts jvmscope, and waits until its probes are live.
    fn start_tracing(&mut self) -> Process {
        let process = self.start();
        process.await_output("jvmscope: tracing pid ");
        process
    }
}

impl Launch for Command {
    fn start(&mut self) -> Process {
        let outputs = Scratch::new();
        Process::spawn(self.stdout(log(&outputs, "stdout")), outputs)
    }

    fn start_piped(&mut self) -> (Process, BufReader<Pipe>) {
        let mut process = Process::spawn(self.stdout(Stdio::piped()), Scratch::new());
        let pipe = Pipe(process.child.stdout.take().unwrap());
        (process, BufReader::with_capacity(1 << 16, pipe))
    }
}

fn log(outputs: &Scratch, name: &str) -> File {
    File::options().create(true).append(true).open(outputs.join(name)).unwrap()
}

pub struct Process {
    child: Child,
    description: String,
    outputs: Scratch,
    /// The one in which its program runs.
    pid_namespace: PathBuf,
}

impl Process {
    fn spawn(command: &mut Command, outputs: Scratch) -> Process {
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        let description = format!("`{} {}`", command.get_program().display(), words.join(" "));
        let entered = words.iter().find_map(|word| word.strip_prefix("--pid="));
        let pid_namespace = entered.unwrap_or("/proc/self/ns/pid").into();
        command.stdin(Stdio::piped()).stderr(log(&outputs, "stderr")).process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
        Process { child, description, outputs, pid_namespace }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        self.outputs.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.outputs.read("stderr")
    }

    /// Waits until `text` has appeared on either output.
    pub fn await_output(&self, text: &str) {
        wait_until(&format!("{} prints {text:?}", self.description), || {
            let ended = self.has_ended();
            let printed = self.stderr().contains(text) || self.stdout().contains(text);
            assert!(printed || !ended, "it ended without printing {text:?}");
            printed
        });
    }

    pub fn fact(&self, name: &str) -> String {
        fact(&[&self.stdout(), &self.stderr()], name)
    }

    pub fn send_line(&mut self, line: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once it has stopped.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        let stat = format!("/proc/{}/stat", self.pid());
        wait_until("it has stopped", || fs::read_to_string(&stat).unwrap().contains(") T "));
    }

    /// Signals it and its descendants together, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        process::kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Whether anything in its process group has yet to end.
    pub fn group_is_alive(&self) -> bool {
        let group = self.pid().to_string();
        fs::read_dir("/proc").unwrap().flatten().any(|entry| {
            let stat = fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
            live_stat_field(&stat, 5) == Some(&group)
        })
    }

    pub fn has_ended(&self) -> bool {
        self.status().is_some()
    }

    /// Leaves it a zombie, so that its id, and its group's, cannot pass to a stranger before `drop`.
    fn status(&self) -> Option<WaitIdStatus> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        process::waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap()
    }

    /// Closes its input, which lets a fixture run to its end, and waits for it.
    pub fn finish(mut self) -> Finished {
        self.child.stdin = None;
        self.wait()
    }

    /// Waits for it with its input still open, so something else must end it. The JVMs that it traced must be as they were.
    pub fn wait(&self) -> Finished {
        wait_until(&format!("{} ends", self.description), || self.has_ended());
        let status = self.status().and_then(|status| status.exit_status());
        let finished = Finished { status, stdout: self.stdout(), stderr: self.stderr() };
        traces::check_targets(&finished.stderr, &self.pid_namespace);
        finished
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The test runner shows this only for a test that fails.
        let stderr: String =
            self.stderr().lines().take(40).map(|line| format!("  | {line:.300}\n")).collect();
        eprint!("{}\n{stderr}", self.description);
        let _ = process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}

/// A pipe whose reads fail at the deadline.
pub struct Pipe(ChildStdout);

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let deadline = Timespec::try_from(DEADLINE).unwrap();
        if poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&deadline))? == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.0.read(buffer)
    }
}

pub struct Finished {
    /// None after death by a signal.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exited(self, status: i32) -> Finished {
        assert_eq!(self.status, Some(status), "wrong exit status");
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Finished {
        self.exited(0)
    }

    /// What a fixture reported under `name`.
    #[track_caller]
    pub fn fact(&self, name: &str) -> String {
        // In a JSON run, a launched command's output goes to standard error.
        fact(&[&self.stderr, &self.stdout], name)
    }

    /// Everything that a fixture reported under `name`.
    pub fn facts<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let lines = self.stderr.lines().chain(self.stdout.lines());
        lines.filter_map(move |line| line.strip_prefix(name)?.strip_prefix(' '))
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> i64 {
        self.fact(name).parse().unwrap()
    }

    /// The counts of events and of losses in jvmscope's last line.
    #[track_caller]
    pub fn summary(&self) -> (usize, usize) {
        let last = self.stderr.lines().last().unwrap_or_default();
        // The command may have left a line unfinished, as Maven does.
        let last = &last[last.find("jvmscope: ").unwrap_or(0)..];
        match last.split([' ', ',']).collect::<Vec<_>>()[..] {
            ["jvmscope:", events, "events", "", lost, "lost", ..] => {
                (events.parse().unwrap(), lost.parse().unwrap())
            }
            _ => panic!("the last line is no summary: {last:?}"),
        }
    }

    /// The JSON trace of a run that lost nothing.
    #[track_caller]
    pub fn trace(&self) -> Trace {
        assert_eq!(self.summary().1, 0, "events were lost");
        Trace::parse(&self.stdout)
    }

    /// The text trace, without a launched command's own lines.
    pub fn lines(&self) -> Vec<Line<'_>> {
        self.stdout.lines().filter_map(Line::parse).collect()
    }

    /// jvmscope's messages that hold all of `words`.
    pub fn messages_with(&self, words: &[&str]) -> Vec<&str> {
        let messages = self.stderr.lines().filter(|line| line.starts_with("jvmscope: "));
        messages.filter(|line| words.iter().all(|word| line.contains(word))).collect()
    }

    #[track_caller]
    pub fn assert_says_once(&self, words: &[&str]) {
        assert_eq!(self.messages_with(words).len(), 1, "wanted one message with {words:?}");
    }

    /// Asserts an error that holds all of `words`, with no trace and no backtrace.
    #[track_caller]
    pub fn assert_refused(self, status: i32, words: &[&str]) {
        let refusal = self.exited(status);
        for word in ["error"].iter().chain(words) {
            assert!(refusal.stderr.contains(word), "the refusal does not say {word:?}");
        }
        assert!(!refusal.stderr.contains("panicked") && !refusal.stderr.contains("acktrace"));
        assert_eq!(refusal.stdout, "");
    }
}

/// A field of a `stat` line, as proc(5) numbers them, from 4. `None` for a zombie.
pub fn live_stat_field(stat: &str, number: usize) -> Option<&str> {
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z").and(fields.nth(number - 4))
}

#[track_caller]
fn fact(outputs: &[&str], name: &str) -> String {
    let mut lines = outputs.iter().flat_map(|output| output.lines());
    let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("the fixture did not report {name}")).to_owned()
}
