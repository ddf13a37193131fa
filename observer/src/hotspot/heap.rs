//! Reads Java objects, under any collector and any layout of references and headers.
//!
//! A collection may move an object during a read, so a value is not to be trusted until a `StableReader` has confirmed it.

use anyhow::{Context, Result, ensure};
use observer_ebpf::record::MAX_TEXT_BYTES;

use super::memory::{Address, Memory};
use super::zgc::Zgc;
use super::{Flags, Vm, fields};

/// With compact headers the class is the top of the mark word.
const COMPACT_CLASS_SHIFT: u8 = 42;
/// The two lowest bits of a mark word, if the rest is the object's new address.
const FORWARDED: u64 = 0b11;

#[derive(Clone, Copy)]
struct Compression {
    base: Address,
    shift: u32,
}

impl Compression {
    /// `owner` is the class that holds the two numbers from JDK 13, and `group` their structure until JDK 22.
    fn read(vm: &Vm, owner: &str, group: &str) -> Result<Self> {
        let names = |field: &str| {
            [
                format!("{owner}::{field}"),
                format!("{owner}::{group}.{field}"),
                format!("Universe::{group}.{field}"),
            ]
        };
        Ok(Self {
            base: vm.static_value(&names("_base").each_ref().map(String::as_str))?,
            shift: vm.static_value(&names("_shift").each_ref().map(String::as_str))?,
        })
    }

    fn expand(self, narrow: u32) -> Address {
        if narrow == 0 { Address(0) } else { self.base.plus(u64::from(narrow).wrapping_shl(self.shift)) }
    }
}

/// Where an object's header keeps its class: `base + (word >> unused_low_bits << shift)`.
pub struct ClassWord {
    pub offset: u64,
    pub bytes: u8,
    pub unused_low_bits: u8,
    pub shift: u8,
    pub base: u64,
}

impl ClassWord {
    fn decode(&self, bytes: &[u8]) -> Address {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        Address(self.base).plus(u64::from_le_bytes(word) >> self.unused_low_bits << self.shift)
    }
}

/// How a reference becomes an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReferenceFormat {
    Plain,
    Compressed {
        base: u64,
        shift: u8,
    },
    /// Generational ZGC keeps a colour in the low bits.
    Coloured,
}

/// How a frame keeps a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameWord {
    Wide,
    Narrow,
    /// It was wide, in a frame that is now stored in the heap, where a collection may compress or colour it in place.
    Frozen,
}

pub struct Heap {
    references: Option<Compression>,
    classes: Option<Compression>,
    compact_headers: bool,
    zgc: Option<Zgc>,
    /// Shenandoah leaves a moved object's new address in the old copy's mark word.
    pub has_forwarding_marks: bool,
    pub array_length: u64,
    pub array_elements: u64,
    string_class: Address,
    pub string_value: u64,
    /// JDK 8's strings are always UTF-16, and have no `coder`.
    pub string_coder: Option<u64>,
    is_coloured: bool,
}

/// A class that the VM keeps by name, or null early in start-up.
pub fn well_known_class(vm: &Vm, name: &str) -> Result<Address> {
    vm.static_value(&[
        &format!("vmClasses::_klasses[static_cast<int>(vmClassID::{name}_klass_knum)]"),
        &format!("SystemDictionary::_well_known_klasses[SystemDictionary::{name}_klass_knum]"),
    ])
}

impl Heap {
    pub fn read(vm: &Vm, flags: &Flags) -> Result<Self> {
        let string_class = well_known_class(vm, "String")?;
        let compact_headers = flags.is_on(vm, "UseCompactObjectHeaders");
        // The flag is going away, and pointers are then always compressed.
        let compressed_classes = flags.get(vm, "UseCompressedClassPointers").unwrap_or(true);
        let array_length: u64 = match (compact_headers, compressed_classes) {
            (true, _) => 8,
            (false, true) => 12,
            (false, false) => 16,
        };
        Ok(Self {
            references: (flags
                .is_on(vm, "UseCompressedOops")
                .then(|| Compression::read(vm, "CompressedOops", "_narrow_oop")))
            .transpose()?,
            classes: compressed_classes
                .then(|| Compression::read(vm, "CompressedKlassPointers", "_narrow_klass"))
                .transpose()?,
            compact_headers,
            zgc: flags.is_on(vm, "UseZGC").then(|| Zgc::read(vm, flags)).transpose()?,
            has_forwarding_marks: flags.is_on(vm, "UseShenandoahGC"),
            array_length,
            // JDK 23 stopped aligning small elements to a word.
            array_elements: (array_length + 4).next_multiple_of(if vm.release()? >= 23 { 4 } else { 8 }),
            string_class,
            string_value: fields::instance_offset(vm, string_class, "value")?
                .context("String has no field `value`")?,
            string_coder: fields::instance_offset(vm, string_class, "coder")?,
            is_coloured: flags.has_coloured_pointers(vm),
        })
    }

    /// The object that a root outside the heap refers to. Roots are never compressed.
    pub(super) fn root(&self, vm: &Vm, slot: Address) -> Result<Address> {
        let reference = vm.memory.read(slot)?;
        self.zgc.as_ref().map_or(Ok(Address(reference)), |zgc| zgc.resolve(vm, reference))
    }

