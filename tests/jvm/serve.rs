//! `serve`: its metrics against the JVM's MXBeans, and its conduct as a server.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use crate::containers::{OVERLAY, OVERLAY_JAVA, OVERLAY_LIBJVM, container, run_beside};
use crate::harness::{Daemon, Host, Jdk, Launch, Process, get, wait_until};

const COLLECTIONS: &str = "jvm_gc_duration_seconds_count";
const LOCK_WAITS: &str = "jvm_lock_wait_duration_seconds_count";

/// `Beans`, at its DONE, and a daemon that has watched it since its READY.
pub fn watch_beans(host: &Host, jdk: Jdk, options: &str) -> (Process, Daemon) {
    let mut jvm = host.enter(&jdk.java(&format!("-Xms128m -Xmx128m -Xmn16m {options} Beans"))).start_ready();
    let daemon = Daemon::start(host, "");
    jvm.send_line("");
    jvm.await_output("DONE\n");
    (jvm, daemon)
}

/// The fields of each fact with this name.
pub fn reported(jvm: &Process, fact: &str) -> Vec<(String, Vec<f64>)> {
    let parse = |line: &str| {
        let mut fields = line.strip_prefix(fact)?.trim_start().split('=');
        Some((fields.next()?.to_owned(), fields.map(|number| number.parse().unwrap()).collect()))
    };
    jvm.stdout().lines().filter_map(parse).collect()
}

/// Readings come each second, so one that has seen the JVM's last class has seen the rest.
fn assert_counters_agree(jvm: &Process, daemon: &Daemon) {
    let [classes, threads] = ["CLASSES", "THREADS"].map(|name| jvm.fact(name).parse::<f64>().unwrap());
    let loaded = daemon.await_sum("jvm_class_loaded_total", &[], classes);
    assert!(loaded <= classes + 10.0, "{loaded} classes, and the JVM has {classes}");
    assert_eq!(daemon.sum("jvm_thread_count", &[]), Some(threads));
    assert_eq!(daemon.sum("jvm_thread_count", &["daemon=\"false\""]), Some(1.0));
    assert_eq!(daemon.sum("jvm_memory_limit_bytes", &["type=\"heap\""]), Some((128 << 20) as f64));
}

on_jdks!(metrics_agree_with_the_mxbeans);
fn metrics_agree_with_the_mxbeans(jdk: Jdk) {
    for collector in ["G1", "Parallel", "Serial"] {
        let host = Host::new();
        let (jvm, daemon) = watch_beans(&host, jdk, &format!("-XX:+Use{collector}GC"));
        assert_counters_agree(&jvm, &daemon);
        let identity = format!("pid=\"{}\",main_class=\"Beans\"", jvm.host_pid());
        for (name, counts) in reported(&jvm, "COLLECTOR") {
            let counted = daemon.sum(COLLECTIONS, &[&identity, &format!("jvm_gc_name=\"{name}\"")]);
            assert_eq!(counted.unwrap_or(0.0), counts[0], "{name}");
        }
        for (name, used) in reported(&jvm, "POOL") {
            let labels = [&format!("pool_name=\"{name}\""), "type=\"heap\""];
            assert_eq!(daemon.sum("jvm_memory_used_after_last_gc_bytes", &labels), Some(used[0]), "{name}");
        }
        // The JDK's own code may wait for a lock too.
        assert!((7.0..10.0).contains(&daemon.sum(LOCK_WAITS, &[]).unwrap()));
        assert!(daemon.sum("jvm_safepoint_duration_seconds_count", &[]) >= Some(6.0));
        assert_eq!(daemon.process.interrupt_inside().messages_with(&["warning"]), [""; 0]);
    }
}

on_jdks!(zgcs_cycles_and_pauses_are_counted: jdk17, jdk25);
fn zgcs_cycles_and_pauses_are_counted(jdk: Jdk) {
    let host = Host::new();
    // It then collects only when it is asked to.
    let mut jvm = host.enter(&jdk.java("-XX:+UseZGC -Xms2g -Xmx2g -XX:-ZProactive Beans")).start_ready();
    let daemon = Daemon::start(&host, "");
    jvm.send_line("");
    jvm.await_output("DONE\n");
    for kind in ["Cycles", "Pauses"] {
        let beans = reported(&jvm, "COLLECTOR").into_iter().filter(|(name, _)| name.ends_with(kind));
        let expected = beans.map(|(_, counts)| counts[0]).sum();
        assert_eq!(daemon.await_sum(COLLECTIONS, &[&format!("{kind}\"")], expected), expected, "{kind}");
    }
}

#[test]
fn a_jdk_without_probes_has_its_histograms() {
    let host = Host::new();
    let (jvm, daemon) = watch_beans(&host, Jdk::without_probes(), "-XX:+UseG1GC");
    assert_counters_agree(&jvm, &daemon);
    for (name, counts) in reported(&jvm, "COLLECTOR").iter().filter(|(_, counts)| counts[1] > counts[0]) {
        daemon.await_sum("jvm_gc_duration_seconds_bucket", &[name, "+Inf"], counts[1] - counts[0]);
    }
    assert_eq!(daemon.sum("jvm_info", &["source=\"probes\""]), Some(1.0));
    assert!(daemon.sum(LOCK_WAITS, &[]) >= Some(1.0));
}

