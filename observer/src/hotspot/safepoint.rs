//! Whether a safepoint is in progress. Neither the JVM's counters nor a probe shows one that began before the attach.

use super::Vm;
use super::memory::{Address, Memory};
use crate::target::Library;

const NOT_SYNCHRONIZED: u32 = 0;
const SYNCHRONIZING: u32 = 1;
pub(super) const CURRENT_OPERATION: &str = "_ZN8VMThread17_cur_vm_operationE";

pub enum SafepointState {
    None,
    InProgress {
        /// Consecutive safepoints have different numbers.
        number: u32,
        is_reached: bool,
        /// On the JVM's monotonic clock. JDK 8 and 11 do not keep it.
        began_ns: Option<u64>,
    },
}

impl Vm {
    /// `None` for a libjvm that has been stripped of its symbols.
    pub fn safepoint_state(&self) -> Option<SafepointState> {
        let [state, counter, began] = self.safepoint;
        let state: u32 = self.memory.read(state?).ok()?;
        if state == NOT_SYNCHRONIZED {
            return Some(SafepointState::None);
        }
        // The counter counts each beginning and each end. Older JDKs count a beginning only once it is reached.
        let number = self.memory.read::<u32>(counter?).ok()? / 2;
        let began_ns = began.and_then(|place| self.memory.read(place).ok());
        Some(SafepointState::InProgress { number, is_reached: state != SYNCHRONIZING, began_ns })
    }

    /// Keeps those of some `JavaThread`s for which the safepoint in progress is waiting. Each has a value of the caller's.
    pub fn retain_awaited<T>(&self, threads: &mut Vec<(u64, T)>) {
        threads.retain(|(thread, _)| self.is_running(*thread));
        // JDK 8 and 11 wait first for the threads in Java code. Until those stop, one that has arrived seems to be in the VM.
        let [.., began] = self.safepoint;
        if began.is_none() && threads.iter().any(|(thread, _)| self.is_in_java(*thread)) {
            threads.retain(|(thread, _)| self.is_in_java(*thread));
        }
    }
}

/// The VM operation that is under way, such as `G1CollectFull`. It is named after the class of its virtual table.
pub fn current_operation(vm: &Vm, libjvm: &Library) -> Option<String> {
    let operation: Address = vm.memory.read(Address(libjvm.loaded_symbol(CURRENT_OPERATION)?)).ok()?;
    let table = vm.memory.read::<u64>(operation).ok()?.wrapping_sub(libjvm.bias);
    let (symbol, _) = libjvm.symbols_starting("_ZTV").find(|(_, addresses)| addresses.contains(&table))?;
    let class = str::from_utf8(symbol).ok()?.strip_prefix("_ZTV")?.trim_start_matches(char::is_numeric);
    Some(class.trim_start_matches("VM_").into())
}
