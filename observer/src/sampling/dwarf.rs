//! Files, lines and inlined calls in native code, from a library's own DWARF.

use std::ops::Range;
use std::rc::Rc;

use gimli::{EndianRcSlice, LittleEndian};
use rustc_hash::FxHashMap;

use crate::target::Library;

/// A library with a larger section gets names but no lines.
const MAX_SECTION_BYTES: u64 = 32 << 20;
const MAX_INLINING: usize = 64;
const MAX_LINES: usize = 1 << 16;
const MAX_PATH_BYTES: usize = 1024;
/// Of entries inside one another. `addr2line` recurses on them, and would overflow the stack.
const MAX_NESTING: isize = 256;
/// An attribute may take no bytes, so a section's size does not bound their number.
const MAX_ATTRIBUTES: usize = 1 << 25;

pub struct Dwarf(addr2line::Context<EndianRcSlice<LittleEndian>>);

#[derive(Default)]
pub struct Place {
    /// As the linker knows it.
    pub function: Option<String>,
    pub file: Option<Rc<str>>,
    pub line: Option<u32>,
}

fn is_within_limits(dwarf: &gimli::Dwarf<EndianRcSlice<LittleEndian>>) -> gimli::Result<bool> {
    let (mut units, mut attributes) = (dwarf.units(), 0);
    while let Some(unit) = units.next()? {
        let Ok(abbreviations) = dwarf.abbreviations(&unit) else { continue };
        let mut entries = unit.entries_raw(&abbreviations, None)?;
        // Damage ends a unit here as it does for `addr2line`, which may enter one at any depth.
        let mut outermost = 0;
        while !entries.is_empty()
            && let Ok(entry) = entries.read_abbreviation()
        {
            let specifications = entry.map_or(&[][..], |entry| entry.attributes());
            attributes += specifications.len();
            outermost = entries.next_depth().min(outermost);
            if entries.next_depth() - outermost > MAX_NESTING || attributes > MAX_ATTRIBUTES {
                return Ok(false);
            }
            if entries.skip_attributes(specifications).is_err() {
                break;
            }
        }
    }
    Ok(true)
}

fn is_path(file: &&str) -> bool {
    file.len() <= MAX_PATH_BYTES
}

impl Dwarf {
    pub fn of(library: &Library) -> Option<Self> {
        let section = |id: gimli::SectionId| {
            let bytes = library.section(id.name(), MAX_SECTION_BYTES).map(|(_, bytes)| bytes);
            let bytes = bytes.or_else(|| (id != gimli::SectionId::DebugInfo).then(Vec::new));
            bytes.map(|bytes| EndianRcSlice::new(bytes.into(), LittleEndian)).ok_or(())
        };
        let dwarf = gimli::Dwarf::load(section).ok().filter(|dwarf| is_within_limits(dwarf) == Ok(true))?;
        addr2line::Context::from_dwarf(dwarf).ok().map(Self)
    }

    /// Innermost first. The last is in the function that was compiled.
    pub fn places(&self, address: u64) -> Vec<Place> {
        let Ok(mut frames) = self.0.find_frames(address).skip_all_loads() else { return Vec::new() };
        let place = |frame: addr2line::Frame<'_, _>| Place {
            function: frame.function.and_then(|function| Some(function.raw_name().ok()?.into_owned())),
            file: frame.location.as_ref().and_then(|location| location.file).filter(is_path).map(Rc::from),
            line: frame.location.and_then(|location| location.line),
        };
        std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINING).map(place).collect()
    }

    pub fn lines(&self, function: Range<u64>) -> Vec<(u32, Rc<str>, u32)> {
        let (mut lines, mut files) = (Vec::new(), FxHashMap::<&str, Rc<str>>::default());
        for (address, _, location) in
            self.0.find_location_range(function.start, function.end).into_iter().flatten().take(MAX_LINES)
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
