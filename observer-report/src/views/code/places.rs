//! Time by line, by bytecode and by instruction.

use std::collections::BTreeMap;
use std::io::Write;

use observer_events::event::escape_controls;
use observer_events::event::sample::FunctionKind;
use observer_events::event::stack::FrameKind;
use observer_events::notice;

use crate::model::{Category, Frame, Projection, Totals};
use crate::views::context::Context;

/// `place` says where a frame is, if it is of interest. Self time is that with no shown frame beneath or, if `is_physical`,
/// no frame that really ran. A place that is in a stack twice counts once.
pub fn by_place(
    projection: &Projection<'_>,
    is_physical: bool,
    place: impl Fn(&Frame) -> Option<u32>,
) -> BTreeMap<u32, Totals> {
    let (frames, mut times, mut seen) =
        (&projection.profile.symbols.frames, BTreeMap::<u32, Totals>::new(), Vec::new());
    let places = Vec::from_iter(frames.iter().map(place));
    let is_class = |frame: u32| projection.frames[frame as usize].1 == FunctionKind::Class;
    projection.for_each_stack(|sample, stack| {
        let mut is_own =
            if is_physical { sample.category != Category::Blocked } else { !stack.ends_in_group };
        seen.clear();
        for (frame, is_shown) in stack.frames.iter().rev().skip_while(|(frame, _)| is_class(*frame)) {
            if let Some(place) = places[*frame as usize].filter(|place| !seen.contains(place)) {
                seen.push(place);
                let time = times.entry(place).or_default();
                time.total.add(sample.cost);
                time.own.add(if is_own { sample.cost } else { Default::default() });
            }
            is_own &=
                if is_physical { frames[*frame as usize].kind == FrameKind::Inlined } else { !is_shown };
        }
    });
    times
}

/// Writes each function's title, and then its `text`.
pub fn push_functions(
    context: &Context<'_>,
    functions: &[u32],
    out: &mut Vec<u8>,
    mut text: impl FnMut(u32) -> String,
) {
    if functions.is_empty() {
        notice::say("the report is empty, as no sampled function has source lines or code");
    }
    for (position, function) in functions.iter().enumerate() {
        let title = escape_controls(&context.projection.titles[*function as usize]);
        _ = write!(out, "{}{title}\n{}", if position == 0 { "" } else { "\n" }, text(*function));
    }
}
