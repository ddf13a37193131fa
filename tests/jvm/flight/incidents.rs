//! Incidents are found afterwards by the clock alone, with the sizes that the fixture measured.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;
use serde_json::Value;

use super::{Flight, now_ns};
use crate::harness::{Jdk, Launch, Process, Scratch, page_driver, print_figure, repository, wait_until};
use crate::profile::page::drive;

/// As a user in the reports' zone would type it.
fn time_of_day(unix_ms: u64) -> String {
    let ms = (unix_ms + 330 * 60_000) % 86_400_000;
    format!("{:02}:{:02}:{:02}.{:03}", ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000)
}

/// The range reaches into the quiet time on each side.
fn range_of(jvm: &Process, incident: &str) -> String {
    let times = Vec::from_iter(jvm.fact(incident).split(' ').map(|ms| ms.parse::<u64>().unwrap()));
    format!("--from {} --to {}", time_of_day(times[0] - 200), time_of_day(times[1] + 1250))
}

fn total(overview: &Value, measure: &str) -> u64 {
    let measures = overview["measures"].as_array().unwrap();
    measures.iter().find(|row| row["measure"] == measure).unwrap()["total"].as_u64().unwrap()
}

fn says(overview: &Value, words: &[&str]) -> bool {
    let findings = overview["findings"].as_array().unwrap();
    findings.iter().any(|finding| words.iter().all(|word| finding.as_str().unwrap().contains(word)))
}

on_jdks!(three_incidents_of_a_killed_jvm_are_found_by_the_clock: jdk8, without_probes);
fn three_incidents_of_a_killed_jvm_are_found_by_the_clock(jdk: Jdk) {
    let flight = Flight::new();
    let mut jvm = flight.host.enter(&jdk.java("-Xmx256m Night 3000")).start_ready();
    let bystander = flight.host.enter(&Jdk::jdk17().java("Service")).start_ready();
    // Each window is of 12 s, so a range lies across two.
    let daemon = flight.start("--retain 96s");
    let pid = daemon.process.await_tracing(&jvm);
    jvm.send_line("");
    jvm.await_output("DONE\n");
    jvm.signal_inside(Signal::KILL);
    daemon.process.await_output(&format!("pid {pid} has ended"));
    let died_ns = now_ns();
    flight.await_recorded(died_ns);

    let ranges = ["CONVOY", "BURST", "SPIKE"].map(|incident| range_of(&jvm, incident));
    let [convoy, burst, spike] =
        ranges.each_ref().map(|range| flight.json(&format!("{range} --main-class Night")));
    for (overview, measure, fact) in [(&convoy, "lock", "WAITED_NS"), (&burst, "alloc", "ALLOCATED")] {
        let (seen, truth) = (total(overview, measure), jvm.fact(fact).parse::<u64>().unwrap());
        print_figure(format_args!("{fact}: {seen} for {truth}, {:.3}", seen as f64 / truth as f64));
        assert!(seen.abs_diff(truth) < truth / 10, "{seen} is far from {truth}: {overview}");
        assert!(total(&spike, measure) < truth / 20, "{spike}");
    }
    assert!(says(&convoy, &["waited", "Night$Gate in Night.queueUp"]), "{convoy}");
    assert!(says(&burst, &["allocated", "long[] in Night.burst"]), "{burst}");
    assert!(says(&spike, &["Night.spike(long) is the busiest"]), "{spike}");
    assert!([&convoy, &burst].iter().all(|overview| !overview.to_string().contains("Night.spike")));
    assert!(spike["gaps"].is_null() && spike["jvm_count"] == 1 && spike["lost"] == 0, "{spike}");

    // The JVM's last second is there, and so are its waits.
    let last_ms = jvm.fact("SPIKE").split(' ').nth(1).unwrap().parse::<u64>().unwrap() - 1000;
    let last_second = flight.report(&format!("--from {} --pid {pid} --format folded", time_of_day(last_ms)));
    assert!(last_second.succeeded().stdout.contains("Night.spike"));
    let waits =
        flight.report("--from 0s --main-class Service --by elapsed --format folded").succeeded().stdout;
    assert!(waits.contains("Service.main;Handshake.ready"), "{waits}");

    let slices = [0, 1].map(|at| flight.scratch.join(&format!("{at}.jvms")).display().to_string());
    for ((range, slice), overview) in ranges.iter().zip(&slices).zip([&convoy, &burst]) {
        flight.report(&format!("{range} --pid {pid} -o {slice}")).succeeded();
        let saved = jdk.jvmscope(&format!("report {slice} --json")).run().succeeded();
        assert_eq!(&serde_json::from_str::<Value>(&saved.stdout).unwrap(), overview);
    }
    // The burst's collections are in the margin of the convoy's file, and not in its range.
    for (slice, has_pauses) in slices.iter().zip([false, true]) {
        let pauses = jdk.jvmscope(&format!("tool gc --replay {slice}")).run().succeeded().stdout;
        assert_eq!(pauses.contains("Allocation") || pauses.contains("Evacuation"), has_pauses, "{pauses}");
    }
    let diff = jdk.jvmscope(&format!("diff {} {} --by alloc", slices[0], slices[1])).run().succeeded().stdout;
    assert!(diff.contains("Findings\n  Allocation in Night.burst"), "{diff}");
    for view in ["threads", "functions", "tree", "timeline", "source", "disassembly"] {
        let text = flight.report(&format!("{} --pid {pid} --view {view}", ranges[2])).succeeded().stdout;
        assert!(
            text.contains(if view == "timeline" { "|  main" } else { "Night.spike" })
                && !text.contains("No disassembly"),
            "{text}"
        );
    }

    let listed =
        Vec::from_iter(flight.stretches().iter().map(|stretch| stretch["pid"].as_u64().unwrap() as u32));
    assert_eq!(listed, [pid, bystander.host_pid()]);
    assert!(
        flight
            .files("")
            .iter()
            .chain([&flight.folder()])
            .all(|path| path.metadata().unwrap().mode() & 0o077 == 0)
    );
    flight.report("--from 0s --container abc").assert_refused(1, &["no JVM that matches"]);
    flight.report("--from 2001-01-01T00:00Z --to 2001-01-02T00:00Z").assert_refused(1, &["has nothing"]);
    let mut overwrite = jdk.jvmscope("report --from 0s -o");
    overwrite.arg(&flight.files(".jvms")[0]).arg(flight.folder()).run().assert_refused(2, &["overwrite"]);
    flight.report("--view tree").assert_refused(2, &["needs a time range"]);
}

