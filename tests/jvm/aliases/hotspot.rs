//! The aliases outside JNI, against a fixture that fires them all and reports what it knows.

use std::ops::Range;
use std::process::Command;

use super::{EVERY_GROUP, SAMPLE, assert_all_fired, probestr, trace_by_script};
use crate::harness::{Event, Finished, Jdk, Launch, Trace};

pub const PATTERN: &str = "hotspot.*";
/// HotSpot puts a small heap just below 4 GB.
const HEAP: Range<i64> = (4 << 30) - (256 << 20)..4 << 30;

fn launch(command: &mut Command) {
    let classes = ["Every*", "[LEveryGroup;", "java/lang/Runnable"];
    command.args(classes.into_iter().flat_map(|class| ["--include", class]));
    // With -Xbatch a hot method is compiled before the fixture goes on.
    command.args("-- java -XX:+UseG1GC -Xmx256m -Xbatch -XX:TieredStopAtLevel=1 EveryAlias".split(' '));
}

on_jdks!(every_alias_fires_with_its_variables);
fn every_alias_fires_with_its_variables(jdk: Jdk) {
    let mut command = jdk.jvmscope(&format!("--json --events {}", EVERY_GROUP.trim_end_matches(",jni")));
    launch(&mut command);
    let run = command.run().succeeded();
    assert_variables(jdk, &run.trace(), &run);
}

on_jdks!(scripts_see_the_same_with_name_and_probestr);
fn scripts_see_the_same_with_name_and_probestr(jdk: Jdk) {
    let (trace, run) = trace_by_script(jdk, PATTERN, launch);
    assert_variables(jdk, &trace, &run);
    for event in &trace.events {
        let name = event.probe();
        let is_hex = |variable: &str| match variable {
            "id" => name.starts_with("monitor"),
            "size" => name == "object_alloc",
            _ => ["classloader_id", "code", "parker"].contains(&variable),
        };
        assert_eq!(event.text("name"), name);
        assert_eq!(
            event.text("probestr"),
            probestr(event, shown_in_probestr(name).split_whitespace(), is_hex)
        );
    }
}

on_jdks!(a_sample_fires_when_it_is_alone);
fn a_sample_fires_when_it_is_alone(jdk: Jdk) {
    let (trace, _) = trace_by_script(jdk, &format!("hotspot.{SAMPLE}"), |command| {
        command.args("-- java -XX:+UseG1GC -Xmx128m Allocator".split(' '));
    });
    let large = trace.matching(SAMPLE, "size", 16 + (4 << 20));
    assert_eq!(large.len(), 64);
    for event in large {
        assert_eq!((event.text("name"), event.text("class")), (SAMPLE, "[I"));
        assert!(event.int("weight") >= event.int("size"), "{}", event.0);
        let shown = ["class", "size", "weight"].into_iter();
        assert_eq!(event.text("probestr"), probestr(event, shown, |variable| variable == "size"));
    }
}

fn shown_in_probestr(alias: &str) -> &'static str {
    // The first prefix that matches.
    const SHOWN: &[(&str, &str)] = &[
        ("gc_begin", "is_full"),
        ("exception", "class message site"),
        ("mem_pool", "manager pool initial used committed max"),
        ("thread_st", "thread_name id native_id is_daemon"),
        ("thread_sleep_begin", "sleep_millis"),
        ("thread_sleep_end", "interrupted"),
        ("thread_park_begin", "parker is_absolute time"),
        ("thread_park_end", "parker"),
        ("thread_unpark", "parker"),
        ("class_initialization_required", "class classloader_id thread_type"),
        ("class_initialization", "class classloader_id thread_type wait"),
        ("class", "class classloader_id is_shared"),
        ("method_compile", "compiler class method sig"),
        ("method", "thread_id class method sig"),
        ("compiled_method_load", "class method sig code size"),
        ("compiled_method_unload", "class method sig"),
        ("object_alloc", "thread_id class size"),
        ("monitor_waited", "thread_id id class"),
        ("monitor_wait", "thread_id id class timeout"),
        ("monitor", "thread_id id class"),
        ("vmops", "opname evaluation_mode"),
    ];
    SHOWN.iter().find(|(prefix, _)| alias.starts_with(prefix)).map_or("", |(_, variables)| variables)
}

