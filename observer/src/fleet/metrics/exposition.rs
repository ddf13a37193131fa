//! Prometheus's text format, 0.0.4.
//!
//! The client crates cannot write an untyped series in it, and OpenTelemetry's `jvm_thread_count` must be one:
//! `promtool` refuses a gauge whose name ends in `_count`.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use crate::fleet::DurationHistogram;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    pub name: &'static str,
    pub kind: &'static str,
    pub help: &'static str,
}

#[derive(Clone, Default)]
pub struct Labels(String);

impl Labels {
    pub fn with(&self, name: &str, value: impl Display) -> Self {
        let value = value.to_string().replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        let comma = if self.0.is_empty() { "" } else { "," };
        Self(format!("{}{comma}{name}=\"{value}\"", self.0))
    }
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// The samples of one scrape, grouped by metric.
#[derive(Default)]
pub struct Exposition(BTreeMap<Metric, String>);

impl Exposition {
    /// An unknown value has no sample.
    pub fn add(&mut self, metric: Metric, labels: &Labels, value: Option<impl Display>) {
        if let Some(value) = value {
            self.sample(metric, "", labels, value);
        }
    }

    pub fn add_histogram(&mut self, metric: Metric, labels: &Labels, durations: &DurationHistogram) {
        for (bound_ns, count) in DurationHistogram::BOUNDS_NS.into_iter().zip(durations.at_most) {
            self.sample(metric, "_bucket", &labels.with("le", seconds(bound_ns)), count);
        }
        self.add_totals(metric, labels, durations.count, durations.total_ns);
    }

    /// Adds a histogram of which only the count and the sum are known.
    pub fn add_totals(&mut self, metric: Metric, labels: &Labels, count: u64, total_ns: u64) {
        self.sample(metric, "_bucket", &labels.with("le", "+Inf"), count);
        self.sample(metric, "_sum", labels, seconds(total_ns));
        self.sample(metric, "_count", labels, count);
    }

    fn sample(&mut self, metric: Metric, suffix: &str, Labels(labels): &Labels, value: impl Display) {
        let samples = self.0.entry(metric).or_default();
        let _ = match labels.is_empty() {
            true => writeln!(samples, "{}{suffix} {value}", metric.name),
            false => writeln!(samples, "{}{suffix}{{{labels}}} {value}", metric.name),
        };
    }

    pub fn into_text(self) -> String {
        let family = |(Metric { name, kind, help }, samples)| {
            format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{samples}")
        };
        self.0.into_iter().map(family).collect()
    }
}