/// The sample is a window of the same fixture, which measured the true sizes.
#[test]
fn the_version_1_window_opens_whole() {
    let sample = repository("tests/recordings/v1-flight.jvms");
    let run = Jdk::jdk17().jvmscope("report --json").arg(&sample).run().succeeded();
    let overview = serde_json::from_str::<Value>(&run.stdout).unwrap();
    assert!(run.stderr.contains("401 events, 0 lost"), "{}", run.stderr);
    for (measure, truth) in [("lock", 4_604_327_133), ("alloc", 744_238_848)] {
        assert!(total(&overview, measure).abs_diff(truth) < truth / 50, "{overview}");
    }
    assert!(says(&overview, &["Night.spike(long) is the busiest"]), "{overview}");
    let scratch = Scratch::new();
    let page = scratch.join("night.html");
    Jdk::jdk17().jvmscope("report -o").arg(&page).arg(&sample).run().succeeded();
    drive(page_driver().arg(page).arg("views"));
}

#[test]
fn a_long_safepoint_that_has_ended_is_a_finding() {
    let java = "java -XX:+UseSerialGC -Xbatch -XX:-TieredCompilation Frozen 100000000";
    let scratch = Scratch::new();
    let file = scratch.join("overview.json").display().to_string();
    Jdk::jdk17().jvmscope(&format!("profile --json -o {file} -- {java}")).run().succeeded();
    let overview = serde_json::from_slice::<Value>(&std::fs::read(file).unwrap()).unwrap();
    assert!(says(&overview, &["A safepoint stopped the program"]), "{overview}");
}

#[test]
fn a_deadlock_and_a_long_safepoint_each_get_one_thread_dump_and_show_while_they_last() {
    let (flight, jdk) = (Flight::new(), Jdk::jdk17());
    let mut jvms = ["Deadlocks", "-XX:+UseSerialGC -Xbatch -XX:-TieredCompilation Frozen"]
        .map(|java| flight.host.enter(&jdk.java(java)).start_ready());
    let daemon = flight.start("");
    for jvm in &mut jvms {
        daemon.process.await_tracing(jvm);
        jvm.send_line("");
    }
    daemon.await_sum("jvmscope_thread_dumps_total", &[], 2.0);
    let dumped_ns = now_ns();
    wait_until("both JVMs are recorded for a while longer", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        flight.stretches().iter().all(|stretch| super::end_ns(stretch) > dumped_ns + 2_000_000_000)
    });
    jvms[1].signal_inside(Signal::STOP);
    let stretches = flight.stretches();
    for (stretch, words) in stretches.iter().zip(["Java-level deadlock", "Frozen.spin"]) {
        let dump = std::fs::read_to_string(stretch["thread_dumps"][0]["path"].as_str().unwrap()).unwrap();
        assert!(dump.contains(words), "{dump}");
    }
    let range = format!(
        "--from {} --to {}",
        time_of_day(dumped_ns / 1_000_000),
        time_of_day(dumped_ns / 1_000_000 + 1000)
    );
    let [deadlocked, frozen] =
        ["Deadlocks", "Frozen"].map(|class| flight.json(&format!("{range} --main-class {class}")));
    assert!(says(&deadlocked, &["Deadlock in pid", "Deadlocks$Left"]), "{deadlocked}");
    let waits =
        flight.report("--from 0s --main-class Deadlocks --by lock --format folded").succeeded().stdout;
    assert!(["Deadlocks$Left ", "ReentrantLock "].iter().all(|class| waits.contains(class)), "{waits}");
    assert!(says(&frozen, &["A safepoint has lasted 1000.0 ms"]), "{frozen}");
}