#[test]
fn a_stripped_jdk_without_probes_is_served_from_its_counters() {
    for collector in ["G1", "Parallel", "Serial"] {
        let host = Host::new();
        let (jvm, daemon) = watch_beans(&host, Jdk::stripped(), &format!("-XX:+Use{collector}GC"));
        assert_counters_agree(&jvm, &daemon);
        for (name, counts) in reported(&jvm, "COLLECTOR") {
            assert_eq!(
                daemon.sum(COLLECTIONS, &[&format!("jvm_gc_name=\"{name}\"")]),
                Some(counts[1]),
                "{name}"
            );
        }
        assert_eq!(daemon.sum("jvm_info", &["source=\"counters\"", collector]), Some(1.0));
        assert_eq!(daemon.sum(LOCK_WAITS, &[]), None);
    }
}

#[test]
fn a_concurrent_collectors_counters_give_its_pauses_or_nothing() {
    for options in ["-XX:+UseZGC", "-XX:+UseZGC -XX:+ZGenerational", "-XX:+UseShenandoahGC"] {
        let host = Host::new();
        let mut jvm = host
            .enter(&Jdk::stripped().java(&format!("{options} -Xmx2g -XX:-ZProactive Beans")))
            .start_ready();
        jvm.send_line("");
        jvm.await_output("DONE\n");
        let daemon = Daemon::start(&host, "");
        if options.contains("Shenandoah") {
            assert_eq!(daemon.sum(COLLECTIONS, &[]), None);
            continue;
        }
        for (name, counts) in reported(&jvm, "COLLECTOR").iter().filter(|(name, _)| name.ends_with("Pauses"))
        {
            assert!(daemon.sum(COLLECTIONS, &[&format!("\"{name}\"")]) >= Some(counts[1]), "{name}");
        }
    }
}

#[test]
fn cms_starts_from_zero() {
    let host = Host::new();
    let _jvm = host.enter(&Jdk::jdk11().java("-XX:+UseConcMarkSweepGC Tally 1")).start_ready();
    let daemon = Daemon::start(&host, "");
    assert_eq!(
        ["ParNew", "ConcurrentMarkSweep"].map(|name| daemon.sum(COLLECTIONS, &[name])),
        [Some(0.0); 2]
    );
}

#[test]
fn a_jvm_without_counters_is_served_from_its_probes() {
    let host = Host::new();
    let (_jvm, daemon) = watch_beans(&host, Jdk::jdk17(), "-XX:+UseG1GC -XX:-UsePerfData");
    assert_eq!(daemon.await_sum(COLLECTIONS, &["Old"], 3.0), 3.0);
    assert_eq!(daemon.sum("jvm_thread_started_total", &[]), Some(7.0));
    daemon.await_sum("jvm_thread_count", &["daemon=\"false\"", "runnable"], 1.0);
}

#[test]
fn a_jvm_that_probes_cannot_reach_is_served_from_its_counters() {
    let host = Host::new();
    let jvm = host.enter(&container(Jdk::jdk21(), OVERLAY, OVERLAY_JAVA, 1)).start_ready();
    run_beside(&jvm, &format!("touch {OVERLAY_LIBJVM}"));
    let daemon = Daemon::start(&host, "");
    assert_eq!(daemon.sum("jvm_info", &["source=\"counters\""]), Some(1.0));
    daemon.process.interrupt_inside().assert_says_once(&["overlay", "only its counters"]);
}

#[test]
fn a_launched_jvm_is_served() {
    let mut daemon =
        Daemon::of(&mut Jdk::jdk17().jvmscope("serve --listen 0 -- java -XX:+UseParallelGC Beans"));
    daemon.process.send_line("");
    assert_eq!(daemon.await_sum(COLLECTIONS, &["PS MarkSweep"], 4.0), 4.0);
    assert_eq!(daemon.sum("jvm_info", &["main_class=\"Beans\"", "collector=\"Parallel\""]), Some(1.0));
    daemon.process.finish().succeeded();
}

#[test]
fn totals_outlast_a_jvm_and_then_expire() {
    let host = Host::new();
    let [patient, hasty] = ["1h", "1s"].map(|time| Daemon::start(&host, &format!("--expire-after {time}")));
    let jvm = host.enter(&Jdk::jdk17().java("-XX:+UseG1GC Tally 4")).start_ready();
    patient.process.await_tracing(&jvm);
    hasty.process.await_tracing(&jvm);
    jvm.finish().succeeded();
    wait_until("it has expired", || !hasty.scrape().contains("pid="));
    wait_until("it has exited", || patient.sum("jvmscope_jvms", &[]) == Some(0.0));
    assert_eq!((patient.sum(COLLECTIONS, &["Old"]), patient.sum("jvm_info", &[])), (Some(4.0), None));
}

