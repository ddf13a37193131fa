//! The tree of the thread that completed a future, which is shown beneath the wait for it.

use std::rc::Rc;

use super::tree::{OtherThreads, Tree};

/// A shorter wait gets no tree.
const NOTABLE_WAIT_NS: u64 = 1_000_000;
/// Copying a tree must take far less time than the wait did.
const WAIT_NS_PER_NODE: u64 = 1000;
const MAX_NODES: usize = 256;
/// A completer may itself have waited for a future, up to this many trees deep.
const MAX_NESTING: u8 = 3;

#[derive(Debug)]
pub struct Completer {
    /// Its outermost call is the first node under the top.
    pub tree: Tree,
    /// How far into the wait that call began, which for an executor is the task's time in the queue.
    pub began_after_ns: i64,
    nesting: u8,
}

impl Completer {
    pub fn is_worth_copying(tree: &Tree, waited_ns: u64) -> bool {
        waited_ns >= NOTABLE_WAIT_NS.max(tree.nodes.len() as u64 * WAIT_NS_PER_NODE)
    }

    pub fn new(tree: &Tree, began_after_ns: i64) -> Rc<Self> {
        let (mut tree, mut nesting) = (tree.pruned_copy(1, MAX_NODES), 1);
        let details = tree.nodes.iter_mut().filter_map(|node| node.details.as_mut());
        for others in details.flat_map(|details| &mut details.waits).filter_map(|wait| wait.others.as_mut()) {
            match others.completer.as_ref().map(|inner| inner.nesting) {
                Some(MAX_NESTING) => {
                    *others = Rc::new(OtherThreads { completer: None, ..OtherThreads::clone(others) })
                }
                inner => nesting = nesting.max(inner.unwrap_or(0) + 1),
            }
        }
        Rc::new(Self { tree, began_after_ns, nesting })
    }
}
