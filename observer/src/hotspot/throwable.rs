//! Reads an exception's message from outside, for a heap in which a probe cannot follow references.

use anyhow::{Context, Result, ensure};

use super::heap::Heap;
use super::memory::{Address, Memory};
use super::{Flags, Vm};

pub(super) fn message_offset(vm: &Vm) -> Result<u64> {
    let place = vm.message_offset.context("its libjvm has no symbol for a Throwable's message")?;
    Ok(vm.memory.read::<u32>(place)?.into())
}

pub struct MessageReader {
    heap: Heap,
    offset: u64,
}

impl MessageReader {
    pub fn new(vm: &Vm, flags: &Flags) -> Result<Self> {
        Ok(Self { heap: Heap::read(vm, flags)?, offset: message_offset(vm)? })
    }

    /// `safepoints` is the VM's count when the exception was at this address. After another, it may have moved or died.
    pub fn message(&self, vm: &Vm, exception: u64, safepoints: u32) -> Result<String> {
        let string = self.heap.reference(vm, Address(exception), self.offset)?;
        let message = if string.is_null() { String::new() } else { self.heap.string(vm, string)? };
        let [_, counter, _] = vm.safepoint;
        ensure!(
            vm.memory.read::<u32>(counter.context("its libjvm is stripped")?)? == safepoints,
            "it may have moved"
        );
        Ok(message)
    }
}
