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

/// The DWARF is over the budget, nests too deep, or is too damaged to tell.
pub struct Unusable;

impl From<gimli::Error> for Unusable {
    fn from(_: gimli::Error) -> Self {
        Self
    }
}

struct Budget {
    left: usize,
}

/// Gives the most memory that reading the DWARF could take.
pub fn measure(sections: &mut Sections, max_bytes: usize) -> Result<usize, Unusable> {
    let mut budget = Budget { left: max_bytes };
    let (mut units, mut tables) = (sections.units(), FxHashSet::default());
    while let Some(unit) = units.next()? {
        budget.spend(1, UNIT)?;
        if tables.insert(unit.debug_abbrev_offset().0) {
            budget.abbreviations(tail(&sections.debug_abbrev, unit.debug_abbrev_offset().0)?)?;
        }
    }
    sections.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::All);
    let mut units = sections.units();
    while let Some(unit) = units.next()? {
        budget.unit(sections, unit)?;
    }
    Ok(max_bytes - budget.left)
}

fn tail(section: &impl gimli::Section<Section>, offset: usize) -> Result<Section, Unusable> {
    let mut rest = section.reader().clone();
    rest.skip(offset)?;
    Ok(rest)
}

impl Budget {
    fn spend(&mut self, count: usize, bytes_each: usize) -> Result<(), Unusable> {
        self.left = self.left.checked_sub(count.saturating_mul(bytes_each)).ok_or(Unusable)?;
        Ok(())
    }

    fn abbreviations(&mut self, mut table: Section) -> Result<(), Unusable> {
        while !table.is_empty() && table.read_uleb128()? != 0 {
            self.spend(1, ABBREVIATION)?;
            let (_tag, _has_children) = (table.read_uleb128()?, table.read_u8()?);
            while let (1.., form) | (_, form @ 1..) = (table.read_uleb128()?, table.read_uleb128()?) {
                self.spend(1, SPECIFICATION)?;
                if form == u64::from(gimli::DW_FORM_implicit_const.0) {
                    table.skip_leb128()?;
                }
            }
        }
        Ok(())
    }

    fn unit(&mut self, sections: &Sections, header: UnitHeader<Section>) -> Result<(), Unusable> {
        let abbreviations = sections.abbreviations(&header)?;
        let mut entries = header.entries_raw(&abbreviations, None)?;
        // `addr2line` may enter a unit at any depth.
        let (mut outermost, mut range_lists) = (0, Vec::new());
        while !entries.is_empty() {
            let entry = entries.read_abbreviation()?;
            outermost = entries.next_depth().min(outermost);
            if entries.next_depth() - outermost > MAX_NESTING {
                return Err(Unusable);
            }
            let Some(entry) = entry else { continue };
            if matches!(entry.tag(), gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine) {
                self.spend(1, FUNCTION)?;
            }
            self.spend(entry.attributes().len(), ATTRIBUTE)?;
            for specification in entry.attributes() {
                let attribute = entries.read_attribute(*specification)?;
                match (attribute.name(), attribute.value()) {
                    (_, AttributeValue::DebugLineRef(at)) => {
                        self.line_program(tail(&sections.debug_line, at.0)?)?
                    }
                    (gimli::DW_AT_ranges, list) => {
                        self.spend(1, RANGE)?;
                        range_lists.push(list);
                    }
                    _ => {}
                }
            }
        }
        let unit = sections.unit(header)?;
        self.spend([&unit.name, &unit.comp_dir].into_iter().flatten().map(Reader::len).sum(), 1)?;
        for list in range_lists {
            let Some(at) = sections.attr_ranges_offset(&unit, list)? else { continue };
            let mut ranges = sections.raw_ranges(&unit, at)?;
            while ranges.next()?.is_some() {
                self.spend(1, RANGE)?;
            }
        }
        self.paths(sections, &unit)
    }

    fn line_program(&mut self, mut program: Section) -> Result<(), Unusable> {
        let (length, format) = program.read_initial_length()?;
        let has_address_sizes = program.read_u16()? >= 5;
        program.skip(if has_address_sizes { 2 } else { 0 })?;
        self.spend(program.read_length(format)?, LINE_HEADER_BYTE)?;
        self.spend(length, LINE_PROGRAM_BYTE)
    }

    fn paths(&mut self, sections: &Sections, unit: &gimli::Unit<Section>) -> Result<(), Unusable> {
        let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else { return Ok(()) };
        // Before version 5, the program itself may add files.
        while rows.header().version() < 5 && rows.next_row()?.is_some() {}
        for file in rows.header().file_names() {
            for part in file.directory(rows.header()).into_iter().chain([file.path_name()]) {
                self.spend(sections.attr_string(unit, part)?.len(), 1)?;
            }
            self.spend(unit.comp_dir.as_ref().map_or(0, Reader::len), 1)?;
        }
        Ok(())
    }
}
