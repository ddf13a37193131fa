//! The exports, as their own readers see them.

use std::fs;

use serde_json::Value;

use super::attached::{assert_near, profile};
use super::{Profiled, Stacks, row, rows};
use crate::harness::{Finished, Jdk, Launch, perfetto_python, pprof, repository, speedscope};

const HERTZ: u64 = 499;
const PERIOD_NS: u64 = 1_000_000_000 / HERTZ;
const WORKER: &str = "wörker";

/// Gives what `Exported` said of itself, and its profile.
fn exported(options: &str) -> (Finished, Profiled) {
    profile(
        Jdk::jdk17(),
        "Exported",
        &format!("--frequency {HERTZ} --max-overhead off --ring-size 128M {options}"),
    )
}

fn computing_line() -> usize {
    let source = fs::read_to_string(repository("tests/fixtures/Exported.java")).unwrap();
    source.lines().position(|line| line.ends_with("// COMPUTES")).unwrap() + 1
}

fn total(stacks: &Stacks) -> u64 {
    stacks.time_where(|_| true)
}

/// Adds up a field of the threads view, which is exact.
fn total_ns(profiled: &Profiled, options: &str, field: &str) -> u64 {
    let view = profiled.json(&format!("--view threads {options}"));
    rows(&view["threads"]).map(|thread| thread[field].as_u64().unwrap()).sum()
}

fn facts_as_stacks(run: &Finished, name: &str) -> Stacks {
    Stacks::parse(&Vec::from_iter(run.facts(name)).join("\n"))
}

/// Holds the stacks of each measure against what the program said.
fn assert_true_to_the_program(jvm: &Finished, by: &str, stacks: &Stacks) {
    let of = |method: &str, class: &str| {
        stacks.time_where(|stack| stack.contains(&format!("Exported.{method}")) && stack.contains(class))
    };
    let truth = |name| jvm.number(name) as u64;
    match by {
        "alloc" => assert_near(of("allocate", "byte[]"), truth("BYTES")),
        "exceptions" => assert_eq!(of("refuse", "Exported$Refused"), truth("THROWS")),
        "lock" => {
            assert_near(of("enter", "Exported$Gate"), truth("MONITOR_NS"));
            assert_near(of("acquire", "ReentrantLock"), truth("PARK_NS"));
        }
        _ => assert_near(of("work", ""), truth("CPU_NS")),
    }
}

/// The events of one type in `run.jfr`, as `jfr print` gives them.
fn jfr_events(jdk: Jdk, profiled: &Profiled, name: &str) -> Vec<Value> {
    let mut print = jdk.command("jfr", &format!("print --json --stack-depth 99 --events {name}"));
    let printed = print.arg(profiled.0.join("run.jfr")).run().succeeded().stdout;
    let printed: Value = serde_json::from_str(&printed).unwrap();
    rows(&printed["recording"]["events"]).map(|event| event["values"].clone()).collect()
}

/// Gives each event's frames and then its class, with its weight.
fn jfr_stacks(events: &[Value], class: &str, weight: impl Fn(&Value) -> u64) -> Stacks {
    let stack = |event: &Value| {
        let frames = event["stackTrace"]["frames"].as_array().into_iter().flatten().rev().map(|frame| {
            let [class, name] = [&frame["method"]["type"]["name"], &frame["method"]["name"]];
            format!("{}.{}", class.as_str().unwrap(), name.as_str().unwrap())
        });
        let class = event.pointer(&format!("/{class}/name")).and_then(Value::as_str);
        Vec::from_iter(frames.chain(class.map(|class| class.replace("[B", "byte[]")))).join(";")
    };
    Stacks(events.iter().map(|event| (stack(event), weight(event))).collect())
}

fn duration_ns(event: &Value) -> u64 {
    let seconds = event["duration"].as_str().unwrap().trim_matches(['P', 'T', 'S']);
    (seconds.parse::<f64>().unwrap() * 1e9).round() as u64
}

/// Gives the number of events of a type, from `jfr summary`.
fn jfr_counts(jdk: Jdk, profiled: &Profiled) -> impl Fn(&str) -> u64 + use<> {
    let summary = jdk.command("jfr", "summary").arg(profiled.0.join("run.jfr")).run().succeeded().stdout;
    move |name| {
        let line = summary.lines().find_map(|line| line.trim().strip_prefix(&format!("{name} ")));
        line.unwrap_or_else(|| panic!("{summary}")).split_whitespace().next().unwrap().parse().unwrap()
    }
}

