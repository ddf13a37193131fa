//! Each throw is one event, however the code that throws it runs. The truth is the fixture's own count of what it caught.

use std::collections::BTreeSet;

use crate::harness::{Event, Finished, Jdk, Launch, Trace, run_until_done};

const ROUNDS: u32 = 700;
const MODES: [&str; 3] =
    ["-Xint", "-XX:TieredStopAtLevel=1", "-XX:-TieredCompilation -XX:CompileThreshold=100"];

fn launch(jdk: Jdk, options: &str, java: &str) -> Finished {
    jdk.jvmscope(&format!("{options} -- java -Xbatch -Xmx32m -XX:-Inline {java}")).run().succeeded()
}

fn assert_exact(run: &Finished, trace: &Trace, mode: &str) {
    assert_eq!(run.facts("THROWN").count(), 18);
    for fact in run.facts("THROWN") {
        let [class, count, site] = fact.split(' ').collect::<Vec<_>>()[..] else { panic!("{fact}") };
        let events = trace.matching("exception", "class", class);
        assert_eq!(events.len().to_string(), count, "{class} with {mode}");
        // Hot code comes to throw one NullPointerException with no trace, and reflection changes its accessor.
        if site != "-"
            && !class.ends_with("NullPointerException")
            && !class.ends_with("InvocationTargetException")
        {
            let sites = BTreeSet::from_iter(events.iter().map(|event| event.text("site").replace('/', ".")));
            let has_line = !site.contains(":-");
            let expected = if has_line { site } else { site.split(':').next().unwrap() };
            assert_eq!(sites, [expected.to_owned()].into(), "{class} with {mode}");
        }
    }
    assert_eq!(trace.matching("exception", "class", "Throws$Unused").len(), 0);
    // This one passes through the VM, from a class loader to `Class.forName`. JDK 8 asks two loaders, and each throws.
    let not_found = trace.matching("exception", "class", "java/lang/ClassNotFoundException");
    assert!(!not_found.iter().any(|event| event.text("site").contains("forName")), "with {mode}");
    for (class, thrower) in
        [("Throws$Quiet", "Throws.quiet"), ("java/lang/NullPointerException", "Throws.implicit")]
    {
        for event in trace.matching("exception", "class", class) {
            assert!(event.text("site").contains(thrower), "{} with {mode}", event.0);
        }
    }
}

on_jdks!(counts_and_sites_are_exact: jdk8, jdk17, jdk25, jdk27, jdk11_without_probes, without_probes);
fn counts_and_sites_are_exact(jdk: Jdk) {
    for mode in MODES {
        let run = launch(jdk, "--json --events exception", &format!("{mode} Throws {ROUNDS}"));
        assert_exact(&run, &run.trace(), mode);
    }
}

on_jdks!(messages_are_read_under_each_collector: jdk8, jdk17, jdk25);
fn messages_are_read_under_each_collector(jdk: Jdk) {
    for collector in ["Serial", "G1", if jdk.version == 8 { "Parallel" } else { "Z" }] {
        let (jvm, tracer) = run_until_done(
            jdk,
            &format!("-XX:+Use{collector}GC Throws 5"),
            "--json --events exception --stack",
        );
        let trace = tracer.trace();
        assert_exact(&jvm, &trace, collector);
        let worded = trace.matching("exception", "class", "Throws$Worded");
        assert_eq!([worded[0].text("message"), worded[1].text("message")], ["café \x1b[2J", "世界\n"]);
        let endless = worded[2].text("message");
        assert!(endless.starts_with("xxx") && endless.contains("…[cut") && endless.len() < 4200, "{endless}");
        assert_eq!(worded[0].frames()[0].method(), "Throws.worded");
        // Under ZGC, a message cannot be read once a safepoint has passed.
        let is_empty = |event: &&Event| event.0["message"].as_str().map_or(collector == "Z", str::is_empty);
        assert!(trace.matching("exception", "class", "Throws$Quiet").iter().all(is_empty));
    }
}

on_jdks!(the_tool_counts_by_class_and_site: jdk17, ..without_probes);
fn the_tool_counts_by_class_and_site(jdk: Jdk) {
    let run = launch(jdk, "tool exceptions", "Throws 300");
    let output = &run.stdout;
    let site = run.facts("THROWN").find_map(|fact| fact.strip_prefix("Throws$Deep 300 ")).unwrap();
    assert!(
        output.contains(&format!("       300  Throws$Deep at {site}\n              message: deep\n")),
        "{output}"
    );
    assert!(output.contains("message: café \\u{1b}[2J\n") && !output.contains('\x1b'), "{output}");
    assert!(output.contains("\tat Throws.") && output.contains("within one compiled method"), "{output}");
}

#[test]
fn a_message_that_cannot_be_read_does_not_stop_the_tool() {
    // The JVM collects, or exits, before some messages have been read.
    let run = launch(Jdk::jdk25(), "tool exceptions", "-XX:+UseZGC Throws 300");
    assert!(run.stdout.contains("       300  Throws$Deep at "), "{}", run.stdout);
}
