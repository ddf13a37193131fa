//! Where a compiled frame keeps the objects that it has locked, according to its nmethod's debug information.

use anyhow::{Context, Result, bail, ensure};

use super::Vm;
use super::code_blob::{Blob, Nmethod};
use super::heap::FrameWord;
use super::memory::{Address, Memory};
use super::unsigned5::{self, Unsigned5Reader};

const MAX_SCOPES: usize = 1024;
const MAX_MONITORS: u32 = 1024;
/// A scope is its caller, method, bytecode index, locals and expressions, and then its monitors.
const NUMBERS_BEFORE_MONITORS: usize = 5;
/// A monitor is its lock's place, a kind of value and that value, and a byte that says whether it was eliminated.
const MONITOR_BYTES: usize = 3 * unsigned5::MAX_BYTES + 1;
/// The kinds of `ScopeValue` that a monitor's object can be. The last is an object that was never allocated.
const LOCATION: u32 = 0;
const CONSTANT_OOP: u32 = 2;
const OBJECT_ID: u32 = 6;
/// The parts of a `Location`.
const TYPE_MASK: u32 = 0xf;
const WIDE_OOP: u32 = 2;
const IN_REGISTER: u32 = 0x10;
const OFFSET_SHIFT: u32 = 5;
/// A stack slot, and a register's number, count units of this size.
const SLOT_BYTES: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockedAt {
    /// This many bytes above the frame's stack pointer.
    Stack { offset: u64, form: FrameWord },
    /// The register with this number in the instruction encoding.
    Register { number: u64, form: FrameWord },
    /// A slot of the nmethod's table of constants.
    Constant(Address),
}

impl Vm {
    /// For each scope at a pc, innermost first, the objects that it has locked, newest first. Eliminated locks are left out.
    pub fn scope_monitors(
        &self,
        blob: &Blob,
        nmethod: &Nmethod,
        mut next: u32,
    ) -> Result<Vec<Vec<LockedAt>>> {
        let (mut all, release, data) = (Vec::new(), self.release()?, nmethod.scope_data());
        while next != 0 {
            ensure!(all.len() < MAX_SCOPES, "inlining is deeper than {MAX_SCOPES}");
            let bytes: [u8; 32] = self.memory.read(data.plus(next.into()))?;
            let mut numbers = Unsigned5Reader::new(&bytes, release);
            let scope = [(); NUMBERS_BEFORE_MONITORS + 1].map(|()| numbers.unsigned());
            let (caller, list) =
                scope[0].zip(scope[NUMBERS_BEFORE_MONITORS]).context("a scope is damaged")?;
            all.push(if list == 0 {
                Vec::new()
            } else {
                self.monitor_list(blob, data.plus(list.into()), release)?
            });
            next = caller;
        }
        Ok(all)
    }

    fn monitor_list(&self, blob: &Blob, list: Address, release: u32) -> Result<Vec<LockedAt>> {
        let damaged = "a scope's monitors are damaged";
        let first: [u8; unsigned5::MAX_BYTES] = self.memory.read(list)?;
        let count = Unsigned5Reader::new(&first, release).unsigned();
        let count = count.filter(|count| *count <= MAX_MONITORS).context(damaged)?;
        let bytes = self.memory.bytes(list, first.len() + count as usize * MONITOR_BYTES)?;
        let (mut numbers, mut places) = (Unsigned5Reader::new(&bytes, release), Vec::new());
        numbers.unsigned();
        for _ in 0..count {
            let [_lock, kind, value] = [(); 3].map(|()| numbers.unsigned());
            let (value, is_eliminated) = (value.context(damaged)?, numbers.byte().context(damaged)? != 0);
            let slot = u64::from(value >> OFFSET_SHIFT);
            let form = if value & TYPE_MASK == WIDE_OOP { FrameWord::Wide } else { FrameWord::Narrow };
            places.push(match kind {
                Some(LOCATION | CONSTANT_OOP | OBJECT_ID) if is_eliminated => continue,
                Some(LOCATION) if value & IN_REGISTER != 0 => LockedAt::Register { number: slot / 2, form },
                Some(LOCATION) => LockedAt::Stack { offset: slot * SLOT_BYTES, form },
                Some(CONSTANT_OOP) => {
                    // From JDK 23 the constants come first after the code.
                    let table =
                        self.integer(blob.address, &["nmethod::_oops_offset", "CodeBlob::_data_offset"])?;
                    LockedAt::Constant(blob.address.plus(table).element(u64::from(value).wrapping_sub(1), 8))
                }
                _ => bail!(damaged),
            });
        }
        places.reverse();
        Ok(places)
    }
}
