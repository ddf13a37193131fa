//! Edits a launched JVM's options: adds one, and rewrites `-XX:+ExtendedDTraceProbes`, which JDK 21 and later refuse.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::Vm;
use super::memory::{Address, Memory};

pub const EXTENDED_FLAG: &str = "ExtendedDTraceProbes";
/// The flags that [`EXTENDED_FLAG`] stood for.
pub const PROBE_FLAGS: [&str; 3] = ["DTraceMethodProbes", "DTraceAllocProbes", "DTraceMonitorProbes"];

const MAX_OPTIONS: u32 = 1 << 16;
const MAX_ENVIRONMENT_BYTES: u64 = 8 << 20;
/// The VM reads options from these itself. The launcher has already expanded JDK_JAVA_OPTIONS.
const OPTION_VARIABLES: [&[u8]; 2] = [b"JAVA_TOOL_OPTIONS=", b"_JAVA_OPTIONS="];

/// Replaces each use of the flag, in place, and returns whether the last was `+`. The caller sets the flags.
///
/// `arguments` is the `JavaVMInitArgs` of `JNI_CreateJavaVM`, at whose entry the JVM is stopped.
pub fn translate_extended_probes(vm: &Vm, arguments: u64, environment: Range<u64>) -> Result<bool> {
    let mut wanted = false;
    let mut replace = |at: Address, option: &[u8], padding: u8| -> Result<()> {
        if let Some([sign @ (b'+' | b'-'), name @ ..]) = option.strip_prefix(b"-XX:")
            && name == EXTENDED_FLAG.as_bytes()
        {
            wanted = *sign == b'+';
            // This restates a default, and every JDK accepts it, with probes or without.
            let mut replacement = b"-XX:+UseSignalChaining".to_vec();
            replacement.resize(option.len(), padding);
            vm.memory.write_all_at(&replacement, at.0)?;
        }
        Ok(())
    };

    let length = environment.end.saturating_sub(environment.start).min(MAX_ENVIRONMENT_BYTES);
    let block = vm.memory.bytes(Address(environment.start), length as usize)?;
    for variable in block.split(|byte| *byte == 0) {
        let options = OPTION_VARIABLES.iter().find_map(|name| variable.strip_prefix(*name));
        for option in options.into_iter().flat_map(|options| options.split(u8::is_ascii_whitespace)) {
            let inside = option.as_ptr().addr() - block.as_ptr().addr();
            replace(Address(environment.start).plus(inside as u64), option, b' ')?;
        }
    }

    // { jint version; jint nOptions; JavaVMOption *options; }, and an option is two pointers.
    let count: u32 = vm.memory.read(Address(arguments).plus(4))?;
    let options: Address = vm.memory.read(Address(arguments).plus(8))?;
    for index in 0..count.min(MAX_OPTIONS) {
        let option: Address = vm.memory.read(options.element(index.into(), 16))?;
        replace(option, vm.memory.c_string(option, 64)?.as_bytes(), 0)?;
    }
    Ok(wanted)
}

/// These distances below the stack pointer are free. The VM's option parser uses far less of the stack, and every
/// JVM starts with more.
const BORROWED_STACK: Range<u64> = 64 << 10..96 << 10;

/// The launcher's own list of options, which it may free.
pub struct OriginalOptions {
    at: Address,
    count_and_list: [u8; 12],
}

/// The longer list goes into the unused part of the stack of the thread that is stopped at `JNI_CreateJavaVM`.
pub fn add_option(vm: &Vm, arguments: u64, stack_pointer: u64, option: &[u8]) -> Result<OriginalOptions> {
    let at = Address(arguments).plus(4);
    let (count, options): (u32, Address) = (vm.memory.read(at)?, vm.memory.read(at.plus(4))?);
    let (list, text_at) = (stack_pointer.wrapping_sub(BORROWED_STACK.end) & !15, 16 * (u64::from(count) + 1));
    ensure!(
        text_at + (option.len() as u64) < BORROWED_STACK.end - BORROWED_STACK.start,
        "it has {count} options, which leave no room to add the agent's; attach with -p instead"
    );
    let own = OriginalOptions { at, count_and_list: vm.memory.read(at)? };
    let added = [list.wrapping_add(text_at), 0];
    let bytes =
        [&vm.memory.bytes(options, 16 * count as usize)?, bytemuck::bytes_of(&added), option, b"\0"].concat();
    vm.memory.write_all_at(&bytes, list)?;
    vm.memory.write_all_at(&[&(count + 1).to_ne_bytes()[..], &list.to_ne_bytes()].concat(), at.0)?;
    Ok(own)
}

impl OriginalOptions {
    /// Call this once the options have been parsed, while the JVM is stopped.
    pub fn restore(self, vm: &Vm) -> Result<()> {
        Ok(vm.memory.write_all_at(&self.count_and_list, self.at.0)?)
    }
}
