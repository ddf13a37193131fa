//! The JSON trace.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

#[derive(Debug)]
pub struct Event(pub Value);

impl Event {
    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        self.0[field].as_str().unwrap_or_else(|| panic!("no text {field} in {}", self.0))
    }

    #[track_caller]
    pub fn int(&self, field: &str) -> i64 {
        self.0[field].as_i64().unwrap_or_else(|| panic!("no integer {field} in {}", self.0))
    }

    /// Whether a mark such as `unwound` is set.
    pub fn is(&self, mark: &str) -> bool {
        self.0[mark] == true
    }

    /// The probe's name, without `hotspot.`.
    pub fn probe(&self) -> &str {
        self.text("probe").trim_start_matches("hotspot.")
    }

    /// `CLASS.METHOD`, of a method event.
    pub fn callee(&self) -> String {
        format!("{}.{}", self.text("class"), self.text("method"))
    }
}

pub struct Trace {
    pub events: Vec<Event>,
}

impl Trace {
    pub fn parse(lines: &str) -> Trace {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line:?}"));
        Trace { events: lines.lines().map(parse).map(Event).collect() }
    }

    pub fn of(&self, probe: &str) -> Vec<&Event> {
        self.events.iter().filter(|event| event.probe() == probe).collect()
    }

    pub fn matching(&self, probe: &str, field: &str, value: impl Into<Value>) -> Vec<&Event> {
        let value = value.into();
        self.of(probe).into_iter().filter(|event| event.0[field] == value).collect()
    }

    #[track_caller]
    pub fn only(&self, probe: &str, field: &str, value: impl Into<Value>) -> &Event {
        let value = value.into();
        let found = self.matching(probe, field, value.clone());
        assert_eq!(found.len(), 1, "wanted one {probe} with {field} = {value}");
        found[0]
    }

    /// The entries of `CLASS.METHOD`.
    pub fn calls(&self, callee: &str) -> Vec<&Event> {
        self.of("method_entry").into_iter().filter(|entry| entry.callee() == callee).collect()
    }

    pub fn probes(&self) -> BTreeSet<&str> {
        self.events.iter().map(Event::probe).collect()
    }

    pub fn pids(&self) -> BTreeSet<i64> {
        self.events.iter().map(|event| event.int("pid")).collect()
    }

    /// Asserts that on every thread each return closes the latest entry, each depth counts the open entries,
    /// and none stays open.
    #[track_caller]
    pub fn assert_nested(&self) {
        let mut stacks: HashMap<i64, Vec<&Event>> = HashMap::new();
        for event in &self.events {
            let stack = stacks.entry(event.int("tid")).or_default();
            if event.probe() == "method_return" {
                let entry = stack.pop().unwrap_or_else(|| panic!("no entry for {}", event.0));
                let same = ["class", "method", "sig"].iter().all(|field| entry.0[field] == event.0[field]);
                assert!(same, "{} closes {}", event.0, entry.0);
            }
            assert_eq!(event.int("depth"), stack.len() as i64, "wrong depth in {}", event.0);
            if event.probe() == "method_entry" {
                stack.push(event);
            }
        }
        let open = stacks.values().find_map(|stack| stack.last());
        assert!(open.is_none(), "never closed: {open:?}");
    }
}
