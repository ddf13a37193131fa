//! The few C functions that the agent calls. They bind by name alone to whatever libc the JVM has, however old.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::UnsafeCell;
use core::ffi::{c_int, c_long, c_void};
use core::ptr::null_mut;
use core::sync::atomic::AtomicU64;

unsafe extern "C" {
    safe fn abort() -> !;
    safe fn malloc(bytes: usize) -> *mut u8;
    fn realloc(memory: *mut u8, bytes: usize) -> *mut u8;
    fn free(memory: *mut u8);
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    safe fn usleep(microseconds: u32) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    fn mmap(
        at: *mut c_void,
        bytes: usize,
        protection: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void;
    fn munmap(at: *const AtomicU64, bytes: usize) -> c_int;
    fn pthread_mutex_lock(mutex: *mut Opaque) -> c_int;
    fn pthread_mutex_unlock(mutex: *mut Opaque) -> c_int;
    safe fn pthread_attr_init(attributes: &mut Opaque) -> c_int;
    safe fn pthread_attr_setstacksize(attributes: &mut Opaque, bytes: usize) -> c_int;
    safe fn pthread_attr_setdetachstate(attributes: &mut Opaque, state: c_int) -> c_int;
    safe fn pthread_attr_destroy(attributes: &mut Opaque) -> c_int;
    safe fn pthread_create(
        thread: &mut usize,
        attributes: &Opaque,
        run: extern "C" fn(usize) -> usize,
        argument: usize,
    ) -> c_int;
}

/// Space for a `pthread_mutex_t`, which is unlocked when zeroed, or for a `pthread_attr_t`.
type Opaque = [u64; 8];

const CLOCK_MONOTONIC: c_int = 1;
const CLOCK_PROCESS_CPUTIME_ID: c_int = 2;
const CLOCK_THREAD_CPUTIME_ID: c_int = 3;
const SYS_GETTID: c_long = if cfg!(target_arch = "x86_64") { 186 } else { 178 };
const PTHREAD_CREATE_DETACHED: c_int = 1;
const PROT_READ: c_int = 1;
const PROT_WRITE: c_int = 2;
const MAP_SHARED: c_int = 1;
const MAP_POPULATE: c_int = 0x8000;
const MAP_FAILED: isize = -1;

struct Malloc;

// SAFETY: malloc aligns to 16 bytes, and nothing here needs more.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        malloc(layout.size())
    }

    unsafe fn dealloc(&self, memory: *mut u8, _: Layout) {
        // SAFETY: the memory came from malloc.
        unsafe { free(memory) }
    }

    unsafe fn realloc(&self, memory: *mut u8, _: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the memory came from malloc.
        unsafe { realloc(memory, bytes) }
    }
}

#[global_allocator]
static ALLOCATOR: Malloc = Malloc;

/// Only a failed malloc comes here, and that would end the JVM anyway.
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo<'_>) -> ! {
    abort()
}

// `alloc` was compiled to unwind, and refers to these symbols. Nothing here unwinds, and no other library may see them.
core::arch::global_asm!(
    ".globl rust_eh_personality, _Unwind_Resume",
    ".hidden rust_eh_personality, _Unwind_Resume",
    "rust_eh_personality: _Unwind_Resume: ret"
);

#[inline]
pub fn monotonic_ns() -> u64 {
    read_clock(CLOCK_MONOTONIC)
}

pub fn process_cpu_ns() -> u64 {
    read_clock(CLOCK_PROCESS_CPUTIME_ID)
}

pub fn thread_cpu_ns() -> u64 {
    read_clock(CLOCK_THREAD_CPUTIME_ID)
}

#[inline]
fn read_clock(clock: c_int) -> u64 {
    let mut time = [0; 2];
    clock_gettime(clock, &mut time);
    (time[0] * 1_000_000_000 + time[1]) as u64
}

pub fn sleep_ms(milliseconds: u32) {
    usleep(milliseconds * 1000);
}

pub fn thread_id() -> u32 {
    // SAFETY: gettid has no arguments.
    unsafe { syscall(SYS_GETTID) as u32 }
}

/// Starts a detached thread, and returns whether that succeeded.
pub fn spawn(run: extern "C" fn(usize) -> usize, argument: usize) -> bool {
    let mut attributes = Opaque::default();
    pthread_attr_init(&mut attributes);
    // musl's default is too small for a JVM's guard pages.
    pthread_attr_setstacksize(&mut attributes, 2 << 20);
    pthread_attr_setdetachstate(&mut attributes, PTHREAD_CREATE_DETACHED);
    let started = pthread_create(&mut 0, &attributes, run, argument) == 0;
    pthread_attr_destroy(&mut attributes);
    started
}

/// A pthread mutex, which must not move once it has been used.
pub struct Mutex<T>(UnsafeCell<Opaque>, UnsafeCell<T>);

// SAFETY: the value is reached only under the lock.
unsafe impl<T> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new([0; 8]), UnsafeCell::new(value))
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the lock makes this the only reference, and nothing unwinds.
        unsafe {
            pthread_mutex_lock(self.0.get());
            let result = work(&mut *self.1.get());
            pthread_mutex_unlock(self.0.get());
            result
        }
    }
}

/// Shared memory, with its pages mapped in advance.
pub struct Mapping(*const AtomicU64, usize);

impl Mapping {
    pub fn new(file: c_int, words: usize) -> Option<Self> {
        // SAFETY: with a null address, mmap replaces no mapping.
        let at = unsafe {
            mmap(null_mut(), words * 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0)
        };
        (at as isize != MAP_FAILED).then(|| Self(at.cast(), words))
    }

    /// # Safety
    /// The words must not be used once the mapping has been dropped.
    pub unsafe fn words(&self) -> &'static [AtomicU64] {
        // SAFETY: that many words are mapped, and any bits are a valid word.
        unsafe { core::slice::from_raw_parts(self.0, self.1) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: see `words`.
        unsafe { munmap(self.0, self.1 * 8) };
    }
}
