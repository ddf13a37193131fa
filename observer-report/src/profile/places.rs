//! Time by line, by bytecode and by instruction.

use std::collections::BTreeMap;

use observer_events::event::stack::FrameKind;

use super::mode::Projection;
use super::model::{Frame, Work};
use crate::calltree::Cost;

#[derive(Clone, Copy, Default)]
pub struct Time {
    pub own: Cost,
    /// A place that is in a stack twice counts once.
    pub total: Cost,
}

/// `place` says where a frame is, if it is of interest. Own time is that with no shown frame beneath or, if `is_physical`,
/// no frame that really ran.
pub fn by_place(
    projection: &Projection<'_>,
    is_physical: bool,
    place: impl Fn(&Frame) -> Option<u32>,
) -> BTreeMap<u32, Time> {
    let (profile, mut times, mut seen) = (projection.profile, BTreeMap::<u32, Time>::new(), Vec::new());
    let places = Vec::from_iter(profile.spots.iter().map(place));
    for sample in &profile.samples {
        let mut is_own =
            if is_physical { sample.work != Work::Blocked } else { projection.tail(sample).is_none() };
        seen.clear();
        for node in profile.path(sample.node) {
            if let Some(place) =
                places[profile.nodes[node as usize].spot as usize].filter(|place| !seen.contains(place))
            {
                seen.push(place);
                let time = times.entry(place).or_default();
                time.total.add(sample.cost());
                time.own.add(if is_own { sample.cost() } else { Cost::default() });
            }
            is_own &= if is_physical {
                profile.spot(node).kind == FrameKind::Inlined
            } else {
                projection.entry(node).is_none()
            };
        }
    }
    times
}
