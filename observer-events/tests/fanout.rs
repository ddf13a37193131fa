//! Sinks that share a stream see what each would see alone.

use std::cell::RefCell;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use observer_events::event::coverage::{Change, Coverage, Family};
use observer_events::event::jvm::JvmInfo;
use observer_events::event::wait::{UnendedWait, WaitKind};
use observer_events::event::{Event, Flow, Pid, Sink, Start, Time, Update};
use observer_events::probe::{Catalog, Plan, Requirement};
use observer_events::recording::{ChunkWriter, Recorder, Recording, Replay, Selection, replay};
use observer_events::stream::simulation::{self, any_steps, seeded};
use observer_events::stream::{Consumer, Filter};
use proptest::prelude::*;
use proptest::sample::subsequence;
use tempfile::NamedTempFile;

static CATALOG: LazyLock<Catalog> = LazyLock::new(observer_script::catalog);

/// The probes that the simulated JVM fires.
const PROBES: [&str; 6] =
    ["method_entry", "method_return", "gc_begin", "gc_end", "thread_sleep_begin", "thread_sleep_end"];

type Log = Rc<RefCell<String>>;

/// Logs all that it is given.
struct Spy {
    plan: Plan,
    log: Log,
    events_left: usize,
}

impl Spy {
    fn flow(&self) -> Flow {
        if self.events_left == 0 { Flow::Stop } else { Flow::Continue }
    }
}

impl Sink for Spy {
    fn event(&mut self, event: &Event<'_>, _: &mut Vec<u8>) -> Flow {
        // The stream may add values of its own after those that the plan lists.
        let values = &event.values[..self.plan[event.probe].reads.len()];
        let sample = event.sample.map(|sample| (sample.is_blocked, sample.frames.len()));
        writeln!(self.log.borrow_mut(), "{:?} {sample:?}", Event { values, sample: None, ..*event }).unwrap();
        self.events_left -= 1;
        self.flow()
    }

    fn update(&mut self, update: Update<'_>, _: &mut Vec<u8>) -> Flow {
        writeln!(self.log.borrow_mut(), "{update:?}").unwrap();
        self.flow()
    }

    fn end(&mut self, now: Time, _: &mut Vec<u8>) -> anyhow::Result<()> {
        Ok(writeln!(self.log.borrow_mut(), "end {now:?}")?)
    }
}

fn spy(plan: &Plan, events_left: usize) -> (Consumer, Log) {
    let log = Log::default();
    (
        Consumer {
            plan: plan.clone(),
            sink: Box::new(Spy { plan: plan.clone(), log: log.clone(), events_left }),
        },
        log,
    )
}

fn plan_of(names: &[&str]) -> Plan {
    let aliases = names.iter().map(|name| CATALOG.named(&format!("hotspot.{name}")).unwrap());
    Plan::of_aliases(aliases, Requirement::Default, 0).unwrap()
}

/// Any of the probes in any order, each with any of its fields in any order and with any stack depth.
fn any_plan() -> impl Strategy<Value = Plan> {
    let probe = |name| {
        let alias = CATALOG.named(&format!("hotspot.{name}")).unwrap();
        let fields = subsequence(alias.fields.clone(), 0..=alias.fields.len()).prop_shuffle();
        (Just(alias), fields, 0..4u16)
    };
    let probes = subsequence(&PROBES, 0..=PROBES.len()).prop_shuffle();
    let probes = probes.prop_flat_map(move |names| Vec::from_iter(names.into_iter().map(probe)));
    (probes, any::<bool>()).prop_map(|(probes, keeps_pauses)| {
        let mut plan = Plan::default();
        for (alias, fields, stack_depth) in probes {
            let id = plan.subscribe(&alias.mark, Requirement::Default).unwrap();
            plan.capture_stack(id, stack_depth);
            for field in fields {
                plan.capture(id, field.read);
            }
        }
        if keeps_pauses {
            plan.keep_pauses_on_any_thread(&CATALOG);
        }
        // The simulated JVM always has CPU times.
        plan.time_calls(true, false);
        plan
    })
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn each_sink_sees_what_it_would_see_alone(
        steps in any_steps(true),
        sinks in prop::collection::vec((any_plan(), 1..400usize), 2..4),
        is_filtered: bool,
    ) {
        let filter = || match is_filtered {
            true => Filter::new(&[], &["*::b".into()], &[], &["t0".into(), "t2".into()]),
            false => Filter::default(),
        };
        let run = |Consumer { plan, sink }| simulation::run(&steps, &CATALOG, plan, filter(), sink);
        let (consumers, logs): (_, Vec<_>) = sinks.iter().map(|(plan, events)| spy(plan, *events)).unzip();
        run(Consumer::combine(consumers, &CATALOG, &filter()).unwrap());
        for ((plan, events), together) in sinks.iter().zip(logs) {
            let (consumer, alone) = spy(plan, *events);
            run(consumer);
            prop_assert_eq!(together, alone);
        }
    }
}

