//! Trees of made-up calls, read back from their JSON.

use observer_events::event::{Event, Flow, Sink, Time, Update};
use observer_events::probe::{Catalog, Plan, Requirement};
use observer_events::stream::simulation::{self, Step, any_steps, seeded, steps};
use observer_events::stream::{Filter, Patterns};
use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::cost::Measure;

#[derive(Default)]
struct Calls {
    options: Options,
    thresholds: Thresholds,
    style: Style,
    aggregate: Option<Aggregate>,
}

impl Calls {
    fn folding() -> Self {
        Self { style: Style { fold_cycles: true, ..Style::default() }, ..Self::default() }
    }

    fn print(self, steps: &[Step]) -> String {
        let mut plan = Plan::default();
        let parts = Probes::plan(&mut plan, catalog(), |_| Some(Requirement::Default));
        let printer =
            Printer::new(Builder::new(parts, self.options), self.thresholds, self.style, self.aggregate);
        simulation::run(steps, catalog(), plan, Filter::default(), Box::new(printer))
    }

    fn trees(self, steps: &[Step]) -> Vec<Value> {
        let json = Self { style: Style { json: true, ..self.style }, ..self }.print(steps);
        json.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn brief(self, text: &str) -> String {
        Vec::from_iter(self.trees(&steps(text)).iter().map(brief)).join("; ")
    }
}

fn list<'a>(node: &'a Value, key: &str) -> &'a [Value] {
    node[key].as_array().map_or(&[], |list| list)
}

fn number(node: &Value, key: &str) -> u64 {
    node[key].as_u64().unwrap_or(0)
}

/// Such as `a*2:30/10 sleep=20 [b:5/5]`: calls, microseconds elapsed and on the CPU, flags, waits and children.
fn brief(node: &Value) -> String {
    let us = |node: &Value, key| number(node, key) / 1000;
    let count = Some(number(node, "count")).filter(|count| *count > 1).map(|count| format!("*{count}"));
    let mut text = format!(
        "{}{}:{}/{}",
        node["method"].as_str().unwrap(),
        count.unwrap_or_default(),
        us(node, "elapsed_ns"),
        us(node, "cpu_ns")
    );
    text.extend(
        Flags::all().describe().filter(|(word, _)| node[word] == true).map(|(word, _)| format!(" {word}")),
    );
    text.extend(
        list(node, "cycle").iter().map(|it| format!(" ~{}{}", it["method"].as_str().unwrap(), it["count"])),
    );
    text.extend(
        list(node, "waits")
            .iter()
            .map(|it| format!(" {}={}", it["kind"].as_str().unwrap(), us(it, "elapsed_ns"))),
    );
    text.extend(node.get("pruned").map(|it| format!(" pruned*{}:{}", it["count"], us(it, "elapsed_ns"))));
    text.extend(list(node, "children").iter().map(|child| format!(" [{}]", brief(child))));
    text
}

fn sum(node: &Value, of: &impl Fn(&Value) -> u64) -> u64 {
    of(node) + list(node, "children").iter().map(|child| sum(child, of)).sum::<u64>()
}

#[test]
fn repeated_siblings_merge_and_keep_their_order() {
    let brief = Calls::default().brief("a c1 b c2 . d c3 . b c4 e s5 . . . b .");
    assert_eq!(brief, "a:15/10 [b*2:11/6 [e:5/0 sleep=5]] [d:3/3]; b:0/0");
}

#[test]
fn a_pause_is_suffered_only_by_a_call_that_was_not_waiting() {
    assert_eq!(
        Calls::default().brief("g9 a b g7 . g2 t1 d g1 . t0 ."),
        "d:1/0 gc=1; a:10/0 gc=3 [b:7/0 gc=7]"
    );
}

#[test]
fn either_threshold_lets_a_tree_pass() {
    let us = |us| Some(std::time::Duration::from_micros(us));
    let passing = |elapsed, cpu| {
        Calls { thresholds: Thresholds { elapsed, cpu }, ..Calls::default() }
            .brief("a s20 . b c8 . d c5 s5 .")
    };
    assert_eq!(passing(us(10), us(5)), "a:20/0 sleep=20; b:8/8");
    assert_eq!(passing(None, us(5)), "b:8/8");
    assert_eq!(passing(us(10), None), "a:20/0 sleep=20");
}

#[test]
fn the_summary_says_how_near_the_others_came_to_a_cpu_threshold() {
    struct Summarised(Printer);
    impl Sink for Summarised {
        fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
            self.0.event(event, out)
        }
        fn update(&mut self, _: Update<'_>, _: &mut Vec<u8>) -> Flow {
            Flow::Continue
        }
        fn end(&mut self, _: Time, out: &mut Vec<u8>) -> anyhow::Result<()> {
            out.extend(self.0.summary().unwrap().bytes());
            Ok(())
        }
    }
    let (mut plan, cpu) = (Plan::default(), Some(std::time::Duration::from_secs(1)));
    let builder =
        Builder::new(Probes::plan(&mut plan, catalog(), |_| Some(Requirement::Default)), Options::default());
    let printer = Printer::new(builder, Thresholds { elapsed: None, cpu }, Style::default(), None);
    assert_eq!(
        simulation::run(
            &steps("a c1 s20 . b c8 ."),
            catalog(),
            plan,
            Filter::default(),
            Box::new(Summarised(printer))
        ),
        "0 of 2 trees passed; the slowest of the others took 0.021 ms, and the busiest used 0.008 ms of CPU"
    );
}

