//! Scripts run on hand-made events. Each event carries exactly the values that the script's plan asks for.

mod diagnostics;
mod jni;
mod language;
mod limits;
mod probes;
mod random;
mod reference;

use super::{Evaluator, Options, catalog, compile};
use crate::event::{Event, Flow, Origin, Pid, Sink, Thread, Tid, Time, Value};
use crate::probe::{Plan, Read};

/// What a mark passes in one argument. A string's length takes an argument of its own.
#[derive(Clone, Copy)]
enum Passed<'a> {
    Int(i64),
    Text(&'a str),
}

use Passed::{Int, Text};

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

struct Run {
    plan: Plan,
    evaluator: Evaluator,
    out: Vec<u8>,
    /// The thread, time and origin of the next event.
    thread: Thread,
    time: Time,
    origin: Origin,
}

impl Run {
    fn start(script: &str) -> Self {
        Self::with_arguments(script, &[]).unwrap_or_else(|error| panic!("{error}"))
    }

    fn with_arguments(script: &str, arguments: &[&str]) -> Result<Self, String> {
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let mut plan = Plan::default();
        let program = compile("test.stp", script, &Options { arguments, ..Options::default() }, &mut plan)
            .map_err(|error| error.to_string())?;
        let (mut evaluator, mut out, time) = (Evaluator::new(program), Vec::new(), Time::default());
        evaluator.begin(time, Some(Pid(99)), &mut out);
        Ok(Self { plan, evaluator, out, thread: thread(101, "main"), time, origin: Origin::Fired })
    }

    fn fire(&mut self, mark: &str, arguments: &[Passed<'_>]) -> Flow {
        let (probe, planned) = self.plan.iter().find(|(_, probe)| probe.mark.name == mark).unwrap();
        let passed = |number: u8| arguments[usize::from(number) - 1];
        let value = |read: &Read| match *read {
            Read::Int { arg } => match passed(arg) {
                Int(value) => Value::Int(value),
                Text(_) => Value::Int(0x7f00),
            },
            Read::Text { pointer, length } => match (passed(pointer), passed(length)) {
                (Text(text), Int(length)) => {
                    Value::Text(String::from_utf8_lossy(&text.as_bytes()[..length as usize]).into())
                }
                _ => panic!("{read:?} is not a string and its length"),
            },
            Read::IntAt { .. } | Read::TextAt { .. } | Read::Pause(_) => Value::Unreadable,
            Read::NulTerminated { pointer } => match passed(pointer) {
                Text(text) => Value::Text(text.into()),
                Int(_) => panic!("{read:?} is not a string"),
            },
        };
        let values: Vec<_> = planned.reads.iter().map(value).collect();
        let (thread, time, origin) = (&self.thread, self.time, self.origin);
        let event = Event {
            cpu: 1,
            stack: None,
            time,
            thread,
            probe,
            values: &values,
            origin,
            depth: 0,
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

/// The error that a script gives, when compiled or else when run with no events.
fn error_of(script: &str) -> String {
    Run::with_arguments(script, &[]).map_or_else(Some, |run| run.finish().1).expect("the script should fail")
}