fn assert_variables(jdk: Jdk, trace: &Trace, run: &Finished) {
    assert_all_fired(jdk, PATTERN, &trace.probes());
    assert_methods_and_allocations(trace, run);
    assert_threads(trace, run);
    assert_waits(trace, run);
    assert_monitors(trace, run);
    assert_classes(trace, run);
    assert_compilations(trace, run);
    assert_collections(trace, run);
}

fn assert_methods_and_allocations(trace: &Trace, run: &Finished) {
    for probe in ["method_entry", "method_return"] {
        let calls = trace.matching(probe, "method", "wake");
        let seen: Vec<_> =
            calls.iter().map(|call| (call.int("thread_id"), call.text("class"), call.text("sig"))).collect();
        assert_eq!(seen, [(run.number("main_ID"), "EveryGroup", "(LEveryGroup$Signal;Z)V"); 2]);
    }
    let array = trace.only("object_alloc", "class", "[LEveryGroup;");
    assert_eq!(array.int("thread_id"), run.number("main_ID"));
    assert_eq!(array.int("size"), 16 + 4 * 1000);
}

fn assert_threads(trace: &Trace, run: &Finished) {
    for probe in ["thread_start", "thread_stop"] {
        for (name, is_daemon) in [("latecomer", 0), ("sleeper", 1)] {
            let event = trace.only(probe, "thread_name", name);
            let expected = [run.number(&format!("{name}_ID")), run.number(&format!("{name}_TID")), is_daemon];
            assert_eq!(["id", "native_id", "is_daemon"].map(|name| event.int(name)), expected);
        }
    }
}

fn assert_waits(trace: &Trace, run: &Finished) {
    let sleeper = run.number("sleeper_TID");
    assert_eq!(trace.only("thread_sleep_begin", "tid", sleeper).int("sleep_millis"), 600_000);
    assert_eq!(trace.only("thread_sleep_end", "interrupted", 1).int("tid"), sleeper);
    let until = trace.only("thread_park_begin", "tid", sleeper);
    assert_eq!((until.int("is_absolute"), until.int("time")), (1, 12_345));
    assert_eq!(trace.only("thread_park_end", "tid", sleeper).int("parker"), until.int("parker"));

    // `main` unparks itself before it parks.
    let timed = trace.only("thread_park_begin", "time", 29_000_000);
    assert_eq!(timed.int("is_absolute"), 0);
    assert_ne!(timed.int("parker"), until.int("parker"));
    assert_eq!(trace.only("thread_unpark", "parker", timed.int("parker")).int("tid"), timed.int("tid"));
}

fn assert_monitors(trace: &Trace, run: &Finished) {
    let main = run.number("main_ID");
    let ids = |event: &Event| (event.int("thread_id"), event.int("id"));
    let on_signal =
        |probe| trace.matching(probe, "class", "EveryGroup$Signal").into_iter().map(ids).collect::<Vec<_>>();
    let waits = trace.matching("monitor_wait", "class", "EveryGroup$Signal");
    assert_eq!(waits.iter().map(|wait| wait.int("timeout")).collect::<Vec<_>>(), [17, 0, 0]);
    let waiters = trace.matching("thread_start", "thread_name", "waiter");
    let threads: Vec<_> = waits.iter().map(|wait| wait.int("thread_id")).collect();
    assert_eq!(threads, [main, waiters[0].int("id"), waiters[1].int("id")]);
    assert_eq!(on_signal("monitor_waited"), on_signal("monitor_wait"));
    assert_eq!(on_signal("monitor_notify"), [(main, waits[1].int("id"))]);
    assert_eq!(on_signal("monitor_notifyAll"), [(main, waits[2].int("id"))]);

    let on_lock = |probe| ids(trace.only(probe, "class", "Contention$Lock"));
    let (contender, monitor) = on_lock("monitor_contended_enter");
    assert_eq!(contender, trace.only("thread_start", "thread_name", "contender").int("id"));
    assert_ne!(monitor, 0);
    assert_eq!(on_lock("monitor_contended_entered"), (contender, monitor));
    assert_eq!(on_lock("monitor_contended_exit"), (main, monitor));
}

