//! One blob of the code cache, as the profiler needs it.

use std::ops::Range;

use anyhow::{Result, ensure};
use observer_ebpf::walk::{self, Layout};

use super::Vm;
use super::compiled::{METHOD, Scope, Tables};
use super::memory::{Address, Memory};

pub struct Blob {
    pub address: Address,
    pub name: String,
    pub code: Range<u64>,
    /// 0 for one of no fixed size.
    pub frame_bytes: u32,
    /// Where its frame has been built, if it says.
    pub frame_complete: Option<u64>,
    pub compiled: Option<Compiled>,
    /// What tells it from a later blob at its address.
    pub identity: [u64; 2],
}

/// A Java method's, or a native method's wrapper.
pub struct Compiled {
    pub method: Address,
    /// Such as `C2 #123`.
    pub label: String,
    /// The offset of each pc that the compiler kept a scope for, in order, and a key for [`Vm::scopes_at`].
    pub pcs: Vec<(u32, u32)>,
    pub deopt_handlers: [u64; 2],
    /// The stubs through which the method calls interpreted methods. They come before its handlers.
    pub call_stubs: Range<u64>,
    /// In a deoptimised frame, from its stack pointer.
    pub original_pc_at: i32,
    tables: Tables,
}

impl Vm {
    /// `None` once its block is free.
    pub fn blob_identity(&self, layout: &Layout, blob: Address) -> Option<[u64; 2]> {
        let block = Address(blob.0.wrapping_sub(layout.block_header.into()));
        let bytes = self
            .memory
            .bytes(block, (layout.block_header as usize + layout.blob_bytes as usize).min(1024))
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
        let (name, start) = (self.memory.c_string(Address(identity[0]), 64)?, self.code_start(address)?.0);
        let end = field("CodeBlob::_code_end")
            .or_else(|_| field("CodeBlob::_data_offset").map(|at| address.plus(at).0))?;
        ensure!((start..end).contains(&pc), "that is no part of the blob's code");
        // -1 stands for never, and the field has 16 bits or 32.
        let complete = field("CodeBlob::_frame_complete_offset").ok().filter(|offset| *offset < 0x8000);
        let compiled =
            name.ends_with("nmethod").then(|| self.compiled(layout, address, identity[1])).transpose()?;
        ensure!(self.blob_identity(layout, address) == Some(identity), "it was freed meanwhile");
        Ok(Blob {
            address,
            name,
            code: start..end,
            frame_bytes: (field("CodeBlob::_frame_size")? as i32).clamp(0, 1 << 24) as u32 * 8,
            frame_complete: complete.map(|offset| start.wrapping_add(offset)),
            compiled,
            identity,
        })
    }

    fn compiled(&self, layout: &Layout, blob: Address, id: u64) -> Result<Compiled> {
        let tables = self.tables(blob)?;
        let compiler = match self.integer(blob, &["nmethod::_comp_level"]) {
            Ok(0) => "wrapper",
            Ok(1..=3) => "C1",
            Ok(4) => "C2",
            _ => "compiled",
        };
        let is_osr = self.field::<i32>(blob, "nmethod::_entry_bci").is_ok_and(|index| index != -1);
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
        Ok(Compiled {
            method: Address(self.integer(blob, &METHOD)?),
            label: format!("{compiler} #{id}{}", if is_osr { " OSR" } else { "" }),
            // A wrapper may have no such table.
            pcs: self.recorded_pcs(&tables).unwrap_or_default(),
            deopt_handlers,
            call_stubs,
            original_pc_at: self.memory.read(blob.plus(layout.original_pc.into()))?,
            tables,
        })
    }

    pub fn scopes_at(&self, compiled: &Compiled, key: u32) -> Result<Vec<Scope>> {
        self.scopes(&compiled.tables, key)
    }

    pub fn innermost_scope(&self, compiled: &Compiled, key: u32) -> Result<Scope> {
        self.scope(&compiled.tables, key, self.release()?).map(|(scope, _)| scope)
    }
}
