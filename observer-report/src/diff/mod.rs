//! `jvmscope diff`: what grew and what shrank between two runs.
//!
//! The earlier run is scaled to the length of the later one, and functions are matched by their stable names.

mod comparison;
mod findings;
mod folded;
mod inlining;
mod noise;
mod page;
mod run;
mod summary;
#[cfg(test)]
mod tests;

use anyhow::Result;

use self::comparison::Comparison;
pub use self::run::{Gathered, Run};
use self::summary::Summary;
use crate::cost::Measure;
use crate::model::Mode;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Html,
    Folded,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub format: Format,
    pub mode: Mode,
    /// It is `None` for whichever time both runs have.
    pub measure: Option<Measure>,
}

/// Compares two runs of one kind, before and after.
pub fn push(runs: &[Run; 2], options: Options, out: &mut Vec<u8>) -> Result<()> {
    let measure = run::common_measure(runs, options.measure)?;
    for run in runs {
        run.check_and_warn()?;
    }
    let comparison = Comparison::new(runs, measure, options.mode);
    match options.format {
        Format::Text => out.extend(Summary::new(&comparison).text().bytes()),
        Format::Json => {
            serde_json::to_writer(&mut *out, &Summary::new(&comparison))?;
            out.push(b'\n');
        }
        Format::Html => page::push(&comparison, out)?,
        Format::Folded => folded::push(&comparison, out),
    }
    Ok(())
}
