//! Reports of simulated runs and of the released recordings.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use observer_events::event::jvm::JvmInfo;
use observer_events::event::sample::{Frame, FunctionKind, Sample, SampleTypes, ThreadRole};
use observer_events::event::stack::StackEnd;
use observer_events::event::{Sink, Start, Time, Update};
use observer_events::notice;
use observer_events::probe::{Catalog, Plan, Requirement};
use observer_events::recording::{Recording, Replay, replay};
use observer_events::stream::simulation::{self, Step, any_steps, seeded, steps};
use observer_events::stream::{EventPipeline, Filter, ProbeHit};
use proptest::prelude::*;
use serde_json::Value;

use crate::calltree::Probes;
use crate::cost::Measure;
use crate::model::Input;
use crate::range::{Bound, Bounds};
use crate::report::Report;
use crate::{Output, Request, View};

fn catalog() -> &'static Catalog {
    static CATALOG: std::sync::LazyLock<Catalog> = std::sync::LazyLock::new(observer_script::catalog);
    &CATALOG
}

fn view(view: View) -> Request {
    Request { json: true, ..Request::new(Output::View(view)) }
}

fn between(from_ns: u64, to_ns: u64, request: Request) -> Request {
    let [from, to] = [from_ns, to_ns].map(|ns| Some(Bound::Offset(Duration::from_nanos(ns))));
    Request { bounds: Bounds { from, to }, ..request }
}

fn of_events(request: Request) -> (Plan, Box<dyn Sink>) {
    let groups = ["method", "gc", "wait"];
    let aliases = Vec::from_iter(catalog().aliases.iter().filter(|alias| groups.contains(&&*alias.group)));
    let mut plan = Plan::of_aliases(aliases.iter().copied(), Requirement::Default, 0).unwrap();
    let probes =
        Probes::plan(&mut plan, catalog(), |group| groups.contains(&group).then_some(Requirement::Default));
    notice::take_messages();
    (plan, Box::new(Report::new(request, Input::Calls(probes), &aliases)))
}

fn of_calls(request: Request, steps: &[Step]) -> String {
    let (plan, sink) = of_events(request);
    simulation::run(steps, catalog(), plan, Filter::default(), sink)
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn report(kind: View, calls: &str) -> (Value, String) {
    (json(&of_calls(view(kind), &steps(calls))), notice::take_messages().concat())
}

/// Each sample has its time, its thread, whether that was blocked, its weight and its frames, outermost first. A capital
/// is a function of the VM.
type Sampled = (u64, usize, bool, u64, String);

fn of_samples(request: Request, samples: &[Sampled], length_ns: u64) -> String {
    let (aliases, began) = ([&catalog().profile], Time { unix_ns: 1_700_000_000_000_000_000, running_ns: 0 });
    let mut plan = Plan::of_aliases(aliases, Requirement::Default, 0).unwrap();
    plan.sampling.wall = true;
    notice::take_messages();
    let sink = Box::new(Report::new(request, Input::Samples(SampleTypes::NONE), &aliases));
    let mut pipeline = EventPipeline::new(&mut plan, catalog(), Filter::default(), sink);
    pipeline.update(Update::JvmBegan(&JvmInfo::example(100, "Main")));
    pipeline.begin(Start { time: began, ..Start::default() });
    let frames = BTreeMap::from_iter(('A'..='z').map(|name| {
        (
            name,
            Frame::named(
                if name.is_uppercase() { FunctionKind::Vm } else { FunctionKind::Native },
                &name.to_string(),
            ),
        )
    }));
    for (time_ns, thread, is_blocked, weight_ns, stack) in samples {
        let frames = stack.chars().rev().map(|name| Rc::clone(&frames[&name])).collect();
        let sample = Sample {
            wait: None,
            role: ThreadRole::Java,
            weight_ns: *weight_ns,
            is_blocked: *is_blocked,
            value: None,
            frames,
            end: StackEnd::Complete,
        };
        let hit = ProbeHit {
            probe: plan.iter().next().unwrap().0,
            time: began.later_by(*time_ns),
            cpu: 0,
            stack_pointer: 0,
        };
        pipeline.sample(&mut pipeline.new_thread(simulation::thread(*thread)), hit, sample);
    }
    pipeline.end(began.later_by(length_ns)).unwrap();
    String::from_utf8(pipeline.out).unwrap()
}

/// Takes stacks with their numbers of samples, which follow each other a millisecond apart.
fn evenly(stacks: &[(&str, usize)]) -> Vec<Sampled> {
    let all = stacks.iter().flat_map(|(stack, count)| std::iter::repeat_n(*stack, *count));
    all.zip(0..).map(|(stack, ms)| (ms * 1_000_000, 0, false, 1_000_000, stack.into())).collect()
}

/// Adds up every number that should be additive, keyed by its row and its field.
fn sums(report: impl Fn(Request) -> String) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for (kind, list, key) in [
        (View::Threads, "threads", "tid"),
        (View::Functions, "functions", "name"),
        (View::Overview, "spans", "kind"),
    ] {
        for row in json(&report(view(kind)))[list].as_array().unwrap() {
            for field in [
                "elapsed_ns",
                "cpu_ns",
                "own_elapsed_ns",
                "own_cpu_ns",
                "duration_ns",
                "count",
                "samples",
                "events",
            ] {
                if let Some(number @ 1..) = row[field].as_u64() {
                    *sums.entry(format!("{list} {} {field}", row[key])).or_default() += number;
                }
            }
        }
    }
    // With a period of one nanosecond, nothing is rounded.
    for line in report(folded_at(1_000_000_000)).lines() {
        let (stack, weight) = line.split_once(' ').unwrap();
        sums.insert(format!("folded {stack}"), weight.parse().unwrap());
    }
    sums
}

