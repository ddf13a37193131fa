//! Each view of a profile, as text or as one line of JSON. Field names are a released interface: add, but never rename.

pub mod code;
mod context;
mod findings;
mod functions;
mod json;
mod overview;
mod sites;
mod subject;
mod threads;
mod timeline;
mod tree;

use anyhow::Result;

use self::code::files::SourceFiles;
use self::context::Context;
pub use self::findings::{Evidence, Finding, findings};
pub use self::overview::describe_jvm;
use crate::model::Projection;
use crate::request::{Request, View};

pub fn push(view: View, projection: &Projection<'_>, request: &Request, out: &mut Vec<u8>) -> Result<()> {
    // A source path that cannot be read is warned of in every view.
    let (context, files) = (Context::new(projection, request), SourceFiles::new(&request.source_path));
    match view {
        View::Overview => overview::push(&context, out),
        View::Threads => threads::push(&context, out),
        View::Functions => functions::push(&context, out)?,
        View::Tree => tree::push(&context, out),
        View::Timeline => timeline::push(&context, out),
        View::Source => code::source::push(&context, files, out)?,
        View::Disassembly => code::disassembly::push(&context, files, out)?,
    }
    Ok(())
}