fn assert_classes(trace: &Trace, run: &Finished) {
    let loader = trace.only("class_loaded", "class", "EveryAlias").int("classloader_id");
    let doomed = trace.only("class_unloaded", "class", "EveryAlias$Doomed");
    assert_eq!(doomed.int("is_shared"), 0);
    assert_ne!(doomed.int("classloader_id"), loader);
    let loads = trace.matching("class_loaded", "class", "EveryAlias$Doomed");
    let load = loads.iter().find(|load| load.int("classloader_id") == doomed.int("classloader_id"));
    assert_eq!(load.map(|load| load.int("is_shared")), Some(0));
    assert_eq!(
        trace.only("class_loaded", "class", "java/lang/Runnable").int("is_shared"),
        run.number("SHARING")
    );

    for (step, class, waited) in [
        ("required", "EveryAlias$Orphan", None),
        ("super_failed", "EveryAlias$Orphan", Some(0)),
        ("error", "EveryGroup$Broken", Some(0)),
        ("erroneous", "EveryGroup$Broken", Some(0)),
        ("recursive", "EveryAlias$Circular", Some(0)),
        ("clinit", "EveryAlias$Slow", Some(0)),
        ("end", "EveryAlias$Slow", Some(0)),
        ("concurrent", "EveryAlias$Slow", Some(1)),
    ] {
        let events = trace.matching(&format!("class_initialization_{step}"), "class", class);
        let event = events.first().unwrap_or_else(|| panic!("{class} has no step {step}"));
        let seen = (event.int("thread_type"), event.0["wait"].as_i64());
        assert_eq!(seen, (-1, waited), "{}", event.0);
        // These marks pass the loader's Java object.
        assert!(HEAP.contains(&event.int("classloader_id")), "{}", event.0);
    }
}

fn assert_compilations(trace: &Trace, run: &Finished) {
    let of_warm = |probe| trace.only(probe, "method", "warm");
    for probe in
        ["method_compile_begin", "method_compile_end", "compiled_method_load", "compiled_method_unload"]
    {
        assert_eq!((of_warm(probe).text("class"), of_warm(probe).text("sig")), ("EveryAlias$Doomed", "(I)I"));
    }
    let (begin, end) = (of_warm("method_compile_begin"), of_warm("method_compile_end"));
    assert_eq!((begin.text("compiler"), end.text("compiler"), end.int("success")), ("C1", "C1", 1));

    let (code, size) =
        (of_warm("compiled_method_load").int("code"), of_warm("compiled_method_load").int("size"));
    let holds_it = |range: &str| {
        let bounds: Vec<_> = range.split('-').map(|bound| i64::from_str_radix(bound, 16).unwrap()).collect();
        bounds[0] <= code && code + size <= bounds[1]
    };
    assert!((1..4096).contains(&size) && run.fact("CODE_CACHE").split_whitespace().any(holds_it));
}

fn assert_collections(trace: &Trace, run: &Finished) {
    assert_eq!(trace.matching("gc_begin", "is_full", 1).len(), 2);
    for probe in ["vmops_request", "vmops_begin", "vmops_end"] {
        let operations = trace.matching(probe, "opname", "G1CollectFull");
        assert_eq!(
            operations.iter().map(|operation| operation.int("evaluation_mode")).collect::<Vec<_>>(),
            [0, 0]
        );
    }

    let old_generation = |probe| {
        let mut events = trace.matching(probe, "pool", "G1 Old Gen");
        events.retain(|event| event.text("manager") == "G1 Old Generation");
        events
    };
    let (before, after) = (old_generation("mem_pool_gc_begin"), old_generation("mem_pool_gc_end"));
    let sizes = ["initial", "used", "committed", "max"];
    assert_eq!(sizes.map(|size| after[1].int(size)), sizes.map(|size| run.number(size)));
    assert_eq!(
        ["initial", "max"].map(|size| before[1].int(size)),
        ["initial", "max"].map(|size| run.number(size))
    );
    // Nothing leaves the old generation between the two full collections.
    assert!((after[0].int("used")..=before[1].int("committed")).contains(&before[1].int("used")));
}