fn replay_profile(consumers: Vec<Consumer>) {
    let Consumer { plan, sink } = Consumer::combine(consumers, &CATALOG, &Filter::default()).unwrap();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/recordings/v1-profile.jvms");
    let (recording, (filter, interrupted)) = (Recording::open(&path).unwrap(), Default::default());
    let request = Replay { recording, plan, filter, duration: None, interrupted };
    replay(request, &CATALOG, sink, &mut Vec::new()).unwrap().status.unwrap();
}

fn sampling_plan() -> Plan {
    Plan::of_aliases([&CATALOG.profile], Requirement::Default, 0).unwrap()
}

/// Returns the folded function names of every sample in a recording.
fn samples_in(path: &Path) -> String {
    struct Names;
    impl Sink for Names {
        fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
            out.extend(
                event.sample.unwrap().frames.iter().flat_map(|frame| frame.function.names.name.bytes()),
            );
            out.push(b'\n');
            Flow::Continue
        }

        fn update(&mut self, _: Update<'_>, _: &mut Vec<u8>) -> Flow {
            Flow::Continue
        }
    }
    let (recording, (filter, interrupted)) = (Recording::open(path).unwrap(), Default::default());
    let (request, mut out) =
        (Replay { recording, plan: sampling_plan(), filter, duration: None, interrupted }, Vec::new());
    replay(request, &CATALOG, Box::new(Names), &mut out).unwrap().status.unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn two_recorders_of_the_same_frames_do_not_confuse_each_other() {
    let files = [(); 3].map(|()| NamedTempFile::new().unwrap());
    let recorder = |file: &NamedTempFile, max_bytes| {
        let file = ChunkWriter::new(fs::File::create(file).unwrap(), max_bytes).unwrap();
        let sink = Box::new(Recorder::new(file, &[&CATALOG.profile], 0, Selection::default()));
        Consumer { plan: sampling_plan(), sink }
    };
    replay_profile(vec![recorder(&files[0], None)]);
    // With a size limit, a recorder numbers its frames anew in each chunk.
    replay_profile(vec![recorder(&files[1], Some(1 << 30)), recorder(&files[2], None)]);
    let [alone, first, second] = files.map(|file| samples_in(file.path()));
    assert!(alone.contains("stir") && alone == first && alone == second);
}

#[test]
fn two_sampling_frequencies_are_refused() {
    let mut faster = sampling_plan();
    faster.sampling.hertz = 999;
    let consumers = vec![spy(&sampling_plan(), 1).0, spy(&faster, 1).0];
    let error = Consumer::combine(consumers, &CATALOG, &Filter::default()).err().unwrap();
    assert!(error.to_string().contains("two frequencies"));
}

#[test]
fn updates_about_the_probes_of_another_sink_are_left_out() {
    let mut locks = plan_of(&["monitor_contended_enter", "monitor_contended_entered"]);
    locks.wants_unended_waits = true;
    locks.time_calls(true, false);
    let ((first, of_locks), (second, of_pauses)) = (spy(&locks, 1), spy(&plan_of(&["gc_end"]), 1));
    let mut sink = Consumer::combine(vec![first, second], &CATALOG, &Filter::default()).unwrap().sink;
    let (time, thread) = (Time::default(), simulation::thread(0));
    let info = JvmInfo {
        unavailable_probes: vec!["hotspot.monitor_contended_enter".into()],
        ..JvmInfo::example(100, "Main")
    };
    for update in [
        Update::JvmBegan(&info),
        Update::Begin(Start { has_cpu: true, ..Start::default() }),
        Update::Coverage(&Coverage { time, pid: Pid(100), family: Family::Locks, change: Change::GapBegins }),
        Update::UnendedWait(
            &thread,
            &UnendedWait { time, kind: WaitKind::Lock, class: None, elapsed_ns: 1, stack: None },
        ),
    ] {
        sink.update(update, &mut Vec::new());
    }
    for sign in ["monitor_contended_enter", "has_cpu: true", "GapBegins", "UnendedWait"] {
        assert!(of_locks.borrow().contains(sign) && !of_pauses.borrow().contains(sign), "{sign}");
    }
}
