//! The names and bounds of the interpreter's codelets and of the VM's stubs.

use std::ops::Range;

use anyhow::Result;
use observer_ebpf::walk::Layout;

use super::Vm;
use super::memory::{Address, Memory, PageCache};

const MAX_CODELETS: usize = 4096;
const CODE_ALIGNMENT: u64 = 32;
const MAX_NAME_BYTES: usize = 128;

/// The code of one stub, or the interpreter's code for one bytecode or entry point.
#[derive(Clone)]
pub struct Codelet {
    pub code: Range<u64>,
    pub name: String,
}

impl Vm {
    /// Ordered by address. In memory, each codelet's code follows its header.
    pub fn interpreter_codelets(&self, layout: &Layout) -> Result<Vec<Codelet>> {
        let (cache, [mut at, end], mut codelets) =
            (PageCache::new(&*self.memory), layout.interpreter, Vec::new());
        let [size_at, name_at] =
            ["_size", "_description"].map(|name| self.offset(&[&format!("InterpreterCodelet::{name}")]));
        let (size_at, name_at, header) = (size_at?, name_at?, self.size("InterpreterCodelet")?);
        while at < end
            && codelets.len() < MAX_CODELETS
            && let size @ 1.. = u64::from(cache.read::<u32>(Address(at).plus(size_at))?)
            && let Ok(name) = cache.c_string(cache.read(Address(at).plus(name_at))?, MAX_NAME_BYTES)
        {
            codelets.push(Codelet {
                code: at.saturating_add(header).saturating_add(CODE_ALIGNMENT - 1) & !(CODE_ALIGNMENT - 1)
                    ..at.saturating_add(size),
                name,
            });
            at = at.saturating_add(size);
        }
        Ok(codelets)
    }

    /// Ordered by address, and empty for a stripped libjvm. The VM exports no layout for its list, which has changed: a link, a
    /// group and a name come first, and the bounds are the first two addresses in the code cache.
    pub fn stubs(&self, layout: &Layout) -> Vec<Codelet> {
        let mut next = self.stub_list.and_then(|list| self.memory.read::<Address>(list).ok());
        let mut codelets = Vec::new();
        for _ in 0..MAX_CODELETS {
            let Some([link, _, name, rest @ ..]) =
                next.and_then(|entry| self.memory.read::<[u64; 6]>(entry).ok())
            else {
                break;
            };
            let mut bounds = rest.into_iter().filter(|word| layout.is_generated(*word));
            if let (Some(start), Some(end), Ok(name)) =
                (bounds.next(), bounds.next(), self.memory.c_string(Address(name), MAX_NAME_BYTES))
            {
                codelets.push(Codelet { code: start..end, name });
            }
            next = Some(Address(link));
        }
        codelets.sort_by_key(|codelet| codelet.code.start);
        codelets
    }
}