#[test]
fn roots_start_trees_inside_a_call_that_never_returns() {
    let options = Options { roots: Patterns::new(["p.C.b"]), ..Options::default() };
    assert_eq!(
        Calls { options, ..Calls::default() }.brief("a d . b c1 b c2 . . s3 b ."),
        "b:3/3 [b:2/2]; b:0/0"
    );
}

#[test]
fn open_calls_and_losses_are_marked() {
    assert_eq!(Calls::default().brief("a b c1 . d c2 ! e c3"), "a:3/3 open [b:1/1] [d:2/2 open]; e:3/3 open");
    assert_eq!(
        Calls::default().brief("a b ?1 d . . . . a ."),
        "a:0/0 incomplete [b:0/0 incomplete [d:0/0]]; a:0/0"
    );
    assert_eq!(Calls::default().brief("?1 d . ."), "d:0/0 caller_unseen");
}

#[test]
fn an_open_call_with_no_last_cpu_reading_is_not_said_to_be_off_the_cpu() {
    let unread = "a b . d c7 e i5000 !";
    assert_eq!(
        Calls::default().brief(unread),
        "a:5007/7 open cpu_unknown [b:0/0] [d:5007/7 open cpu_unknown [e:5000/0 open cpu_unknown]]"
    );
    assert_eq!(Calls::default().brief("a c7 i5000"), "a:5007/7 open");
    let text = Calls::default().print(&steps(unread));
    assert!(
        text.contains("-- other time, on or off the CPU") && !text.contains("time off the CPU"),
        "{text}"
    );

    let said = |ms| {
        let thresholds = Thresholds { elapsed: None, cpu: Some(std::time::Duration::from_millis(ms)) };
        observer_events::notice::take_messages();
        assert_eq!(Calls { thresholds, ..Calls::default() }.brief(unread), "");
        observer_events::notice::take_messages().concat()
    };
    assert!(said(4).contains("--cpu-over left out 1 of the trees still open"));
    assert_eq!(said(6), "");
}

#[test]
fn cycles_fold_and_count_their_time_once() {
    assert_eq!(
        Calls::folding().brief("m a c1 b c2 a c3 b c4 d s5 . . . . d . . ."),
        "m:15/10 [a:15/10 ~a2 ~b2 [d*2:5/0 sleep=5]]"
    );
    assert_eq!(Calls::folding().brief("a a a c1 s2 . . ."), "a:3/1 ~a3 sleep=2");
    assert_eq!(Calls::folding().brief("m a b . . b a . . ."), "m:0/0 [a:0/0 [b:0/0]] [b:0/0 [a:0/0]]");
}

#[test]
fn the_heaviest_path_is_not_the_greedy_one() {
    let path =
        |measure| Calls { style: Style { path: Some(measure), ..Style::default() }, ..Calls::default() };
    let calls = "m a b c4 . d c5 . e c3 . . f g s9 . . .";
    assert_eq!(path(Measure::Elapsed).brief(calls), "m:21/12 [f:9/0 [g:9/0 sleep=9]]");
    assert_eq!(path(Measure::Cpu).brief(calls), "m:21/12 [a:12/12 [d:5/5]]");
}

#[test]
fn an_aggregate_has_a_common_top() {
    let merged = |text| Calls { aggregate: Some(Aggregate::new(100)), ..Calls::default() }.brief(text);
    assert_eq!(merged("a b c1 . . t1 a d c2 . b . ."), "a*2:3/3 [d:2/2] [b*2:1/1]");
    assert_eq!(merged("a c1 . b c2 ."), "<all>*2:3/3 [b:2/2] [a:1/1]");
    assert_eq!(merged("s1"), "");
    let text = |text| Calls { aggregate: Some(Aggregate::new(100)), ..Calls::default() }.print(&steps(text));
    assert!(text("a .").starts_with("1 tree, ") && text("a . a .").starts_with("2 trees merged, "));
}

#[test]
fn pruning_keeps_the_heavy_calls_and_says_what_went() {
    let small = || Calls { options: Options { max_nodes: 16, ..Options::default() }, ..Calls::default() };
    let light = String::from_iter(('A'..='Z').map(|name| format!("{name} s1 . ")));
    let tree = &small().trees(&steps(&format!("m {light} x c50 . {light} .")))[0];
    assert!(sum(tree, &|_| 1) <= 17 && brief(tree).contains("[x:50/50]") && brief(tree).contains("pruned*"));
    assert_eq!(
        small().brief("a b d e f c1 g s2 . . . . . ."),
        "a:3/1 [b:3/1 [d:3/1 [e:3/1 sleep=2 pruned*2:3]]]"
    );
}

