//! Compiled code: which methods, inlined ones too, a pc in it stands for.

use anyhow::{Context, Result, ensure};
use observer_ebpf::walk::RawFrame;

use super::Vm;
use super::memory::{Address, Memory};
use super::numbers::Numbers;

const MAX_TABLE_BYTES: u64 = 16 << 20;
const MAX_INLINING: usize = 1024;
pub(super) const METHOD: [&str; 2] = ["nmethod::_method", "CompiledMethod::_method"];

/// A `Method`, and the bytecode index in it.
pub type Scope = (Address, Option<u32>);

pub enum Code {
    /// Innermost first. The last is the method that was compiled.
    Java(Vec<Scope>),
    /// The compiler kept no record for the pc, so only the method that was compiled is known.
    Unrecorded(Address),
    /// One of the VM's own, by name.
    Stub(String),
}

/// Where an nmethod keeps its debug information.
pub(super) struct Tables {
    code: Address,
    pcs: std::ops::Range<u64>,
    scopes: Address,
    metadata: Address,
}

impl Vm {
    /// What it says counts only if the blob [is still the frame's](Self::still_holds) afterwards.
    pub(super) fn code_at(&self, frame: &RawFrame) -> Result<Code> {
        let blob = Address(frame.address);
        let name = self.memory.c_string(self.field(blob, "CodeBlob::_name")?, 64)?;
        if !name.ends_with("nmethod") {
            return Ok(Code::Stub(name));
        }
        let tables = self.tables(blob)?;
        let wanted = frame.pc.wrapping_sub(tables.code.0) as u32;
        match self.recorded_pcs(&tables)?.into_iter().find(|(offset, _)| *offset == wanted) {
            Some((_, scope)) => self.scopes(&tables, scope).map(Code::Java),
            None => Ok(Code::Unrecorded(Address(self.integer(blob, &METHOD)?))),
        }
    }

    /// The offset of each pc that has a scope, in order, and where that scope is.
    pub(super) fn recorded_pcs(&self, tables: &Tables) -> Result<Vec<(u32, u32)>> {
        let length = tables.pcs.end.wrapping_sub(tables.pcs.start);
        ensure!(length <= MAX_TABLE_BYTES, "an nmethod claims {length} bytes of pcs");
        let pcs = self.memory.bytes(Address(tables.pcs.start), length as usize)?;
        let [pc_at, scope_at] =
            ["PcDesc::_pc_offset", "PcDesc::_scope_decode_offset"].map(|name| self.offset(&[name]));
        let (pc_at, scope_at) = (pc_at? as usize, scope_at? as usize);
        let word = |row: &[u8], at: usize| Some(u32::from_le_bytes(*row.get(at..)?.first_chunk()?));
        let rows = pcs.chunks_exact(self.size("PcDesc")?.clamp(1, 256) as usize);
        Ok(rows
            .filter_map(|row| word(row, pc_at).zip(word(row, scope_at).filter(|scope| *scope != 0)))
            .collect())
    }

    /// Innermost first.
    pub(super) fn scopes(&self, tables: &Tables, mut next: u32) -> Result<Vec<Scope>> {
        let (mut scopes, release) = (Vec::new(), self.release()?);
        while next != 0 {
            ensure!(scopes.len() < MAX_INLINING, "inlining is deeper than {MAX_INLINING}");
            let scope;
            (scope, next) = self.scope(tables, next, release)?;
            scopes.push(scope);
        }
        Ok(scopes)
    }

    /// A scope is its caller's offset, which is also returned, a one-based index of metadata, and the bytecode index plus one.
    pub(super) fn scope(&self, tables: &Tables, at: u32, release: u32) -> Result<(Scope, u32)> {
        let bytes: [u8; 15] = self.memory.read(tables.scopes.plus(at.into()))?;
        let mut numbers = Numbers::new(&bytes, release);
        let mut number = || numbers.unsigned().context("a scope is damaged");
        let (caller, method, index) = (number()?, number()?, number()?);
        let method = self.memory.read(tables.metadata.element(u64::from(method).wrapping_sub(1), 8))?;
        // 0 is a synchronized method taking its lock, which Throwable shows as its first bytecode.
        Ok(((method, Some(index.saturating_sub(1))), caller))
    }