#[test]
fn a_storm_of_lock_waits_is_shed_and_counted_and_the_probes_come_back() {
    let host = Host::new();
    let mut jvm = host.enter(&Jdk::jdk17().java("-XX:+UseG1GC LockStorm")).start_ready();
    let daemon = Daemon::start(&host, "");
    let links = daemon.process.links_inside();
    jvm.send_line("");
    daemon.await_sum("jvmscope_shed_total", &["probes=\"locks\""], 1.0);
    wait_until("the probes are out of the JVM", || daemon.process.links_inside() < links);
    jvm.send_line("");
    jvm.await_output("CALM\n");
    wait_until("they are back", || daemon.process.links_inside() == links);
    // The window in which they came back may still be followed by one more gap.
    std::thread::sleep(std::time::Duration::from_millis(200));
    wait_until("they are back for good", || daemon.process.links_inside() == links);
    let waits = daemon.sum(LOCK_WAITS, &[]).unwrap();
    jvm.send_line("");
    daemon.await_sum(LOCK_WAITS, &[], waits + 1.0);
    daemon.await_sum("jvmscope_shed_seconds_total", &["probes=\"locks\""], 0.2);
    assert_eq!(daemon.sum("jvmscope_shed_total", &["probes=\"pauses\""]), Some(0.0));
    daemon.process.interrupt_inside().assert_says_once(&["locks", "shed"]);
}

#[test]
fn stalled_clients_hold_up_neither_a_scrape_nor_the_stream() {
    let host = Host::new();
    let daemon = Daemon::start(&host, "");
    let stall = |request: &str| {
        let mut connection = TcpStream::connect(&daemon.address).unwrap();
        connection.write_all(request.as_bytes()).unwrap();
        connection
    };
    let _stalled: Vec<_> =
        ["", "GET /metr", "GET /metrics HTTP/1.1\r\n\r\n"].repeat(60).into_iter().map(stall).collect();
    let jvm = host.enter(&Jdk::jdk17().java("-XX:+UseG1GC Tally 2")).start_ready();
    daemon.process.await_tracing(&jvm);
    jvm.finish().succeeded();
    assert_eq!(daemon.await_sum(COLLECTIONS, &[], 2.0), 2.0);
    assert!(daemon.sum("process_open_fds", &[]) < Some(120.0));
    let status = |path: &str| get(&format!("http://{}{path}", daemon.address), &[]).unwrap().0;
    assert_eq!(["/healthz", "/metrics?a=b", "/"].map(status), [200, 200, 404]);
}

#[test]
fn a_selection_is_said_to_lower_the_figures() {
    let host = Host::new();
    let daemon = Daemon::start(&host, "--thread main");
    daemon.process.interrupt_inside().assert_says_once(&["only the selected events"]);
}

#[test]
fn an_address_that_is_wrong_or_taken_is_refused() {
    let (host, taken) = (Host::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let serve = |options: &str| host.enter(&Jdk::jdk17().jvmscope(&format!("serve {options}"))).run();
    serve(&format!("--listen {}", taken.local_addr().unwrap())).assert_refused(1, &["in use", "--listen"]);
    serve("--listen 127.0.0.1").assert_refused(2, &["127.0.0.1:9464"]);
    serve("--listen 0 --json").assert_refused(2, &["--json"]);
}

on_jdks!(resources_agree_with_the_mxbeans: jdk8, jdk11, jdk17, jdk21, jdk25, jdk27, without_probes);
fn resources_agree_with_the_mxbeans(jdk: Jdk) {
    // The fixture loads and compiles a little after it has asked.
    const SLACK_BYTES: f64 = (1 << 20) as f64;
    let mut jvm = jdk.java("-XX:+UseG1GC -Xmx256m Resources").start_ready();
    let daemon = Daemon::of(&mut jdk.jvmscope(&format!("serve --listen 127.0.0.1:0 -p {}", jvm.pid())));
    daemon.await_sum("jvm_memory_allocated_bytes_total", &[], (8 << 20) as f64);
    for (name, sizes) in reported(&jvm, "POOL") {
        let of = |metric| daemon.sum(metric, &[&format!("\"{name}\"")]);
        assert!((of("jvm_memory_used_bytes").unwrap() - sizes[0]).abs() <= SLACK_BYTES, "{name}");
        let limit = of("jvm_memory_limit_bytes").or(of("jvm_memory_heap_pool_limit_bytes"));
        assert_eq!(limit.unwrap_or(-1.0), sizes[2], "{name}");
    }
    for (name, sizes) in reported(&jvm, "BUFFERS") {
        let metrics = ["jvm_buffer_count", "jvm_buffer_memory_used_bytes", "jvm_buffer_memory_limit_bytes"];
        assert_eq!(metrics.map(|metric| daemon.sum(metric, &[&name]).unwrap())[..], sizes[..], "{name}");
    }
    let in_state = |state| daemon.sum("jvm_thread_count", &["\"false\"", &format!("state=\"{state}\"")]);
    assert_eq!(["blocked", "waiting", "timed_waiting"].map(in_state), [2.0, 3.0, 4.0].map(Some));
    jvm.send_line("");
    assert_eq!(daemon.await_sum("jvm_exceptions_total", &[], 50.0), 50.0);
}
