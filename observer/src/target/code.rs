//! What a library's x86-64 code does around a site: where it keeps its caller's registers, and where it returns.

use std::ops::Range;

use anyhow::{Context, Result};
use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindContext, UnwindSection};
use observer_ebpf::walk::SiteFrame;

use super::{Library, Site};
use crate::arch::x86_64::decode::{Flow, control_flow};
use crate::arch::x86_64::frame::{self, UnwindRule};

/// What a library's call frame information says of one address.
pub struct CallFrame {
    /// The linked addresses of the function around it.
    pub function: Range<u64>,
    /// It has no caller.
    pub is_outermost: bool,
    /// `None` if that takes more than a register and an offset to say.
    pub rule: Option<UnwindRule>,
    bytecode_pointer_at: Option<i32>,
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
        Some(CallFrame {
            function: entry.initial_address()..entry.end_address(),
            is_outermost: frame::is_outermost(row),
            rule: UnwindRule::from_cfi(row),
            bytecode_pointer_at: frame::bytecode_pointer_at(row),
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
        let is_frameless =
            |at: u64| self.call_frame(at).and_then(|frame| frame.rule).is_some_and(UnwindRule::is_frameless);
        let mut exits = Vec::new();
        for (address, flow) in control_flow(&code, start) {
            let leaves = match flow {
                Flow::Invalid => anyhow::bail!("{function} cannot be decoded"),
                Flow::Return => true,
                Flow::Jump(target) => !inside.contains(&target) && is_frameless(address),
                _ => false,
            };
            exits.extend(leaves.then(|| self.site(address)).flatten());
        }
        Ok(exits)
    }
}