fn check_ranges(report: impl Fn(Request) -> String, cuts: [u16; 3]) -> Result<(), TestCaseError> {
    let length_ns = json(&report(view(View::Overview)))["duration_ns"].as_u64().unwrap();
    let mut edges =
        Vec::from_iter(cuts.map(|cut| length_ns * u64::from(cut) / 65_536).into_iter().chain([0, length_ns]));
    edges.sort();
    edges.dedup();
    prop_assume!(length_ns > 0);
    let mut added = BTreeMap::new();
    for edge in edges.windows(2) {
        let to_ns = if edge[1] == length_ns { u64::MAX } else { edge[1] };
        for (key, number) in sums(|request| report(between(edge[0], to_ns, request))) {
            let is_thread_time = key.starts_with("threads") && key.ends_with("_ns");
            prop_assert!(!is_thread_time || number <= edge[1] - edge[0], "{key} is {number} in {edge:?}");
            *added.entry(key).or_default() += number;
        }
    }
    prop_assert_eq!(added, sums(&report));
    Ok(())
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn ranges_of_calls_fit_and_add_up(steps in any_steps(true), cuts: [u16; 3]) {
        check_ranges(|request| of_calls(request, &steps), cuts)?;
    }

    #[test]
    fn ranges_of_samples_fit_and_add_up(
        mut samples in prop::collection::vec((0..1_000_000u64, 0..3usize, any::<bool>(), 1..40_000u64, "[a-cV]{1,4}"), 0..200),
        cuts: [u16; 3],
    ) {
        samples.sort();
        check_ranges(|request| of_samples(request, &samples, 1_000_000), cuts)?;
    }

    #[test]
    fn the_timeline_of_calls_has_each_thread_in_one_place_at_a_time(steps in any_steps(true)) {
        let [timeline, threads] = [View::Timeline, View::Threads].map(|kind| json(&of_calls(view(kind), &steps)));
        let number = |row: &Value, field| row[field].as_u64().unwrap();
        let mut drawn_ns = 0;
        for lane in timeline["threads"].as_array().unwrap() {
            let mut free_at = 0;
            for sample in lane["samples"].as_array().unwrap() {
                prop_assert!(number(sample, "time_ns") >= free_at);
                free_at = number(sample, "time_ns") + number(sample, "elapsed_ns");
                drawn_ns += number(sample, "elapsed_ns");
            }
        }
        prop_assert_eq!(drawn_ns, threads["threads"].as_array().unwrap().iter().map(|row| number(row, "elapsed_ns")).sum::<u64>());
    }
}

