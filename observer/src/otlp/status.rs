//! Says in the metrics and in the log what has become of the profiles.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use observer_events::notice;

use crate::fleet::SharedFleet;
use crate::fleet::metrics::Metric;

const fn counter(name: &'static str, help: &'static str) -> Metric {
    Metric { name, kind: "counter", help }
}

const SENT: Metric =
    counter("jvmscope_otlp_sent_profiles_total", "Profiles that the collector has accepted.");
const REJECTED: Metric =
    counter("jvmscope_otlp_rejected_profiles_total", "Profiles that the collector has rejected.");
pub const DROPPED: Metric = counter(
    "jvmscope_otlp_dropped_profiles_total",
    "Profiles that were dropped from the queue, for their age or its size.",
);
const FAILURES: Metric = counter(
    "jvmscope_otlp_failed_requests_total",
    "Requests to the collector that failed in a way that allows a retry.",
);
pub const QUEUE_BYTES: Metric = Metric {
    name: "jvmscope_otlp_queue_size_bytes",
    kind: "gauge",
    help: "Size of the profiles that wait for the collector.",
};
const ALL: [Metric; 5] = [SENT, REJECTED, DROPPED, FAILURES, QUEUE_BYTES];

/// This is for each kind of warning.
const WARN_EVERY: Duration = Duration::from_secs(600);

pub struct Status {
    fleet: SharedFleet,
    origin: String,
    warned_at: Mutex<BTreeMap<Metric, Instant>>,
}

impl Status {
    pub fn new(fleet: SharedFleet, origin: &str) -> Self {
        fleet.lock().own.extend(ALL.map(|metric| (metric, 0.0)));
        Self { fleet, origin: origin.into(), warned_at: Mutex::default() }
    }

    fn count(&self, metric: Metric, count: u64) {
        *self.fleet.lock().own.entry(metric).or_default() += count as f64;
    }

    fn warn(&self, kind: Metric, message: Arguments<'_>) {
        let mut warned_at = self.warned_at.lock().unwrap_or_else(PoisonError::into_inner);
        if warned_at.get(&kind).is_none_or(|last| last.elapsed() >= WARN_EVERY) {
            warned_at.insert(kind, Instant::now());
            notice::warn(message);
        }
    }

    pub fn set_queue_bytes(&self, bytes: usize) {
        self.fleet.lock().own.insert(QUEUE_BYTES, bytes as f64);
    }

    pub fn count_answered(&self, profiles: u64, rejected: u64, message: &str) {
        let (rejected, origin) = (rejected.min(profiles), &self.origin);
        if rejected > 0 {
            let reason = if message.is_empty() { "it gave no reason" } else { message };
            self.warn(
                REJECTED,
                format_args!(
                    "the collector at {origin} rejected {rejected} of {profiles} profiles: {reason}"
                ),
            );
        } else if !message.is_empty() {
            self.warn(SENT, format_args!("the collector at {origin} took the profiles, and says: {message}"));
        }
        self.count(SENT, profiles - rejected);
        self.count(REJECTED, rejected);
    }

    pub fn count_failure(&self, reason: &str) {
        self.warn(
            FAILURES,
            format_args!("cannot send profiles to {}: {reason}; jvmscope keeps trying", self.origin),
        );
        self.count(FAILURES, 1);
    }

    pub fn count_dropped(&self, profiles: u64, reason: &str) {
        self.warn(
            DROPPED,
            format_args!(
                "profiles for {} are being dropped, since {reason}; {} counts them",
                self.origin, DROPPED.name
            ),
        );
        self.count(DROPPED, profiles);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Status {
        pub fn for_test() -> (std::sync::Arc<Self>, SharedFleet) {
            let fleet = SharedFleet::default();
            (Self::new(fleet.clone(), "http://collector").into(), fleet)
        }
    }

    #[test]
    fn the_manual_has_every_metric() {
        for metric in ALL {
            assert!(
                include_str!("../../../docs/otlp.md").contains(&format!("`{}`", metric.name)),
                "{}",
                metric.name
            );
        }
    }
}
