//! Feeds a script synthetic method entries, for `cargo xtask bench evaluator`.

use std::rc::Rc;

use observer_events::event::{Event, Origin, Pid, ProbeId, Sink, Thread, Tid, Time, Update, Value};
use observer_events::probe::{Plan, Read};

use super::{Evaluator, Options, compile};

const METHODS: usize = 2000;

pub struct Workload {
    evaluator: Evaluator,
    /// The values of an entry to each method.
    methods: Vec<Vec<Value>>,
    thread: Thread,
    random: fastrand::Rng,
}

impl Workload {
    /// `script` must probe `hotspot.method_entry`, and nothing else in the JVM.
    pub fn new(script: &str) -> anyhow::Result<Self> {
        let mut plan = Plan::default();
        let mut evaluator = Evaluator::new(compile("<bench>", script, &Options::default(), &mut plan)?);
        evaluator.update(Update::Begin(Default::default()), &mut Vec::new());
        let reads: Vec<_> = plan.iter().flat_map(|(_, probe)| probe.reads.clone()).collect();
        let methods =
            (0..METHODS).map(|method| reads.iter().map(|read| value(*read, method)).collect()).collect();
        let thread = Thread {
            pid: Pid(1),
            tid: Tid(1),
            uid: 0,
            gid: 0,
            virtual_id: None,
            java_name: None,
            kernel_name: "main".into(),
        };
        Ok(Self { evaluator, methods, thread, random: fastrand::Rng::with_seed(1) })
    }

    pub fn run(&mut self, events: usize) {
        let mut out = Vec::new();
        for _ in 0..events {
            let event = Event {
                captured: None,
                captured_at_entry: None,
                sample: None,
                stack: None,
                java_id: 1,
                method: None,
                counters: Default::default(),
                time: Time::default(),
                thread: &self.thread,
                cpu: 0,
                probe: ProbeId(0),
                values: &self.methods[self.random.usize(..METHODS)],
                origin: Origin::Fired,
                depth: 0,
                in_call_ns: 0,
                duration_ns: None,
            };
            self.evaluator.event(&event, &mut out);
        }
    }

    /// Fails if the script failed, since that would have made it look fast.
    pub fn finish(mut self) -> anyhow::Result<()> {
        self.evaluator.end(Time::default(), &mut Vec::new())
    }
}

/// The names are about as long as the JDK's own.
fn value(read: Read, method: usize) -> Value {
    Value::Text(Rc::from(match read {
        Read::Text { pointer: 2, .. } => format!("com/acme/shop/orders/OrderService{}", method / 10),
        Read::Text { pointer: 4, .. } => format!("findOrder{}", method % 10),
        Read::Text { .. } => "(Ljava/lang/String;I)Ljava/util/List;".into(),
        _ => return Value::Int(1),
    }))
}
