//! What is printed of a tree: its heading and its rows.

use observer_events::event::stack::Stack;
use observer_events::event::wait::{UnendedWait, WaitKind};
use observer_events::event::{Pid, Start, Thread};

use super::rows::Row;
use super::tree::{Flags, Node};
use super::unhooked::Unhooked;
use crate::cost::Measure;

/// The facts about a tree as a whole.
#[derive(Clone, Copy, Default)]
pub struct Heading<'a> {
    pub began_unix_ns: u64,
    /// A merged tree has a pid and a thread only if all its parts agree.
    pub pid: Option<Pid>,
    pub thread: Option<&'a Thread>,
    /// The number of trees that were merged.
    pub trees: Option<u64>,
    pub hits: u64,
    pub lost: u64,
    pub stack: Option<&'a Stack>,
    pub unended_wait: Option<&'a UnendedWait>,
}

#[derive(Clone, Default)]
pub struct Style {
    pub start: Start,
    pub json: bool,
    pub fold_cycles: bool,
    /// The calls of a merged tree come heaviest first by this measure.
    pub order: Measure,
    pub path: Option<Measure>,
    pub unhooked: Unhooked,
    /// In text, shorter calls share a row. The default is a hundredth of the tree's time.
    pub min_ns: Option<u64>,
}

pub struct Outline<'a> {
    pub style: &'a Style,
    pub heading: Heading<'a>,
    pub rows: Vec<Row<'a>>,
    /// The waits of the whole tree, by [`WaitKind`].
    pub waited_ns: [u64; WaitKind::ALL.len()],
    pub tracing_ns: u64,
}

impl Style {
    pub fn flags_of(&self, node: &Node) -> Flags {
        node.flags.relevant(self.start.has_cpu) | self.unhooked.flags_of(&node.method)
    }
}
