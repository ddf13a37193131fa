//! A bar on standard error, for a replay that takes a while. It draws only on a terminal.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const SHOW_AFTER: Duration = Duration::from_millis(300);

pub struct Progress {
    began: Instant,
    total_bytes: Option<u64>,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(total_bytes: Option<u64>) -> Self {
        Self { began: Instant::now(), total_bytes, bar: None }
    }

    pub fn set(&mut self, read_bytes: u64) {
        if let Some(total) = self.total_bytes.filter(|_| self.began.elapsed() >= SHOW_AFTER) {
            let new = || {
                let style = ProgressStyle::with_template(
                    "replaying {wide_bar} {percent:>3}% of {total_bytes}, {eta} left",
                );
                let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
                ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
            };
            self.bar.get_or_insert_with(new).set_position(read_bytes);
        }
    }

    /// Hides the bar while `print` runs.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }

    pub fn finish(&mut self) {
        (self.bar, self.total_bytes) = (None, None);
    }
}