#[test]
fn the_text_explains_elapsed_time() {
    let expected = "\
t0(101), pid 100, began 2023-11-14T22:13:20.000000Z
9.000 ms: cpu 1.000, sleep 5.000, other 3.000; tracing took about 0.001 of it
 elapsed ms       self     cpu ms       self    count  call
      9.000      1.000      1.000      1.000        1  p.C.a()
      8.000      8.000      0.000      0.000        1    p.C.b()
      5.000                                         1      -- sleep
      3.000                                                -- other time off the CPU

";
    assert_eq!(Calls::default().print(&steps("a c1000 b s5000 i3000 . .")), expected);
}

#[test]
fn text_folds_the_calls_under_a_hundredth_of_the_root() {
    let text = Calls::default().print(&steps("a b c2 e c1 . . d c3 . d c4 . f c990 . ."));
    let rows =
        Vec::from_iter(text.lines().skip(3).map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
    let folded = "0.010 0.010 3 -- 2 methods, each under 0.010 ms";
    assert_eq!(rows, ["1.000 0.000 1.000 0.000 1 p.C.a()", "0.990 0.990 0.990 0.990 1 p.C.f()", folded, ""]);
}

fn script(text: &str, steps: &[Step]) -> String {
    let mut plan = Plan::default();
    let program = observer_script::compile("test.stp", text, &Default::default(), &mut plan).unwrap();
    simulation::run(
        steps,
        catalog(),
        plan,
        Filter::default(),
        Box::new(observer_script::Evaluator::new(program)),
    )
}

#[test]
fn a_script_gets_each_completed_call_with_its_own_tree() {
    let facts = r#"probe jvmscope.call { printdln(" ", class, method, sig, depth, elapsed_ns, cpu_ns) }"#;
    assert_eq!(
        script(facts, &steps("a b c1 s2 . ?1 . . d !")),
        "p/C b ()V 1 3000 1000\np/C a ()V 0 3000 1000\n"
    );
    let trees = script(
        r#"probe jvmscope.call { if (method == "b") print_call_tree() }"#,
        &steps("a b d . e . . b d . . ."),
    );
    let methods = trees
        .lines()
        .filter_map(|line| line.split_once("p.C."))
        .map(|(figures, method)| format!("{}{}", figures.trim().rsplit(' ').next().unwrap(), &method[..1]));
    assert_eq!(Vec::from_iter(methods), ["1b", "1d", "1e", "1b", "1d"]);
}

#[test]
fn a_tree_outside_a_call_is_refused() {
    let error = observer_script::compile(
        "test.stp",
        "probe end { print_call_tree() }",
        &Default::default(),
        &mut Plan::default(),
    );
    assert!(error.unwrap_err().to_string().contains("probe jvmscope.call"));
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn own_times_sum_to_the_total(
        steps in any_steps(true), fold_cycles: bool, merged: bool, tree_per_call: bool, max_nodes in prop::sample::select(vec![16, 200]),
    ) {
        let calls = Calls {
            options: Options { max_nodes, tree_per_call, ..Options::default() },
            style: Style { fold_cycles, ..Style::default() },
            aggregate: merged.then(|| Aggregate::new(max_nodes)),
            ..Calls::default()
        };
        let mut all_calls = 0;
        for tree in calls.trees(&steps) {
            for (own, total) in [("own_elapsed_ns", "elapsed_ns"), ("own_cpu_ns", "cpu_ns")] {
                prop_assert_eq!(sum(&tree, &|node| number(node, own)), number(&tree, total));
            }
            let waited = |node: &Value| list(node, "waits").iter().map(|wait| number(wait, "elapsed_ns")).sum::<u64>();
            let overdrawn = |node: &Value| u64::from(waited(node) + number(node, "own_cpu_ns") > number(node, "own_elapsed_ns"));
            prop_assert_eq!(sum(&tree, &overdrawn), 0);
            all_calls += sum(&tree, &|node| {
                let in_cycle = list(node, "cycle").iter().map(|member| number(member, "count")).sum::<u64>();
                let own = if node["method"] == "<all>" { 0 } else { in_cycle.max(number(node, "count")) };
                own + number(&node["pruned"], "count")
            });
        }
        prop_assert_eq!(all_calls as usize, steps.iter().filter(|step| matches!(step, Step::Enter(_))).count());
    }

    #[test]
    fn calls_that_are_kept_apart_end_in_the_same_tree(steps in any_steps(true)) {
        let print = |tree_per_call| Calls { options: Options { tree_per_call, ..Options::default() }, ..Calls::default() }.print(&steps);
        prop_assert_eq!(print(true), print(false));
    }
}

fn catalog() -> &'static Catalog {
    static CATALOG: std::sync::LazyLock<Catalog> = std::sync::LazyLock::new(observer_script::catalog);
    &CATALOG
}
