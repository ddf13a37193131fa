//! `evaluator-bench SCRIPT EVENTS ROUNDS` prints a line for each round: its seconds, and its allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: every request goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's obligations are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` had this block from the system's allocator.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn main() -> anyhow::Result<()> {
    let [script, events, rounds] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        anyhow::bail!("usage: evaluator-bench SCRIPT EVENTS ROUNDS");
    };
    let (mut workload, events) = (observer_script::Workload::new(script)?, events.parse()?);
    // This round fills the script's arrays.
    workload.run(events);
    for _ in 0..rounds.parse::<u32>()? {
        let (started, before) = (Instant::now(), ALLOCATIONS.load(Ordering::Relaxed));
        workload.run(events);
        let (elapsed, allocations) = (started.elapsed(), ALLOCATIONS.load(Ordering::Relaxed) - before);
        println!("{} {allocations}", elapsed.as_secs_f64());
    }
    workload.finish()
}
