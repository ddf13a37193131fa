//! The names of the pieces that the interpreter and the VM's stubs are made of.

use std::ops::Range;

use anyhow::Result;
use observer_ebpf::walk::Layout;

use super::Vm;
use super::memory::{Address, Memory, PageCache};

const MAX_PIECES: usize = 4096;
const MAX_NAME_BYTES: usize = 128;

pub struct Piece {
    pub code: Range<u64>,
    pub name: String,
}

impl Vm {
    /// In order. Each has a header, and then the code of one bytecode or entry point.
    pub fn interpreter_pieces(&self, layout: &Layout) -> Result<Vec<Piece>> {
        let (cache, [mut at, end], mut pieces) =
            (PageCache::new(&*self.memory), layout.interpreter, Vec::new());
        let [size_at, name_at] =
            ["_size", "_description"].map(|name| self.offset(&[&format!("InterpreterCodelet::{name}")]));
        let (size_at, name_at, header) = (size_at?, name_at?, self.size("InterpreterCodelet")?);
        while at < end
            && pieces.len() < MAX_PIECES
            && let size @ 1.. = u64::from(cache.read::<u32>(Address(at).plus(size_at))?)
            && let Ok(name) = cache.c_string(cache.read(Address(at).plus(name_at))?, MAX_NAME_BYTES)
        {
            pieces.push(Piece {
                code: at.saturating_add(header).saturating_add(31) & !31..at.saturating_add(size),
                name,
            });
            at = at.saturating_add(size);
        }
        Ok(pieces)
    }

    /// In order, and none in a stripped libjvm. The VM exports no layout for its list, which has changed: a link, a
    /// group and a name come first, and the bounds are the first two addresses in the code cache.
    pub fn stub_pieces(&self, layout: &Layout) -> Vec<Piece> {
        let mut next = self.stub_list.and_then(|list| self.memory.read::<Address>(list).ok());
        let mut pieces = Vec::new();
        for _ in 0..MAX_PIECES {
            let Some([link, _, name, rest @ ..]) =
                next.and_then(|entry| self.memory.read::<[u64; 6]>(entry).ok())
            else {
                break;
            };
            let mut bounds = rest.into_iter().filter(|word| layout.is_generated(*word));
            if let (Some(start), Some(end), Ok(name)) =
                (bounds.next(), bounds.next(), self.memory.c_string(Address(name), MAX_NAME_BYTES))
            {
                pieces.push(Piece { code: start..end, name });
            }
            next = Some(Address(link));
        }
        pieces.sort_by_key(|piece| piece.code.start);
        pieces
    }
}
