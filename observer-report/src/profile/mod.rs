//! The analyzer: a whole run in memory, and its views as text, as JSON and as a page. It touches no process.

mod calls;
mod estimates;
mod gather;
mod generated;
mod listing;
mod mode;
mod model;
mod page;
mod perfetto;
mod places;
mod sources;
mod subject;
mod tables;
mod views;

use std::path::PathBuf;

use anyhow::Result;

pub use self::gather::{Gatherer, SPAN_PROBES};
pub use self::mode::Mode;
use self::mode::Projection;
use self::model::Profile;
use self::sources::Sources;
use crate::calltree::{Measure, Style};
use crate::report::{View, folded, pprof};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Product {
    View(View),
    Page,
    Folded,
    Pprof,
    Perfetto,
}

pub struct Request {
    pub product: Product,
    pub mode: Mode,
    pub style: Style,
    /// What rows are ordered by, and folded stacks weighed by.
    pub measure: Measure,
    pub function: Option<String>,
    pub source_path: Vec<PathBuf>,
}

fn render(profile: &Profile, request: &Request, out: &mut Vec<u8>) -> Result<()> {
    let mut sources = Sources::new(&request.source_path);
    let projection = || Projection::new(profile, request.mode);
    match request.product {
        Product::View(view) => views::push(view, &projection(), request, &mut sources, out)?,
        Product::Page => page::push(profile, request, &mut sources, out)?,
        Product::Folded => folded::push(&projection().tree(), request.measure, out),
        Product::Pprof => {
            let values = pprof::Values { calls: false, cpu: true, elapsed: profile.has_blocked };
            pprof::push(&projection().tree(), values, [profile.began_unix_ns, profile.length_ns], out)?
        }
        Product::Perfetto => perfetto::push(&projection(), out),
    }
    Ok(())
}
