//! `bare-record OBJECT LIBRARY PID ADDRESS...` runs `xtask/src/bench/bare.s` at each address, and empties its ring.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use aya::maps::RingBuf;
use aya::programs::UProbe;
use aya::programs::uprobe::UProbeScope;

fn main() -> Result<()> {
    let [object, library, pid, addresses @ ..] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        bail!("usage: bare-record OBJECT LIBRARY PID ADDRESS...");
    };
    let mut loaded = aya::Ebpf::load_file(object)?;
    let mut ring = RingBuf::try_from(loaded.take_map("RING").context("it has no ring")?)?;
    let program: &mut UProbe = loaded.program_mut("bare").context("it has no program")?.try_into()?;
    program.load()?;
    for address in addresses {
        // In libjvm, code is at the same place in the file as in memory.
        program.attach(u64::from_str_radix(address, 16)?, library, UProbeScope::OneProcess(pid.parse()?))?;
    }
    eprintln!("attached");
    let mut seen = 0;
    loop {
        std::thread::sleep(Duration::from_millis(2));
        let fresh = std::iter::from_fn(|| ring.next().map(drop)).count();
        seen += fresh;
        if fresh > 0 {
            println!("{seen}");
        }
    }
}
