//! With every probe attached: the descriptors that jvmscope holds, and how long it takes to let go.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::Result;

use super::Setup;
use super::running::Running;
use super::table::Row;

const SCRIPT: &str = "global n; probe hotspot.** { n++ }";

pub fn measure(setup: &Setup) -> Result<Vec<Row>> {
    eprintln!("xtask: sites");
    let arguments = ["-XX:+DTraceMonitorProbes", "-XX:+DTraceAllocProbes", "Ticker"];
    let mut jvm = Running::start(setup.java().args(arguments), Stdio::null())?;
    jvm.await_message("READY")?;
    let (mut descriptors, mut seconds) = (0, 0.0_f64);
    for _ in 0..setup.sized(5, 1) {
        let mut jvmscope = Command::new(&setup.binary);
        jvmscope.args(["-p", &jvm.pid().to_string(), "-e", SCRIPT]);
        let mut tracer = Running::start(&mut jvmscope, Stdio::null())?;
        tracer.await_message("tracing pid")?;
        descriptors = descriptors.max(fs::read_dir(format!("/proc/{}/fd", tracer.pid()))?.count());
        let interrupted = Instant::now();
        tracer.interrupt()?;
        seconds = seconds.max(interrupted.elapsed().as_secs_f64());
    }
    Ok(vec![
        Row::new("Every site attached, descriptors open", descriptors.to_string())
            .target("within 256", descriptors <= 256),
        Row::new("Every site attached, from Ctrl-C to exit", format!("{seconds:.2} s"))
            .target("within 2 s", seconds <= 2.0),
    ])
}