    pub(super) fn code_start(&self, blob: Address) -> Result<Address> {
        let absolute = self.integer(blob, &["CodeBlob::_code_begin"]).map(Address);
        absolute
            .or_else(|_| self.integer(blob, &["CodeBlob::_code_offset"]).map(|distance| blob.plus(distance)))
    }

    pub(super) fn tables(&self, blob: Address) -> Result<Tables> {
        let field = |name: &str| self.integer(blob, &[name]);
        let from = |base: Address, name: &str| field(name).map(|distance| base.plus(distance));
        let code = self.code_start(blob)?;
        // JDK 23 began to move the tables out of the code cache.
        if let Ok(immutable) = field("nmethod::_immutable_data").map(Address) {
            let scopes = from(immutable, "nmethod::_scopes_data_offset")?;
            let metadata = match field("CodeBlob::_mutable_data") {
                Ok(mutable) => from(Address(mutable), "CodeBlob::_relocation_size")?,
                // JDK 23 and 24 still keep it after the code.
                Err(_) => from(from(blob, "CodeBlob::_data_offset")?, "nmethod::_metadata_offset")?,
            };
            return Ok(Tables {
                code,
                pcs: from(immutable, "nmethod::_scopes_pcs_offset")?.0..scopes.0,
                scopes,
                metadata,
            });
        }
        Ok(Tables {
            code,
            pcs: from(blob, "nmethod::_scopes_pcs_offset")?.0..from(blob, "nmethod::_dependencies_offset")?.0,
            scopes: (field("CompiledMethod::_scopes_data_begin").map(Address))
                .or_else(|_| from(blob, "nmethod::_scopes_data_offset"))?,
            metadata: from(blob, "nmethod::_metadata_offset")?,
        })
    }

    /// Whether the blob is the one that the frame was in, and its classes are still loaded.
    pub(super) fn still_holds(&self, frame: &RawFrame, code: &Code) -> Result<bool> {
        let blob = Address(frame.address);
        let block = Address(frame.address.wrapping_sub(self.size("HeapBlock")?));
        let in_use = self.field::<u8>(block, "HeapBlock::Header::_used")? != 0;
        let same_kind = self.field::<u32>(blob, "CodeBlob::_name")? == frame.identity;
        // The VM clears the method, or frees the block, before it frees any class that the code names.
        let same_code = || {
            Ok(self.field::<u32>(blob, "nmethod::_compile_id")? == frame.detail
                && self.integer(blob, &METHOD)? != 0)
        };
        if in_use && same_kind && !matches!(code, Code::Stub(_)) {
            same_code()
        } else {
            Ok(in_use && same_kind)
        }
    }

    /// Fails, naming the field, if this JDK lacks one that naming needs.
    pub(super) fn check_code_tables(&self) -> Result<()> {
        let by_version: &[&str] =
            match (self.has("nmethod::_immutable_data"), self.has("CodeBlob::_mutable_data")) {
                (true, true) => &["CodeBlob::_relocation_size"],
                (true, false) => &["CodeBlob::_data_offset", "nmethod::_metadata_offset"],
                (false, _) => &["nmethod::_metadata_offset", "nmethod::_dependencies_offset"],
            };
        let always = [
            "nmethod::_scopes_pcs_offset",
            "PcDesc::_pc_offset",
            "PcDesc::_scope_decode_offset",
            "HeapBlock::Header::_used",
        ];
        by_version.iter().chain(&always).try_for_each(|name| self.offset(&[name]).map(drop))?;
        self.offset(&["CodeBlob::_code_begin", "CodeBlob::_code_offset"])?;
        self.offset(&["CodeBlob::_code_end", "CodeBlob::_data_offset"])?;
        self.offset(&["CompiledMethod::_scopes_data_begin", "nmethod::_scopes_data_offset"])?;
        self.size("PcDesc")?;
        self.offset(&METHOD).map(drop)
    }
}
