//! A sample's stack with its lines, for the exports that have them.

use crate::model::{Frame, Projection, Sample, ShownStack};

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
