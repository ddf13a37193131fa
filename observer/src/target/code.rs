//! What a library's x86-64 code does around a site: where it keeps its caller's registers, and where it returns.

use std::ops::Range;

use anyhow::{Context, Result};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext, UnwindSection,
    X86_64,
};
use iced_x86::{Decoder, DecoderOptions, FlowControl};
use observer_ebpf::walk::SiteFrame;

use super::{Library, Site};

/// What a library's call frame information says of one address.
pub struct CallFrame {
    /// The linked addresses of the function around it.
    pub function: Range<u64>,
    /// It has no caller.
    pub is_outermost: bool,
    /// `None` if that takes more than a register and an offset to say.
    pub rule: Option<Rule>,
    bytecode_pointer_at: Option<i32>,
}

/// How to get from a frame to its caller, whose return address is just below its stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The caller's stack pointer is this far above the stack pointer, or the frame pointer.
    pub size: i32,
    pub from_frame_pointer: bool,
    /// From the caller's stack pointer, or 0 if the register is unchanged.
    pub frame_pointer_at: i32,
}

impl Library {
    pub fn call_frame(&self, address: u64) -> Option<CallFrame> {
        let [(index_address, index), (frames_address, frames)] = self.unwind_sections()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(*index_address).set_eh_frame(*frames_address);
        let (index, frames) =
            (EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?, EhFrame::new(frames, LittleEndian));
        let entry =
            index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?;
        let saved = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => offset.try_into().ok(),
            None | Some(RegisterRule::SameValue) => Some(0),
            _ => None,
        };
        let rule = || match *row.cfa() {
            CfaRule::RegisterAndOffset { register: base @ (X86_64::RSP | X86_64::RBP), offset } => {
                Some(Rule {
                    size: offset.try_into().ok().filter(|_| saved(X86_64::RA) == Some(-8))?,
                    from_frame_pointer: base == X86_64::RBP,
                    frame_pointer_at: saved(X86_64::RBP)?,
                })
            }
            _ => None,
        };
        Some(CallFrame {
            function: entry.initial_address()..entry.end_address(),
            is_outermost: matches!(row.register(X86_64::RA), None | Some(RegisterRule::Undefined)),
            rule: rule(),
            bytecode_pointer_at: saved(X86_64::R13),
        })
    }

    /// `None` if it has no call frame information that the kernel's walker can use.
    pub fn frame_at(&self, address: u64) -> Option<SiteFrame> {
        let CallFrame { rule, bytecode_pointer_at, .. } = self.call_frame(address)?;
        Some(SiteFrame {
            size: rule?.size.try_into().ok()?,
            from_frame_pointer: rule?.from_frame_pointer.into(),
            frame_pointer_at: rule?.frame_pointer_at.try_into().ok()?,
            bytecode_pointer_at: bytecode_pointer_at?.try_into().ok()?,
        })
    }

    /// Each instruction by which a function leaves. A return probe would replace its return address,
    /// which HotSpot reads when it collects.
    pub fn exits(&self, function: &str) -> Result<Vec<Site>> {
        let (start, code) =
            self.function_code(function).with_context(|| format!("its libjvm has no function {function}"))?;
        let inside = start..start + code.len() as u64;
        let has_no_frame =
            |at: u64| self.frame_at(at).is_some_and(|frame| (frame.size, frame.from_frame_pointer) == (8, 0));
        let mut exits = Vec::new();
        for instruction in Decoder::with_ip(64, &code, start, DecoderOptions::NONE) {
            anyhow::ensure!(!instruction.is_invalid(), "{function} cannot be decoded");
            let leaves = match instruction.flow_control() {
                FlowControl::Return => true,
                FlowControl::UnconditionalBranch => {
                    !inside.contains(&instruction.near_branch_target()) && has_no_frame(instruction.ip())
                }
                _ => false,
            };
            exits.extend(leaves.then(|| self.site(instruction.ip())).flatten());
        }
        Ok(exits)
    }
}
