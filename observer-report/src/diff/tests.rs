//! Comparisons of simulated runs, in which the true rates are known.

use fastrand::Rng;
use observer_events::event::sample::{FunctionKind, FunctionName};
use observer_events::notice;
use serde_json::Value;

use super::{Format, Options, Run, push};
use crate::cost::{Cost, Measure};
use crate::model::{Category, Mode, Profile, Sample, Source, Thread};
use crate::range::Interval;

const SECOND_NS: u64 = 1_000_000_000;
const PERIOD_NS: u64 = 10_000_000;

struct Simulation {
    profile: Profile,
    random: Rng,
}

impl Simulation {
    fn new(measure: Measure, seconds: u64, seed: u64) -> Self {
        let source = if measure.is_time() { Source::Samples } else { Source::Events };
        let (end_unix_ns, sample_ns) = (seconds * SECOND_NS, Some(PERIOD_NS));
        let mut profile =
            Profile { source, measure, is_sampled: true, end_unix_ns, sample_ns, ..Profile::default() };
        profile.threads.all.push(Thread::new(None, None, "main"));
        Self { profile, random: Rng::with_seed(seed) }
    }

    /// A name that ends in `[]` is a class, and one with a dot is a Java method.
    fn add(&mut self, stack: &str, time_ns: u64, cost: Cost) {
        let Profile { symbols, stacks, samples, .. } = &mut self.profile;
        let frames = stack.split(';').map(|name| {
            let (kind, owner, name, signature) = match name.split_once('.') {
                Some((owner, name)) => (FunctionKind::Java, owner, name, "()V"),
                None if name.ends_with("[]") => (FunctionKind::Class, "", name, ""),
                None if name == "malloc" => (FunctionKind::System, "", name, ""),
                None => (FunctionKind::Native, "", name, ""),
            };
            symbols.named(FunctionName {
                kind,
                owner: owner.into(),
                name: name.into(),
                signature: signature.into(),
            })
        });
        let sample = Sample::traced(Interval::starting(time_ns, 0), cost, stacks.add(frames), 0);
        samples.all.push(Sample { category: Category::Native, ..sample });
    }

    /// Adds samples at random times, `burst` at once, at a mean `rate` a second.
    fn arrivals(&mut self, stack: &str, rate: f64, burst: u32, weight: u64) {
        let mut cost = self.profile.measure.cost(weight);
        cost.cpu_ns = cost.elapsed_ns;
        let mut time_ns = 0.0;
        loop {
            time_ns -= (1.0 - self.random.f64()).ln() / rate * f64::from(burst) * 1e9;
            if time_ns >= self.profile.end_unix_ns as f64 {
                return;
            }
            for _ in 0..burst {
                self.add(stack, time_ns as u64, cost);
            }
        }
    }

    fn finish(mut self) -> Run {
        self.profile.totals = self.profile.samples.totals();
        for total in &self.profile.totals {
            self.profile.threads.all[0].cost.add(total.cost);
        }
        Run { name: "run".into(), profile: self.profile }
    }
}

