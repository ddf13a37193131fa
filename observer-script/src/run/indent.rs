//! The counters behind `thread_indent` and `indent`. A counter exists only while its level is not zero.

use std::collections::hash_map::Entry;

use observer_events::event::{Thread, Time, escape_controls};
use rustc_hash::FxHashMap;

struct Counter {
    level: i64,
    /// When the level left zero.
    since_ns: u64,
}

/// The key `None` holds the counter that `indent` shares among all threads.
#[derive(Default)]
pub struct Indents(FxHashMap<Option<i64>, Counter>);

pub struct Indent {
    elapsed_us: u64,
    pub spaces: usize,
}

impl Indents {
    /// An entry and its return get the same indent: the level rises before a line, and falls after one.
    pub fn step(&mut self, thread: Option<&Thread>, now: Time, by: i64) -> Indent {
        let mut entry = match self.0.entry(thread.map(Thread::key)) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Counter { level: 0, since_ns: now.running_ns }),
        };
        let counter = entry.get_mut();
        let indent = Indent {
            elapsed_us: now.running_ns.saturating_sub(counter.since_ns) / 1000,
            spaces: (counter.level.saturating_add(by.max(0)).max(1) - 1) as usize,
        };
        counter.level = counter.level.saturating_add(by);
        if counter.level == 0 {
            entry.remove();
        }
        indent
    }

    pub fn forget(&mut self, thread: &Thread) {
        self.0.remove(&Some(thread.key()));
    }
}

impl Indent {
    /// SystemTap's `%6d %s(%d):`, then the spaces.
    pub fn append(&self, thread: Option<&Thread>, out: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        let elapsed = digits.format(self.elapsed_us);
        out.resize(out.len() + 6usize.saturating_sub(elapsed.len()), b' ');
        out.extend_from_slice(elapsed.as_bytes());
        out.push(b' ');
        if let Some(thread) = thread {
            out.extend_from_slice(escape_controls(&thread.kernel_name).as_bytes());
            out.push(b'(');
            out.extend_from_slice(digits.format(thread.tid.0).as_bytes());
            out.push(b')');
        }
        out.push(b':');
        out.resize(out.len() + self.spaces, b' ');
    }
}
