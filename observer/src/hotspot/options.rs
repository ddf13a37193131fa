//! Rewrites `-XX:+ExtendedDTraceProbes`, on which JDK 21 and later refuse to start, in a launched JVM's options.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::Result;

use super::Vm;
use super::memory::{Address, Memory};

pub const EXTENDED_FLAG: &str = "ExtendedDTraceProbes";
/// What it stood for.
pub const PROBE_FLAGS: [&str; 3] = ["DTraceMethodProbes", "DTraceAllocProbes", "DTraceMonitorProbes"];

const MAX_OPTIONS: u32 = 1 << 16;
const MAX_ENVIRONMENT_BYTES: u64 = 8 << 20;
/// The VM reads options from these itself. The launcher has already expanded JDK_JAVA_OPTIONS.
const OPTION_VARIABLES: [&[u8]; 2] = [b"JAVA_TOOL_OPTIONS=", b"_JAVA_OPTIONS="];

/// Replaces each use of the flag, in place, and returns whether the last was `+`. The caller sets the flags.
///
/// `arguments` is the `JavaVMInitArgs` of `JNI_CreateJavaVM`, at whose entry the JVM is held.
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
