//! Files, lines and inlined calls in native code, from a library's own DWARF.

use std::ops::Range;
use std::rc::Rc;

use gimli::{EndianRcSlice, LittleEndian};
use rustc_hash::FxHashMap;

use super::dwarf_cost::{self, Section};
use crate::target::{Library, MAX_SYMBOL_BYTES};

/// A library with a larger section gets names but no lines.
const MAX_SECTION_BYTES: u64 = 32 << 20;
const MAX_INLINING: usize = 64;
const MAX_LINES: usize = 1 << 16;
const MAX_PATH_BYTES: usize = 1024;

pub struct Dwarf {
    context: addr2line::Context<Section>,
    /// The most bytes that the context can grow to.
    pub cost: usize,
}

#[derive(Default)]
pub struct SourceLocation {
    /// The function's mangled name.
    pub function: Option<Vec<u8>>,
    pub file: Option<Rc<str>>,
    pub line: Option<u32>,
}

fn is_path(file: &&str) -> bool {
    file.len() <= MAX_PATH_BYTES
}

impl Dwarf {
    pub fn of(library: &Library, max_bytes: usize) -> Option<Self> {
        let section = |id: gimli::SectionId| {
            let bytes = library.section(id.name(), MAX_SECTION_BYTES).map(|(_, bytes)| bytes);
            let bytes = bytes.or_else(|| (id != gimli::SectionId::DebugInfo).then(Vec::new));
            bytes.map(|bytes| EndianRcSlice::new(bytes.into(), LittleEndian)).ok_or(())
        };
        let mut sections = gimli::Dwarf::load(section).ok()?;
        let cost = dwarf_cost::measure(&mut sections, max_bytes).ok()?;
        Some(Self { context: addr2line::Context::from_dwarf(sections).ok()?, cost })
    }

    /// Innermost first. The last location is in the function that was compiled.
    pub fn locations(&self, address: u64) -> Vec<SourceLocation> {
        let Ok(mut frames) = self.context.find_frames(address).skip_all_loads() else { return Vec::new() };
        let location = |frame: addr2line::Frame<'_, Section>| SourceLocation {
            function: frame
                .function
                .map(|function| function.name.iter().copied().take(MAX_SYMBOL_BYTES).collect()),
            file: frame.location.as_ref().and_then(|location| location.file).filter(is_path).map(Rc::from),
            line: frame.location.and_then(|location| location.line),
        };
        std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINING).map(location).collect()
    }

    pub fn lines(&self, function: Range<u64>) -> Vec<(u32, Rc<str>, u32)> {
        let (mut lines, mut files) = (Vec::new(), FxHashMap::<&str, Rc<str>>::default());
        for (address, _, location) in self
            .context
            .find_location_range(function.start, function.end)
            .into_iter()
            .flatten()
            .take(MAX_LINES)
        {
            let Some((file, line)) = location.file.filter(is_path).zip(location.line) else { continue };
            lines.push((
                address.saturating_sub(function.start) as u32,
                files.entry(file).or_insert_with(|| file.into()).clone(),
                line,
            ));
        }
        lines
    }
}
