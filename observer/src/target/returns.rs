//! Probes a native function's return at its return instructions, since a uretprobe can crash HotSpot.
//!
//! A function that can leave in another way is refused, because its probe would miss returns in silence.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use observer_events::probe::{Mark, MarkKind};

use super::{Arguments, Library, Site};
use crate::arch::x86_64::FUNCTION_OPERANDS;
use crate::arch::x86_64::decode::{Flow, control_flow};

/// A compiler moves a function's cold code to a part of its own.
const MAX_PARTS: usize = 16;
const MAX_RETURNS: usize = 1024;

impl Library {
    /// As [`Library::sites`], with a function's returns too, and with what pairs them with its entries.
    pub fn sites_with_returns(&self, mark: &Mark) -> Result<Vec<Site>> {
        let mut sites = match mark.kind {
            MarkKind::Function if cfg!(target_arch = "x86_64") => self.sites(mark),
            MarkKind::FunctionReturn => {
                let mut sites = Vec::new();
                for entry in self.sites(&Mark { kind: MarkKind::Function, ..mark.clone() }) {
                    sites.extend(self.returns(entry.address).with_context(|| {
                        format!(
                            "the return of {} cannot be probed, so probe a later function or mark",
                            mark.name
                        )
                    })?);
                }
                sites.sort_by_key(|site| site.address);
                sites.dedup_by_key(|site| site.address);
                sites
            }
            _ => return Ok(self.sites(mark)),
        };
        for site in &mut sites {
            site.arguments = Arguments::Noted(FUNCTION_OPERANDS.into());
        }
        Ok(sites)
    }

    /// The return instructions of the function at a linked address.
    pub fn returns(&self, entry: u64) -> Result<Vec<Site>> {
        ensure!(cfg!(target_arch = "x86_64"), "that is done on x86-64 only");
        let (mut parts, mut returns) = (vec![self.part_around(entry)?], Vec::new());
        ensure!(parts[0].start == entry, "it begins inside another function");
        let mut decoded = 0;
        while let Some(part) = parts.get(decoded).cloned() {
            decoded += 1;
            let code = self.code(part.clone()).filter(|code| code.len() as u64 == part.end - part.start);
            let code = code.context("its code is too long, or cannot be read")?;
            for (address, flow) in control_flow(&code, part.start) {
                ensure!(flow != Flow::Invalid, "its code cannot be decoded");
                match flow {
                    Flow::Return => {
                        // Two probes on one instruction fire in no set order.
                        ensure!(address != entry, "its first instruction is its return");
                        ensure!(returns.len() < MAX_RETURNS, "it has more than {MAX_RETURNS} returns");
                        returns.extend(self.site(address));
                    }
                    Flow::IndirectJump => {
                        ensure!(self.has_frame_at(address), "it may end in a tail call")
                    }
                    Flow::Jump(target) | Flow::ConditionalJump(target) => {
                        ensure!(target != entry, "it jumps back to its first instruction");
                        if !parts.iter().any(|part| part.contains(&target)) {
                            ensure!(self.has_frame_at(address), "it may end in a tail call");
                            ensure!(parts.len() < MAX_PARTS, "its code is in more than {MAX_PARTS} parts");
                            parts.push(self.part_around(target)?);
                        }
                    }
                    _ => {}
                }
            }
        }
        ensure!(!returns.is_empty(), "it never returns");
        Ok(returns)
    }

    fn part_around(&self, address: u64) -> Result<Range<u64>> {
        let part = self.call_frame(address).map(|frame| frame.function);
        part.filter(|part| part.contains(&address)).context("it has no call frame information")
    }

    /// A tail call comes after the frame is gone, so a jump from inside a frame stays in the function.
    fn has_frame_at(&self, address: u64) -> bool {
        let frame = self.call_frame(address);
        frame.is_some_and(|frame| frame.rule.is_none_or(|rule| !rule.is_frameless()))
    }
}
