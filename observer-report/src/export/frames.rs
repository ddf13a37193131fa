//! A sample's stack with its lines, for the exports that have them.

use observer_events::event::sample::java_source_path;

use crate::calltree::signed_name;
use crate::model::names::dotted;
use crate::model::{Entry, Frame, Projection, Sample, ShownStack};

/// Gives each shown frame's entry, outermost first. `<JVM>` and `<kernel>` stand for many frames, and so have none.
pub fn shown_frames<'a>(
    projection: &'a Projection<'_>,
    sample: &Sample,
    shown: &'a mut ShownStack,
) -> impl Iterator<Item = (u32, Option<&'a Frame>)> + use<'a> {
    let (stack, all) = (projection.show(sample, shown), &projection.profile.symbols.frames);
    let mut frames =
        stack.frames.iter().filter(|(_, is_shown)| *is_shown).map(move |(frame, _)| &all[*frame as usize]);
    stack.entries.iter().map(move |entry| (*entry, frames.next()))
}

/// Gives a function's name, its name with its signature, and its file, as pprof and OTLP have them.
pub fn function_names(projection: &Projection<'_>, entry: &Entry) -> [String; 3] {
    let method = entry.method();
    // If both names are the same, pprof takes `<JVM>` for the arguments of a C++ template, and removes it.
    let signed = if entry.title.starts_with('<') { String::new() } else { signed_name(&method) };
    [dotted(&method), signed, source_file(projection, entry).unwrap_or_default()]
}

/// A Java file has the folders of its package, so that `pprof -source_path` finds it.
fn source_file(projection: &Projection<'_>, entry: &Entry) -> Option<String> {
    let file = projection.profile.symbols.functions[entry.function? as usize].file.as_deref()?;
    Some(if entry.names.kind.is_java() {
        java_source_path(&entry.names.owner, file).to_string()
    } else {
        file.into()
    })
}
