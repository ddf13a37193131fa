//! How one probe's reads become a kernel spec at each of its sites, and its records become values again.

use std::borrow::Cow;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use observer_ebpf::record::TextHeader;
use observer_ebpf::spec::{MAX_OPERANDS, MAX_TEXTS, Spec, TextSpec};

use super::arch::Arch;
use super::operand;
use crate::event::{ProbeId, Value};
use crate::probe::Read;
use crate::target::{Library, Site};

/// The arguments of a method probe that the kernel's cache wants first, and all that it can stand for.
const CACHED_ARGUMENTS: [u8; 4] = [1, 2, 4, 6];

/// Where a read's value is in a record.
#[derive(Clone, Copy)]
enum Place {
    Operand(usize),
    NextText,
}

pub struct Recipe {
    probe: ProbeId,
    flags: u16,
    /// The argument behind each operand.
    arguments: Vec<u8>,
    texts: Vec<TextSpec>,
    places: Vec<Place>,
}

/// The part of an event record after its header.
pub struct Body {
    /// The version of the method slot that the event defines.
    pub slot_version: u64,
    pub unreadable_texts: u64,
}

impl Recipe {
    /// `flags` are those of [`Spec`].
    pub fn new(probe: ProbeId, reads: &[Read], flags: u16) -> Self {
        let is_method = flags & (Spec::METHOD_ENTRY | Spec::METHOD_RETURN) != 0;
        let mut arguments = if is_method { CACHED_ARGUMENTS.to_vec() } else { Vec::new() };
        let mut operand = |argument: u8| {
            arguments.iter().position(|known| *known == argument).unwrap_or_else(|| {
                arguments.push(argument);
                arguments.len() - 1
            })
        };
        let mut texts = Vec::new();
        let mut places = Vec::new();
        for read in reads {
            let (pointer, length) = match *read {
                Read::Int { arg } => {
                    places.push(Place::Operand(operand(arg)));
                    continue;
                }
                Read::Text { pointer, length } => (operand(pointer) as u8, operand(length) as u8),
                Read::NulTerminated { pointer } => (operand(pointer) as u8, TextSpec::NUL_TERMINATED),
            };
            texts.push(TextSpec { pointer, length });
            places.push(Place::NextText);
        }
        Self { probe, flags, arguments, texts, places }
    }

    pub fn spec(&self, library: &Library, site: &Site) -> Result<Spec> {
        ensure!(
            self.arguments.len() <= MAX_OPERANDS && self.texts.len() <= MAX_TEXTS,
            "a probe can read at most {MAX_OPERANDS} arguments and {MAX_TEXTS} strings"
        );
        let mut spec = Spec {
            probe: self.probe.0,
            flags: self.flags,
            operand_count: self.arguments.len() as u16,
            text_count: self.texts.len() as u16,
            ..Spec::zeroed()
        };
        spec.texts[..self.texts.len()].copy_from_slice(&self.texts);
        let operands = operand::split(site.arguments.as_deref().unwrap_or(Arch::HOST.function_arguments()));
        let distance =
            |name: &str| library.symbol(name).map(|address| address.wrapping_sub(site.address) as i64);
        for (place, argument) in spec.operands.iter_mut().zip(&self.arguments) {
            let text = usize::from(*argument).checked_sub(1).and_then(|index| operands.get(index));
            let text =
                text.with_context(|| format!("it has {} arguments, and no $arg{argument}", operands.len()))?;
            *place = operand::parse(Arch::HOST, text, &distance)
                .with_context(|| format!("its argument {argument}, {text}, cannot be read"))?;
        }
        Ok(spec)
    }

    /// Replaces `values` with one for each read. `None` if the record is not of this recipe's making.
    pub fn decode(&self, body: &[u8], values: &mut Vec<Value>) -> Option<Body> {
        let (words, mut texts) = body.split_at_checked(8 + 8 * self.arguments.len())?;
        let word = |index: usize| i64::from_ne_bytes(words.as_chunks().0[index]);
        let mut unreadable_texts = 0;
        values.clear();
        for place in &self.places {
            values.push(match *place {
                Place::Operand(index) => Value::Int(word(1 + index)),
                Place::NextText => {
                    let (header, rest) = texts.split_at_checked(size_of::<TextHeader>())?;
                    let header: TextHeader = bytemuck::pod_read_unaligned(header);
                    let (bytes, rest) =
                        rest.split_at_checked((header.copied as usize).next_multiple_of(8))?;
                    texts = rest;
                    unreadable_texts += u64::from(header.length == TextHeader::UNREADABLE);
                    Value::Text(decode_text(&bytes[..header.copied as usize], header.length))
                }
            });
        }
        Some(Body { slot_version: word(0) as u64, unreadable_texts })
    }
}

fn decode_text(bytes: &[u8], length: u32) -> Rc<str> {
    let text = simd_cesu8::mutf8::decode_lossy(bytes);
    // The cut may have split a character.
    let whole_characters = || text.trim_end_matches(char::REPLACEMENT_CHARACTER);
    match length {
        TextHeader::UNREADABLE => Cow::Borrowed("<unreadable>"),
        TextHeader::UNBOUNDED => format!("{}…[cut]", whole_characters()).into(),
        _ if length as usize > bytes.len() => {
            format!("{}…[cut from {length} bytes]", whole_characters()).into()
        }
        _ => text,
    }
    .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modified_utf8_is_decoded() {
        let bytes = b"a\xc0\x80\xc3\xa9\xed\xa0\x81\xed\xb0\x80";
        assert_eq!(&*decode_text(bytes, 11), "a\0é𐐀");
        assert_eq!(&*decode_text(&bytes[..9], 11), "a\0é…[cut from 11 bytes]");
    }
}
