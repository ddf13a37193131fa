//! Files, lines and inlined calls in native code, from a library's own DWARF.

use std::ops::Range;
use std::rc::Rc;

use gimli::{EndianRcSlice, LittleEndian};

use crate::target::Library;

/// A library with a larger section gets names but no lines.
const MAX_SECTION_BYTES: u64 = 32 << 20;
const MAX_INLINING: usize = 64;
const MAX_LINES: usize = 1 << 16;

pub struct Dwarf(addr2line::Context<EndianRcSlice<LittleEndian>>);

#[derive(Default)]
pub struct Place {
    /// As the linker knows it.
    pub function: Option<String>,
    pub file: Option<Rc<str>>,
    pub line: Option<u32>,
}

impl Dwarf {
    pub fn of(library: &Library) -> Option<Self> {
        let section = |id: gimli::SectionId| {
            let bytes = library.section(id.name(), MAX_SECTION_BYTES).map(|(_, bytes)| bytes);
            let bytes = bytes.or_else(|| (id != gimli::SectionId::DebugInfo).then(Vec::new));
            bytes.map(|bytes| EndianRcSlice::new(bytes.into(), LittleEndian)).ok_or(())
        };
        addr2line::Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok().map(Self)
    }

    /// Innermost first. The last is in the function that was compiled.
    pub fn places(&self, address: u64) -> Vec<Place> {
        let Ok(mut frames) = self.0.find_frames(address).skip_all_loads() else { return Vec::new() };
        let place = |frame: addr2line::Frame<'_, _>| Place {
            function: frame.function.and_then(|function| Some(function.raw_name().ok()?.into_owned())),
            file: frame.location.as_ref().and_then(|location| location.file).map(Rc::from),
            line: frame.location.and_then(|location| location.line),
        };
        std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINING).map(place).collect()
    }

    pub fn lines(&self, function: Range<u64>) -> Vec<(u32, Rc<str>, u32)> {
        let mut lines: Vec<(u32, Rc<str>, u32)> = Vec::new();
        for (address, _, location) in
            self.0.find_location_range(function.start, function.end).into_iter().flatten().take(MAX_LINES)
        {
            let Some((file, line)) = location.file.zip(location.line) else { continue };
            let shared = lines.last().map(|(_, last, _)| last).filter(|last| ***last == *file).cloned();
            lines.push((
                address.saturating_sub(function.start) as u32,
                shared.unwrap_or_else(|| file.into()),
                line,
            ));
        }
        lines
    }
}
