//! What a command is to do, and how that ends in an exit status.

use anyhow::Result;
use observer_events::notice;
use observer_events::stream::Outcome;

use crate::writer::Writer;

pub const FAILURE: u8 = 1;

pub fn print(text: &str) -> Result<()> {
    Writer::open(None, false)?.write_all(text.as_bytes())
}

/// Prints a run's summary, and returns its exit status. `filtered` says that the filter has patterns.
pub fn conclude(outcome: Outcome, filtered: bool) -> u8 {
    let failed = outcome.status.is_err();
    let status = outcome.status.unwrap_or_else(|error| fail(&error, FAILURE));
    outcome.summary.print(filtered, failed);
    status
}

pub fn fail(error: &anyhow::Error, status: u8) -> u8 {
    notice::say(format_args!("error: {}", format!("{error:#}").trim_start_matches("error: ")));
    status
}

pub enum Job<'a> {
    Print(String),
    /// The function returns the exit status. An error is a failure of jvmscope, and not a usage error.
    Run(Box<dyn FnOnce() -> Result<u8> + 'a>),
}

impl<'a> Job<'a> {
    pub fn run(run: impl FnOnce() -> Result<u8> + 'a) -> Self {
        Self::Run(Box::new(run))
    }
}
