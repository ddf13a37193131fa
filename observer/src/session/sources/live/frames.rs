//! Names the agent's frames through the cache that CPU samples use, so that both have the same functions and lines.
//!
//! A frame is named soon after it is first seen, since its class may be unloaded, or the JVM killed, before the end.

use std::rc::Rc;

use observer_events::event::sample::{Frame, FunctionKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::pace::Pace;
use crate::clock::monotonic_ns;
use crate::session::jvm::Jvm;

const MAX_FRAMES: usize = 1 << 20;
/// A class can be missed while the JVM changes its lists.
const ATTEMPTS: u8 = 3;

/// A `jmethodID` and a bytecode index.
type RawFrame = (u64, Option<u32>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FrameId(u32);

pub struct FrameTable {
    ids: FxHashMap<RawFrame, FrameId>,
    /// The first is the placeholder, which a frame has until it is named.
    frames: Vec<Rc<Frame>>,
    /// Each comes with the attempts that have failed.
    unnamed: Vec<(RawFrame, FrameId, u8)>,
    pace: Pace,
}

impl FrameTable {
    pub fn new() -> Self {
        let frames = vec![Frame::named(FunctionKind::Unknown, "<unknown method>")];
        Self { ids: FxHashMap::default(), frames, unnamed: Vec::new(), pace: Pace::default() }
    }

    pub fn intern(&mut self, raw: RawFrame) -> FrameId {
        if self.frames.len() >= MAX_FRAMES {
            return self.ids.get(&raw).copied().unwrap_or(FrameId(0));
        }
        *self.ids.entry(raw).or_insert_with(|| {
            let id = FrameId(self.frames.len() as u32);
            self.frames.push(self.frames[0].clone());
            self.unnamed.push((raw, id, 0));
            id
        })
    }

    pub fn get(&self, id: FrameId) -> Rc<Frame> {
        self.frames[id.0 as usize].clone()
    }

    pub fn name_new(&mut self, jvm: &mut Jvm, is_last: bool) {
        let Some(reader) = jvm.reader.as_ref().filter(|_| !self.unnamed.is_empty()) else { return };
        let Some((vm, symbols, kotlin)) = jvm.stacks.for_unwinder(&reader.vm) else { return };
        for _ in 0..if is_last { ATTEMPTS } else { 1 } {
            let wanted = || FxHashSet::from_iter(self.unnamed.iter().map(|((method_id, _), ..)| *method_id));
            let Some(methods) = self.pace.run(is_last, || vm.methods_by_id(&wanted()).unwrap_or_default())
            else {
                return;
            };
            let now_ns = monotonic_ns();
            self.unnamed.retain_mut(|((method_id, index), id, attempts)| {
                let frame = methods
                    .get(method_id)
                    .and_then(|method| symbols.java_frame(vm, *method, *index, kotlin, now_ns));
                *attempts += 1;
                frame.map(|frame| self.frames[id.0 as usize] = Rc::new(frame)).is_none()
                    && *attempts < ATTEMPTS
            });
            if self.unnamed.is_empty() {
                return;
            }
        }
    }
}
