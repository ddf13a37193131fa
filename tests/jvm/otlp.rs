//! `serve --otlp`, against mock collectors on loopback.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::{Daemon, Host, Jdk, Launch, Process, Scratch, print_figure, repository};

const SENT: &str = "jvmscope_otlp_sent_profiles_total";
const REJECTED: &str = "jvmscope_otlp_rejected_profiles_total";
const FAILED: &str = "jvmscope_otlp_failed_requests_total";

struct Collector(Process);

impl Collector {
    fn start(answers: &str, certificates: Option<&Scratch>) -> Collector {
        let mut python = Jdk::jdk17().command("python3", "-uB");
        python.arg(repository("tests/fixtures/collector.py")).arg(answers);
        Collector(python.args(certificates.map(Scratch::path)).start_ready())
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.0.fact("PORT"))
    }

    fn requests(&self) -> Vec<Value> {
        self.0.stdout().lines().skip(2).map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The names of the `variables` are without their common start.
fn serve(options: &str, variables: &[(&str, &str)]) -> Command {
    let mut serve = Jdk::jdk17().jvmscope(&format!("serve --listen 127.0.0.1:0 {options}"));
    serve.envs(variables.iter().map(|(name, value)| (format!("OTEL_EXPORTER_OTLP_{name}"), value)));
    serve
}

fn list<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().unwrap_or_else(|| panic!("no {key} in {value}"))
}

/// Gives the CPU time, the elapsed time, the bytes allocated and the time waited for locks.
fn totals(options: &str, recording: &Path) -> [u64; 4] {
    let report = Jdk::jdk17().jvmscope(&format!("report --json {options}")).arg(recording).run().succeeded();
    let report: Value = serde_json::from_str(&report.stdout).unwrap();
    let measured =
        |name: &str| &list(&report, "measures").iter().find(|row| row["measure"] == name).unwrap()["total"];
    [&report["cpu_ns"], &report["elapsed_ns"], measured("alloc"), measured("lock")]
        .map(|total| total.as_u64().unwrap())
}

/// A JVM's end sends its profiles at once.
fn run_a_jvm(host: &Host, daemons: &[&Daemon]) {
    let mut jvm = host.enter(&Jdk::jdk17().java("Night 300")).start_ready();
    let pids = Vec::from_iter(daemons.iter().map(|daemon| daemon.process.await_tracing(&jvm)));
    jvm.send_line("");
    jvm.await_output("WAITED_NS");
    jvm.signal_inside(rustix::process::Signal::KILL);
    daemons.iter().for_each(|daemon| daemon.process.await_output(&format!("pid {} has ended", pids[0])));
}

#[test]
fn profiles_of_several_intervals_add_up_to_the_recording_through_retries() {
    let (host, jdk, scratch) = (Host::new(), Jdk::jdk17(), Scratch::new());
    let collector = Collector::start("503 hangup", None);
    let mut jvm = host.enter(&jdk.java("-Xmx256m -Dkey=hunter2 Night 2000 hunter2")).start_ready();
    let folder = scratch.join("flight");
    let options = format!("--otlp http://{} --record {}", collector.address(), folder.display());
    let mut command = serve(
        &options,
        &[("COMPRESSION", "gzip"), ("HEADERS", "a=1"), ("PROFILES_HEADERS", "X-Team=a%2Cb, b = 2=")],
    );
    let daemon = Daemon::of(&mut host.enter(command.env("OTEL_RESOURCE_ATTRIBUTES", "region=far%20north")));
    let pid = daemon.process.await_tracing(&jvm);
    jvm.send_line("");
    jvm.await_output("DONE\n");
    daemon.await_sum(SENT, &[], 1.0);
    assert_eq!([FAILED, REJECTED].map(|metric| daemon.sum(metric, &[])), [Some(2.0), Some(0.0)]);
    daemon.process.interrupt_inside().assert_says_once(&["cannot send profiles", "503"]);

    let requests = collector.requests();
    assert!(
        requests.len() >= 4
            && requests[..2].iter().all(|failed| failed["profiles"] == requests[2]["profiles"])
    );
    assert!(requests[1]["at"].as_f64().unwrap() - requests[0]["at"].as_f64().unwrap() >= 2.0);
    let headers = &requests[0]["headers"];
    assert!(headers["x-team"] == "a,b" && headers["b"] == "2=" && headers["a"].is_null(), "{headers}");
    assert!(headers["content-type"] == "application/x-protobuf" && headers["content-encoding"] == "gzip");
    assert_eq!(requests[0]["path"], "/v1development/profiles");
    assert!(!collector.0.stdout().contains("hunter2"));

    let profiles = Vec::from_iter(requests[2..].iter().flat_map(|request| list(request, "profiles")));
    assert_eq!(
        HashSet::<&Value>::from_iter(profiles.iter().map(|profile| &profile["id"])).len(),
        profiles.len()
    );
    let resource = &profiles[0]["resource"];
    assert!(resource["service.name"] == "Night" && resource["process.pid"] == pid, "{resource}");
    assert!(resource["region"] == "far north" && resource["process.executable.name"] == "java", "{resource}");

    // A report of the folder clips the samples that reach beyond its ends, and one of its only file does not.
    let mut files = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let file = files.find(|path| path.extension().is_some_and(|extension| extension == "jvms")).unwrap();
    let [whole, clipped] = [totals("", &file), totals("--from 0s", &folder)];
    for (at, (kind, frames, thread)) in [
        ("cpu/nanoseconds", ";Night.spike(Night.java:1", "main"),
        ("wall/nanoseconds", ";Night.main(", "main"),
        ("alloc_space/bytes", ";Night.burst(Night.java:50);long[]", "main"),
        ("delay/nanoseconds", ";Night$Gate", "convoy-"),
    ]
    .into_iter()
    .enumerate()
    {
        let of_kind = profiles.iter().filter(|profile| profile["type"] == kind);
        let samples = Vec::from_iter(of_kind.flat_map(|profile| list(profile, "samples")));
        let is_planted = |sample: &&Value| {
            format!(";{}", sample["stack"].as_str().unwrap()).contains(frames)
                && sample["thread.name"].as_str().unwrap().starts_with(thread)
        };
        assert!(samples.iter().any(is_planted), "{kind}: {samples:?}");
        let sent: u64 = samples.iter().map(|sample| sample["value"].as_u64().unwrap()).sum();
        print_figure(format_args!(
            "{kind}: {sent} sent, {} recorded, {} in the folder",
            whole[at], clipped[at]
        ));
        assert_eq!(sent, whole[at], "{kind}");
        assert!((sent - sent / 10..=sent).contains(&clipped[at]), "{kind}");
    }
}

