//! Says in the metrics and in the log whether the recording goes on.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use observer_events::notice;

use crate::fleet::SharedFleet;
use crate::fleet::metrics::Metric;

const fn metric(kind: &'static str, name: &'static str, help: &'static str) -> Metric {
    Metric { name, kind, help }
}

const IS_RECORDING: Metric =
    metric("gauge", "jvmscope_recording", "1, or 0 while the flight recorder cannot write.");
const ERRORS: Metric = metric(
    "counter",
    "jvmscope_recording_errors_total",
    "Times that the flight recorder could not write or delete a file.",
);
const BYTES: Metric =
    metric("gauge", "jvmscope_recording_size_bytes", "Disk space that the flight recorder's files take.");
const DUMPS: Metric =
    metric("counter", "jvmscope_thread_dumps_total", "Thread dumps that the flight recorder has taken.");

/// A disk that is nearly full fails again and again.
const WARN_EVERY: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Status {
    fleet: SharedFleet,
    warned_at: Arc<Mutex<Option<Instant>>>,
}

impl Status {
    pub fn new(fleet: SharedFleet) -> Self {
        fleet.lock().own.extend([(IS_RECORDING, 1.0), (ERRORS, 0.0), (DUMPS, 0.0)]);
        Self { fleet, warned_at: Arc::default() }
    }

    pub fn has_written(&self) {
        self.fleet.lock().own.insert(IS_RECORDING, 1.0);
    }

    pub fn set_bytes(&self, bytes: u64) {
        self.fleet.lock().own.insert(BYTES, bytes as f64);
    }

    pub fn count_dump(&self) {
        *self.fleet.lock().own.entry(DUMPS).or_default() += 1.0;
    }

    pub fn has_failed(&self, error: &anyhow::Error) {
        self.fleet.lock().own.insert(IS_RECORDING, 0.0);
        *self.fleet.lock().own.entry(ERRORS).or_default() += 1.0;
        let mut warned_at = self.warned_at.lock().unwrap_or_else(PoisonError::into_inner);
        if warned_at.is_none_or(|warned_at| warned_at.elapsed() >= WARN_EVERY) {
            *warned_at = Some(Instant::now());
            notice::warn(format_args!(
                "the recording has stopped: {error:#}; it carries on by itself once that is mended, and the metrics go on meanwhile"
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_every_metric() {
        let manual = include_str!("../../../docs/flight-recorder.md");
        for metric in [IS_RECORDING, ERRORS, BYTES, DUMPS] {
            assert!(manual.contains(&format!("`{}`", metric.name)), "{}", metric.name);
        }
    }
}
