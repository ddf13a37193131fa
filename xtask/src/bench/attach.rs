//! The time from starting jvmscope to reading its first event, from a JVM that makes a call every millisecond.

use std::process::Stdio;
use std::time::Instant;

use anyhow::Result;

use super::running::Running;
use super::table::Row;
use super::{Setup, median};

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    eprintln!("xtask: attach");
    let mut jvm = Running::start(setup.java().arg("Ticker"), Stdio::null())?;
    jvm.await_message("READY")?;
    let mut samples = Vec::new();
    for _ in 0..setup.sized(15, 3) {
        let started = Instant::now();
        let mut tracer = Running::start(&mut setup.jvmscope(jvm.pid()), Stdio::piped())?;
        tracer.read_line()?;
        samples.push(started.elapsed().as_secs_f64() * 1e3);
        tracer.interrupt()?;
    }
    let millis = median(samples);
    let row = Row::new("From exec to the first printed event", format!("{millis:.0} ms"));
    Ok(vec![row.target("within 100 ms", millis <= 100.0)])
}