    pub fn reference(&self, vm: &Vm, object: Address, offset: u64) -> Result<Address> {
        match self.references {
            Some(compression) => Ok(compression.expand(vm.memory.read(object.plus(offset))?)),
            None => self.root(vm, object.plus(offset)),
        }
    }

    /// The size of a reference in a field or an array.
    pub fn reference_bytes(&self) -> u64 {
        if self.references.is_some() { 4 } else { 8 }
    }

    /// The address that the value of a field or an element stands for.
    pub fn decode(&self, vm: &Vm, reference: u64) -> Result<Address> {
        match (self.references, &self.zgc) {
            (Some(compression), _) => Ok(compression.expand(reference as u32)),
            (None, Some(zgc)) => zgc.resolve(vm, reference),
            (None, None) => Ok(Address(reference)),
        }
    }

    /// The addresses that a reference in a frame may stand for, the likeliest first.
    pub fn readings_of_frame_word(&self, vm: &Vm, word: u64, form: FrameWord) -> Vec<Address> {
        let mut readings = match (&self.zgc, form) {
            (Some(zgc), _) if self.is_coloured => zgc.forwardings_of_uncoloured(vm, word),
            (Some(_), _) | (_, FrameWord::Narrow) => return Vec::from_iter(self.decode(vm, word)),
            _ => vec![Address(word)],
        };
        readings.extend(self.decode(vm, word).ok().filter(|_| form == FrameWord::Frozen));
        readings
    }

    /// ZGC changes this in each pause after which it moves objects. It is 0 for other collectors.
    pub fn good_colour(&self, vm: &Vm) -> Result<u64> {
        self.zgc.as_ref().map_or(Ok(0), |zgc| zgc.colour_mask(vm))
    }

    /// Whether a reference may point at where its object used to be, until a load barrier has mended it.
    pub fn has_stale_references(&self) -> bool {
        self.zgc.is_some()
    }

    /// The format of a reference in an object's field.
    pub fn field_format(&self) -> ReferenceFormat {
        match self.references {
            Some(Compression { base, shift }) => {
                ReferenceFormat::Compressed { base: base.0, shift: shift as u8 % 64 }
            }
            None => self.root_format(),
        }
    }

    pub fn root_format(&self) -> ReferenceFormat {
        if self.is_coloured { ReferenceFormat::Coloured } else { ReferenceFormat::Plain }
    }

    pub fn class_word(&self) -> ClassWord {
        let Compression { base, shift } = self.classes.unwrap_or(Compression { base: Address(0), shift: 0 });
        let (offset, bytes, unused_low_bits) = match (self.compact_headers, self.classes) {
            (true, _) => (0, 8, COMPACT_CLASS_SHIFT),
            (false, Some(_)) => (8, 4, 0),
            (false, None) => (8, 8, 0),
        };
        ClassWord { offset, bytes, unused_low_bits, shift: shift as u8 % 64, base: base.0 }
    }

    /// Where the object that begins with these bytes has been moved to, if it has.
    pub fn forwardee(&self, object: &[u8]) -> Option<Address> {
        let mark = u64::from_ne_bytes(*object.first_chunk()?);
        (self.has_forwarding_marks && mark & FORWARDED == FORWARDED).then_some(Address(mark & !FORWARDED))
    }

    pub fn class(&self, vm: &Vm, object: Address) -> Result<Address> {
        let word = self.class_word();
        let read = |object: Address| vm.memory.bytes(object.plus(word.offset), word.bytes.into());
        let bytes = read(object)?;
        // In a compact header, the new address takes the place of the class.
        let moved = self.compact_headers.then(|| self.forwardee(&bytes)).flatten();
        Ok(word.decode(&moved.map_or(Ok(bytes), read)?))
    }

    /// The class of an object that begins with these bytes.
    pub fn class_in(&self, object: &[u8]) -> Option<Address> {
        let word = self.class_word();
        Some(word.decode(object.get(word.offset as usize..)?.get(..word.bytes.into())?))
    }

    /// The object that a field of one of the VM's own structures refers to.
    pub fn held_by(&self, vm: &Vm, owner: Address, field: &str) -> Result<Address> {
        let slot = owner.plus(vm.offset(&[field])?);
        self.root(vm, if vm.holds_objects_by_handle()? { vm.memory.read(slot)? } else { slot })
    }

    /// A string longer than the limit on all names is truncated, with a note that says so.
    pub fn string(&self, vm: &Vm, string: Address) -> Result<String> {
        ensure!(self.class(vm, string)? == self.string_class, "the object is not a String");
        let array = self.reference(vm, string, self.string_value)?;
        let length = vm.memory.read::<u32>(array.plus(self.array_length))? as usize;
        let (wide, characters) = match self.string_coder {
            None => (true, length),
            Some(coder) if vm.memory.read::<u8>(string.plus(coder))? == 0 => (false, length),
            Some(_) => (true, length / 2),
        };
        let bytes = vm
            .memory
            .bytes(array.plus(self.array_elements), characters.min(MAX_TEXT_BYTES) << u8::from(wide))?;
        let mut text: String = if wide {
            String::from_utf16_lossy(&bytemuck::pod_collect_to_vec(&bytes))
        } else {
            bytes.into_iter().map(char::from).collect()
        };
        if characters > MAX_TEXT_BYTES {
            text += &format!("…[cut from {characters} characters]");
        }
        Ok(text)
    }
}
