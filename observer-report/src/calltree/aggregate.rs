//! Many trees merged into one.

use observer_events::event::{Pid, Thread};

use super::call_stack::Call;
use super::outline::{Heading, Style};
use super::tree::Tree;

pub struct Aggregate {
    pub tree: Tree,
    began_unix_ns: u64,
    /// The pid and the thread are known while all trees have the same.
    pid: Option<Pid>,
    thread: Option<Thread>,
    pub trees: u64,
    hits: u64,
    lost: u64,
}

impl Aggregate {
    pub const DEFAULT_NODES: usize = 1 << 18;

    pub fn new(max_nodes: usize) -> Self {
        Self {
            tree: Tree::new(max_nodes),
            began_unix_ns: u64::MAX,
            pid: None,
            thread: None,
            trees: 0,
            hits: 0,
            lost: 0,
        }
    }

    /// Takes an outermost call.
    pub fn add(&mut self, call: &Call<'_>) {
        let Some(node) = call.node else { return };
        if self.trees == 0 {
            (self.pid, self.thread) = (Some(call.thread.pid), Some(call.thread.clone()));
        }
        self.trees += 1;
        self.pid.take_if(|pid| *pid != call.thread.pid);
        self.thread.take_if(|thread| thread.identity() != call.thread.identity());
        self.began_unix_ns = self.began_unix_ns.min(call.began.unix_ns);
        (self.hits, self.lost) = (self.hits.saturating_add(call.hits), self.lost.saturating_add(call.lost));
        self.tree.nodes[Tree::TOP].cost.add(call.cost);
        self.tree.merge_subtree(Tree::TOP, &call.tree.nodes[node..], node);
        if self.tree.is_full() {
            self.tree.prune(std::iter::empty());
        }
    }

    /// Prints from the trees' common root, if they have one. With no trees it prints nothing.
    pub fn print(&self, style: &Style, out: &mut Vec<u8>) {
        if let Some(first) = self.tree.nodes.get(1) {
            style.print(
                &self.tree,
                usize::from(first.cost == self.tree.nodes[Tree::TOP].cost),
                self.heading(style),
                out,
            );
        }
    }

    /// Prints from `<all>`, which is there even with no trees.
    pub fn print_top(&self, style: &Style, out: &mut Vec<u8>) {
        style.print(&self.tree, Tree::TOP, self.heading(style), out);
    }

    fn heading(&self, style: &Style) -> Heading<'_> {
        Heading {
            began_unix_ns: if self.trees == 0 { style.start.time.unix_ns } else { self.began_unix_ns },
            pid: self.pid,
            thread: self.thread.as_ref(),
            trees: Some(self.trees),
            hits: self.hits,
            lost: self.lost,
            stack: None,
            unended_wait: None,
        }
    }
}