#[test]
fn jfr_reads_every_measure_of_one_file() {
    let (jvm, profiled) = exported("--wall --alloc --lock --exceptions");
    let run = profiled.report("-o run.jfr").succeeded();
    run.assert_says_once(&["has no place for", "--by holder"]);
    let [allocated, waited_ns, thrown] =
        ["alloc", "lock", "exceptions"].map(|by| total(&profiled.folded(&format!("--by {by}"))));
    let threads = rows(&profiled.json("--view threads")["threads"]).count() as u64;
    let [cpu_ns, elapsed_ns] = ["cpu_ns", "elapsed_ns"].map(|field| total_ns(&profiled, "", field));
    let pauses = row(&profiled.json("")["spans"], "kind", "gc").clone();
    let line = computing_line();

    for jdk in [Jdk::jdk8(), Jdk::jdk25()] {
        let count = jfr_counts(jdk, &profiled);
        // Each thread's time is rounded to whole samples.
        assert!(count("jdk.ExecutionSample").abs_diff(cpu_ns / PERIOD_NS) <= threads);
        assert_eq!([count("jdk.JavaExceptionThrow"), count("jdk.JVMInformation")], [thrown, 1]);
        assert_eq!(count("jdk.GCPhasePause"), pauses["count"]);
        for (event, kind) in [("jdk.ExecuteVMOperation", "safepoint"), ("jdk.Compilation", "compile")] {
            assert_eq!(count(event), row(&profiled.json("")["spans"], "kind", kind)["count"]);
        }
        let text = jdk.command("jfr", "print").arg(profiled.0.join("run.jfr")).run().succeeded().stdout;
        for wanted in [&format!("Exported.compute() line: {line}"), "objectClass = byte[]", WORKER] {
            assert!(text.contains(wanted), "JDK {} does not print {wanted}", jdk.version);
        }
        assert_eq!(text.matches("jdk.ExecutionSample {").count() as u64, count("jdk.ExecutionSample"));
    }

    let events = |name| jfr_events(Jdk::jdk17(), &profiled, name);
    let number = |field: &'static str| move |event: &Value| event[field].as_u64().unwrap();
    assert_true_to_the_program(&jvm, "cpu", &jfr_stacks(&events("jdk.ExecutionSample"), "", |_| PERIOD_NS));
    let mut waits = jfr_stacks(&events("jdk.JavaMonitorEnter"), "monitorClass", duration_ns);
    assert_eq!(waits.time_in("Exported.acquire"), 0);
    waits.0.extend(jfr_stacks(&events("jdk.ThreadPark"), "parkedClass", duration_ns).0);
    for (by, stacks, wanted) in [
        (
            "alloc",
            jfr_stacks(&events("jdk.ObjectAllocationSample"), "objectClass", number("weight")),
            allocated,
        ),
        ("lock", waits, waited_ns),
        ("exceptions", jfr_stacks(&events("jdk.JavaExceptionThrow"), "thrownClass", |_| 1), thrown),
    ] {
        assert_eq!(total(&stacks), wanted, "{by}");
        assert_true_to_the_program(&jvm, by, &stacks);
    }
    assert_eq!(events("jdk.GCPhasePause").iter().map(duration_ns).sum::<u64>(), pauses["duration_ns"]);

    let mut print = Jdk::jdk17().command("jfr", "print --stack-depth 1 --events profiler.WallClockSample");
    let text = print.arg(profiled.0.join("run.jfr")).run().succeeded().stdout;
    let samples = text.lines().filter_map(|line| line.strip_prefix("  samples = ")?.parse::<u64>().ok());
    assert!(samples.sum::<u64>().abs_diff(elapsed_ns / PERIOD_NS) <= threads);
}

#[test]
fn a_jfr_file_follows_the_mode_the_range_and_the_thread() {
    let (profiled, jdk) = (exported("").1, Jdk::jdk25());
    let samples = |options: &str| {
        profiled.report(&format!("--format jfr -o run.jfr --thread {WORKER} {options}")).succeeded();
        let events = jfr_events(jdk, &profiled, "jdk.ExecutionSample");
        assert!(events.iter().all(|event| event["sampledThread"]["javaName"] == WORKER));
        let folded = profiled.folded(&format!("--thread {WORKER} {options}"));
        assert_eq!(events.len() as u64, total(&folded), "{options}");
        jfr_stacks(&events, "", |_| 1)
    };
    let (user, expert) = (samples(""), samples("--mode expert"));
    let in_libjvm = |stacks: &Stacks| stacks.time_where(|stack| stack.contains("libjvm.so."));
    assert!(in_libjvm(&user) == 0 && in_libjvm(&expert) > total(&expert) / 2, "{expert:?}");

    let timeline = profiled.json(&format!("--view timeline --thread {WORKER}"));
    let of_worker = row(&timeline["threads"], "thread", WORKER)["samples"].as_array().unwrap();
    let [began_ns, middle_ns] =
        [&timeline, &of_worker[of_worker.len() / 2]].map(|at| at["time_ns"].as_u64().unwrap());
    let later = samples(&format!("--from {}ms", (middle_ns - began_ns) / 1_000_000));
    assert!((total(&user) / 4..total(&user) * 3 / 4).contains(&total(&later)));

    profiled.jvmscope(jdk, "record -o run.jvms --events gc -- java Hello").run().succeeded();
    profiled.report("-o calls.jfr").assert_refused(1, &["only a profile"]);
}

