//! Reports of made-up runs, and what they say of their gaps.

use std::path::Path;

use observer_events::event::Sink;
use observer_events::probe::{Catalog, Demand, Plan};
use observer_events::recording::{Recording, Replay, replay};
use observer_events::stream::Filter;
use observer_events::stream::simulation::{self, Step, steps};
use serde_json::Value;

use super::*;

fn reporter(view: View) -> (Plan, Box<dyn Sink>) {
    let mut plan = Plan::default();
    let parts = Parts::plan(&mut plan, catalog(), |group| (group == "method").then_some(Demand::Named));
    let (probes, style) =
        (vec![String::new(); plan.iter().count()], Style { json: true, ..Style::default() });
    let layout = Layout { product: Product::View(view), style, measure: Measure::Elapsed, max_nodes: 100 };
    notice::take_said();
    (plan, Box::new(Reporter::new(parts, probes, layout)))
}

fn report(view: View, calls: &str) -> (Value, String) {
    let (plan, sink) = reporter(view);
    let output = simulation::run(&steps(calls), catalog(), plan, Filter::default(), sink);
    (serde_json::from_str(&output).unwrap(), notice::take_said().concat())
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
fn a_view_with_no_marks_warns_of_what_they_would_say() {
    assert!(report(View::Functions, "a i5000").1.contains("known only up to their last event"));
    for (sample, began_earlier) in [("v1.jvms", false), ("v1-wrapped.jvms", true)] {
        let (plan, sink) = reporter(View::Functions);
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/recordings").join(sample);
        let (recording, (filter, interrupted)) = (Recording::open(&path).unwrap(), Default::default());
        let writer = &mut Vec::new();
        replay(Replay { recording, plan, filter, duration: None, interrupted }, catalog(), sink, writer)
            .unwrap();
        assert_eq!(notice::take_said().concat().contains("count as their own time"), began_earlier);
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
    let (plan, sink) = reporter(View::Overview);
    let output = simulation::run(&Vec::from_iter(calls), catalog(), plan, Filter::default(), sink);
    let heaviest = &serde_json::from_str::<Value>(&output).unwrap()["functions"][0];
    assert!(heaviest["method"] == "<other methods>" && heaviest["count"] == 3, "{heaviest}");
}

fn catalog() -> &'static Catalog {
    static CATALOG: std::sync::LazyLock<Catalog> = std::sync::LazyLock::new(observer_script::catalog);
    &CATALOG
}
