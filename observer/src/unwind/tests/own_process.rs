//! A snapshot has no libraries, so the reading of their symbols and call frames is tested on this process.

use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use observer_events::event::sample::FunctionKind;
use observer_events::event::stack::Stack;

use super::replay::{TIME_NS, own_process};
use crate::target::Process;
use crate::unwind::{RawSample, Unwinder};

/// Waits until a thread is blocked in a system call, and returns its stack pointer and pc.
pub fn await_blocked(process: &Process, tid: u32) -> [u64; 2] {
    loop {
        let line = std::fs::read_to_string(process.entry(&format!("task/{tid}/syscall"))).unwrap();
        if let [number, .., sp, pc] = Vec::from_iter(line.split_whitespace())[..]
            && number == libc::SYS_futex.to_string()
        {
            return [sp, pc].map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[inline(never)]
fn inner_function(release: &Receiver<()>) {
    black_box(release.recv().unwrap_err());
}

/// Sends its thread's id, and an address within its frame.
#[inline(never)]
fn outer_function(place: &Sender<(u32, u64)>, release: &Receiver<()>) {
    let tid = nix::unistd::gettid().as_raw() as u32;
    place.send((tid, (&raw const tid).addr() as u64)).unwrap();
    inner_function(release);
    black_box(&tid);
}

#[test]
fn a_blocked_native_thread_is_unwound_and_named() {
    let ((send_place, place), (release, released)) = (channel(), channel());
    let thread = std::thread::spawn(move || outer_function(&send_place, &released));
    let (process, (tid, stack_end)) = (own_process(), place.recv().unwrap());
    let [sp, pc] = await_blocked(&process, tid);
    let mut stack = vec![0; (stack_end - sp) as usize];
    process.memory(false).unwrap().read_exact_at(&mut stack, sp).unwrap();
    drop(release);
    thread.join().unwrap();

    let sample = RawSample {
        time_ns: TIME_NS,
        pc,
        sp,
        stack_start: sp,
        stack: &stack,
        is_cut: true,
        ..RawSample::default()
    };
    let mut frames = Vec::new();
    Unwinder::new(process, Stack::DEFAULT_DEPTH).unwind(None, &sample, &mut frames);
    let names = Vec::from_iter(frames.iter().map(|frame| &frame.function.names));
    assert_eq!(names[0].kind, FunctionKind::System, "{names:#?}");
    let [.., inner, outer] = names[..] else { panic!("{names:#?}") };
    assert!(inner.name.contains("inner_function") && outer.name.contains("outer_function"), "{names:#?}");
}
