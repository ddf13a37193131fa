//! The tables that all the profiles of one request share.

use observer_events::event::sample::FunctionKind;
use rustc_hash::FxHashMap;

use super::schema::*;
use crate::export::frames::{function_names, shown_frames};
use crate::export::pool::Pool;
use crate::export::strings::Strings;
use crate::model::{self, Projection, ShownStack};

#[derive(Default)]
pub struct Dictionary {
    pub strings: Strings,
    attributes: Pool<KeyValueAndUnit>,
    functions: Pool<Function>,
    locations: Pool<Location>,
    stacks: Pool<Stack>,
    /// The number of frames in all the stacks.
    frames: usize,
}

/// The indices of what one projection has already added.
#[derive(Default)]
pub struct Added {
    functions: FxHashMap<u32, u64>,
    locations: FxHashMap<(u32, Option<u32>), u32>,
    shown: ShownStack,
}

/// The value of `profile.frame.type`. A frame that is no function has none.
fn frame_type(kind: FunctionKind) -> Option<&'static str> {
    match kind {
        FunctionKind::Java | FunctionKind::Hidden | FunctionKind::Stub | FunctionKind::Interpreter => {
            Some("jvm")
        }
        FunctionKind::Native | FunctionKind::System | FunctionKind::Vm => Some("native"),
        FunctionKind::Kernel => Some("kernel"),
        FunctionKind::Unknown | FunctionKind::Idle | FunctionKind::Class => None,
    }
}

impl Dictionary {
    pub fn attribute(&mut self, key: &str, value: Value) -> u64 {
        let key_strindex = self.strings.id(key);
        self.attributes.id(KeyValueAndUnit { key_strindex, value: Some(AnyValue { value: Some(value) }) })
    }

    pub fn stack(&mut self, projection: &Projection<'_>, sample: &model::Sample, added: &mut Added) -> u64 {
        let Added { functions, locations, shown } = added;
        let mut location_indices = Vec::new();
        for (index, frame) in shown_frames(projection, sample, shown) {
            let (entry, line) = (&projection.entries[index as usize], frame.and_then(|frame| frame.line));
            location_indices.push(*locations.entry((index, line)).or_insert_with(|| {
                let function_index = *functions.entry(index).or_insert_with(|| {
                    let [name_strindex, system_name_strindex, filename_strindex] =
                        function_names(projection, entry).map(|text| self.strings.id(&text));
                    self.functions.id(Function { name_strindex, system_name_strindex, filename_strindex })
                });
                let attribute_indices = frame_type(entry.names.kind)
                    .map(|name| self.attribute("profile.frame.type", Value::Text(name.into())));
                let lines = Some(Line { function_index, line: line.unwrap_or(0) });
                self.locations.id(Location { lines, attribute_indices }) as u32
            }));
        }
        if location_indices.is_empty() {
            return 0;
        }
        location_indices.reverse();
        let (depth, known) = (location_indices.len(), self.stacks.count());
        let index = self.stacks.id(Stack { location_indices });
        self.frames += if index > known { depth } else { 0 };
        index
    }

    /// A guess at its encoded size, from the usual size of each kind of item.
    pub fn estimated_bytes(&self) -> usize {
        2 * self.frames
            + (200 * self.functions.count() + 12 * self.locations.count() + 40 * self.attributes.count())
                as usize
    }

    pub fn into_message(self) -> ProfilesDictionary {
        ProfilesDictionary {
            mapping_table: vec![()],
            location_table: self.locations.into_table(),
            function_table: self.functions.into_table(),
            link_table: vec![()],
            string_table: self.strings.into_table(),
            attribute_table: self.attributes.into_table(),
            stack_table: self.stacks.into_table(),
        }
    }
}
