//! How one probe's reads become a kernel spec at each of its sites, and its records become values again.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use observer_ebpf::record::TextHeader;
use observer_ebpf::spec::{MAX_OPERANDS, MAX_TEXTS, Spec, TextSpec};

use super::arch::Arch;
use super::operand;
use crate::event::{ProbeId, Value};
use crate::probe::{Chain, Read};
use crate::target::{Library, Site};

/// The arguments of a method probe that the kernel's cache wants first, and all that it can stand for.
const CACHED_ARGUMENTS: [u8; 4] = [1, 2, 4, 6];

/// Where an operand's value comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Argument(u8),
    /// An earlier operand plus an offset, and the integer at that address unless `bytes` is 0.
    From {
        operand: usize,
        offset: i32,
        bytes: u8,
        signed: bool,
    },
}

/// Where a read's value is in a record.
#[derive(Clone, Copy)]
enum Place {
    Operand(usize),
    /// With the operand that points at it.
    NextText(usize),
    /// Not in the record.
    Derived,
}

pub struct Recipe {
    probe: ProbeId,
    flags: u16,
    steps: Vec<Step>,
    texts: Vec<TextSpec>,
    places: Vec<Place>,
}

impl Recipe {
    /// `flags` are those of [`Spec`].
    pub fn new(probe: ProbeId, reads: &[Read], flags: u16) -> Self {
        let is_method = flags & (Spec::METHOD_ENTRY | Spec::METHOD_RETURN) != 0;
        let steps = if is_method { CACHED_ARGUMENTS.map(Step::Argument).to_vec() } else { Vec::new() };
        let mut recipe = Self { probe, flags, steps, texts: Vec::new(), places: Vec::new() };
        recipe.places = reads.iter().map(|read| recipe.place(*read)).collect();
        recipe
    }

    fn place(&mut self, read: Read) -> Place {
        let (pointer, length) = match read {
            Read::Pause(_) => return Place::Derived,
            Read::Int { arg } => return Place::Operand(self.operand(Step::Argument(arg))),
            Read::IntAt { address, bytes, signed } => {
                return Place::Operand(self.follow(address, bytes, signed));
            }
            Read::Text { pointer, length } => {
                (self.operand(Step::Argument(pointer)), self.operand(Step::Argument(length)) as u8)
            }
            Read::NulTerminated { pointer } => {
                (self.operand(Step::Argument(pointer)), TextSpec::NUL_TERMINATED)
            }
            Read::TextAt { address } => (self.follow(address, 0, false), TextSpec::NUL_TERMINATED),
        };
        self.texts.push(TextSpec { pointer: pointer as u8, length });
        Place::NextText(pointer)
    }

    fn operand(&mut self, step: Step) -> usize {
        self.steps.iter().position(|known| *known == step).unwrap_or_else(|| {
            self.steps.push(step);
            self.steps.len() - 1
        })
    }

    fn follow(&mut self, chain: Chain, bytes: u8, signed: bool) -> usize {
        let mut operand = self.operand(Step::Argument(chain.arg));
        let last = usize::from(chain.loads);
        for offset in &chain.offsets[..last] {
            operand = self.operand(Step::From { operand, offset: *offset, bytes: 8, signed: false });
        }
        self.operand(Step::From { operand, offset: chain.offsets[last], bytes, signed })
    }

    pub fn spec(&self, library: &Library, site: &Site) -> Result<Spec> {
        ensure!(
            self.steps.len() <= MAX_OPERANDS && self.texts.len() <= MAX_TEXTS,
            "a probe can read at most {MAX_OPERANDS} numbers and {MAX_TEXTS} strings"
        );
        let mut spec = Spec {
            probe: self.probe.0,
            flags: self.flags,
            operand_count: self.steps.len() as u16,
            text_count: self.texts.len() as u16,
            ..Spec::zeroed()
        };
        spec.texts[..self.texts.len()].copy_from_slice(&self.texts);
        let operands = operand::split(site.arguments.as_deref().unwrap_or(Arch::HOST.function_arguments()));
        let distance =
            |name: &str| library.symbol(name).map(|address| address.wrapping_sub(site.address) as i64);
        for (place, step) in spec.operands.iter_mut().zip(&self.steps) {
            *place = match *step {
                Step::From { operand, offset, bytes, signed } => {
                    operand::from_earlier(operand, offset, bytes, signed)
                }
                Step::Argument(argument) => {
                    let text = usize::from(argument).checked_sub(1).and_then(|index| operands.get(index));
                    let text = text.with_context(|| {
                        format!("it has {} arguments, and no $arg{argument}", operands.len())
                    })?;
                    operand::parse(Arch::HOST, text, &distance)
                        .with_context(|| format!("its argument {argument}, {text}, cannot be read"))?
                }
            };
        }
        Ok(spec)
    }

    /// Replaces `values` with one for each read, from what follows an event's header, and returns the
    /// version of the method slot that it defines. `None` if the record is not of this recipe's making.
    pub fn decode(&self, body: &[u8], values: &mut Vec<Value>) -> Option<u64> {
        let (words, mut texts) = body.split_at_checked(16 + 8 * self.steps.len())?;
        let word = |index: usize| u64::from_ne_bytes(words.as_chunks().0[index]);
        values.clear();
        for place in &self.places {
            values.push(match *place {
                Place::Derived => Value::Unreadable,
                Place::Operand(operand) if self.faulted(operand, word(1)) => Value::Unreadable,
                Place::Operand(operand) => Value::Int(word(2 + operand) as i64),
                Place::NextText(pointer) => {
                    let (header, rest) = texts.split_at_checked(size_of::<TextHeader>())?;
                    let header: TextHeader = bytemuck::pod_read_unaligned(header);
                    let (bytes, rest) =
                        rest.split_at_checked((header.copied as usize).next_multiple_of(8))?;
                    texts = rest;
                    if header.length == TextHeader::UNREADABLE || self.faulted(pointer, word(1)) {
                        Value::Unreadable
                    } else {
                        Value::Text(decode_text(&bytes[..header.copied as usize], header.length))
                    }
                }
            });
        }
        Some(word(0))
    }

    /// Whether the operand, or one that it was built on, could not be read.
    fn faulted(&self, operand: usize, faults: u64) -> bool {
        faults >> operand & 1 == 1
            || faults != 0
                && matches!(self.steps[operand], Step::From { operand, .. } if self.faulted(operand, faults))
    }
}

fn decode_text(bytes: &[u8], length: u32) -> Rc<str> {
    let text = simd_cesu8::mutf8::decode_lossy(bytes);
    // The cut may have split a character.
    let whole_characters = || text.trim_end_matches(char::REPLACEMENT_CHARACTER);
    match length {
        TextHeader::UNBOUNDED => format!("{}…[cut]", whole_characters()).into(),
        _ if length as usize > bytes.len() => {
            format!("{}…[cut from {length} bytes]", whole_characters()).into()
        }
        _ => text.into(),
    }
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
