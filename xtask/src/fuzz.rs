//! Runs the property tests again and again, each time with a new seed, under caps on memory and time.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::suite::JvmTests;
use crate::workspace;

const CAPS: [&str; 5] = ["timeout", "--signal=KILL", "300", "prlimit", "--data=2000000000"];

/// What is fuzzed, its test binary, and the tests in that.
const SUBJECTS: [(&str, &str, &[&str]); 9] = [
    ("scripts", "observer_script", &["never_panic"]),
    ("USDT operands", "jvmscope", &["whatever_parses"]),
    ("recordings", "recording", &["nonsense", "a_replay"]),
    ("the agent's buffers", "jvmscope", &["whatever_the_jvm_writes"]),
    ("counters files", "jvmscope", &["hotspot::perf_counters"]),
    ("class files", "rewrite", &["a_damaged_class"]),
    ("the kernel's stack walker", "walk", &["arbitrary::"]),
    ("snapshots of JVMs", "jvmscope", &["a_damaged_snapshot"]),
    ("the HotSpot reader", "jvm", &["hostile::arbitrary_memory"]),
];

/// Optimised, and with overflow checks.
fn unit_tests(sh: &Shell) -> Result<Vec<(String, PathBuf)>> {
    let messages =
        cmd!(sh, "cargo test --locked --profile fuzz --no-run --message-format=json-render-diagnostics")
            .args(
                ["jvmscope", "observer-agent", "observer-ebpf", "observer-events", "observer-script"]
                    .map(|package| format!("--package={package}")),
            )
            .args(["--lib", "--test=recording", "--test=rewrite", "--test=walk"])
            .read()?;
    let messages = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["profile"]["test"] == true);
    Ok(messages
        .filter_map(|message| {
            Some((message["target"]["name"].as_str()?.into(), message["executable"].as_str()?.into()))
        })
        .collect())
}

pub fn run(sh: &Shell, minutes: u64, first_seed: Option<u64>) -> Result<()> {
    let (binaries, jvm_tests) = (unit_tests(sh)?, JvmTests::build(sh, &workspace::release_binary(sh)?)?);
    let first_seed = first_seed.unwrap_or(SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
    let (began, mut spent) = (Instant::now(), [(Duration::ZERO, 0); SUBJECTS.len()]);
    eprintln!("xtask: fuzzing for {minutes} minutes, from seed {first_seed}");
    while began.elapsed().as_secs() < 60 * minutes {
        // Each gets an equal share of the time.
        let ((time, seeds), (subject, name, filters)) =
            spent.iter_mut().zip(SUBJECTS).min_by_key(|((time, _), _)| *time).context("nothing to fuzz")?;
        let (seed, started) = (first_seed + *seeds, Instant::now());
        let command = match binaries.iter().find(|(known, _)| known == name) {
            Some((_, binary)) => {
                sh.cmd(CAPS[0]).args(&CAPS[1..]).arg(binary).env("PROPTEST_RNG_SEED", seed.to_string())
            }
            // These tests put jvmscope under caps themselves.
            None => jvm_tests.command(sh, &[format!("JVMSCOPE_SEED={seed}")]),
        };
        let output = command.args(filters).arg("--test-threads=1").quiet().ignore_status().output()?;
        let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success() && !printed.contains("ok. 0 passed"),
            "{printed}\n{subject} failed ({}); repeat it with `cargo xtask fuzz --seed {seed}`",
            output.status
        );
        (*time, *seeds) = (*time + started.elapsed(), *seeds + 1);
    }
    for ((subject, ..), (time, seeds)) in SUBJECTS.into_iter().zip(spent) {
        println!("{subject}: {seeds} seeds in {} s, no failure", time.as_secs());
    }
    Ok(())
}
