//! Prints a tree, as text or as JSON.

use super::call_stack::Call;
use super::outline::{Heading, Outline, Style};
use super::rows::{heaviest_path, rows};
use super::tree::{NodeId, Tree};
use super::{cycles, json, text};

impl Style {
    pub fn print_call(&self, call: &Call<'_>, out: &mut Vec<u8>) {
        let heading = Heading {
            began_unix_ns: call.began.unix_ns,
            pid: Some(call.thread.pid),
            thread: Some(call.thread),
            trees: None,
            hits: call.hits,
            lost: call.lost,
            stack: call.stack,
            unended_wait: call.unended_wait,
        };
        if let Some(node) = call.node {
            return self.print(call.tree, node, heading, out);
        }
        let mut tree = Tree::new(1);
        let node = tree.push(Tree::TOP, call.method);
        (tree.nodes[node].cost, tree.nodes[node].flags) = (call.cost, call.flags);
        tree.nodes[node].details_mut().pruned = call.callees;
        self.print(&tree, node, heading, out);
    }

    pub fn print(&self, tree: &Tree, top: NodeId, heading: Heading<'_>, out: &mut Vec<u8>) {
        let folded = self.fold_cycles.then(|| cycles::fold(tree, top));
        let (tree, top) = folded.as_ref().map_or((tree, top), |(tree, top)| (tree, *top));
        let all = rows(tree, top, heading.trees.map(|_| self.order));
        let outline = Outline {
            style: self,
            heading,
            waited_ns: tree.waited_ns(top),
            tracing_ns: heading.hits.saturating_mul(self.start.hit_ns).min(all[0].node.cost.elapsed_ns),
            rows: match self.path {
                Some(measure) => heaviest_path(&all, measure),
                None => all,
            },
        };
        if self.json { json::push(&outline, out) } else { text::push(&outline, out) }
    }
}
