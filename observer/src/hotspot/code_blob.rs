//! A `CodeBlob` in the code cache: a compiled method, or stubs of the VM's own.

use std::ops::Range;

use anyhow::{Result, ensure};
use observer_ebpf::walk::{self, Layout, RawFrame};

use super::Vm;
use super::memory::{Address, Memory, PageCache};
use super::nmethod::{DebugInfo, METHOD, Scope};

const MAX_HEADER_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 64;
const MAX_FRAME_WORDS: i32 = 1 << 24;
/// The `_entry_bci` of code that was not compiled for on-stack replacement.
const INVOCATION_ENTRY: i32 = -1;

pub struct Blob {
    pub address: Address,
    pub name: String,
    pub code: Range<u64>,
    /// 0 if its frames have no fixed size.
    pub frame_bytes: u32,
    /// The address at which its prologue has built the frame, if the blob records that.
    pub frame_complete: Option<u64>,
    pub compiled: Option<Nmethod>,
    /// The address of its name, and its compile id. They tell it from a later blob at the same address.
    pub identity: [u64; 2],
}

/// The compiled code of a Java method, or the wrapper of a native method.
pub struct Nmethod {
    pub method: Address,
    /// Such as `C2 #123`.
    pub label: String,
    /// The offset of each pc that the compiler kept a scope for, in order, and a key for [`Vm::scopes_at`].
    pub pcs: Vec<(u32, u32)>,
    pub deopt_handlers: [u64; 2],
    /// The stubs through which the method calls interpreted methods. They come before its handlers.
    pub call_stubs: Range<u64>,
    /// Where a deoptimised frame keeps its original pc, from its stack pointer.
    pub original_pc_at: i32,
    debug_info: DebugInfo,
}

impl Blob {
    /// Whether this is the blob that the kernel's walker found the frame in.
    pub fn matches(&self, frame: &RawFrame) -> bool {
        let [name, compile_id] = self.identity.map(|word| word as u32);
        self.address.0 == frame.address
            && name == frame.identity
            && (self.compiled.is_none() || compile_id == frame.detail)
    }

    pub fn has_continuation_stubs(&self) -> bool {
        self.name.to_lowercase().contains("continuation")
    }
}

impl Nmethod {
    pub(super) fn scope_data(&self) -> Address {
        self.debug_info.scopes
    }

    /// The first of [`Nmethod::pcs`] that is at or after the offset.
    pub fn first_pc_from(&self, offset: u32) -> Option<(u32, u32)> {
        self.pcs.get(self.pcs.partition_point(|(recorded, _)| *recorded < offset)).copied()
    }
}

impl Vm {
    /// Whether an nmethod is still in place, and its classes are still loaded. The VM clears its method, or frees its
    /// block, before it frees any class that the code names.
    pub fn is_nmethod_alive(&self, layout: &Layout, blob: &Blob) -> bool {
        self.integer(blob.address, &METHOD).is_ok_and(|method| method != 0)
            && self.blob_identity(layout, blob.address) == Some(blob.identity)
    }

    /// `None` once the blob's block is free.
    pub fn blob_identity(&self, layout: &Layout, blob: Address) -> Option<[u64; 2]> {
        let block = Address(blob.0.wrapping_sub(layout.block_header.into()));
        let bytes = self
            .memory
            .bytes(block, (layout.block_header as usize + layout.blob_bytes as usize).min(MAX_HEADER_BYTES))
            .ok()?;
        let word = |at: u32| {
            Some(u64::from_le_bytes(*bytes.get(layout.block_header as usize + at as usize..)?.first_chunk()?))
        };
        let in_use = *bytes.get(self.offset(&["HeapBlock::Header::_used"]).ok()? as usize)? != 0;
        Some([word(layout.blob_name)?, word(layout.compile_id)? & 0xffff_ffff]).filter(|_| in_use)
    }

