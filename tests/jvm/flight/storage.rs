//! The flight recorder's folder, when the daemon is killed, the disk is full, or the limits are reached.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use super::{Flight, end_ns, now_ns};
use crate::harness::{Jdk, Launch, seeded, wait_until};

const BUSY: &str = "-Xmx32m -Xmn8m Service";

#[test]
fn all_that_a_killed_daemon_had_written_opens_and_the_next_carries_on_after_a_gap() {
    let (flight, mut random) = (Flight::new(), seeded());
    let _jvm = flight.host.enter(&Jdk::jdk17().java(BUSY)).start_ready();
    let mut ends = Vec::new();
    for _ in 0..3 {
        let daemon = flight.start("");
        flight.await_recorded(now_ns());
        flight.serve("").run().assert_refused(1, &["another jvmscope is recording there"]);
        std::thread::sleep(Duration::from_millis(random.u64(..2000)));
        let flushed_ns = end_ns(flight.stretches().last().unwrap());
        daemon.process.signal_inside(Signal::KILL);
        daemon.process.wait();
        ends.push(end_ns(flight.stretches().last().unwrap()));
        assert!(ends[ends.len() - 1] >= flushed_ns);
    }
    // A crash of the host can leave a part of a chunk, or an empty file.
    let windows = flight.files(".jvms");
    let whole = fs::read(&windows[1]).unwrap();
    fs::write(&windows[1], [&whole[..], &whole[..random.usize(1..100)]].concat()).unwrap();
    for window in &windows {
        Jdk::jdk17().jvmscope("report").arg(window).run().succeeded();
    }
    fs::write(windows[2].to_str().unwrap().replace("Z-", "Z-9"), "").unwrap();

    let (stretches, overview) = (flight.stretches(), flight.json("--from 0s"));
    assert_eq!(Vec::from_iter(stretches.iter().map(end_ns)), ends);
    let gaps = overview["gaps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|gap| [gap["time_ns"].as_u64().unwrap(), end_ns(gap) / 1_000_000]);
    let between = ends
        .iter()
        .zip(&stretches[1..])
        .map(|(end_ns, next)| [*end_ns, next["time_ns"].as_u64().unwrap() / 1_000_000]);
    assert_eq!(Vec::from_iter(gaps), Vec::from_iter(between), "{overview}");
    assert!(
        overview["findings"][0].as_str().unwrap().contains("has a gap") && overview["jvm_count"] == 1,
        "{overview}"
    );
    // The fixture allocates 8 MB a second at most, and the rate is over the recorded time alone.
    let recorded_ns = stretches.iter().map(|stretch| stretch["duration_ns"].as_f64().unwrap()).sum::<f64>();
    let rate = overview["measures"][0]["total"].as_f64().unwrap() * 1e3 / recorded_ns;
    assert!(
        overview["findings"].to_string().contains(&format!("or {rate:.1} MB a second")),
        "{rate} {overview}"
    );
    assert!(flight.report("--from 0s --view timeline").succeeded().stdout.contains("-- not recorded"));
    let at =
        |unix_ns: u64| format!("{}ms", (unix_ns - stretches[0]["time_ns"].as_u64().unwrap()) / 1_000_000);
    let in_gap = format!("--from {} --to {}", at(ends[0] + 20_000_000), at(ends[0] + 40_000_000));
    flight.report(&in_gap).assert_refused(1, &["lies in a gap"]);
}

#[test]
fn a_full_disk_stops_the_recording_and_not_the_metrics() {
    let flight = Flight::new();
    let in_folder = |script: &str| {
        flight.host.enter(Jdk::jdk17().command("sh", "-c").arg(script).arg(flight.folder())).run()
    };
    in_folder(r#"mkdir "$0" && mount -t tmpfs -o size=2m none "$0""#).succeeded();
    let _jvm = flight.host.enter(&Jdk::jdk17().java(BUSY)).start_ready();
    let daemon = flight.start("--retain 1h");
    flight.await_recorded(now_ns());
    // A JVM that comes now needs a new file, and so a new block.
    in_folder(r#"cat /dev/zero >"$0/filler""#).exited(1);
    let flushed_ns = end_ns(&flight.stretches()[0]);
    let _second = flight.host.enter(&Jdk::jdk17().java(BUSY)).start_ready();
    daemon.await_sum("jvmscope_recording_errors_total", &[], 1.0);
    assert_eq!(daemon.sum("jvmscope_recording", &[]), Some(0.0));
    let collections = daemon.sum("jvm_gc_duration_seconds_count", &[]).unwrap();
    daemon.await_sum("jvm_gc_duration_seconds_count", &[], collections + 1.0);
    assert!(end_ns(&flight.stretches()[0]) >= flushed_ns && flight.json("--from 0s")["lost"] == 0);

    in_folder(r#"rm "$0/filler""#).succeeded();
    daemon.await_sum("jvmscope_recording", &[], 1.0);
    flight.await_recorded(now_ns());
    assert!(!flight.json("--from 0s")["gaps"].is_null());
    daemon.process.interrupt_inside().assert_says_once(&["the recording has stopped", "No space left"]);
}

#[test]
fn the_oldest_windows_go_and_no_other_file_does() {
    let flight = Flight::new();
    let _jvm = flight.host.enter(&Jdk::jdk17().java(BUSY)).start_ready();
    let daemon = flight.start("--retain 10s --max-size 1M");
    flight.await_recorded(now_ns());
    let first = flight.files(".jvms").remove(0);
    let name = first.file_name().unwrap().to_str().unwrap();
    let of_another_folder = format!("{}00000000.jvms", &name[..name.len() - "00000000.jvms".len()]);
    let others =
        ["keep.jvms".into(), format!("{name}.bak"), of_another_folder].map(|name| flight.folder().join(name));
    others.iter().for_each(|other| _ = fs::copy(&first, other).unwrap());
    fs::write(flight.folder().join("large"), vec![0; 2 << 20]).unwrap();
    wait_until("the first window is too old", || !first.exists());
    assert!(others.iter().all(|other| other.exists()) && flight.folder().join("large").exists());
    assert!(
        daemon
            .sum("jvmscope_recording_size_bytes", &[])
            .is_some_and(|bytes| (1.0..=1048576.0).contains(&bytes))
    );
    assert_eq!(daemon.process.interrupt_inside().messages_with(&["warning"]), [""; 0]);
}
