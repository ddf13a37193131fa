//! The last line of a run, which counts the events that were shown and those that were not.

use std::fmt::Write;
use std::time::Duration;

use super::Totals;
use crate::notice;

/// USDT probes take a few seconds over this many events.
const LONG_TRACE_EVENTS: u64 = 1_000_000;

/// The result of a run that started.
pub struct Outcome {
    /// The exit status, or why the run failed.
    pub status: anyhow::Result<u8>,
    pub summary: Summary,
}

#[derive(Default)]
pub struct Summary {
    pub totals: Totals,
    pub sink_summary: Option<String>,
    pub unreadable: u64,
    /// Lost events for which a warning has given a cause other than the event rate.
    pub explained_losses: u64,
    pub paused: Duration,
    pub output_closed: bool,
    pub output_failed: bool,
    /// A JVM was traced, and the plan had probes for it.
    pub traced_a_jvm: bool,
    pub found_no_jvm: bool,
    pub replayed: bool,
    /// The method events came from USDT probes.
    pub has_usdt_calls: bool,
}

impl Summary {
    /// `filtered` says that the filter has patterns. A run that `failed` has already said why it has no events.
    pub fn print(&self, filtered: bool, failed: bool) {
        let Totals { events, lost, unwound, unmatched, lost_unselected, late_renames, gaps } = self.totals;
        if self.output_closed && lost == 0 {
            return;
        }
        if lost > self.explained_losses && !self.replayed {
            notice::warn(
                "events came faster than they could be written; select fewer, or raise --ring-size; a file (-o) is faster than a terminal",
            );
        }
        if late_renames > 0 {
            notice::warn(format_args!(
                "--thread matched an outdated thread name for a while in {late_renames} cases: no probe fires when one thread renames another"
            ));
        }
        if let Some(summary) = &self.sink_summary {
            notice::say(summary);
        }
        let mut line = format!("{events} events, {lost} lost");
        for (count, what) in [
            (lost_unselected, "lost in threads not selected"),
            (unwound, "unwound"),
            (unmatched, "left out for returning with no entry"),
            (self.unreadable, "with an unreadable value"),
            (gaps, if gaps == 1 { "gap for the overhead budget" } else { "gaps for the overhead budget" }),
        ] {
            if count > 0 {
                let _ = write!(line, ", {count} {what}");
            }
        }
        if !self.paused.is_zero() {
            let _ = write!(
                line,
                ", paused for {:.3}s to avoid losing events (durations exclude this)",
                self.paused.as_secs_f64()
            );
        }
        if self.output_failed {
            line += ", and the last of them unwritten";
        }
        if self.found_no_jvm {
            line += ", as no JVM could be traced";
        } else if (events, lost) == (0, 0) && !failed && self.traced_a_jvm {
            line +=
                if filtered { ", as no event matched the patterns" } else { ", as no selected probe fired" };
        }
        if self.has_usdt_calls && events >= LONG_TRACE_EVENTS {
            line += "; --instrument --include PATTERN traces methods many times faster";
        }
        notice::say(line);
    }
}