fn output(runs: [Simulation; 2], format: Format) -> String {
    let (measure, mut out) = (Some(runs[0].profile.measure).filter(|measure| !measure.is_time()), Vec::new());
    notice::take_messages();
    push(&runs.map(Simulation::finish), Options { format, mode: Mode::User, measure }, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn compare(runs: [Simulation; 2]) -> Value {
    serde_json::from_str(&output(runs, Format::Json)).unwrap()
}

fn findings(comparison: &Value) -> Vec<&str> {
    comparison["findings"].as_array().unwrap().iter().map(|finding| finding.as_str().unwrap()).collect()
}

/// One busy thread, whose functions have these weights.
fn busy(weights: &[f64], seconds: u64, seed: u64) -> Simulation {
    let (mut run, sum) = (Simulation::new(Measure::Elapsed, seconds, seed), weights.iter().sum::<f64>());
    for (function, weight) in weights.iter().enumerate() {
        run.arrivals(&format!("main;f{function}"), 100.0 * weight / sum, 1, PERIOD_NS);
    }
    run
}

#[test]
fn chance_finds_nothing_among_thousands_of_functions_in_runs_of_any_length() {
    let weights = Vec::from_iter((1..=2000).map(|rank| 1.0 / f64::from(rank)));
    for (seed, (before, after)) in (0..).zip([(10, 10), (1, 30), (30, 1)].repeat(20)) {
        let comparison = compare([busy(&weights, before, seed), busy(&weights, after, seed + 1000)]);
        assert_eq!(findings(&comparison), [""; 0], "seed {seed}");
    }
}

#[test]
fn neither_bursts_nor_heavy_samples_nor_estimates_are_taken_for_changes() {
    let run = |seed| {
        let mut run = Simulation::new(Measure::Alloc, 10, seed);
        run.arrivals("steady;byte[]", 200.0, 1, 500_000);
        run.arrivals("bursty;byte[]", 100.0, 300, 500_000);
        run.arrivals("heavy;long[]", 0.3, 1, 400_000_000);
        let seen = run.random.u64(1..5);
        for _ in 0..seen {
            run.add("in_a_window;int[]", 0, Measure::Alloc.cost(500_000));
        }
        for slice in 0..100 {
            run.add(
                "in_a_window;int[]",
                slice * SECOND_NS / 10,
                Cost { amount: seen * 2_000_000, ..Cost::default() },
            );
        }
        run
    };
    for seed in 0..50 {
        assert_eq!(findings(&compare([run(seed), run(seed + 1000)])), [""; 0], "seed {seed}");
    }
}

#[test]
fn the_one_function_that_changed_is_found_and_not_those_that_made_room_for_it() {
    for seed in 0..20 {
        let (usual, slow) =
            (|| busy(&[1.0, 2.0, 2.0, 1.0], 30, seed), || busy(&[3.0, 2.0, 2.0, 1.0], 60, seed + 1000));
        for (runs, verb) in [([usual(), slow()], "grew"), ([slow(), usual()], "shrank")] {
            let comparison = compare(runs);
            let [finding] = findings(&comparison)[..] else { panic!("{comparison}") };
            assert!(finding.starts_with(&format!("CPU time in f0 {verb} ")), "{finding}");
            assert_eq!(comparison["functions"][0]["name"], "f0");
        }
    }
}

#[test]
fn a_heavier_load_is_a_note_and_no_finding() {
    let run = |rate: f64| {
        let mut run = Simulation::new(Measure::Elapsed, 30, rate as u64);
        for name in ["a", "b", "c"] {
            run.arrivals(name, rate, 1, PERIOD_NS);
        }
        run
    };
    let comparison = compare([run(10.0), run(30.0)]);
    assert_eq!(findings(&comparison), [""; 0]);
    assert!(comparison["note"].as_str().unwrap().starts_with("CPU time as a whole grew"));
}

#[test]
fn one_large_block_is_a_leak_of_the_function_above_its_class() {
    let (before, mut after) = (Simulation::new(Measure::Live, 5, 0), Simulation::new(Measure::Live, 5, 0));
    after.add("main;cache;byte[]", SECOND_NS, Measure::Live.cost(100_000_000));
    assert_eq!(
        findings(&compare([before, after])),
        ["Live memory in cache is new, with 100.00 MB. Most of the change is for byte[]."]
    );
}

#[test]
fn stacks_with_one_leaf_are_told_apart_by_their_sites() {
    use Measure::{Alloc, Exceptions, Holder, Live, Lock, Nativemem};
    for measure in [Lock, Holder, Nativemem, Exceptions, Alloc, Live] {
        let run = |queries: f64| {
            let mut run = Simulation::new(measure, 10, queries as u64);
            run.arrivals("App.main;App.query;java/Lock.lock;jdk/Unsafe.park;byte[]", queries, 1, 1000);
            run.arrivals("App.main;App.log;java/Lock.lock;jdk/Unsafe.park;int[]", 100.0, 1, 1000);
            run.arrivals("java/Thread.run;inflate;malloc", 5.0, 1, 1000);
            run
        };
        let comparison = compare([run(5.0), run(100.0)]);
        let [finding] = findings(&comparison)[..] else { panic!("{comparison}") };
        assert!(finding.contains(" in App.query() grew ") && finding.ends_with(" for byte[]."), "{finding}");
        let rows = comparison["functions"].as_array().unwrap();
        let mut names = Vec::from_iter(rows.iter().map(|row| row["name"].as_str().unwrap()));
        names.sort_unstable();
        assert_eq!(names, ["App.log()", "App.query()", "inflate"]);
    }
}

#[test]
fn time_stays_with_the_innermost_function() {
    let run = || {
        let mut run = Simulation::new(Measure::Elapsed, 1, 0);
        run.arrivals("App.main;java/Map.get", 100.0, 1, PERIOD_NS);
        run
    };
    assert_eq!(compare([run(), run()])["functions"][0]["name"], "java.Map.get()");
}

#[test]
fn folded_lines_are_scaled_and_keep_their_sum() {
    let [mut before, mut after] = [40, 10].map(|seconds| Simulation::new(Measure::Exceptions, seconds, 0));
    for function in 0..8 {
        before.add(&format!("f{function}"), 0, Measure::Exceptions.cost(1));
    }
    before.add("main;old one", 0, Measure::Exceptions.cost(40));
    after.add("main;new\n", 0, Measure::Exceptions.cost(7));
    assert_eq!(
        output([before, after], Format::Folded),
        "f1 1 0\nf5 1 0\nmain;new\\n 0 7\nmain;old_one 10 0\n"
    );
}