#[test]
fn pprof_speedscope_and_perfetto_read_each_measure() {
    let (jvm, profiled) = exported("--wall --alloc --lock --exceptions");
    let (mut in_speedscope, mut totals) = (speedscope(), Vec::new());
    for (by, period, types, unit) in [
        ("cpu", format!("cpu nanoseconds\nPeriod: {PERIOD_NS}"), "samples/count cpu/nanoseconds", "ns"),
        (
            "elapsed",
            format!("wall nanoseconds\nPeriod: {PERIOD_NS}"),
            "samples/count cpu/nanoseconds wall/nanoseconds",
            "ns",
        ),
        ("alloc", "space bytes".into(), "alloc_samples/count alloc_space/bytes", "B"),
        ("lock", "contentions count".into(), "contentions/count delay/nanoseconds", "ns"),
        ("exceptions", "exceptions count".into(), "exceptions/count", "count"),
    ] {
        let files =
            [("pprof", "pb.gz"), ("folded", "folded"), ("perfetto", "pftrace")].map(|(format, ending)| {
                profiled.report(&format!("--by {by} --format {format} -o {by}.{ending}")).succeeded();
                profiled.0.join(&format!("{by}.{ending}"))
            });
        in_speedscope.args(&files[..2]);
        let read = |options: &[&str]| pprof().args(options).arg(&files[0]).run().succeeded().stdout;
        let top_total = |options: &[&str]| {
            let top = read(&[&["-top"], options].concat());
            let (_, total) = top.split_once(" total\n").unwrap().0.rsplit_once(' ').unwrap();
            total.trim_end_matches(char::is_alphabetic).parse::<u64>().unwrap()
        };
        let raw = read(&["-raw"]);
        assert!(
            raw.contains(&format!("PeriodType: {period}\n")) && raw.contains(&format!("\n{types}[dflt]\n")),
            "{raw}"
        );
        assert!(
            raw.contains(&format!("thread:[{WORKER}]")) && raw.contains(" java/lang/Thread.java:"),
            "{raw}"
        );

        let (folded, is_time) =
            (total(&profiled.folded(&format!("--by {by}"))), matches!(by, "cpu" | "elapsed"));
        let exact = if is_time { total_ns(&profiled, "", &format!("{by}_ns")) } else { folded };
        assert_eq!(top_total(&[&format!("-unit={unit}")]), exact, "{by}");
        if is_time {
            assert_eq!(
                [folded, top_total(&["-sample_index=samples"])],
                [(exact + PERIOD_NS / 2) / PERIOD_NS; 2]
            );
        } else {
            let run = perfetto_python()
                .arg(repository("tests/fixtures/read_perfetto.py"))
                .arg(&files[2])
                .run()
                .succeeded();
            let stacks = facts_as_stacks(&run, "SAMPLE");
            assert_eq!([total(&stacks), run.number("COUNTER") as u64], [exact; 2], "{by}");
            assert_true_to_the_program(&jvm, by, &stacks);
            if by == "lock" {
                assert_near(
                    facts_as_stacks(&run, "lock waits").time_in("Exported$Gate"),
                    jvm.number("MONITOR_NS") as u64,
                );
            }
        }
        totals.push((by, exact, folded));
    }

    let run = in_speedscope.run().succeeded();
    for (by, exact, samples) in totals {
        let [of_pprof, folded] =
            ["pb.gz", "folded"].map(|ending| facts_as_stacks(&run, &format!("{by}.{ending}")));
        assert_eq!([total(&of_pprof), total(&folded)], [exact, samples], "{by}");
        if by != "elapsed" {
            assert_true_to_the_program(&jvm, by, &of_pprof);
            assert_true_to_the_program(&jvm, by, &if by == "cpu" { folded.in_ns(HERTZ) } else { folded });
        }
    }

    let line = computing_line();
    let top = pprof().args(["-top", "-lines"]).arg(profiled.0.join("cpu.pb.gz")).run().succeeded().stdout;
    assert!(top.contains(&format!("Exported.compute Exported.java:{line}\n")), "{top}");
    let top = pprof().arg("-top").arg(profiled.0.join("elapsed.pb.gz")).run().succeeded().stdout;
    assert!(top.contains(" <idle>\n") && top.contains(" <park>\n"), "{top}");
}

#[test]
fn a_leak_is_exported_as_memory_in_use() {
    let profiled = exported("--live").1;
    profiled.report("-o run.jfr").succeeded();
    let events = jfr_events(Jdk::jdk17(), &profiled, "jdk.OldObjectSample");
    let kept = jfr_stacks(&events, "object/type", |event| event["objectSize"].as_u64().unwrap());
    assert_eq!(total(&kept), total(&profiled.folded("--by live")));
    assert!(kept.time_where(|stack| stack.ends_with("Exported.keep;[J")) > total(&kept) / 2, "{kept:?}");
    for jdk in [Jdk::jdk8(), Jdk::jdk25()] {
        let mut print = jdk.command("jfr", "print --events OldObjectSample");
        assert!(print.arg(profiled.0.join("run.jfr")).run().succeeded().stdout.contains("long["));
    }
    profiled.report("--format pprof -o run.pb.gz").succeeded();
    let top = pprof().args(["-top", "-unit=B"]).arg(profiled.0.join("run.pb.gz")).run().succeeded().stdout;
    assert!(
        top.contains("Type: inuse_space\n") && top.contains(&format!("of {}B total", total(&kept))),
        "{top}"
    );
}
