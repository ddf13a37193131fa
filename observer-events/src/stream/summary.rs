//! The last line of a run: what was shown, and all that was not.

use std::fmt::Write;
use std::time::Duration;

use super::Totals;
use crate::notice;

/// How a run that did start came out.
pub struct Outcome {
    /// The exit status, or why the run failed.
    pub status: anyhow::Result<u8>,
    pub summary: Summary,
}

#[derive(Default)]
pub struct Summary {
    pub totals: Totals,
    pub of_sink: Option<String>,
    pub unreadable: u64,
    /// Those that a warning has put down to something other than their rate.
    pub explained_losses: u64,
    pub paused: Duration,
    pub output_closed: bool,
    pub output_failed: bool,
    /// And asked it for events.
    pub traced_a_jvm: bool,
    pub found_no_jvm: bool,
    pub replayed: bool,
}

impl Summary {
    /// `filtered` says that the selection has patterns. A run that `failed` has said why it is empty.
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
                "--thread went by an old name for a while in {late_renames} cases: no probe fires when one thread renames another"
            ));
        }
        self.of_sink.iter().for_each(notice::say);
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
                ", paused for {:.3}s so as to lose none (durations leave that out)",
                self.paused.as_secs_f64()
            );
        }
        if self.output_failed {
            line += ", and the last of them unwritten";
        }
        if self.found_no_jvm {
            line += ", as no JVM could be traced";
        } else if (events, lost) == (0, 0) && !failed && self.traced_a_jvm {
            line += if filtered {
                ", as nothing that fired matched the patterns"
            } else {
                ", as no selected probe fired"
            };
        }
        notice::say(line);
    }
}
