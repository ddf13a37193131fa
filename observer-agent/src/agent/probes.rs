//! The empty functions that jvmscope puts uprobes on. They cost nothing once it has gone.

use core::ffi::c_char;

macro_rules! probe {
    ($symbol:literal, $name:ident($($argument:ident: $kind:ty),*)) => {
        // SAFETY: the function changes nothing, and returns. No other library has this symbol.
        #[unsafe(naked)]
        #[unsafe(export_name = $symbol)]
        pub extern "C" fn $name($($argument: $kind),*) {
            core::arch::naked_asm!("nop", "ret")
        }
    };
}

probe!("jvmscope_thread", thread(name: *const c_char, java_id: i64));
probe!("jvmscope_stack", stack());
probe!("jvmscope_full", full());
probe!("jvmscope_stop", stop(begins: u64));