    pub fn blob_at(&self, layout: &Layout, pc: u64) -> Result<Blob> {
        let address = Address(walk::find_blob(self, layout, pc));
        let identity = self.blob_identity(layout, address).ok_or(anyhow::anyhow!("no code is there"))?;
        let field = |name: &str| self.integer(address, &[name]);
        let (name, start) =
            (self.memory.c_string(Address(identity[0]), MAX_NAME_BYTES)?, self.code_start(address)?.0);
        let end = field("CodeBlob::_code_end")
            .or_else(|_| field("CodeBlob::_data_offset").map(|at| address.plus(at).0))?;
        ensure!((start..end).contains(&pc), "the pc is outside the blob's code");
        // -1 stands for never, and the field has 16 bits or 32.
        let complete = field("CodeBlob::_frame_complete_offset").ok().filter(|offset| *offset < 0x8000);
        let compiled =
            name.ends_with("nmethod").then(|| self.nmethod(layout, address, identity[1])).transpose()?;
        ensure!(
            self.blob_identity(layout, address) == Some(identity),
            "the blob was freed while it was read"
        );
        Ok(Blob {
            address,
            name,
            code: start..end,
            frame_bytes: (field("CodeBlob::_frame_size")? as i32).clamp(0, MAX_FRAME_WORDS) as u32 * 8,
            frame_complete: complete.map(|offset| start.wrapping_add(offset)),
            compiled,
            identity,
        })
    }

    fn nmethod(&self, layout: &Layout, blob: Address, id: u64) -> Result<Nmethod> {
        let debug_info = self.debug_info(blob)?;
        let compiler = match self.integer(blob, &["nmethod::_comp_level"]) {
            Ok(0) => "wrapper",
            Ok(1..=3) => "C1",
            Ok(4) => "C2",
            _ => "compiled",
        };
        let is_osr =
            self.field::<i32>(blob, "nmethod::_entry_bci").is_ok_and(|index| index != INVOCATION_ENTRY);
        let handler = |at: u32| -> Result<u64> {
            let field: u64 = self.memory.read(blob.plus(at.into()))?;
            Ok(if layout.deopt_is_relative == 0 { field } else { blob.plus(field & 0xffff_ffff).0 })
        };
        let deopt_handlers = [handler(layout.deopt_handlers[0])?, handler(layout.deopt_handlers[1])?];
        let place = |name: &str| self.field::<u32>(blob, name).map(|offset| blob.plus(offset.into()).0);
        // Where there is an exception handler, it is the first of the handlers.
        let call_stubs = place("nmethod::_stub_offset").map_or(0..0, |start| {
            let exception_handler =
                place("nmethod::_exception_offset").ok().filter(|handler| *handler >= start);
            start..exception_handler.unwrap_or(u64::MAX).min(deopt_handlers[0])
        });
        Ok(Nmethod {
            method: Address(self.integer(blob, &METHOD)?),
            label: format!("{compiler} #{id}{}", if is_osr { " OSR" } else { "" }),
            // A wrapper may have no such table.
            pcs: self.recorded_pcs(&debug_info).unwrap_or_default(),
            deopt_handlers,
            call_stubs,
            original_pc_at: self.memory.read(blob.plus(layout.original_pc.into()))?,
            debug_info,
        })
    }

    pub fn scopes_at(&self, nmethod: &Nmethod, key: u32) -> Result<Vec<Scope>> {
        self.scopes(&nmethod.debug_info, key)
    }

    /// The innermost scope of each recorded pc, where it can be read.
    pub fn innermost_scopes(&self, nmethod: &Nmethod) -> Vec<Option<Scope>> {
        let (memory, release) = (PageCache::new(&*self.memory), self.release().ok());
        let read = |key| Some(super::nmethod::scope(&memory, &nmethod.debug_info, key, release?).ok()?.0);
        nmethod.pcs.iter().map(|(_, key)| read(*key)).collect()
    }
}
