//! The most memory that `addr2line` can take for a library's DWARF, found before it takes any.
//!
//! The sections' sizes do not bound it. Any number of units may name one line program, list of ranges or path, and each
//! gets a copy.

use gimli::{AttributeValue, EndianRcSlice, LittleEndian, Reader, UnitHeader};
use rustc_hash::FxHashSet;

pub type Section = EndianRcSlice<LittleEndian>;
type Sections = gimli::Dwarf<Section>;

/// This limits the nesting of entries. `addr2line` recurses on them, and would overflow the stack.
const MAX_NESTING: isize = 256;

// The most memory that each of these can take once parsed, in bytes.
const UNIT: usize = 2048;
const ABBREVIATION: usize = 256;
const SPECIFICATION: usize = 32;
const FUNCTION: usize = 128;
const RANGE: usize = 64;
const LINE_HEADER_BYTE: usize = 256;
const LINE_PROGRAM_BYTE: usize = 24;
/// An attribute takes no memory, and may take no bytes in the file either, so its cost bounds the time.
const ATTRIBUTE: usize = 4;

/// Each method returns `None` if the budget is spent, or the DWARF is damaged.
struct Budget {
    left: usize,
}

/// `None` if the DWARF is over `max_bytes`, nests too deep, or is too damaged to tell.
pub fn measure(sections: &mut Sections, max_bytes: usize) -> Option<usize> {
    let mut budget = Budget { left: max_bytes };
    let (mut units, mut tables) = (sections.units(), FxHashSet::default());
    while let Some(unit) = units.next().ok()? {
        budget.spend(1, UNIT)?;
        if tables.insert(unit.debug_abbrev_offset().0) {
            budget.abbreviations(tail(&sections.debug_abbrev, unit.debug_abbrev_offset().0)?)?;
        }
    }
    sections.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::All);
    let mut units = sections.units();
    while let Some(unit) = units.next().ok()? {
        budget.unit(sections, unit)?;
    }
    Some(max_bytes - budget.left)
}

fn tail(section: &impl gimli::Section<Section>, offset: usize) -> Option<Section> {
    let mut rest = section.reader().clone();
    rest.skip(offset).ok().map(|()| rest)
}

impl Budget {
    fn spend(&mut self, count: usize, bytes_each: usize) -> Option<()> {
        self.left = self.left.checked_sub(count.checked_mul(bytes_each)?)?;
        Some(())
    }

    fn abbreviations(&mut self, mut table: Section) -> Option<()> {
        while !table.is_empty() && table.read_uleb128().ok()? != 0 {
            self.spend(1, ABBREVIATION)?;
            let (_tag, _has_children) = (table.read_uleb128().ok()?, table.read_u8().ok()?);
            while let (1.., form) | (_, form @ 1..) = (table.read_uleb128().ok()?, table.read_uleb128().ok()?)
            {
                self.spend(1, SPECIFICATION)?;
                if form == u64::from(gimli::DW_FORM_implicit_const.0) {
                    table.skip_leb128().ok()?;
                }
            }
        }
        Some(())
    }

    fn unit(&mut self, sections: &Sections, header: UnitHeader<Section>) -> Option<()> {
        let abbreviations = sections.abbreviations(&header).ok()?;
        let mut entries = header.entries_raw(&abbreviations, None).ok()?;
        // `addr2line` may enter a unit at any depth.
        let (mut outermost, mut range_lists) = (0, Vec::new());
        while !entries.is_empty() {
            let entry = entries.read_abbreviation().ok()?;
            outermost = entries.next_depth().min(outermost);
            if entries.next_depth() - outermost > MAX_NESTING {
                return None;
            }
            let Some(entry) = entry else { continue };
            if matches!(entry.tag(), gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine) {
                self.spend(1, FUNCTION)?;
            }
            self.spend(entry.attributes().len(), ATTRIBUTE)?;
            for specification in entry.attributes() {
                let attribute = entries.read_attribute(*specification).ok()?;
                match (attribute.name(), attribute.value()) {
                    (_, AttributeValue::DebugLineRef(at)) => {
                        self.line_program(tail(&sections.debug_line, at.0)?)?
                    }
                    (gimli::DW_AT_ranges, list) => self.spend(1, RANGE).map(|()| range_lists.push(list))?,
                    _ => {}
                }
            }
        }
        let unit = sections.unit(header).ok()?;
        self.spend([&unit.name, &unit.comp_dir].into_iter().flatten().map(Reader::len).sum(), 1)?;
        for list in range_lists {
            let Some(at) = sections.attr_ranges_offset(&unit, list).ok()? else { continue };
            let mut ranges = sections.raw_ranges(&unit, at).ok()?;
            while ranges.next().ok()?.is_some() {
                self.spend(1, RANGE)?;
            }
        }
        self.paths(sections, &unit)
    }

    fn line_program(&mut self, mut program: Section) -> Option<()> {
        let (length, format) = program.read_initial_length().ok()?;
        let has_address_sizes = program.read_u16().ok()? >= 5;
        program.skip(if has_address_sizes { 2 } else { 0 }).ok()?;
        self.spend(program.read_length(format).ok()?, LINE_HEADER_BYTE)?;
        self.spend(length, LINE_PROGRAM_BYTE)
    }

    fn paths(&mut self, sections: &Sections, unit: &gimli::Unit<Section>) -> Option<()> {
        let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else { return Some(()) };
        // Before version 5, the program itself may add files.
        while rows.header().version() < 5 && rows.next_row().ok()?.is_some() {}
        for file in rows.header().file_names() {
            for part in file.directory(rows.header()).into_iter().chain([file.path_name()]) {
                self.spend(sections.attr_string(unit, part).ok()?.len(), 1)?;
            }
            self.spend(unit.comp_dir.as_ref().map_or(0, Reader::len), 1)?;
        }
        Some(())
    }
}
