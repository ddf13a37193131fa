//! The last line of a run: what was shown, and all that was not.

use std::fmt::Write;
use std::time::Duration;

use crate::notice;
use crate::stream::Totals;

pub struct Summary {
    pub totals: Totals,
    pub unreadable: u64,
    pub paused: Duration,
    pub output_closed: bool,
}

impl Summary {
    /// `filtered` says that the selection has patterns. A run that `failed` has said why it is empty.
    pub fn print(&self, filtered: bool, failed: bool) {
        let Totals { events, lost, unwound, unmatched } = self.totals;
        if self.output_closed && lost == 0 {
            return;
        }
        if lost > 0 {
            notice::warn(
                "events came faster than they could be written; select fewer, write to a file with -o, or raise --ring-size",
            );
        }
        let mut line = format!("{events} events, {lost} lost");
        for (count, what) in [
            (unwound, "unwound"),
            (unmatched, "left out for returning with no entry"),
            (self.unreadable, "with an unreadable value"),
        ] {
            if count > 0 {
                let _ = write!(line, ", {count} {what}");
            }
        }
        if !self.paused.is_zero() {
            let _ = write!(line, ", paused for {:.3}s so as to lose none", self.paused.as_secs_f64());
        }
        if events + lost == 0 && !failed {
            line += if filtered {
                ", as nothing that fired matched the patterns"
            } else {
                ", as no selected probe fired"
            };
        }
        notice::say(line);
    }
}
