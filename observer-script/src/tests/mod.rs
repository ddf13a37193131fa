//! Scripts run on hand-made events. Each event carries exactly the values that the script's plan asks for.

mod arrays;
mod control;
mod diagnostics;
mod entry;
mod jni;
mod language;
mod library;
mod limits;
mod options;
mod points;
mod probes;
mod random;
mod reference;
mod statistics;
mod timers;

use std::cell::RefCell;
use std::rc::Rc;

use observer_events::event::{Event, Flow, Origin, Pid, Sink, Start, Thread, Tid, Time, Update, Value};
use observer_events::probe::{Mark, Plan, Read};

use super::{Evaluator, Options, catalog, compile};

/// What a mark passes in one argument. A string's length takes an argument of its own.
#[derive(Clone, Copy)]
enum Passed<'a> {
    Int(i64),
    Text(&'a str),
    /// An address at which nothing can be read.
    Bad,
}

use Passed::{Bad, Int, Text};

fn method<'a>(class: &'a str, name: &'a str, sig: &'a str) -> [Passed<'a>; 7] {
    let length = |text: &str| Int(text.len() as i64);
    [Int(1), Text(class), length(class), Text(name), length(name), Text(sig), length(sig)]
}

fn thread(tid: u32, name: &str) -> Thread {
    Thread {
        pid: Pid(100),
        tid: Tid(tid),
        uid: 1000,
        gid: 1000,
        virtual_id: None,
        java_name: Some("the Java name".into()),
        kernel_name: name.into(),
    }
}

fn pairs(settings: &str) -> Vec<(String, String)> {
    settings
        .split_whitespace()
        .filter_map(|it| it.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

struct Run {
    plan: Plan,
    evaluator: Evaluator,
    out: Vec<u8>,
    /// What went to standard error, a line each.
    said: Rc<RefCell<String>>,
    /// The thread, time, origin and depth of the next event.
    thread: Thread,
    time: Time,
    origin: Origin,
    depth: u32,
}

impl Run {
    fn start(script: &str) -> Self {
        Self::with_arguments(script, &[]).unwrap_or_else(|error| panic!("{error}"))
    }

    fn with_arguments(script: &str, arguments: &[&str]) -> Result<Self, String> {
        let arguments = arguments.iter().map(ToString::to_string).collect();
        Self::with_options(script, &Options { arguments, ..Options::default() })
    }

    /// `defines` is such as `MAXACTION=5 MAXERRORS=1`.
    fn with_limits(script: &str, defines: &str) -> Self {
        Self::with_options(script, &Options { defines: pairs(defines), ..Options::default() }).unwrap()
    }

    fn with_options(script: &str, options: &Options) -> Result<Self, String> {
        let mut plan = Plan::default();
        let program = compile("test.stp", script, options, &mut plan).map_err(|error| error.to_string())?;
        let said =
            Rc::new(RefCell::new(program.warnings().iter().map(|it| format!("{it}\n")).collect::<String>()));
        let (mut evaluator, mut out, time) = (Evaluator::new(program), Vec::new(), Time::default());
        let stderr = said.clone();
        evaluator.execution.say = Box::new(move |message| stderr.borrow_mut().extend([message, "\n"]));
        evaluator.update(Update::Begin(Start { time, target: Some(Pid(99)), ..Start::default() }), &mut out);
        Ok(Self {
            plan,
            evaluator,
            out,
            said,
            thread: thread(101, "main"),
            time,
            origin: Origin::Fired,
            depth: 0,
        })
    }

    /// `mark` is a name, or a whole point such as `syscall.read.return`.
    fn fire(&mut self, mark: &str, arguments: &[Passed<'_>]) -> Flow {
        let is_it = |known: &Mark| known.name == mark || known.to_string() == mark;
        let (probe, planned) = self.plan.iter().find(|(_, probe)| is_it(&probe.mark)).unwrap();
        let passed = |number: u8| arguments[usize::from(number) - 1];
        let value = |read: &Read| match *read {
            Read::Int { arg } | Read::Corrected { arg } => match passed(arg) {
                Int(value) => Value::Int(value),
                Text(_) | Bad => Value::Int(0x7f00),
            },
            Read::Text { pointer, length } => match (passed(pointer), passed(length)) {
                (Text(text), Int(length)) => {
                    Value::Text(String::from_utf8_lossy(&text.as_bytes()[..length as usize]).into())
                }
                _ => Value::Unreadable,
            },
            // Memory holds its own offsets.
            Read::IntAt { address, .. } => match passed(address.arg) {
                Bad => Value::Unreadable,
                _ => Value::Int(address.offsets[usize::from(address.loads)].into()),
            },
            Read::TextAt { .. } => Value::Text("far".into()),
            Read::Derived(field) => Value::Text(format!("{field:?}").into()),
            Read::Pause(query) => Value::Text(format!("{query:?}").into()),
            Read::NulTerminated { pointer } => match passed(pointer) {
                Text(text) => Value::Text(text.into()),
                Int(_) | Bad => Value::Unreadable,
            },
        };
        let values: Vec<_> = planned.reads.iter().map(value).collect();
        let (thread, time, origin) = (&self.thread, self.time, self.origin);
        let event = Event {
            captured: None,
            captured_at_entry: None,
            sample: None,
            java_id: 1,
            method: None,
            counters: Default::default(),
            cpu: 1,
            stack: None,
            time,
            thread,
            probe,
            values: &values,
            origin,
            depth: self.depth,
            in_call_ns: 0,
            duration_ns: None,
        };
        self.evaluator.event(&event, &mut self.out)
    }

    /// The output, and the run-time error if there was one.
    fn finish(mut self) -> (String, Option<String>) {
        let error = self.evaluator.end(self.time, &mut self.out).err().map(|error| error.to_string());
        (String::from_utf8_lossy(&self.out).into_owned(), error)
    }

    fn output(self) -> String {
        let (output, error) = self.finish();
        assert_eq!(error, None);
        output
    }
}

/// What the statements print in a `begin` probe.
fn printed(statements: &str) -> String {
    Run::start(&format!("probe begin {{ {statements} }}")).output()
}

/// What a whole script prints when no event comes.
fn output_of(script: &str) -> String {
    Run::start(script).output()
}

/// The error that a script gives, when compiled or else when run with no events.
fn error_of(script: &str) -> String {
    Run::with_arguments(script, &[]).map_or_else(Some, |run| run.finish().1).expect("the script should fail")
}
