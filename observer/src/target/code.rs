//! What a library's x86-64 code does around a site: where it keeps its caller's registers, and where it returns.

use anyhow::{Context, Result};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext, UnwindSection,
    X86_64,
};
use iced_x86::{Decoder, DecoderOptions, FlowControl};
use observer_ebpf::walk::SiteFrame;

use super::{Library, Site};

impl Library {
    /// From the call frame information. `None` if it has none that the walker can use.
    pub fn frame_at(&self, address: u64) -> Option<SiteFrame> {
        let [(index_address, index), (frames_address, frames)] = self.unwind_sections()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(*index_address).set_eh_frame(*frames_address);
        let (index, frames) =
            (EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?, EhFrame::new(frames, LittleEndian));
        let mut context = UnwindContext::new();
        let row = index
            .table()?
            .unwind_info_for_address(&frames, &bases, &mut context, address, EhFrame::cie_from_offset)
            .ok()?;
        let CfaRule::RegisterAndOffset { register: base @ (X86_64::RSP | X86_64::RBP), offset } = *row.cfa()
        else {
            return None;
        };
        let saved = |register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => offset.try_into().ok(),
            None | Some(RegisterRule::SameValue) => Some(0),
            _ => None,
        };
        Some(SiteFrame {
            size: offset.try_into().ok()?,
            from_frame_pointer: (base == X86_64::RBP).into(),
            frame_pointer_at: saved(X86_64::RBP)?,
            bytecode_pointer_at: saved(X86_64::R13)?,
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