#[test]
fn a_range_inside_a_running_call_has_that_part_of_it() {
    let calls = steps("x c10 . a c100 b s800 . c100 . y c10 .");
    let folded = |from_us: u64, to_us: u64| {
        of_calls(between(from_us * 1000, to_us * 1000, Request::new(Output::Folded)), &calls)
    };
    assert_eq!(folded(300, 400), "p.C.a;p.C.b 100000\n");
    assert_eq!(folded(60, 160), "p.C.a 50000\np.C.a;p.C.b 50000\n");
    let tree = json(&of_calls(between(60_000, 160_000, view(View::Tree)), &calls));
    assert!(
        tree["method"] == "a" && tree["count"] == 0 && tree["clipped"] == true && tree["cpu_ns"] == 50_000,
        "{tree}"
    );
    assert_eq!(tree["children"][0]["waits"][0]["elapsed_ns"], 50_000);
    let later = json(&of_calls(between(160_000, 200_000, view(View::Tree)), &calls));
    assert_eq!([&tree, &later].map(|tree| &tree["children"][0]["waits"][0]["count"]), [1, 0]);
}

#[test]
fn a_pause_is_clipped_to_the_range() {
    let report = |kind| json(&of_calls(between(200_000, 300_000, view(kind)), &steps("a i100 g1000 .")));
    let pause = &report(View::Overview)["spans"][0];
    assert!(pause["kind"] == "gc" && pause["duration_ns"] == 100_000 && pause["count"] == 0, "{pause}");
    assert_eq!(report(View::Threads)["threads"][0]["waits"][0]["elapsed_ns"], 100_000);
}

fn folded_at(hertz: u32) -> Request {
    let sampling = observer_events::probe::Sampling { hertz, ..Default::default() };
    Request { sampling: Some(sampling), ..Request::new(Output::Folded) }
}

#[test]
fn samples_that_do_not_overlap_stay_at_their_times() {
    let samples = evenly(&[("a", 10), ("b", 10), ("c", 10)]);
    let in_microseconds = folded_at(1_000_000);
    let folded = of_samples(between(9_500_000, 21_000_000, in_microseconds), &samples, 30_000_000);
    assert_eq!(folded, "a 500\nb 10000\nc 1000\n");
}

#[test]
fn a_folded_line_counts_a_long_sample_as_many() {
    let samples = [(0, 0, false, 1_000_000, "a".into()), (50_000_000, 1, true, 40_000_000, "b".into())];
    assert_eq!(of_samples(Request::new(Output::Folded), &samples, 60_000_000), "<idle> 40\na 1\n");
}

#[test]
fn very_many_calls_are_merged_in_slices_and_keep_their_time() {
    let calls = steps(&format!("m {} .", "a c7 . c3 ".repeat(150_000)));
    let timeline = json(&of_calls(view(View::Timeline), &calls));
    let samples = timeline["threads"][0]["samples"].as_array().unwrap();
    let of_a = samples.iter().filter(|sample| sample["name"] == "p.C.a()");
    assert_eq!(samples.len(), 2 * 15_000);
    assert!(of_a.clone().all(|sample| sample["elapsed_ns"] == 70_000) && of_a.count() == 15_000);
}

#[test]
fn the_heaviest_path_ends_in_the_jvm_only_where_that_has_most_of_the_time() {
    let path = |stacks: &[(&str, usize)]| {
        let mut node = json(&of_samples(
            Request { path: Some(Measure::Elapsed), ..view(View::Tree) },
            &evenly(stacks),
            1_000_000_000,
        ));
        let mut names = String::new();
        while let Some(child) = node["children"].get(0) {
            names += child["name"].as_str().unwrap();
            node = child.clone();
        }
        names
    };
    assert_eq!(path(&[("ma", 98), ("maV", 2)]), "ma");
    assert_eq!(path(&[("V", 3), ("mV", 3), ("ma", 2), ("mb", 1), ("mc", 1), ("md", 1)]), "ma");
    assert_eq!(path(&[("ma", 10), ("maV", 90)]), "ma<JVM>");
    assert_eq!(path(&[("ma", 10), ("V", 90)]), "<JVM>");
    assert_eq!(path(&[("mab", 4), ("mac", 4), ("md", 6)]), "md");
    let thin = Vec::from_iter(('b'..='z').map(|name| format!("ma{name}")));
    let thin =
        Vec::from_iter(thin.iter().map(|stack| (&**stack, 2)).chain([("mab", 1), ("md", 4), ("V", 9)]));
    assert_eq!(path(&thin), "mab");
}

