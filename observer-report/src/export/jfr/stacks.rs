//! Turns the stacks of one profile into JFR's stack traces.

use anyhow::{Result, ensure};
use observer_events::event::sample::FunctionKind;
use rustc_hash::FxHashMap;

use super::constants::{Constants, FRAME_TYPES, NONE, frame_type, internal_name};
use super::encoding::Fields;
use super::types::Type;
use crate::export::frames::shown_frames;
use crate::model::{Category, Projection, Sample, ShownStack, StackId};

/// Readers take an event's size as an `int`, and the constants are one event.
const MAX_CONSTANT_BYTES: usize = 1 << 30;
/// How the roots begin that stand for missing frames.
const INCOMPLETE_ROOTS: [&str; 3] = ["<truncated stack", "<broken stack", "<virtual thread, older"];
/// It is -1, as an `int`.
const UNKNOWN: u32 = u32::MAX;

/// The ids that an event takes from its sample.
#[derive(Clone, Copy)]
pub struct Origin {
    pub thread: u64,
    pub trace: u64,
    /// The class that ends the stack in the views, which JFR keeps apart from it.
    pub class: u64,
    /// The thread was in `LockSupport.park`.
    pub is_parked: bool,
}

pub struct Origins<'a> {
    projection: &'a Projection<'a>,
    shown: ShownStack,
    /// Each entry's method, once a stack has had it.
    methods: Vec<Option<u64>>,
    /// User mode shows a stack differently if its thread is blocked.
    known: FxHashMap<(u32, StackId, Category), Origin>,
}

impl<'a> Origins<'a> {
    pub fn new(projection: &'a Projection<'a>) -> Self {
        let (shown, known) = Default::default();
        Self { projection, shown, methods: vec![None; projection.entries.len()], known }
    }

    pub fn of(&mut self, sample: &Sample, constants: &mut Constants) -> Result<Origin> {
        let key = (sample.thread, sample.stack, sample.category);
        if let Some(known) = self.known.get(&key) {
            return Ok(*known);
        }
        let (profile, entries) = (self.projection.profile, &self.projection.entries);
        let frames = shown_frames(self.projection, sample, &mut self.shown);
        let mut frames =
            Vec::from_iter(frames.map(|(id, frame)| (id as usize, &entries[id as usize], frame)));
        let class = frames.pop_if(|(_, entry, _)| entry.names.kind == FunctionKind::Class);
        let is_truncated = frames.iter().any(|(_, entry, _)| {
            entry.names.kind == FunctionKind::Unknown
                && INCOMPLETE_ROOTS.iter().any(|root| entry.title.starts_with(root))
        });
        let frame_types = FRAME_TYPES.map(|name| constants.text(Type::FrameType, name));
        let mut trace = Fields::of([is_truncated.into(), frames.len() as u64]);
        for &(id, entry, frame) in frames.iter().rev() {
            let method = *self.methods[id].get_or_insert_with(|| constants.method(entry));
            let (line, bytecode_index) =
                frame.map_or((None, None), |frame| (frame.line, frame.bytecode_index));
            trace = [method, line.unwrap_or(UNKNOWN).into(), bytecode_index.unwrap_or(UNKNOWN).into()]
                .into_iter()
                .fold(trace, Fields::number)
                .number(frame_types[frame_type(entry, frame)]);
        }
        // Machine mode leaves out inlined frames, so this looks at all of them.
        let is_parked = profile.stacks.frames(sample.stack).any(|frame| {
            let names = profile.symbols.names(profile.symbols.frames[frame as usize].function);
            &*names.owner == "java/util/concurrent/locks/LockSupport" && names.name.starts_with("park")
        });
        let origin = Origin {
            thread: constants.thread(profile, sample.thread),
            trace: if frames.is_empty() { NONE } else { constants.id(Type::StackTrace, trace) },
            class: class.map_or(NONE, |(_, class, _)| constants.class(&internal_name(&class.names.name))),
            is_parked,
        };
        ensure!(
            constants.bytes <= MAX_CONSTANT_BYTES,
            "a JFR file holds {} GB of stacks, and this profile has more; choose fewer with --from, --thread or --pid",
            MAX_CONSTANT_BYTES >> 30
        );
        self.known.insert(key, origin);
        Ok(origin)
    }
}
