//! The names of the kernel's functions.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::rc::Rc;

use observer_events::event::sample::{Frame, FunctionKind};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct KernelSymbols {
    /// Each function's address and where its name starts, in order; and the names, a line each.
    table: OnceCell<(Vec<(u64, u32)>, String)>,
    /// By position in the table, counted from 1.
    frames: FxHashMap<usize, Rc<Frame>>,
}

/// The table is empty if `kptr_restrict` hides the addresses.
fn read_table() -> (Vec<(u64, u32)>, String) {
    let (mut functions, mut names) = (Vec::new(), String::new());
    for line in File::open("/proc/kallsyms")
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
    {
        let mut words = line.split_whitespace();
        let address = words.next().and_then(|address| u64::from_str_radix(address, 16).ok());
        if let (Some(address @ 1..), Some("t" | "T" | "w" | "W"), Some(name)) =
            (address, words.next(), words.next())
        {
            functions.push((address, names.len() as u32));
            names.extend([name, "\n"]);
        }
    }
    functions.sort_unstable();
    (functions, names)
}

impl KernelSymbols {
    /// `pcs` are innermost first, and all but the first are return addresses.
    pub fn name(&mut self, pcs: &[u64], frames: &mut Vec<Rc<Frame>>) {
        for (position, pc) in pcs.iter().enumerate() {
            let (functions, names) = self.table.get_or_init(read_table);
            let after =
                functions.partition_point(|(start, _)| *start <= pc.wrapping_sub((position > 0).into()));
            let name =
                || functions[..after].last().and_then(|(_, name)| names[*name as usize..].lines().next());
            let frame = self
                .frames
                .entry(after)
                .or_insert_with(|| Frame::named(FunctionKind::Kernel, name().unwrap_or("<kernel>")));
            if after > 0 || position == 0 {
                frames.push(frame.clone());
            }
        }
    }
}
