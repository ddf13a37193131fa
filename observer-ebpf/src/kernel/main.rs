//! The eBPF programs. Specs and layouts from user space tell them what to capture, and where HotSpot keeps it.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod allocation;
mod capture;
mod counters;
mod discovery;
mod endpoint;
mod hit;
mod io;
mod lifecycle;
mod maps;
mod meter;
mod methods;
mod native;
mod off_cpu;
mod sample;
mod stack;
mod steps;
mod stop;
mod sys;
mod task;
mod thread;
mod throttling;
mod tracepoints;

/// Only programs with a GPL-compatible licence may read user memory.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses this loop, so an object that loads cannot panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
