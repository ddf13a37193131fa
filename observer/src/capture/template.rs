//! Turns one probe's reads into a kernel spec for each of its sites, and decodes its records into values.

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use observer_ebpf::record::TextHeader;
use observer_ebpf::spec::{MAX_OPERANDS, MAX_TEXTS, Spec, TextSpec};
use observer_events::event::{ProbeId, Value, decode_name};
use observer_events::probe::{PointerChain, Read};

use super::operand;
use crate::arch::Arch;
use crate::target::{Arguments, Library, Site};

/// The arguments of a method probe that the method cache needs as the first operands, and all that a slot stands for.
const CACHED_ARGUMENTS: [u8; 4] = [1, 2, 4, 6];

/// Where an operand's value comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OperandSource {
    Argument(u8),
    /// The site's correction for that argument, or else the argument itself.
    Correction(u8),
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
enum Location {
    Operand(usize),
    /// The next string in the record. This holds the operand that points at the string.
    NextText(usize),
    /// The value is not in the record, and user space works it out.
    Derived,
}

pub struct SpecTemplate {
    probe: ProbeId,
    flags: u16,
    stack_depth: u16,
    sources: Vec<OperandSource>,
    texts: Vec<TextSpec>,
    locations: Vec<Location>,
}

impl SpecTemplate {
    /// `flags` are those of [`Spec`].
    pub fn new(probe: ProbeId, reads: &[Read], flags: u16, stack_depth: u16) -> Self {
        let is_method = flags & (Spec::METHOD_ENTRY | Spec::METHOD_RETURN) != 0;
        let sources =
            if is_method { CACHED_ARGUMENTS.map(OperandSource::Argument).to_vec() } else { Vec::new() };
        let mut template =
            Self { probe, flags, stack_depth, sources, texts: Vec::new(), locations: Vec::new() };
        template.locations = reads.iter().map(|read| template.location(*read)).collect();
        template
    }

    fn location(&mut self, read: Read) -> Location {
        let (pointer, length) = match read {
            Read::Pause(_) => return Location::Derived,
            Read::Int { arg } => return Location::Operand(self.operand(OperandSource::Argument(arg))),
            Read::Corrected { arg } => {
                return Location::Operand(self.operand(OperandSource::Correction(arg)));
            }
            Read::IntAt { address, bytes, signed } => {
                return Location::Operand(self.follow(address, bytes, signed));
            }
            Read::Text { pointer, length } => (
                self.operand(OperandSource::Argument(pointer)),
                self.operand(OperandSource::Argument(length)) as u8,
            ),
            Read::NulTerminated { pointer } => {
                (self.operand(OperandSource::Argument(pointer)), TextSpec::NUL_TERMINATED)
            }
            Read::TextAt { address } => (self.follow(address, 0, false), TextSpec::NUL_TERMINATED),
        };
        self.texts.push(TextSpec { pointer: pointer as u8, length });
        Location::NextText(pointer)
    }

    fn operand(&mut self, source: OperandSource) -> usize {
        self.sources.iter().position(|known| *known == source).unwrap_or_else(|| {
            self.sources.push(source);
            self.sources.len() - 1
        })
    }

    fn follow(&mut self, chain: PointerChain, bytes: u8, signed: bool) -> usize {
        let mut operand = self.operand(OperandSource::Argument(chain.arg));
        let last = usize::from(chain.loads);
        for offset in &chain.offsets[..last] {
            operand = self.operand(OperandSource::From { operand, offset: *offset, bytes: 8, signed: false });
        }
        self.operand(OperandSource::From { operand, offset: chain.offsets[last], bytes, signed })
    }

    /// A site in the kernel has no library.
    pub fn spec(&self, library: Option<&Library>, site: &Site) -> Result<Spec> {
        ensure!(
            self.sources.len() <= MAX_OPERANDS && self.texts.len() <= MAX_TEXTS,
            "a probe can read at most {MAX_OPERANDS} numbers and {MAX_TEXTS} strings"
        );
        let mut spec = Spec {
            probe: self.probe.0,
            flags: self.flags,
            operand_count: self.sources.len() as u16,
            text_count: self.texts.len() as u16,
            ..Spec::zeroed()
        };
        spec.texts[..self.texts.len()].copy_from_slice(&self.texts);
        if self.stack_depth > 0 {
            // Stubs and hidden methods take steps, and are not shown.
            spec.stack_steps = 2 * self.stack_depth + 16;
            spec.site_frame = library.and_then(|library| library.frame_at(site.address)).unwrap_or_default();
        }
        let (operands, computed) = match &site.arguments {
            Arguments::Usdt(text) => (operand::split(text), &[][..]),
            Arguments::CallingConvention => (operand::split(Arch::HOST.function_arguments()), &[][..]),
            Arguments::Computed { temporaries, values, .. } => {
                spec.temporaries[..temporaries.len()].copy_from_slice(temporaries);
                spec.temporary_count = temporaries.len() as u16;
                (Vec::new(), &values[..])
            }
        };
        let distance =
            |name: &str| library?.symbol(name).map(|address| address.wrapping_sub(site.address) as i64);
        for (location, source) in spec.operands.iter_mut().zip(&self.sources) {
            *location = match *source {
                OperandSource::From { operand, offset, bytes, signed } => {
                    operand::from_earlier(operand, offset, bytes, signed)
                }
                OperandSource::Correction(_)
                    if let Arguments::Computed { correction: Some(operand), .. } = site.arguments =>
                {
                    operand
                }
                OperandSource::Argument(argument) | OperandSource::Correction(argument)
                    if (1..=computed.len()).contains(&argument.into()) =>
                {
                    computed[usize::from(argument) - 1]
                }
                OperandSource::Argument(argument) | OperandSource::Correction(argument) => {
                    let text = usize::from(argument).checked_sub(1).and_then(|index| operands.get(index));
                    let text = text.with_context(|| {
                        format!("it has {} arguments, and no $arg{argument}", operands.len() + computed.len())
                    })?;
                    operand::parse(Arch::HOST, text, &distance)
                        .with_context(|| format!("its argument {argument}, {text}, cannot be read"))?
                }
            };
        }
        Ok(spec)
    }

    /// Replaces `values` with one for each read, from what follows an event's header, and returns the
    /// version of the method slot that the event defines. Returns `None` if the record does not match this template.
    pub fn decode(&self, body: &[u8], values: &mut Vec<Value>) -> Option<u64> {
        let (words, mut texts) = body.split_at_checked(16 + 8 * self.sources.len())?;
        let word = |index: usize| u64::from_ne_bytes(words.as_chunks().0[index]);
        values.clear();
        for location in &self.locations {
            values.push(match *location {
                Location::Derived => Value::Unreadable,
                Location::Operand(operand) if self.faulted(operand, word(1)) => Value::Unreadable,
                Location::Operand(operand) => Value::Int(word(2 + operand) as i64),
                Location::NextText(pointer) => {
                    let (header, rest) = texts.split_at_checked(size_of::<TextHeader>())?;
                    let header: TextHeader = bytemuck::pod_read_unaligned(header);
                    let (bytes, rest) =
                        rest.split_at_checked((header.copied as usize).next_multiple_of(8))?;
                    texts = rest;
                    if header.length == TextHeader::UNREADABLE || self.faulted(pointer, word(1)) {
                        Value::Unreadable
                    } else {
                        let length =
                            (header.length != TextHeader::UNBOUNDED).then_some(header.length as usize);
                        Value::Text(decode_name(&bytes[..header.copied as usize], length))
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
                && matches!(self.sources[operand], OperandSource::From { operand, .. } if self.faulted(operand, faults))
    }
}