#[test]
fn a_tree_in_text_leaves_out_light_frames_and_keeps_the_self_times() {
    let samples = evenly(&[("m", 1000), ("ma", 997), ("mbc", 1), ("mbd", 1), ("me", 1)]);
    let expected = "\
self ms   self  total ms   total  function
                  2000.0  100.0%  <all>
 1000.0  50.0%    2000.0  100.0%   m
  997.0  49.9%     997.0   49.9%    a
                     2.0    0.1%    b
3 frames with under 0.1% each are left out; --json has them all
";
    assert_eq!(of_samples(Request::new(Output::View(View::Tree)), &samples, 2_000_000_000), expected);
}

#[test]
fn max_nodes_gives_the_lightest_stacks_to_their_callers() {
    let request = Request { max_nodes: Some(3), ..Request::new(Output::Folded) };
    let folded = of_samples(request, &evenly(&[("mx", 1), ("ma", 5), ("mab", 4), ("may", 2)]), 1_000_000_000);
    assert_eq!(folded, "m 1\nm;a 7\nm;a;b 4\n");
    assert!(notice::take_messages().concat().contains("2 light stacks were pruned"));
}

#[test]
fn waits_with_stacks_are_a_profile() {
    let aliases = Vec::from_iter(catalog().aliases.iter().filter(|alias| alias.group == "wait"));
    let plan = Plan::of_aliases(aliases.iter().copied(), Requirement::Default, 2).unwrap();
    let sink = Box::new(Report::new(Request::new(Output::Folded), Input::Events(Measure::Elapsed), &aliases));
    assert_eq!(
        simulation::run(&steps("a s5 b s7 s1 c s2"), catalog(), plan, Filter::default(), sink),
        "p.C.a 5000\np.C.a;p.C.b 8000\n<truncated_stack>;p.C.b;p.C.c 2000\n"
    );
}

#[test]
fn an_empty_report_says_why_and_is_still_json() {
    let (tree, said) = report(View::Tree, "i5");
    assert!(tree["method"] == "<all>" && tree["count"] == 0 && tree["trees"] == 0, "{tree}");
    assert_eq!(tree["time_ns"], 1_700_000_000_000_000_000u64);
    assert_eq!(said, "the report is empty, as the recording has no selected call");
    assert_eq!(report(View::Functions, "i5").1, said);
    assert_eq!(report(View::Functions, "a c5 .").1, "");
    assert_eq!(report(View::Threads, "i5").1, "");
}

#[test]
fn a_view_with_no_flags_warns_of_what_they_would_say() {
    assert!(report(View::Functions, "a i5000").1.contains("known only up to their last event"));
    for (sample, began_earlier) in [("v1.jvms", false), ("v1-wrapped.jvms", true)] {
        let (plan, sink) = of_events(view(View::Functions));
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/recordings").join(sample);
        let (recording, (filter, interrupted)) = (Recording::open(&path).unwrap(), Default::default());
        let writer = &mut Vec::new();
        replay(Replay { recording, plan, filter, duration: None, interrupted }, catalog(), sink, writer)
            .unwrap();
        assert_eq!(notice::take_messages().concat().contains("count as their self time"), began_earlier);
    }
}

#[test]
fn threads_past_the_limit_share_a_row() {
    let (report, _) = report(View::Threads, &"a . ! ".repeat(100_003));
    let rows = report["threads"].as_array().unwrap();
    assert_eq!(
        (rows.len(), &rows[0]["thread"], &rows[0]["count"]),
        (100_001, &"<other threads>".into(), &3.into())
    );
}

#[test]
fn methods_past_the_limit_share_a_row() {
    let calls = ('\0'..).take(1_048_579).flat_map(|name| [Step::Enter(name), Step::Compute(1), Step::Leave]);
    let output = of_calls(view(View::Overview), &Vec::from_iter(calls));
    let heaviest = &serde_json::from_str::<Value>(&output).unwrap()["functions"][0];
    assert!(heaviest["method"] == "<other methods>" && heaviest["count"] == 3, "{heaviest}");
}

#[test]
fn a_wrapped_recording_has_only_its_own_time_in_a_range() {
    let (plan, sink) = of_events(between(0, 1_000_000, view(View::Threads)));
    let recording =
        Recording::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/recordings/v1-wrapped.jvms"))
            .unwrap();
    let (mut out, (filter, interrupted)) = (Vec::new(), Default::default());
    replay(Replay { recording, plan, filter, duration: None, interrupted }, catalog(), sink, &mut out)
        .unwrap();
    let threads = json(str::from_utf8(&out).unwrap());
    assert_eq!(threads["threads"][0]["elapsed_ns"], 1_000_000, "{threads}");
}