#[test]
fn what_is_rejected_is_counted_and_not_sent_again_and_no_secret_is_logged() {
    let (host, collector) = (Host::new(), Collector::start("partial 500", None));
    let url = format!("http://me:hunter%402@{}/hunter3?key=hunter4", collector.address());
    let daemon = Daemon::of(&mut host.enter(&serve("-v --otlp", &[("ENDPOINT", &url)])));
    run_a_jvm(&host, &[&daemon]);
    run_a_jvm(&host, &[&daemon]);
    daemon.await_sum(REJECTED, &[], 2.0);
    let counted = [SENT, REJECTED, FAILED].map(|metric| daemon.sum(metric, &[]).unwrap() as usize);
    let log = daemon.process.interrupt_inside();
    log.assert_says_once(&["rejected 1 of", "no room for *** *** at /***/v1development/profiles?key=***"]);
    assert!(!log.stderr.contains("hunter"), "{}", log.stderr);

    let requests = collector.requests();
    let ids = Vec::from_iter(
        requests.iter().flat_map(|request| list(request, "profiles")).map(|profile| &profile["id"]),
    );
    assert_eq!(HashSet::<&&Value>::from_iter(&ids).len(), ids.len());
    let [first, second] = [0, 1].map(|at| list(&requests[at], "profiles").len());
    assert_eq!(counted[1..], [1 + second, 0]);
    // On a slow machine, an interval may end while a JVM runs.
    assert!(counted[0] == first - 1 || requests.len() > 2, "{counted:?}");
    assert_eq!(requests[0]["path"], "/hunter3/v1development/profiles?key=hunter4");
    assert_eq!(requests[0]["headers"]["authorization"], "Basic bWU6aHVudGVyQDI=");
}

#[test]
fn a_stalled_collector_holds_up_neither_the_metrics_nor_the_end() {
    let (host, collector) = (Host::new(), Collector::start("stall", None));
    let daemon = Daemon::of(
        &mut host.enter(&serve(&format!("--otlp http://{}", collector.address()), &[("TIMEOUT", "0")])),
    );
    run_a_jvm(&host, &[&daemon]);
    collector.0.await_output("stall");
    let service = host.enter(&Jdk::jdk17().java("Service")).start_ready();
    let label = format!("pid=\"{}\"", daemon.process.await_tracing(&service));
    daemon.await_sum("jvm_info", &[&label], 1.0);
    assert!(
        daemon.sum("jvmscope_otlp_queue_size_bytes", &[]) > Some(0.0) && daemon.sum(SENT, &[]) == Some(0.0)
    );
    daemon.process.interrupt_inside().assert_says_once(&["the collector has not taken the last"]);
}

#[test]
fn both_sides_of_tls_are_checked_and_a_late_answer_is_retried() {
    let (host, keys) = (Host::new(), Scratch::new());
    for name in ["server", "client"] {
        let options = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        );
        Jdk::jdk17().command("openssl", &options).current_dir(keys.path()).run().succeeded();
    }
    let collector = Collector::start("stall", Some(&keys));
    let serve_with = |files: [&str; 3]| {
        let [roots, chain, key] = files.map(|name| keys.join(name).display().to_string());
        let variables = [
            ("CERTIFICATE", &*roots),
            ("CLIENT_CERTIFICATE", &chain),
            ("CLIENT_KEY", &key),
            ("TIMEOUT", "2000"),
        ];
        host.enter(&serve(&format!("--otlp https://{}", collector.address()), &variables))
    };
    serve_with(["server.pem", "client.pem", "server.key"])
        .run()
        .assert_refused(2, &["CLIENT_KEY must be the key"]);
    let grpc = serve(&format!("--otlp https://{}", collector.address()), &[("PROTOCOL", "grpc")]);
    host.enter(&grpc).run().assert_refused(2, &["only http/protobuf"]);

    let trusting = Daemon::of(&mut serve_with(["server.pem", "client.pem", "client.key"]));
    let wary = Daemon::of(&mut serve_with(["client.pem", "client.pem", "client.key"]));
    run_a_jvm(&host, &[&trusting, &wary]);
    trusting.await_sum(SENT, &[], 1.0);
    trusting.process.await_output("timeout");
    wary.process.await_output("invalid peer certificate");
    assert_eq!(wary.sum(SENT, &[]), Some(0.0));
}
