//! The debug information of an nmethod, which says what methods, inlined ones included, each pc stands for.

use anyhow::{Context, Result, ensure};

use super::Vm;
use super::memory::{Address, Memory, PageCache};
use super::unsigned5::{self, Unsigned5Reader};

const MAX_TABLE_BYTES: u64 = 16 << 20;
const MAX_PC_DESC_BYTES: u64 = 256;
const MAX_INLINING: usize = 1024;
pub(super) const METHOD: [&str; 2] = ["nmethod::_method", "CompiledMethod::_method"];

/// A `Method`, and the bytecode index in it.
pub type Scope = (Address, Option<u32>);

/// Where an nmethod keeps its debug information.
pub(super) struct DebugInfo {
    pcs: std::ops::Range<u64>,
    pub(super) scopes: Address,
    metadata: Address,
}

impl Vm {
    /// The offset of each pc that has a scope, in order, and the offset of that scope.
    pub(super) fn recorded_pcs(&self, debug_info: &DebugInfo) -> Result<Vec<(u32, u32)>> {
        let length = debug_info.pcs.end.wrapping_sub(debug_info.pcs.start);
        ensure!(length <= MAX_TABLE_BYTES, "an nmethod claims {length} bytes of pcs");
        let pcs = self.memory.bytes(Address(debug_info.pcs.start), length as usize)?;
        let [pc_at, scope_at] =
            ["PcDesc::_pc_offset", "PcDesc::_scope_decode_offset"].map(|name| self.offset(&[name]));
        let (pc_at, scope_at) = (pc_at? as usize, scope_at? as usize);
        let word = |row: &[u8], at: usize| Some(u32::from_le_bytes(*row.get(at..)?.first_chunk()?));
        let rows = pcs.chunks_exact(self.size("PcDesc")?.clamp(1, MAX_PC_DESC_BYTES) as usize);
        Ok(rows
            .filter_map(|row| word(row, pc_at).zip(word(row, scope_at).filter(|scope| *scope != 0)))
            .collect())
    }

    /// Innermost first.
    pub(super) fn scopes(&self, debug_info: &DebugInfo, mut next: u32) -> Result<Vec<Scope>> {
        let (mut scopes, release, memory) = (Vec::new(), self.release()?, PageCache::new(&*self.memory));
        while next != 0 {
            ensure!(scopes.len() < MAX_INLINING, "inlining is deeper than {MAX_INLINING}");
            let found;
            (found, next) = scope(&memory, debug_info, next, release)?;
            scopes.push(found);
        }
        Ok(scopes)
    }

    pub(super) fn code_start(&self, blob: Address) -> Result<Address> {
        let absolute = self.integer(blob, &["CodeBlob::_code_begin"]).map(Address);
        absolute
            .or_else(|_| self.integer(blob, &["CodeBlob::_code_offset"]).map(|distance| blob.plus(distance)))
    }

    pub(super) fn debug_info(&self, blob: Address) -> Result<DebugInfo> {
        let field = |name: &str| self.integer(blob, &[name]);
        let from = |base: Address, name: &str| field(name).map(|distance| base.plus(distance));
        // JDK 23 began to move the debug information out of the code cache.
        if let Ok(immutable) = field("nmethod::_immutable_data").map(Address) {
            let scopes = from(immutable, "nmethod::_scopes_data_offset")?;
            let metadata = match field("CodeBlob::_mutable_data") {
                Ok(mutable) => from(Address(mutable), "CodeBlob::_relocation_size")?,
                // JDK 23 and 24 still keep the metadata after the code.
                Err(_) => from(from(blob, "CodeBlob::_data_offset")?, "nmethod::_metadata_offset")?,
            };
            return Ok(DebugInfo {
                pcs: from(immutable, "nmethod::_scopes_pcs_offset")?.0..scopes.0,
                scopes,
                metadata,
            });
        }
        Ok(DebugInfo {
            pcs: from(blob, "nmethod::_scopes_pcs_offset")?.0..from(blob, "nmethod::_dependencies_offset")?.0,
            scopes: (field("CompiledMethod::_scopes_data_begin").map(Address))
                .or_else(|_| from(blob, "nmethod::_scopes_data_offset"))?,
            metadata: from(blob, "nmethod::_metadata_offset")?,
        })
    }

    /// Fails, naming the field, if this JDK lacks a field that naming compiled frames needs.
    pub fn check_code_tables(&self) -> Result<()> {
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

/// Returns a scope and the offset of its caller's. It is stored as three numbers: that offset, a one-based index
/// into the metadata, and the bytecode index plus one.
pub(super) fn scope(
    memory: &impl Memory,
    debug_info: &DebugInfo,
    at: u32,
    release: u32,
) -> Result<(Scope, u32)> {
    let bytes: [u8; 3 * unsigned5::MAX_BYTES] = memory.read(debug_info.scopes.plus(at.into()))?;
    let mut numbers = Unsigned5Reader::new(&bytes, release);
    let mut number = || numbers.unsigned().context("a scope is damaged");
    let (caller, method, index) = (number()?, number()?, number()?);
    let method = memory.read(debug_info.metadata.element(u64::from(method).wrapping_sub(1), 8))?;
    // 0 is a synchronized method taking its lock, which Throwable shows as its first bytecode.
    Ok(((method, Some(index.saturating_sub(1))), caller))
}
