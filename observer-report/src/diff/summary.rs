//! A comparison as text or as JSON. Field names are a released interface: add, but never rename.

use observer_events::event::escape_controls;
use observer_events::notice;
use observer_events::output::numeric_table;
use serde::Serialize;

use super::comparison::Comparison;
use super::findings::findings;
use crate::cost::{Measure, Unit};
use crate::model::Source;

/// Text shows this many functions, and any others that have a finding.
const TEXT_ROWS: usize = 20;
pub const NO_FINDINGS: &str = "No function's change stands out from the noise.";

#[derive(Serialize)]
pub struct Summary<'a> {
    #[serde(skip)]
    by: Measure,
    measure: &'static str,
    unit: &'static str,
    before: Side<'a>,
    after: Side<'a>,
    findings: Vec<String>,
    note: Option<String>,
    warnings: Vec<String>,
    functions: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Side<'a> {
    file: &'a str,
    duration_ns: u64,
    /// What the run's figures have been multiplied by.
    scale: f64,
    total: u64,
    /// The number of samples, calls or events, which is not scaled.
    count: u64,
    lost: u64,
    estimated: bool,
    #[serde(skip)]
    counted: &'static str,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    kind: &'static str,
    before: u64,
    after: u64,
    change: i128,
    significant: bool,
}

/// What a measure is called at the start of a sentence.
pub fn subject(measure: Measure) -> &'static str {
    match measure {
        Measure::Elapsed => "Elapsed time",
        Measure::Cpu => "CPU time",
        Measure::Alloc => "Allocation",
        Measure::Live => "Live memory",
        Measure::Nativemem => "Unfreed native memory",
        Measure::Lock => "Waiting for locks",
        Measure::Holder => "Holding up other threads",
        Measure::Exceptions => "The number of exceptions",
    }
}

/// Shows a value with its unit.
pub fn quantity(measure: Measure, value: f64) -> String {
    match measure.unit() {
        Unit::Nanoseconds if value < 1e3 => format!("{value:.0} ns"),
        Unit::Nanoseconds if value < 1e6 => format!("{:.1} µs", value / 1e3),
        unit => format!("{} {}", unit.show(value.round() as u64), unit.label()),
    }
}

impl<'a> Summary<'a> {
    pub fn new(comparison: &'a Comparison<'_>) -> Self {
        let (findings, by) = (findings(comparison), comparison.measure);
        let [before, after] = [0, 1].map(|side| {
            let (run, profile) = (&comparison.runs[side], &comparison.runs[side].profile);
            Side {
                file: &run.name,
                duration_ns: run.length_ns(),
                scale: comparison.scales[side],
                total: comparison.totals[side].value.round() as u64,
                count: profile.total().count,
                lost: profile.lost,
                estimated: profile.is_estimate,
                counted: match comparison.source() {
                    Source::Calls => "calls",
                    _ if profile.is_sampled => "samples",
                    _ => "events",
                },
            }
        });
        let row = |at: usize| {
            let function = &comparison.functions[at];
            let [before, after] = function.own.map(|own| own.value.round() as u64);
            Row {
                name: &function.name,
                kind: function.kind.name(),
                before,
                after,
                change: i128::from(after) - i128::from(before),
                significant: findings.all.iter().any(|(function, _)| *function == at),
            }
        };
        let mut functions = Vec::from_iter(comparison.by_change().into_iter().map(row));
        // Rounding may have changed the order.
        functions.sort_by_key(|row| -row.change.abs());
        Self {
            by,
            measure: by.name(),
            unit: match by.unit() {
                Unit::Nanoseconds => "ns",
                Unit::Bytes => "bytes",
                Unit::Exceptions => "exceptions",
            },
            before,
            after,
            findings: findings.all.into_iter().map(|(_, sentence)| sentence).collect(),
            note: findings.note,
            warnings: notice::first_warnings().clone(),
            functions,
        }
    }

    /// Says what is compared, and how it was scaled.
    pub fn introduction(&self) -> [String; 4] {
        let describe = |label: &str, side: &Side<'_>| {
            let seconds = side.duration_ns as f64 / 1e9;
            let estimated = if side.estimated { ", with estimates for gaps" } else { "" };
            format!("{label} {}, {seconds:.3} s, {} {}{estimated}", side.file, side.count, side.counted)
        };
        let [from, to] = [self.before.total, self.after.total].map(|total| quantity(self.by, total as f64));
        [
            describe("Before:", &self.before),
            describe("After: ", &self.after),
            format!(
                "Figures from before are scaled by {:.3}, to the length of the run after.",
                self.before.scale
            ),
            format!("{} in all: {from} before, {to} after.", subject(self.by)),
        ]
    }

    /// Says what counts for a function.
    pub fn basis(&self) -> &'static str {
        if self.by.is_time() { "own value" } else { "site" }
    }

    pub fn text(&self) -> String {
        let mut lines = Vec::from(self.introduction());
        lines.extend(["", "Findings"].map(String::from));
        lines.extend(self.findings.iter().map(|finding| format!("  {finding}")));
        lines.extend(self.findings.is_empty().then(|| format!("  {NO_FINDINGS}")));
        lines.extend(self.note.iter().map(|note| format!("  {note}")));
        let mut text = String::from_iter(lines.iter().map(|line| format!("{}\n", escape_controls(line))));
        if self.functions.is_empty() {
            return text;
        }
        let unit = self.by.unit();
        let shown =
            self.functions.iter().enumerate().filter(|(rank, row)| *rank < TEXT_ROWS || row.significant);
        let rows = Vec::from_iter(shown.map(|(_, row)| {
            let sign = if row.change < 0 { '-' } else { '+' };
            let ratio = match row.before {
                0 => "new".into(),
                before => format!("{:+.0}%", 100.0 * row.change as f64 / before as f64),
            };
            vec![
                unit.show(row.before),
                unit.show(row.after),
                format!("{sign}{}", unit.show(row.after.abs_diff(row.before))),
                ratio,
                if row.significant { "*" } else { "" }.into(),
                row.name.into(),
            ]
        }));
        text += &format!(
            "\nThe {} largest changes of {} functions, by {}. Those without * may be noise.\n",
            rows.len(),
            self.functions.len(),
            self.basis()
        );
        let [before, after, change] =
            ["before", "after", "change"].map(|title| format!("{title} {}", unit.label()));
        text + &numeric_table(&[&before, &after, &change, "change", "", "function"], rows)
    }
}
