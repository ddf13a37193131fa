//! Runs a [`Program`] on the event stream.
//!
//! After `exit()` the running handler finishes and only `end` handlers follow. After an error nothing runs.

mod execution;
mod indent;
mod operators;

use std::io::{self, Write};

use self::execution::{Context, Execution, State};
use super::diagnostic::Diagnostic;
use super::program::{Handler, Program, View};
use crate::event::{Event, Flow, Loss, Origin, Pid, Sink, Thread, Tid, Time};

pub struct Evaluator {
    program: Program,
    progress: Progress,
    /// `begin` and `end` run on no JVM's thread, so they report jvmscope's own.
    own_thread: Thread,
    /// Where to warn of a loss, until that has been done.
    pub(super) loss_warning: Option<Box<dyn Write>>,
}

/// All that running a handler may change.
struct Progress {
    state: State,
    error: Option<Diagnostic>,
}

impl Progress {
    fn flow(&self) -> Flow {
        if self.state.exiting || self.error.is_some() { Flow::Stop } else { Flow::Continue }
    }

    fn run(&mut self, handler: &Handler, context: Context<'_>, out: &mut Vec<u8>) {
        if self.error.is_none() {
            self.error = Execution::run(handler, &mut self.state, context, out).err();
        }
    }

    fn run_until_stopped<'a>(
        &mut self,
        handlers: impl Iterator<Item = &'a Handler>,
        context: Context<'_>,
        out: &mut Vec<u8>,
    ) -> Flow {
        for handler in handlers {
            if self.flow() == Flow::Continue {
                self.run(handler, context, out);
            }
        }
        self.flow()
    }
}

impl Evaluator {
    pub fn new(mut program: Program) -> Self {
        let state = State::new(std::mem::take(&mut program.globals));
        let pid = std::process::id();
        Self {
            program,
            progress: Progress { state, error: None },
            own_thread: Thread {
                uid: nix::unistd::getuid().into(),
                gid: nix::unistd::getgid().into(),
                pid: Pid(pid),
                tid: Tid(pid),
                virtual_id: None,
                java_name: None,
                kernel_name: "jvmscope".into(),
            },
            loss_warning: Some(Box::new(io::stderr())),
        }
    }
}

impl View {
    fn shows(self, origin: Origin) -> bool {
        match origin {
            Origin::Fired => true,
            Origin::Unwound => self == Self::Repaired,
            Origin::EntryLost | Origin::Unmatched => self == Self::Raw,
        }
    }
}

impl Sink for Evaluator {
    fn begin(&mut self, now: Time, target: Option<Pid>, out: &mut Vec<u8>) -> Flow {
        self.progress.state.target = target;
        let context = Context { time: now, thread: &self.own_thread, values: &[] };
        self.progress.run_until_stopped(self.program.begin.iter(), context, out)
    }

    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
        let on_probe = self.program.on_probe.get(event.probe.index()).map_or(&[][..], Vec::as_slice);
        let handlers =
            on_probe.iter().filter(|(view, _)| view.shows(event.origin)).map(|(_, handler)| handler);
        let context = Context { time: event.time, thread: event.thread, values: event.values };
        self.progress.run_until_stopped(handlers, context, out)
    }

    fn loss(&mut self, loss: &Loss<'_>, _out: &mut Vec<u8>) {
        if let Some(mut stderr) = self.loss_warning.take() {
            // A closed standard error is no reason to stop.
            _ = writeln!(
                stderr,
                "jvmscope: warning: events of process {} were lost, so the script's results are incomplete",
                loss.pid
            );
        }
    }

    fn thread_ended(&mut self, thread: &Thread) {
        self.progress.state.indents.forget(thread);
    }

    fn end(&mut self, now: Time, out: &mut Vec<u8>) -> anyhow::Result<()> {
        let context = Context { time: now, thread: &self.own_thread, values: &[] };
        for handler in &self.program.end {
            self.progress.run(handler, context, out);
        }
        match self.progress.error.take() {
            Some(error) => Err(error.into_error(&self.program.sources).into()),
            None => Ok(()),
        }
    }
}
