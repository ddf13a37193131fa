//! The values that `@entry` keeps from a call's entry until its return.
//!
//! A return gets its own entry's values, or none. Whatever is forgotten is always the outermost of a thread's
//! calls, or all of them, so no return can then be paired with an outer call's entry.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use observer_events::event::{Event, Origin, Pid, Thread, Value};

use crate::limits;
use crate::program::{EntryRole, Nesting};

pub enum Saved {
    Long(i64),
    Text(Box<[u8]>),
}

/// The order puts each thread's calls together, with the innermost last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    pid: u32,
    thread: i64,
    pair: usize,
    level: i64,
}

#[derive(Default)]
pub struct OpenCalls {
    calls: BTreeMap<Key, Vec<Saved>>,
    bytes: usize,
}

impl OpenCalls {
    /// `values` is incomplete if the entry's handler failed. The call is still kept, so that its return closes it.
    pub fn enter(&mut self, entry_role: EntryRole, event: &Event<'_>, values: Vec<Saved>) {
        let Some(mut key) = self.innermost(entry_role, event) else { return };
        if entry_role.nesting == Nesting::Counted {
            key.level += 1;
            self.remove(Key { level: key.level - limits::ENTRY_JNI_DEPTH, ..key });
        }
        // Calls at this level or deeper have ended with no return.
        self.forget(key..=Key { level: i64::MAX, ..key });
        self.bytes += size_of_call(&values);
        while self.bytes > limits::ENTRY_BYTES
            && let Some((_, outermost)) = self.calls.pop_first()
        {
            self.bytes -= size_of_call(&outermost);
        }
        self.calls.insert(key, values);
    }

    /// `None` if the entry was not seen, or has been forgotten.
    pub fn leave(&mut self, entry_role: EntryRole, event: &Event<'_>) -> Option<Vec<Saved>> {
        if matches!(event.origin, Origin::EntryLost | Origin::Unmatched) {
            return None;
        }
        let key = self.innermost(entry_role, event)?;
        self.remove(key).filter(|values| values.len() == entry_role.values)
    }

    /// The key of the call that `event` is in. For counted calls, that is the latest one that is open.
    fn innermost(&self, entry_role: EntryRole, event: &Event<'_>) -> Option<Key> {
        let Thread { pid, tid, .. } = event.thread;
        // A virtual thread cannot leave its carrier while it is in native code.
        let thread = if entry_role.nesting == Nesting::ByDepth { event.thread.key() } else { tid.0.into() };
        let key = |level| Key { pid: pid.0, thread, pair: entry_role.pair, level };
        Some(key(match entry_role.nesting {
            Nesting::Flat => 0,
            Nesting::Counted => {
                self.calls.range(key(0)..=key(i64::MAX)).next_back().map_or(0, |(open, _)| open.level)
            }
            Nesting::ByDepth => event.depth.into(),
            // Stacks grow downwards.
            Nesting::ByStackPointer => match event.values.get(entry_role.stack_pointer?)? {
                Value::Int(stack_pointer) => !stack_pointer,
                _ => return None,
            },
        }))
    }

    pub fn forget_thread(&mut self, thread: &Thread) {
        for key in [thread.key(), thread.tid.0.into()] {
            self.forget(of_threads(thread.pid, key..=key));
        }
    }

    pub fn forget_jvm(&mut self, pid: Pid) {
        self.forget(of_threads(pid, i64::MIN..=i64::MAX));
    }

    fn forget(&mut self, keys: RangeInclusive<Key>) {
        for (_, values) in self.calls.extract_if(keys, |_, _| true) {
            self.bytes -= size_of_call(&values);
        }
    }

    fn remove(&mut self, key: Key) -> Option<Vec<Saved>> {
        let values = self.calls.remove(&key)?;
        self.bytes -= size_of_call(&values);
        Some(values)
    }
}

fn of_threads(Pid(pid): Pid, threads: RangeInclusive<i64>) -> RangeInclusive<Key> {
    let first = Key { pid, thread: *threads.start(), pair: 0, level: i64::MIN };
    first..=Key { pid, thread: *threads.end(), pair: usize::MAX, level: i64::MAX }
}

/// The map's nodes may be only half full.
fn size_of_call(values: &[Saved]) -> usize {
    let texts = values.iter().map(|value| if let Saved::Text(text) = value { text.len() } else { 0 });
    2 * size_of::<(Key, Vec<Saved>)>() + size_of_val(values) + texts.sum::<usize>()
}
